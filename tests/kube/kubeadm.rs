//! `adopt` and `release` on what kubeadm writes, under the API server that stores in it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::bed::Bed;
use crate::host::{self, MANIFEST, STATE, output, shell, until, until_ok};
use crate::support::WARDEN;
use crate::traffic::Traffic;

pub const ETCD_SERVERS: &str = "https://127.0.0.1:2379";
const KUBEADMS: &str = "/etc/kubernetes/manifests/etcd.yaml";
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

fn program(name: &str) -> Command {
    Command::new(crate::support::tools().join("kubernetes").join(name))
}

/// With the version given, kubeadm asks no server for it.
fn kubeadm(arguments: &str, etcd: &str) -> Result<String> {
    let version = output(program("kubeadm").args(["version", "-o", "short"]), "")?;
    let version = version.split(['-', '+', '\n']).next().unwrap_or_default();
    fs::write("kubeadm.yaml", format!("{CONFIG}kubernetesVersion: {version}\n{etcd}\n"))?;
    output(program("kubeadm").args(arguments.split(' ')).arg("--config=kubeadm.yaml"), "")
}

fn local(bed: &Bed) -> String {
    format!("etcd: {{local: {{imageTag: {}-0}}}}", bed.programs.etcd_version)
}

/// In the place of the bed's boot member. The kubelet runs alone until there is an API server.
pub fn start_etcd(bed: &mut Bed) -> Result<()> {
    let version = bed.programs.etcd_version.clone();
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
    bed.start("kubelet-alone", program("kubelet").args(["--config=kubelet.yaml", "--node-ip=192.0.2.1"]))?;
    until_ok("kubeadm's etcd", || identity(bed))?;
    bed.kill("kubelet-alone")
}

fn etcdctl(bed: &Bed, arguments: &str) -> Result<String> {
    let mut etcdctl =
        Command::new(crate::support::etcd_dir().join(&bed.programs.etcd_version).join("etcdctl"));
    etcdctl.current_dir(PKI).arg("--cacert=etcd/ca.crt");
    etcdctl.args(["--cert=apiserver-etcd-client.crt", "--key=apiserver-etcd-client.key"]);
    output(etcdctl.args(["--endpoints", ETCD_SERVERS]).args(arguments.split(' ')), "")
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
    ensure!(
        ran.status.code() == Some(status) && said.contains(words),
        "expected exit {status} and {words:?}"
    );
    Ok(())
}

fn etcd() -> Result<nix::unistd::Pid> {
    let running = host::processes("--name=master-1")?;
    ensure!(running.len() == 1, "{} members are running", running.len());
    running.first().copied().context("no member")
}

pub fn story(bed: &mut Bed) -> Result<()> {
    let (before, original, first) = (identity(bed)?, fs::read(KUBEADMS)?, etcd()?);
    bed.kubectl("create configmap before")?;
    says("adopt --dry-run", 0, "ETCD_WATCH_PROGRESS_NOTIFY_INTERVAL")?;
    ensure!(!Path::new(STATE).exists(), "a dry run wrote something");
    let manifest = str::from_utf8(&original)?;
    let elsewhere = manifest.replace("      path: /var/lib/etcd\n", "      path: /var/lib/other\n");
    fs::write("elsewhere.yaml", elsewhere)?;
    says("adopt --manifest elsewhere.yaml", 1, "holds no member's data")?;
    ensure!(etcd()? == first, "a refusal stopped the member");
    put_back(bed, &original)?;
    restart_api_server(bed)?;

    says("adopt", 0, "adopted master-1")?;
    let member = host::static_member()?;
    ensure!(identity(bed)? == before && etcd()? == member && !Path::new(KUBEADMS).exists());
    ensure!(fs::read(format!("{STATE}/parked/etcd.yaml"))? == original);
    says("adopt", 0, "unchanged")?;
    says("doctor", 0, "none is running on master-1")?;

    restart_api_server(bed)?;
    let traffic = Traffic::start(bed, "adopted")?;
    bed.install("manifests/examples/adopted")?;
    until_ok("the DaemonSet's warden", served_serial)?;
    bed.doctor_in_the_pod()?;
    says("doctor", 0, "running on master-1, at 192.0.2.1")?;
    let old = served_serial()?;
    kubeadm("certs renew etcd-server", &local(bed))?;
    until("kubeadm's renewed certificate to be served", || Ok(served_serial()? != old))?;
    println!("warnings: {}", host::local_status()?["warnings"]);
    ensure!(etcd()? == member, "the adoption took a second restart");
    traffic.finish()?;
    kubeadm_leaves_an_external_etcd_alone()?;

    says("release", 0, &format!("its certificates are in {PKI}/etcd"))?;
    ensure!(!Path::new(MANIFEST).exists() && etcdctl(bed, "get --prefix /etcd-warden/")?.is_empty());
    restart_api_server(bed)?;
    bed.kubectl("delete daemonset/etcd-warden")?;
    until("the warden to go", || Ok(host::pod_warden().is_err()))?;
    fs::remove_dir_all(STATE)?;
    let released = etcd()?;
    host::kill_all(&[released]);
    until("the kubelet to start it again", || Ok(etcd()? != released && identity(bed)? == before))?;
    until("kubeadm's annotation on its pod", || {
        let pod = bed.kubectl("get pod etcd-master-1 -o yaml")?;
        Ok(pod.contains("etcd.advertise-client-urls: https://192.0.2.1:2379"))
    })?;
    bed.kubectl("get configmap before adopted-0")?;
    on_certificates_of_its_own(bed)?;
    ensure!(identity(bed)? == before);
    Ok(())
}

/// A second round, with the warden on the host, and with what docs/adopt.md says of renewal.
fn on_certificates_of_its_own(bed: &mut Bed) -> Result<()> {
    says("adopt", 0, "adopted master-1")?;
    bed.start("warden", Command::new(WARDEN).arg("run"))?;
    until_ok("the warden", served_serial)?;

    let mut cluster: serde_json::Value =
        serde_saphyr::from_str(&fs::read_to_string("/etc/etcd-warden/cluster.yaml")?)?;
    cluster["spec"]["TLS"] = serde_json::json!({ "caSecret": "etcd" });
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

/// The warden's pod has no capability, and so cannot read what root may read only by one.
fn put_back(bed: &Bed, original: &[u8]) -> Result<()> {
    shell("chmod 000 /var/lib/etcd/member/snap/db")?;
    says("adopt --timeout 2m", 1, "was not adopted, and is left to")?;
    shell("chmod 600 /var/lib/etcd/member/snap/db")?;
    ensure!(fs::read(KUBEADMS)? == original && !Path::new(MANIFEST).exists());
    ensure!(etcdctl(bed, "get --prefix /etcd-warden/")?.is_empty(), "records are left");
    Ok(())
}

/// With the configuration that docs/adopt.md gives.
fn kubeadm_leaves_an_external_etcd_alone() -> Result<()> {
    let page = include_str!("../../docs/adopt.md");
    let (_, rest) = page.split_once("```yaml\netcd:\n").context("the page has no such configuration")?;
    let external = format!("etcd:\n{}", rest.split("```").next().unwrap_or_default());
    kubeadm("init phase etcd local", &external)?;
    ensure!(!Path::new(KUBEADMS).exists(), "kubeadm wrote its manifest again");
    Ok(())
}
