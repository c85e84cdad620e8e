//! `adopt` and `release` on what kubeadm writes, under the API server that stores in it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::bed::{Bed, kubernetes};
use crate::host::{self, MANIFEST, STATE, shell, until, until_ok};
use crate::support::{WARDEN, alongside, feed};

pub const ETCD_SERVERS: &str = "https://127.0.0.1:2379";
const KUBEADMS: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// kubeadm mounts nothing else that etcd could write to.
const WAL_DIR: &str = "/var/lib/etcd/wal";
const PKI: &str = "/etc/kubernetes/pki";
const CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: master-1, criSocket: \"unix:///run/containerd/containerd.sock\"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
imageRepository: localhost
";

/// With the version given, kubeadm asks no server for it.
fn kubeadm(arguments: &str, etcd: &str) -> Result<String> {
    let version = feed(kubernetes("kubeadm").args(["version", "-o", "short"]), "")?;
    let version = version.split(['-', '+', '\n']).next().unwrap_or_default();
    fs::write("kubeadm.yaml", format!("{CONFIG}kubernetesVersion: {version}\n{etcd}\n"))?;
    feed(kubernetes("kubeadm").args(arguments.split(' ')).arg("--config=kubeadm.yaml"), "")
}

fn local(bed: &Bed) -> String {
    let wal_dir = format!("{{name: wal-dir, value: {WAL_DIR}}}");
    format!("etcd: {{local: {{imageTag: {}-0, extraArgs: [{wal_dir}]}}}}", bed.etcd_version)
}

/// In the place of the bed's boot member. The kubelet runs alone until there is an API server.
pub fn start_etcd(bed: &mut Bed) -> Result<()> {
    let version = bed.etcd_version.clone();
    shell(&format!("ctr -n k8s.io images tag quay.io/coreos/etcd:v{version} localhost/etcd:{version}-0"))?;
    kubeadm("init phase certs all", &local(bed))?;
    kubeadm("init phase etcd local", &local(bed))?;
    for (from, to) in [
        ("apiserver-etcd-client.crt", ".crt"),
        ("apiserver-etcd-client.key", ".key"),
        ("etcd/ca.crt", "-ca.crt"),
    ] {
        fs::copy(format!("{PKI}/{from}"), format!("secrets/etcd-client-tls/etcd-client{to}"))?;
    }
    bed.start("kubelet-alone", kubernetes("kubelet").args(["--config=kubelet.yaml", "--node-ip=192.0.2.1"]))?;
    until_ok("kubeadm's etcd", || identity(bed))?;
    bed.kill("kubelet-alone")
}

fn etcdctl(bed: &Bed, arguments: &str) -> Result<String> {
    let mut etcdctl = Command::new(bed.etcd("etcdctl"));
    etcdctl.current_dir(PKI).arg("--cacert=etcd/ca.crt");
    etcdctl.args(["--cert=apiserver-etcd-client.crt", "--key=apiserver-etcd-client.key"]);
    feed(etcdctl.args(["--endpoints", ETCD_SERVERS]).args(arguments.split(' ')), "")
}

/// The cluster's ID, and the member's ID, name and URLs.
fn identity(bed: &Bed) -> Result<String> {
    let list: serde_json::Value = serde_json::from_str(&etcdctl(bed, "member list -w json")?)?;
    Ok(format!("{} {}", list["header"]["cluster_id"], list["members"]))
}

fn says(arguments: &str, status: i32, words: &str) -> Result<()> {
    let began = std::time::Instant::now();
    let ran = Command::new(WARDEN).args(arguments.split(' ')).output()?;
    let said = String::from_utf8([ran.stderr, ran.stdout].concat())?;
    println!("$ etcd-warden {arguments}  # {:.1?}\n{said}", began.elapsed());
    ensure!(ran.status.code() == Some(status), "expected exit {status}");
    ensure!(said.contains(words), "expected {words:?}");
    Ok(())
}

fn etcd() -> Result<nix::unistd::Pid> {
    let running = host::processes("--name=master-1")?;
    ensure!(running.len() == 1, "{} members are running", running.len());
    Ok(running[0])
}

