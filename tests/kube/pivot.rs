//! bootkube's story: the API server's own etcd is taken over under it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use etcd_warden::lab::Status;
use serde_json::{Value, json};

use crate::bed::{Bed, NO_KUBELET, SECRETS, condition};
use crate::host::{self, HOST_WARDEN, MANIFEST, STATE, local_status, shell, until, until_ok, warden};
use crate::support::ROOT;

pub const ETCD_SERVERS: &str =
    "https://127.0.0.1:12379,https://192.0.2.1:2379,https://192.0.2.2:2379,https://192.0.2.3:2379";
/// Longer than two of the warden's idle ticks.
const QUIET: Duration = Duration::from_secs(11);
/// About every second learner misses its announcement.
const MAX_REPLACEMENTS: usize = 30;

pub fn story(bed: &mut Bed) -> Result<()> {
    let traffic = bed.start_traffic("pivot")?;
    pivot(bed)?;
    grow(bed)?;
    bad_input_changes_nothing(bed)?;
    a_steady_cluster_is_silent(bed)?;
    the_members_outlive_the_daemon_set(bed)?;
    traffic.finish()?;
    no_request_was_forbidden(bed)?;

    a_wiped_member_is_never_started_empty(bed)?;
    power_cut(bed)?;

    let traffic = bed.start_traffic("upgrade-and-shrink")?;
    upgrade(bed)?;
    lead_from_the_static_pod()?;
    bed.kubectl("scale etcd/kube-etcd --replicas=1")?;
    bed.await_ready(1)?;
    await_endpoints(bed, 1)?;
    until("two members to stop", || Ok(host::members()?.len() == 1))?;
    the_cluster_outlives_the_resource(bed)?;
    traffic.finish()?;
    uninstall(bed)
}

fn pivot(bed: &mut Bed) -> Result<()> {
    bed.install("manifests")?;
    bed.apply(&bed.example("pivot-master.yaml")?.to_string())?;
    bed.await_reason("the secret etcd-peer-tls does not exist")?;
    let pki = "pki init --secrets-dir secrets --host 192.0.2.1,192.0.2.2,192.0.2.3 --manifests -";
    let secrets = warden(pki)?;
    bed.kubectl_with(&["apply", "--server-side", "-f", "-"], &secrets)?;
    bed.await_status("phase Running", |status| status["phase"] == "Running")?;
    bed.await_status("the boot member to be gone", |status| condition(status, "Pivoted"))?;
    bed.kubectl("wait etcd/kube-etcd --for=condition=Available")?;
    bed.kubectl("wait etcd/kube-etcd --for=condition=Pivoted")?;
    ensure!(bed.kubectl("logs ds/etcd-warden")?.contains("becoming the coordinator"));
    until("the boot member to exit", || bed.has_exited("boot-etcd"))?;
    bed.await_event("Pivoted")?;
    bed.doctor_in_the_pod()?;
    let mirror = "get pods -l app=etcd,etcd_cluster=kube-etcd,etcd_node=kube-etcd-0000 --no-headers";
    until("the member's pod to be ready", || Ok(bed.kubectl(mirror)?.contains("2/2")))?;
    let check = shell("cat /var/log/pods/*_kube-etcd-0000*/epoch-check/*.log")?;
    ensure!(check.contains("a warden has launched"), "a new member waited for the epoch check: {check}");
    let taints = bed.kubectl("get node master-1 -o jsonpath={.spec.taints[*].key}")?;
    ensure!(taints.contains("not-ready"), "the story is meant for a master with no CNI: {taints}");
    Ok(())
}

/// The new masters are given no address, label, secret or URL to join.
fn grow(bed: &mut Bed) -> Result<()> {
    for number in [2, 3] {
        bed.add_node(number)?;
        bed.start_warden(number, &bed.first_flags(number)?)?;
    }
    bed.kubectl("scale etcd/kube-etcd --replicas=3")?;
    bed.await_reason(NO_KUBELET)?;
    let tolerate = |key| json!({ "key": key, "operator": "Exists" });
    bed.patch_spec(json!({ "pod": { "tolerations": [tolerate("node-role.kubernetes.io/master"), tolerate(NO_KUBELET)] } }))?;
    bed.await_ready(3)?;
    await_endpoints(bed, 3)?;
    print!("{}", bed.kubectl("get etcd")?);
    bed.doctor_in_the_pod()
}

fn await_endpoints(bed: &Bed, count: usize) -> Result<()> {
    until(&format!("{count} in the EndpointSlice"), || {
        bed.get(("", "v1", "Service"), "kube-etcd-client")?;
        let slice = bed.get(("discovery.k8s.io", "v1", "EndpointSlice"), "kube-etcd-client")?;
        Ok(slice["endpoints"].as_array().map(Vec::len) == Some(count))
    })
}

