//! `doctor` on real hosts. Its thresholds are tested beside its code.

use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// With the flags that the node's warden would get.
fn before_a_start(lab: &Lab, node: &Node, flags: &[&str]) -> Command {
    let (run, mut doctor) = (node.run_command(), Command::new(lab.warden_program()));
    doctor.env_clear().envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    doctor.arg("doctor").args(flags);
    doctor
}

#[test]
fn a_node_is_checked_before_any_cluster_exists_and_is_left_as_it_was() -> Result<()> {
    on_nodes("3.6", |lab, [node, other]| {
        lab.write_spec(|spec| spec.size = 3)?;
        let says = |flags: &[&str], code, parts: &[&str]| {
            judge(before_a_start(lab, node, flags).output()?, code, parts)
        };
        let join = ["--join", &lab.client_url(other)];
        let fresh = [
            "not running yet",
            "ok       certificates",
            "22390 are free",
            "1 host reached",
            "no etcd or warden answers at",
            "unknown  clock",
            "99th percentile",
            "may grow to 2.1 GB",
            "has etcd 3.6",
            "will survive the failure of 1",
            "warning  backups",
            "fix: set backup.destination",
        ];
        says(&join, 0, &fresh)?;
        ensure!(!node.state_dir().exists(), "the state directory was made");

        let squatter = TcpListener::bind((node.address(), 22380))?;
        says(&[], 1, &["failed   ports", ":22380 is in use", "--peer-port", "checks failed: ports"])?;
        drop(squatter);
        let unnamed = ["--address", "127.0.0.77"];
        says(&unnamed, 1, &["failed   certificates", "does not name 127.0.0.77", "pki issue --host"])?;
        let no_etcd = before_a_start(lab, node, &["--etcd-dir", "/nowhere"]).env_remove("PATH").output()?;
        judge(no_etcd, 1, &["failed   versions", "no etcd 3.6 is installed", "fix: put it in --etcd-dir"])?;
        says(&["--data-dir", "/dev/shm/data"], 0, &["warning  fsync", "is in memory"])
            .or_else(|_| says(&["--data-dir", "/dev/shm/data"], 1, &["is in memory", "failed   disk"]))?;
        says(&["--spec", "/nowhere.yaml"], 2, &["/nowhere.yaml"])?;

        // It takes connections and says nothing, as a hung host would.
        let silent = TcpListener::bind((other.address(), 22390))?;
        says(&join, 1, &["failed   peers", "no answer within", "fix:"])?;
        drop(silent);

        let Some(ahead) = wrong_clock(&lab.dir().join("clock"), "+1h")? else { return Ok(()) };
        start(&[other])?;
        expect(other, "doctor", 0, &["running on master-2", "ok       certificates", "a cluster of 3"])?;
        says(&join, 0, &["ok       clock"])?;
        let output = before_a_start(lab, node, &join).envs(ahead).output()?;
        judge(output, 0, &["warning  clock", " s behind this node's", "chrony"]).map(drop)
    })
}

#[test]
fn a_cluster_is_checked_with_and_without_its_wardens_and_its_quorum() -> Result<()> {
    on_nodes("3.5", |lab, [first, second, third]| {
        let backup = Some(Backup { destination: path_in(lab, "backups"), ..Backup::default() });
        found(lab, &[first, second, third], 3, |spec| spec.backup = backup)?.finish()?.check()?;
        let well = [
            "ok       ports",
            "2 hosts reached",
            "ok       clock",
            "ok       quota",
            "the members run 3.5",
            "1 of the 3 voters can fail",
            "ok       backups",
        ];
        until_ok("a clean bill of health", || expect(first, "doctor", 0, &well))?;
        let findings: Vec<Value> = serde_json::from_str(&first.command(&["doctor", "-o", "json"])?)?;
        ensure!(findings[0]["check"] == "warden" && findings[0]["result"] == "ok", "{findings:?}");

        lab.write_spec(|spec| (spec.size, spec.backup) = (3, None))?;
        until_ok("a refused edit", || expect(first, "doctor", 1, &["as one that is cut short would"]))?;
        let refused = expect(first, "doctor", 1, &["fix: put that back"])?;
        ensure!(!refused.contains("correct the spec"), "there are two fixes: {refused}");

        first.kill()?;
        power_off(&[third])?;
        let degraded = ["none is running", "ok       ports", "failed   peers", "refused", "would end quorum"];
        until_ok("a degraded cluster", || expect(first, "doctor", 1, &degraded))?;
        power_off(&[second])?;
        let says = ["failed   tolerance", "no quorum", "recover --confirm kube-etcd --dry-run"];
        expect(first, "doctor", 1, &says).map(drop)
    })
}

#[test]
fn what_would_stop_a_pivot_is_found_beforehand() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let other = format!("{}/other-secrets", lab.dir().display());
        lab.start_boot(&["boot-etcd"])?;
        lab.write_spec(|_| {})?;
        let says = |flags: &[&str], code, parts: &[&str]| {
            judge(before_a_start(lab, node, flags).output()?, code, parts)
        };
        until_ok("the boot member", || says(&[], 0, &["1 host reached", "boot-etcd's", "run 3.5"]))?;
        node.command(&["pki", "init", "--secrets-dir", &other, "--host", &node.address()])?;
        let distrust = ["failed   peers", "not signed by the CA", "fix: use secrets from"];
        says(&["--secrets-dir", &other], 1, &distrust)?;
        let no_secrets = ["no certificates to dial with\n", "fix: mend those first"];
        says(&["--secrets-dir", "/nowhere"], 1, &no_secrets)?;
        lab.kill_boot()?;
        says(&[], 1, &["failed   peers", "boot member", "connection refused", "fix: start"]).map(drop)
    })
}