pub fn story(bed: &mut Bed) -> Result<()> {
    let (before, original, first) = (identity(bed)?, fs::read(KUBEADMS)?, etcd()?);
    bed.kubectl("create configmap before")?;
    says("adopt --dry-run", 0, "ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL")?;
    says("adopt --dry-run", 0, "gateway: takes 127.0.0.1:2379 over")?;
    says("adopt --dry-run", 0, &format!("write-ahead log: stays in {WAL_DIR}"))?;
    ensure!(!Path::new(STATE).exists(), "a dry run wrote something");
    let manifest = str::from_utf8(&original)?;
    let elsewhere = manifest.replace("      path: /var/lib/etcd\n", "      path: /var/lib/other\n");
    fs::write("elsewhere.yaml", elsewhere)?;
    says("adopt --manifest elsewhere.yaml", 1, "holds no member's data")?;
    ensure!(etcd()? == first, "a refusal stopped the member");
    put_back(bed, &original)?;
    restart_api_server(bed)?;

    // As the CIS benchmark asks.
    shell("chown -R 9000:9000 /var/lib/etcd")?;
    bed.install("manifests/examples/adopted")?;
    let (traffic, hangs) = (bed.start_traffic("adopted")?, kubelets_hangs()?);
    says("adopt", 0, "adopted master-1")?;
    let member = host::static_member()?;
    ensure!(identity(bed)? == before && etcd()? == member);
    ensure!(fs::read(format!("{STATE}/parked/etcd.yaml"))? == original);
    says("adopt", 0, "unchanged")?;
    bed.await_ready(1)?;
    bed.await_event("Ready")?;
    bed.doctor_in_the_pod()?;
    await_kubeadms_annotation(bed, "app=etcd")?;
    says("doctor", 0, "running on master-1, at 192.0.2.1")?;
    says("pause", 1, "the Kubernetes resource is the source")?;
    let old = served_serial()?;
    kubeadm("certs renew etcd-server", &local(bed))?;
    until("kubeadm's renewed certificate to be served", || Ok(served_serial()? != old))?;
    ensure!(etcd()? == member, "the adoption took a second restart");

    bed.patch_spec(json!({ "pod": { "labels": { "rolled": "out" } } }))?;
    await_kubeadms_annotation(bed, "rolled=out")?;
    bed.await_ready(1)?;
    traffic.finish()?;
    ensure!(kubelets_hangs()? == hangs, "the kubelet waited for an API server that had no etcd");
    until("the old pod's manifest to go", || Ok(!shell("ls /etc/kubernetes/manifests")?.contains("former")))?;
    ensure!(shell("stat -c %u /var/lib/etcd/member")?.trim() == "9000", "the data has another owner");
    a_reset_that_knows_of_no_local_etcd_leaves_the_data_alone()?;
    a_setting_that_fails_goes_back(bed)?;

    says("release", 0, &format!("its certificates are in {PKI}/etcd"))?;
    until("the gateway to exit", || Ok(host::processes("--yield-to=")?.is_empty()))?;
    ensure!(!Path::new(MANIFEST).exists() && etcdctl(bed, "get --prefix /etcd-warden/")?.is_empty());
    bed.kubectl("delete daemonset/etcd-warden")?;
    until("the warden to go", || Ok(host::pod_warden().is_err()))?;
    // With no etcd the kubelet would hang on deleting them.
    until("the mirrors to go", || Ok(bed.kubectl("get pods -o name")?.trim() == "pod/etcd-master-1"))?;
    [STATE, "/etc/etcd-warden"].into_iter().try_for_each(fs::remove_dir_all)?;
    let released = etcd()?;
    host::kill_all(&[released]);
    until("the kubelet to start it again", || Ok(etcd()? != released && identity(bed)? == before))?;
    await_kubeadms_annotation(bed, "app!=etcd")?;
    bed.kubectl("get configmap before adopted-0")?;
    on_certificates_of_its_own(bed)?;
    ensure!(identity(bed)? == before);
    Ok(())
}

