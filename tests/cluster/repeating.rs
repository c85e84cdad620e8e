//! What a playbook relies on: a dry run changes nothing, a run says `changed`, and a second run does not.

use std::fs;

use serde_json::Value;

use crate::harness::*;

fn changed(lab: &Lab, node: &Node, line: &str) -> Result<bool> {
    let output = warden(lab, node, &format!("{line} -o json")).output()?;
    ensure!(output.status.success(), "`{line}`: {}", String::from_utf8_lossy(&output.stderr));
    let document: Value = serde_json::from_slice(&output.stdout).context(line.to_owned())?;
    document["changed"].as_bool().with_context(|| format!("`{line}` prints {document}"))
}

/// That the real run changes something shows that the dry run has not.
fn once(lab: &Lab, node: &Node, line: &str) -> Result<()> {
    ensure!(changed(lab, node, &format!("{line} --dry-run"))?, "`{line}` would change nothing");
    ensure!(changed(lab, node, line)?, "`{line}` changes nothing");
    ensure!(!changed(lab, node, line)?, "`{line}` changes something again");
    judge(warden(lab, node, line).output()?, 0, &["unchanged"]).map(drop)
}

#[test]
fn each_pki_command_is_done_once() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let pki = |line: &str| once(lab, node, &format!("pki {line} --secrets-dir made"));
        ["init --host a,b,c", "issue --host d", "rotate-ca", "rotate --drop-host a --keep-ca"]
            .into_iter()
            .try_for_each(pki)?;
        // The first leaves the host its access, and a young CA is no reason to.
        ["rotate --drop-host a", "rotate-ca --drop-host b", "rotate --host e --if-older-than 1h"]
            .into_iter()
            .try_for_each(pki)?;
        ensure!(lab.dir().join("made/etcd-ca/retired").read_dir()?.count() == 3);
        ensure!(changed(lab, node, "pki rotate-ca --if-older-than 0s --secrets-dir made")?);
        ensure!(changed(lab, node, "pki rotate --secrets-dir made")?);
        judge(warden(lab, node, "pki rotate --drop-host z --secrets-dir made").output()?, 2, &["not named"])
            .map(drop)
    })
}

#[test]
fn each_command_on_a_cluster_is_done_once() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, third]| {
        lab.write_spec(|spec| spec.size = 1)?;
        introduce(lab, &all);
        start(&all)?;
        until_ok("a peers' answer", || first.command(&["init", "--dry-run"]))?;
        once(lab, first, "init")?;
        first.await_status("every node", |status| status.ready && status.nodes.len() == 3)?;
        let once = |line: &str| once(lab, first, line);
        ["pause", "resume", "node cordon master-2", "node uncordon master-2", "scale 3 --wait"]
            .into_iter()
            .try_for_each(once)?;

        let drifted = ["spec file differs", "size: 3 -> 1"];
        expect(first, "status", 0, &drifted)?;
        let file = lab.dir().join("spec/cluster.json").display().to_string();
        expect(first, &format!("plan -f {file} --exit-code"), 1, &["size: 3 -> 1", "at a size of 1"])?;
        let live = path_in(lab, "live.yaml");
        fs::write(&live, first.command(&["spec", "get"])?)?;
        expect(first, &format!("plan -f {live} --exit-code"), 0, &["unchanged"])?;
        ensure!(!changed(lab, first, &format!("apply -f {live}"))?);
        expect(lab.worker(), &format!("plan -f {live} --exit-code"), 2, &["no warden"])?;

        expect(first, "drain --dry-run", 0, &["do not reboot", "cannot survive the failure"])?;
        ["drain", "undrain", "member move-leader master-1"].into_iter().try_for_each(once)?;
        put(lab, first, "/kept", "first")?;
        once("backup save backups/ --if-older-than 1h")?;
        put(lab, first, "/kept", "second")?;
        once("backup extract backups/ --prefix /kept --put --overwrite --confirm kube-etcd")?;
        expect(first, "defrag --if-unused 100", 0, &["unchanged"])?;
        ensure!(
            changed(lab, first, "defrag --dry-run")? && first.status()?.maintenance.defrag_pending.is_empty()
        );
        ensure!(changed(lab, third, "release --dry-run")? && third.status()?.quorum);
        expect(first, "wait --for clients-trust", 0, &["nothing waits"])?;
        expect(first, "pki rotate-ca --confirm clients-reissued", 0, &["unchanged"])?;

        let id = member_on(&first.await_ready(3)?, third)?.id;
        once(&format!("member replace {id} --wait"))?;
        once("member remove master-3 --wait")?;
        expect(first, "member remove kube-etcd-0003", 0, &["unchanged"])?;
        expect(first, "member remove 123456789abcdef0", 1, &["kube-etcd-0000", "on master-1"])?;
        once("node retire master-3")?;
        once("restore backups/ --confirm kube-etcd --if-epoch 0")?;
        until_ok("the retired node", || expect(first, "node list", 0, &["master-3", "retired"])).map(drop)
    })
}
