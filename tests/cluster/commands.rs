//! The commands' output and exit status. Each that changes something says `unchanged` the second time.

use std::fs;

use serde_json::Value;

use crate::harness::*;

#[test]
fn validate_and_pki_init_need_no_warden() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let dir = lab.dir().display();
        let validate = format!("validate -f {}", lab.write_spec(|spec| spec.size = 4)?.display());
        let says = ["valid: kube-etcd, size 4, etcd 3.5, mutual TLS", "warning: size: 4 is even"];
        expect(node, &validate, 0, &says)?;
        lab.write_spec(|spec| spec.size = 0)?;
        expect(node, &validate, 2, &["size", "fix:"])?;
        for (name, value) in [
            ("ETCD_EXPERIMENTAL_FORCE_NEW_CLUSTER", "true"),
            ("ETCD_UNSAFE_NO_FSYNC", "true"),
            ("ETCD_LOG_OUTPUTS", "/etc/passwd"),
            ("ETCD_QUOTA_BACKEND_BYTES", "8G"),
            ("ETCD_LOGGER", "capnslog"),
        ] {
            lab.write_spec(|spec| spec.pod.etcd_env = vec![variable(name, value)])?;
            expect(node, &validate, 2, &["line", "pod.etcdEnv[0]", name, "fix:"])?;
        }
        expect(node, &format!("validate -f {dir}/absent.yaml"), 2, &["absent.yaml"])?;

        let pki_init = format!("pki init --secrets-dir {dir}/made --host {}", node.address());
        expect(node, &pki_init, 0, &["wrote etcd-peer-tls, etcd-server-tls and etcd-client-tls"])?;
        let ca = fs::read(lab.dir().join("made/etcd-peer-tls/peer-ca.crt"))?;
        expect(node, &pki_init, 0, &["unchanged"])?;
        expect(node, &format!("{pki_init} --host master-2"), 0, &["wrote"])?;
        ensure!(fs::read(lab.dir().join("made/etcd-peer-tls/peer-ca.crt"))? == ca, "the CA was replaced");
        expect(node, &format!("{pki_init} --host https://master-2"), 2, &["https://master-2"])?;
        expect(node, "scale 10", 2, &["10"])?;
        expect(node, "wait --for members=0", 2, &["members=N"])?;
        expect(node, "wait --for ready --timeout 100ms", 1, &["not ready after 100ms", "no warden"]).map(drop)
    })
}

#[test]
fn a_cluster_is_planned_paused_grown_shown_and_trimmed_from_any_node() -> Result<()> {
    on_nodes("3.6", |lab, [first, second, third]| {
        let writer = found(lab, &[first, second, third, lab.worker()], 1, |_| {})?;
        grow(lab, lab.worker())?;
        show(lab, second)?;
        change_members(lab.worker())?;
        writer.finish()?.check()
    })
}

fn grow(lab: &Lab, node: &Node) -> Result<()> {
    let mut document: Value = serde_json::from_slice(&fs::read(lab.dir().join("spec/cluster.json"))?)?;
    let mut file = |field: &str, value: Value| {
        *document.pointer_mut(field).context("no such field")? = value;
        fs::write(lab.dir().join("applied.json"), document.to_string())?;
        anyhow::Ok(format!("-f {}/applied.json", lab.dir().display()))
    };
    expect(node, &format!("plan {}", file("/spec/size", 1.into())?), 0, &["unchanged"])?;
    expect(node, "scale 1", 0, &["unchanged"])?;
    expect(node, "scale 4", 1, &["takes 4 eligible nodes", "has 3", "worker-1", "fix:"])?;
    let three = file("/spec/size", 3.into())?;
    expect(node, &format!("plan {three}"), 0, &["size", "1. add kube-etcd-0001 on master-2", "2. add"])?;
    ensure!(node.status()?.generation == Some(1), "a plan or a refusal changed the spec");

    expect(node, "pause", 0, &["paused"])?;
    expect(node, "pause", 0, &["unchanged"])?;
    expect(node, "scale 2", 0, &["size", "then: paused"])?;
    expect(node, "scale 2", 0, &["unchanged", "in force already", "then: paused"])?;
    expect(node, "wait --for members=2 --timeout 2s", 1, &["paused", "fix: etcd-warden resume"])?;
    await_restart(lab.node(1))?;
    ensure!(node.await_status("quorum", |status| status.quorum)?.members.len() == 1, "it grew while paused");
    expect(node, "resume", 0, &["resumed"])?;
    expect(node, "resume", 0, &["unchanged"])?;
    expect(node, "wait --for members=2", 0, &["at 2 healthy members"])?;

    expect(node, &format!("apply {three} --wait"), 0, &["size", "ready"])?;
    ensure!(member_count(lab, &lab.client_url(lab.node(1)))? == 3, "--wait returned early");
    expect(node, &format!("apply {three}"), 0, &["unchanged"])?;
    expect(
        node,
        &format!("apply {}", file("/spec/version", "3.5".into())?),
        1,
        &["are missing", "etcd 3.5"],
    )?;
    let renamed = format!("apply {}", file("/metadata/name", "other".into())?);
    expect(node, &renamed, 1, &["is for cluster other"])?;
    expect(node, &format!("apply {}", file("/spec/size", "three".into())?), 2, &["size"]).map(drop)
}