fn bad_input_changes_nothing(bed: &Bed) -> Result<()> {
    let members = host::members()?;
    for (spec, refusal) in
        [(json!({"size": 0}), "spec.size"), (json!({"TLS": null, "selfHosted": null}), "TLS cannot be")]
    {
        let error = bed.patch_spec(spec).err().context("the API server took a bad spec")?;
        ensure!(error.to_string().contains(refusal), "{error}");
    }
    bed.patch_spec(json!({ "size": 1, "pasued": true }))?;
    bed.await_reason("pasued")?;
    bed.await_event("InvalidSpec")?;
    bed.patch_spec(json!({ "size": 3, "pasued": null }))?;

    let garbage = r#"{"stringData": {"peer.key": "garbage"}}"#;
    bed.kubectl_with(&["patch", "secret", SECRETS[0], "-p", garbage], "")?;
    bed.await_reason("etcd-peer-tls/peer.key")?;
    ensure!(condition(&bed.status()?, "Available"), "a bad secret took the cluster down");
    bed.await_event("InvalidSecret")?;
    bed.kubectl(&format!("delete secret {}", SECRETS[0]))?;
    bed.create_secret(SECRETS[0])?;

    bed.kubectl("cordon master-1")?;
    bed.await_ready(3)?;
    ensure!(host::members()? == members, "bad input stopped a member");
    Ok(())
}

/// Steady is with master-1 cordoned and no node ready.
fn a_steady_cluster_is_silent(bed: &Bed) -> Result<()> {
    let writes =
        || anyhow::Ok(bed.audit()?.iter().filter(|it| it["verb"] != "list" && it["verb"] != "watch").count());
    let (members, mut last, mut since) = (host::members()?, writes()?, Instant::now());
    ensure!(last > 0, "the audit log shows no write at all");
    until("the wardens to fall silent", || {
        if writes()? != last {
            (last, since) = (writes()?, Instant::now());
        }
        Ok(since.elapsed() >= QUIET)
    })?;
    ensure!(host::members()? == members && condition(&bed.status()?, "Ready"), "a cordon cost a member");
    let status = fs::read_to_string(format!("/proc/{}/status", host::pod_warden()?))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?");
    println!("the warden's peak memory: {}", peak.trim());
    bed.kubectl("uncordon master-1").map(drop)
}

fn the_members_outlive_the_daemon_set(bed: &Bed) -> Result<()> {
    let (members, first, manifest) = (host::members()?, host::pod_warden()?, fs::read(MANIFEST)?);
    bed.kubectl("rollout restart daemonset/etcd-warden")?;
    until("the next warden", || Ok(host::pod_warden()? != first && local_status()?["ready"] == true))?;
    bed.kubectl("delete daemonset etcd-warden")?;
    until("the warden to be gone", || Ok(host::pod_warden().is_err()))?;
    ensure!(host::members()? == members && fs::read(MANIFEST)? == manifest, "a member was restarted");
    Ok(())
}

fn no_request_was_forbidden(bed: &Bed) -> Result<()> {
    let forbidden: Vec<_> =
        bed.audit()?.into_iter().filter(|entry| entry["responseStatus"]["code"] == 403).collect();
    ensure!(forbidden.is_empty(), "RBAC refused {forbidden:?}");
    Ok(())
}

/// There is no warden on master-1. Its manifest still has the flags with which the member joined, unless that
/// was restarted as a learner, which is a matter of a race in etcd.
fn a_wiped_member_is_never_started_empty(bed: &Bed) -> Result<()> {
    let has_join_flags = fs::read_to_string(MANIFEST)?.contains("=https://192.0.2.1:12380");
    println!("the pod has its join flags: {has_join_flags}");
    fs::remove_dir_all(format!("{STATE}/data/member"))?;
    host::kill_all(&[host::static_member()?]);
    until_ok("etcd to find no data directory", || {
        shell("grep -q 'mkdir /etc/etcd/gates' /var/log/pods/*kube-etcd-0000*/etcd/*.log")
    })?;
    ensure!(!Path::new(&format!("{STATE}/data/member")).exists(), "the kubelet started the member empty");
    bed.await_status("the member to be unready", |status| {
        status["members"]["unready"] == json!(["kube-etcd-0000"])
    })?;
    await_endpoints(bed, 2)?;
    bed.apply_kustomization("manifests")?;
    bed.await_status("its successor", |status| {
        condition(status, "Ready") && !status["members"].to_string().contains("kube-etcd-0000")
    })
}

fn power_cut(bed: &mut Bed) -> Result<()> {
    let before = bed.status()?;
    ["kube-apiserver", "kubelet", "master-2", "master-3"].iter().try_for_each(|name| bed.kill(name))?;
    host::kill_pods()?;
    host::kill_all(&host::members()?);
    until("every member to be dead", || Ok(host::members()?.is_empty()))?;

    // The pod's epoch check runs it, and etcd must not depend on that.
    fs::set_permissions(HOST_WARDEN, Permissions::from_mode(0o644))?;
    bed.start_kubelet()?;
    until_ok("the static pod, with no warden and no API server", host::static_member)?;
    fs::set_permissions(HOST_WARDEN, Permissions::from_mode(0o755))?;
    let member = host::static_member()?;
    bed.start("host-warden", Command::new(HOST_WARDEN).arg("run"))?;
    [2, 3].into_iter().try_for_each(|number| bed.start_warden(number, &[]))?;
    until("the cluster, from local state", || Ok(status_on_host()?.ready))?;
    ensure!(host::static_member()? == member, "the warden restarted a member that was waiting for quorum");

    a_learners_restart_outlasts_its_warden(bed)?;

    bed.kill("host-warden")?;
    bed.start_api_server()?;
    bed.get(("", "v1", "ConfigMap"), "pivot-0")?;
    until("the DaemonSet's warden", || Ok(local_status()?["ready"] == true))?;
    bed.await_status("a status from after the power cut", |status| {
        condition(status, "Ready")
            && status["members"] != before["members"]
            && status["clusterID"] == before["clusterID"]
    })
}

