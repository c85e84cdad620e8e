//! The bootstrap as the guide has it: the API server knows only the gateway's static pod. Helm installs the wardens.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::bed::{Bed, SECRETS, condition, kubernetes};
use crate::chart::helm;
use crate::host::{self, until, until_ok};
use crate::support::ROOT;

pub const ETCD_SERVERS: &str = "https://127.0.0.1:2378";

/// The kubelet runs alone until there is an API server.
pub fn start(bed: &mut Bed) -> Result<()> {
    fs::copy(
        format!("{ROOT}/manifests/static/etcd-gateway.yaml"),
        "/etc/kubernetes/manifests/etcd-gateway.yaml",
    )?;
    bed.start("kubelet-alone", kubernetes("kubelet").args(["--config=kubelet.yaml", "--node-ip=192.0.2.1"]))?;
    until_ok("the gateway", || Ok(std::net::TcpStream::connect("127.0.0.1:2378")?))?;
    bed.kill("kubelet-alone")
}

pub fn story(bed: &mut Bed) -> Result<()> {
    let gateway = host::processes("--listen=")?;
    helm("install etcd-warden", &["--kubeconfig=admin.json"])?;
    SECRETS.iter().try_for_each(|name| bed.create_secret(name))?;
    let traffic = bed.start_traffic("gateway")?;
    let resource = bed.example("pivot-master.yaml")?.to_string();
    until_ok("the resource", || bed.apply(&resource))?;
    bed.await_status("the boot member to be gone", |status| condition(status, "Pivoted"))?;
    until("the boot member to exit", || bed.has_exited("boot-etcd"))?;

    let (warden, member) = (host::pod_warden()?, host::static_member()?);
    helm("upgrade etcd-warden", &["--kubeconfig=admin.json", "--set=extraArgs={--log-format=json}"])?;
    until("a new warden", || Ok(host::pod_warden()? != warden))?;
    until("it to be ready", || Ok(host::local_status()?["ready"] == true))?;
    ensure!(host::static_member()? == member, "the new warden restarted the member");
    ensure!(gateway.len() == 1 && host::processes("--listen=")? == gateway, "the gateway was restarted");
    ensure!(traffic.finish()? == 0, "a write took a retry");
    a_trial_evicts_nothing_from_a_full_node(bed)
}

fn a_trial_evicts_nothing_from_a_full_node(bed: &Bed) -> Result<()> {
    let node = bed.kubectl("describe node master-1")?;
    let requested =
        node.lines().find_map(|line| line.strip_prefix("  cpu  ")?.trim().split_once("m ")?.0.parse().ok());
    let cores: usize = bed.kubectl("get node master-1 -o jsonpath={.status.allocatable.cpu}")?.parse()?;
    let rest = format!("{}m", cores * 1000 - requested.unwrap_or(0_usize));
    let container = json!({ "name": "pause", "image": "localhost/pause:1", "resources": { "requests": { "cpu": rest } } });
    let spec = json!({ "nodeName": "master-1", "hostNetwork": true, "containers": [container] });
    bed.apply(
        &json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "filler" }, "spec": spec })
            .to_string(),
    )?;
    let is_running = || Ok(bed.kubectl("get pod filler -o jsonpath={.status.phase}")? == "Running");
    until("the node to be full", is_running)?;
    let pauses = host::processes("pause")?;

    bed.patch_spec(json!({ "repository": "localhost/absent" }))?;
    until_ok("the trial", || host::shell("grep -q localhost/absent containerd.log"))?;
    let now = host::processes("pause")?;
    ensure!(is_running()? && pauses.iter().all(|pid| now.contains(pid)), "a pod was evicted");
    Ok(())
}