/// How often the kubelet has waited in vain for the API server, over a pod's mirror.
fn kubelets_hangs() -> Result<usize> {
    Ok(fs::read_to_string("kubelet.log")?.matches(r#"a mirror pod" err="Timeout"#).count())
}

/// How often such a wait was in the kubelet's main loop. That takes 34 s, and a busy machine a few.
fn kubelets_stalls() -> Result<usize> {
    let log = fs::read_to_string("kubelet.log")?;
    let is_long = |took: &str| {
        took.contains('m') || took.split('.').next().is_some_and(|whole| whole.parse().unwrap_or(0) >= 30)
    };
    let stalls = log.lines().filter(|line| line.contains("Housekeeping took longer than expected"));
    Ok(stalls.filter_map(|line| line.split_once("actual=\"")).filter(|(_, took)| is_long(took)).count())
}

/// `kubeadm join` and `reset` find the members by these labels and this annotation.
fn await_kubeadms_annotation(bed: &Bed, selector: &str) -> Result<()> {
    until("kubeadm's annotation on the pod", || {
        let pods =
            bed.kubectl(&format!("get pods -l component=etcd,tier=control-plane,{selector} -o yaml"))?;
        Ok(pods.contains("etcd.advertise-client-urls: https://192.0.2.1:2379"))
    })
}

/// A second round, with the warden on the host, and with what docs/adopt.md says of renewal.
fn on_certificates_of_its_own(bed: &mut Bed) -> Result<()> {
    says("adopt", 0, "adopted master-1")?;
    bed.start("warden", Command::new(WARDEN).arg("run"))?;
    until_ok("the warden", served_serial)?;

    let mut cluster: serde_json::Value =
        serde_saphyr::from_str(&fs::read_to_string("/etc/etcd-warden/cluster.yaml")?)?;
    cluster["spec"]["TLS"] = json!({ "caSecret": "etcd" });
    fs::write("own.json", cluster.to_string())?;
    says("apply -f own.json", 0, "caSecret")?;
    // kubeadm's certificates stay until they are due, but their files are no longer needed.
    shell(&format!("cd {PKI}/etcd; rm server.* peer.* healthcheck-client.*"))?;
    let removed = jiff::Timestamp::now();
    until("the CA alone to do", || {
        let status = host::local_status()?;
        let observed: jiff::Timestamp = serde_json::from_value(status["observedAt"].clone())?;
        Ok(observed.duration_since(removed).as_secs() > 11 && status["tls"]["secretsUsable"] == true)
    })?;
    says("release", 0, &format!("its certificates are in {PKI}/etcd-standalone"))?;
    bed.kill("warden")
}

/// It has a connection for each kind of object, and after an outage each may take two minutes to redial.
fn restart_api_server(bed: &mut Bed) -> Result<()> {
    bed.kill("kube-apiserver")?;
    bed.start_api_server()?;
    bed.kubectl("get configmap before").map(drop)
}

fn served_serial() -> Result<serde_json::Value> {
    let status = host::local_status()?;
    ensure!(status["ready"] == true && status["tls"]["served"] == true, "{status}");
    Ok(status["tls"]["certificates"][1]["serial"].clone())
}

/// The warden's member is killed as often as it starts.
fn put_back(bed: &Bed, original: &[u8]) -> Result<()> {
    let kill = || host::processes("--data-dir=/etc/etcd/gates/").map(|members| host::kill_all(&members));
    alongside(Duration::from_millis(20), kill, || {
        says("adopt --timeout 2m", 1, "was not adopted, and is left to")
    })?;
    ensure!(fs::read(KUBEADMS)? == original, "kubeadm's manifest is not back");
    ensure!(shell("ls /etc/kubernetes/manifests")?.trim() == "etcd.yaml", "another manifest is left");
    ensure!(etcdctl(bed, "get --prefix /etcd-warden/")?.is_empty(), "records are left");
    Ok(())
}

/// The kubelet must go on reading manifests while the API server has no etcd.
fn a_setting_that_fails_goes_back(bed: &Bed) -> Result<()> {
    let before = bed.resource()?["spec"]["pod"]["etcdEnv"].take();
    let stalls = kubelets_stalls()?;
    let kill = || {
        let mut members = host::processes("--data-dir=/etc/etcd/gates/")?;
        members.retain(|pid| {
            fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|it| it.contains("Doomed"))
        });
        host::kill_all(&members);
        Ok(())
    };
    alongside(Duration::from_millis(20), kill, || {
        bed.patch_spec(json!({ "pod": { "etcdEnv": [{ "name": "TZ", "value": "Doomed" }] } }))?;
        until("the rollout to stop", || Ok(host::local_status()?["activity"]["reason"] == "RolloutStopped"))
    })?;
    ensure!(kubelets_stalls()? == stalls, "the kubelet stopped reading manifests");
    bed.patch_spec(json!({ "pod": { "etcdEnv": before } }))?;
    bed.await_ready(1)
}

/// With `etcd.external`, or with no configuration as here, kubeadm goes by `etcd.yaml`.
fn a_reset_that_knows_of_no_local_etcd_leaves_the_data_alone() -> Result<()> {
    feed(kubernetes("kubeadm").args(["reset", "phase", "remove-etcd-member"]), "")?;
    ensure!(Path::new("/var/lib/etcd/member/snap").exists(), "kubeadm has deleted the data");
    Ok(())
}