/// The API server is down, so this kubelet stops no pod whose manifest has gone.
/// Only a learner that loses a race in etcd is restarted.
fn a_learners_restart_outlasts_its_warden(bed: &mut Bed) -> Result<()> {
    for _ in 0..MAX_REPLACEMENTS {
        let name = own_member(&status_on_host()?)?;
        let is_replaced = || {
            let status = status_on_host()?;
            Ok(status.is_ready_with(3) && status.members.iter().all(|member| member.name != name))
        };
        let is_restarting =
            || fs::read_to_string(MANIFEST).is_ok_and(|pod| pod.contains("--after=") && !pod.contains(&name));
        host::on_host(&format!("member replace {name}"))?;
        until("a replacement with the API down", || Ok(is_restarting() || is_replaced()?))?;
        if is_restarting() {
            bed.kill("host-warden")?;
            bed.start("host-warden", Command::new(HOST_WARDEN).arg("run"))?;
            until("the learner's promotion", is_replaced)?;
            let pod: Value = serde_json::from_slice(&fs::read(MANIFEST)?)?;
            let uid = pod["metadata"]["uid"].as_str().context("the pod has no UID")?;
            let words = fs::read_to_string(format!("/proc/{}/cmdline", host::static_member()?))?;
            ensure!(words.contains(uid), "the voter runs in a pod that has no manifest");
            return Ok(());
        }
    }
    bail!("no learner was restarted")
}

fn status_on_host() -> Result<Status> {
    Ok(serde_json::from_str(&host::on_host("status -o json")?)?)
}

/// One of the members is a static pod, and its image is missing at first.
fn upgrade(bed: &Bed) -> Result<()> {
    let newer = crate::support::lab("3.7").context("etcd 3.7 is missing")?;
    let (version, members) = (newer.version.to_string(), host::members()?);
    bed.patch_spec(json!({ "version": version }))?;
    bed.await_reason(&format!("etcd:v{version} cannot be pulled"))?;
    ensure!(bed.status()?["targetVersion"] == version.as_str(), "the status names no target");
    ensure!(host::members()? == members, "a member stopped before every node had the image");

    let image = format!("quay.io/coreos/etcd:v{version}");
    host::import_image(&["--binary", &newer.etcd.to_string_lossy(), "--tag", &image])?;
    bed.await_status("the upgrade", |status| {
        condition(status, "Ready") && status["currentVersion"] == version.as_str()
    })
}

/// The leader is the last to go in a shrink.
fn lead_from_the_static_pod() -> Result<()> {
    let name = own_member(&serde_json::from_value(local_status()?)?)?;
    warden(&format!("member move-leader {name}")).map(drop)
}

fn own_member(status: &Status) -> Result<String> {
    let own = status.members.iter().find(|member| member.node.as_ref() == Some(&status.node));
    Ok(own.context("master-1 has no member")?.name.clone())
}

fn the_cluster_outlives_the_resource(bed: &Bed) -> Result<()> {
    let (members, resource) = (host::members()?, bed.resource()?);
    bed.kubectl("delete etcd kube-etcd")?;
    host::await_warning("there is no EtcdCluster")?;
    await_endpoints(bed, 1)?;
    let mut again = bed.example("pivot-master.yaml")?;
    again["spec"] = resource["spec"].clone();
    bed.apply(&again.to_string())?;
    bed.await_ready(1)?;
    let cluster = &resource["status"]["clusterID"];
    ensure!(bed.status()?["clusterID"] == *cluster, "the resource has another cluster");
    ensure!(host::members()? == members, "deleting the resource stopped a member");
    Ok(())
}

/// As docs/kubernetes.md has it.
fn uninstall(bed: &Bed) -> Result<()> {
    let members = host::members()?;
    bed.kubectl_with(&["delete", "-k", &format!("{ROOT}/manifests")], "")?;
    until("the warden to be uninstalled", || Ok(host::pod_warden().is_err()))?;
    bed.kubectl("get service kube-etcd-client")?;
    ensure!(host::members()? == members, "uninstalling stopped a member");
    shell("rm /etc/kubernetes/manifests/etcd-warden-*.yaml; rm -r /var/lib/etcd-warden")?;
    until("etcd to end", || Ok(host::members()?.is_empty()))
}