fn show(lab: &Lab, node: &Node) -> Result<()> {
    expect(node, "wait --for ready", 0, &["ready"])?;
    // After the restart of the only member, the next went to whichever node had registered again first.
    let status = node.await_ready(3)?;
    let mut masters = nodes::<3>(lab);
    masters.sort_by_key(|master| member_on(&status, master).map(|member| &member.name).ok());
    let table =
        ["MEMBER", "NODE", "ROLE", "HEALTH", "VERSION", "LAG", "DB SIZE", "kube-etcd-0002", &masters[2].name];
    in_order(&expect(node, "status", 0, &table)?, &["can survive 1 failure", "Now: nothing to do"])?;
    expect(node, "status -o yaml", 0, &["clusterID:", "quorum: true"])?;
    let json = |args: &[&str]| anyhow::Ok(serde_json::from_str::<Vec<Value>>(&node.command(args)?)?);
    ensure!(json(&["member", "list", "-o", "json"])?.len() == 3, "the list is not of three");
    let history = json(&["history", "-o", "json"])?;
    ensure!(history.iter().all(|event| event["time"].is_string()), "a time is missing");
    let events = ["spec generation 2: paused", "added kube-etcd-0001", "added kube-etcd-0002"];
    expect(node, "history", 0, &events)?;
    expect(node, "endpoints", 0, &[&masters.map(|master| lab.client_url(master)).join(",")]).map(drop)
}

fn change_members(node: &Node) -> Result<()> {
    let status = node.await_ready(3)?;
    let heir = status.members.iter().rfind(|member| !member.leader).context("no follower")?;
    expect(node, &format!("member move-leader {}", heir.id), 0, &["is the leader"])?;
    expect(node, &format!("member move-leader {}", heir.name), 0, &["unchanged"])?;
    expect(node, "member remove nobody", 1, &["no member is called \"nobody\"", "kube-etcd-0000"])?;

    expect(node, &format!("member replace {} --wait", heir.name), 0, &["will be replaced", "replaced"])?;
    let status = node.status()?;
    ensure!(status.members.len() == 3 && !ids(&status).contains(&heir.id), "it was not replaced");
    expect(node, "member remove kube-etcd-0003 --wait", 0, &["will be removed", "removed"])?;
    let status = node.status()?;
    ensure!((status.size, status.members.len()) == (Some(2), 2), "the size was not lowered with it");
    expect(node, "scale 1 --wait", 0, &["remove", "ready"])?;
    let last = node.await_ready(1)?.members.remove(0).name;
    expect(node, &format!("member remove {last}"), 1, &["quorum"]).map(drop)
}

#[test]
fn a_wait_fails_when_another_change_replaces_its_own() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        found(lab, &[node], 1, |_| {})?.finish()?.check()?;
        let says = ["replaced by spec generation 3", "size: 5 -> 1"];
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| expect(node, "scale 5 --allow-pending --wait", 1, &says));
            node.await_status("the first change", |status| status.size == Some(5))?;
            until_ok("the second", || node.command(&["scale", "1"]))?;
            waiting.join().ok().context("the wait panicked")?.map(drop)
        })
    })
}

#[test]
fn records_beyond_the_default_size_of_an_answer_are_read() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        found(lab, &[node], 1, |_| {})?.finish()?.check()?;
        for number in 0..5 {
            let key = format!("/etcd-warden/live/nodes/large-{number}");
            until_ok("a large record", || put(lab, node, &key, vec![b'x'; MEGABYTE]))?;
        }
        until_ok("a pause", || node.command(&["pause"])).map(drop)
    })
}
