//! `recover` and `restore` from a shell on the host, with the API server down and no tool in etcd's image.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::bed::{Bed, SECRETS, condition};
use crate::host::{self, HOST_WARDEN, STATE, local_status, on_host, shell, until};

pub fn story(bed: &mut Bed) -> Result<()> {
    SECRETS.iter().try_for_each(|name| bed.create_secret(name))?;
    bed.install("manifests")?;
    keep_the_log_apart(bed)?;
    let mut resource = bed.example("pivot-master.yaml")?;
    resource["spec"]["size"] = json!(2);
    resource["spec"]["pod"]["securityContext"] = json!({ "runAsUser": 9000 });
    resource["spec"]["pod"]["tolerations"] = json!([{ "operator": "Exists" }]);
    bed.apply(&resource.to_string())?;
    bed.add_node(2)?;
    bed.start_warden(2, &bed.first_flags(2)?)?;
    bed.await_ready(2)?;
    bed.kubectl("create configmap kept")?;
    on_host("backup save snapshot.db")?;
    bed.kubectl("create configmap lost")?;
    until("the node's own backup", || Ok(on_host("backup list")?.contains("scheduled")))?;
    ensure!(on_host("backup drill")?.starts_with("passed"), "the drill in a pod has proved less");
    ensure!(!Path::new("/etc/kubernetes/manifests/etcd-warden-drill.yaml").exists(), "a pod is left");
    // The snapshot's resource is now generations behind.
    for minutes in [6, 7, 8] {
        bed.patch_spec(json!({ "healing": { "replaceAfter": format!("{minutes}m") } }))?;
    }
    bed.await_ready(2)?;

    ["kube-apiserver", "master-2"].iter().try_for_each(|name| bed.kill(name))?;
    host::kill_all(&host::processes("--data-dir=/var/lib/master-2")?);
    bed.restart_kubelet_without_api()?;
    print!("{}", on_host("recover --confirm kube-etcd --assume-down master-2")?);
    bed.start_warden(2, &[])?;
    await_epoch(1)?;

    let flaw = on_host("restore /etc/hostname --skip-hash-check --confirm kube-etcd").err();
    ensure!(format!("{flaw:?}").contains("unpacking the snapshot failed"), "the cause is not told: {flaw:?}");
    print!("{}", on_host("restore snapshot.db --confirm kube-etcd")?);
    await_epoch(2)?;
    ensure!(!Path::new("/etc/kubernetes/manifests/etcd-warden-errand.yaml").exists(), "a pod is left");
    shell("grep -q 'StopContainer for .* with timeout [12] (s)' containerd.log")
        .context("no pod was hurried")?;
    a_pod_of_a_replaced_epoch_never_starts(bed)?;

    bed.start_api_server()?;
    bed.kubectl("get configmap kept")?;
    shell(&format!("cd {STATE}/data/member; test ! -e wal && ls wal-dir/*.wal"))?;
    ensure!(bed.kubectl("get configmap lost").is_err(), "it is not the snapshot's data");
    await_epoch(3)?;
    let cluster = local_status()?["clusterID"].take();
    bed.await_status("the new cluster ID", |status| {
        status["clusterID"] == cluster && condition(status, "Ready")
    })?;
    bed.patch_spec(json!({ "size": 1 }))?;
    bed.await_ready(1)
}

/// Gives master-1 a `--wal-dir`, which is another mount than the data in its member's pod.
fn keep_the_log_apart(bed: &Bed) -> Result<()> {
    let (path, flag) = ("/spec/template/spec/containers/0/args/-", format!("--wal-dir={STATE}/wal"));
    let patch = json!([{ "op": "add", "path": path, "value": flag }]).to_string();
    bed.kubectl_with(&["patch", "daemonset/etcd-warden", "--type=json", "-p", &patch], "")?;
    until("a warden with that flag", || Ok(host::processes(&flag)? == [host::pod_warden()?]))
}

/// master-1 is off while master-2 recovers, and boots with no API server to start its warden.
fn a_pod_of_a_replaced_epoch_never_starts(bed: &mut Bed) -> Result<()> {
    bed.kill("kubelet")?;
    host::kill_pods()?;
    let recover = "recover --state-dir /var/lib/master-2 --confirm kube-etcd --assume-down master-1";
    print!("{}", host::warden(recover)?);

    let logs = "/var/log/pods/*_kube-etcd-0*";
    shell(&format!("rm -f {logs}/*/*.log"))?;
    bed.start_kubelet()?;
    let said = |container| shell(&format!("cat {logs}/{container}/*.log"));
    let (refusal, start) = ("mkdir /etc/etcd/gates", "restarting local member");
    until("the kubelet to start etcd", || {
        said("etcd").map(|log| log.contains(refusal) || log.contains(start))
    })?;
    ensure!(!said("etcd")?.contains(start), "the old member has started");
    until("the reason", || Ok(said("epoch-check")?.contains("master-2 is in epoch 3")))?;

    bed.start("host-warden", Command::new(HOST_WARDEN).arg("run"))?;
    await_epoch(3)?;
    bed.kill("host-warden")
}

fn await_epoch(epoch: u32) -> Result<()> {
    until(&format!("epoch {epoch} to be ready"), || {
        let status = local_status()?;
        Ok(status["epoch"] == epoch && status["ready"] == true)
    })
}
