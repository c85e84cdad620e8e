//! A resource with no `selfHosted`, for a cluster that the API server does not store in.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::bed::{Bed, SECRETS, condition};
use crate::host::{self, MANIFEST, STATE, await_warning, local_status, shell, until, warden};
use crate::support::ROOT;

pub const ETCD_SERVERS: &str = "https://127.0.0.1:12379";
const MARKER: &str = "kube-etcd-founding";

pub fn story(bed: &mut Bed) -> Result<()> {
    SECRETS.iter().try_for_each(|name| bed.create_secret(name))?;
    bed.install("manifests")?;
    the_api_takes_what_the_reader_takes(bed)?;
    let mut resource = bed.example("founding/cluster.yaml")?;
    resource["spec"]["repository"] = json!("localhost/absent");
    bed.apply(&resource.to_string())?;
    bed.await_reason("--allow-founding")?;

    bed.install("manifests/examples/founding")?;
    bed.await_reason("cannot be pulled")?;
    ensure!(bed.get(("", "v1", "ConfigMap"), MARKER).is_err(), "a node with no image claimed the founding");
    bed.patch_spec(json!({ "repository": null }))?;
    bed.await_ready(1)?;
    let user = fs::metadata(format!("/proc/{}", host::static_member()?))?.uid();
    ensure!(user == 9000, "the member runs as {user}");
    let manifest = fs::read_to_string(MANIFEST)?;
    ensure!(!manifest.contains("state=new"), "the stored manifest could found a cluster");

    back_up(bed)?;
    a_bad_setting_is_put_back(bed)?;
    turn_authentication_on(bed)?;
    rotate_the_leaves_and_the_ca(bed)?;
    the_warden_brings_back_what_the_kubelet_does_not(bed)?;
    a_kubelet_that_has_not_reached_the_api_restarts_the_member(bed)?;
    a_wiped_founder_founds_nothing(bed)?;
    racing_wardens_found_one_cluster(bed)
}

fn the_api_takes_what_the_reader_takes(bed: &Bed) -> Result<()> {
    for file in ["tests/kube/config/etcd-operator.yaml", "manifests/examples/pivot-control-plane.yaml"] {
        let path = format!("{ROOT}/{file}");
        bed.kubectl_with(&["apply", "--dry-run=server", "--validate=strict", "-f", &path], "")?;
    }
    Ok(())
}

/// From the DaemonSet's pod, with its read-only root and its Role. The spec is left with no backups.
fn back_up(bed: &Bed) -> Result<()> {
    bed.patch_spec(json!({ "backup": { "destination": "/backups", "backupIntervalInSecond": 2 } }))?;
    await_warning("below the state directory")?;
    bed.patch_spec(json!({ "backup": { "destination": format!("{STATE}/backups") } }))?;
    until("a backup", || Ok(warden("backup verify")?.contains("-auto.db")))?;
    warden("backup save by-hand.db")?;
    warden("defrag --allow-pause")?;

    // The cluster suite has the real server. This one only shows whose keys sign the request.
    let server = TcpListener::bind("127.0.0.1:0")?;
    let s3 = json!({ "awsSecret": "other", "endpoint": format!("http://{}", server.local_addr()?) });
    bed.patch_spec(json!({ "backup": { "destination": "s3://etcd/prod", "s3": s3 } }))?;
    await_warning("add its name to the secrets in the warden's Role")?;
    bed.patch_spec(json!({ "backup": { "s3": { "awsSecret": "etcd-backup-s3" } } }))?;
    await_warning("the secret etcd-backup-s3 does not exist")?;
    bed.kubectl("create secret generic etcd-backup-s3 --from-literal=AWS_ACCESS_KEY_ID=from-the-api --from-literal=AWS_SECRET_ACCESS_KEY=x")?;
    server.set_nonblocking(true)?;
    until("a request with the secret's key", || {
        let lines = BufReader::new(server.accept()?.0).lines().map_while(Result::ok);
        let mut head = lines.take_while(|line| !line.is_empty());
        Ok(head.any(|line| line.contains("Credential=from-the-api/")))
    })?;
    bed.patch_spec(json!({ "backup": null }))?;
    bed.await_ready(1)
}

/// For a cluster of one, so that it is the static pod which fails.
fn a_bad_setting_is_put_back(bed: &Bed) -> Result<()> {
    let fatal = json!({ "name": "ETCD_AUTH_TOKEN", "value": "jwt,sign-method=RS256,priv-key=/no/such/key" });
    bed.patch_spec(json!({ "pod": { "etcdEnv": [fatal] } }))?;
    bed.await_reason("failed on the new settings and is back on the old ones")?;
    bed.patch_spec(json!({ "pod": { "etcdEnv": null } }))?;
    bed.await_ready(1)
}

/// It stays on, so that the pod has to restart and pass its probe with it.
fn turn_authentication_on(bed: &Bed) -> Result<()> {
    let (etcdctl, files) = (bed.etcd("etcdctl"), "secrets/etcd-client-tls/etcd-client");
    let verified = format!("--cacert {files}-ca.crt --cert {files}.crt --key {files}.key");
    for line in ["user add root:word", "role add root", "user grant-role root root", "auth enable"] {
        shell(&format!("{etcdctl} {verified} --endpoints https://192.0.2.1:2379 {line}"))?;
    }
    bed.patch_spec(json!({ "authSecret": "etcd-auth" }))?;
    await_warning("the secret etcd-auth does not exist")?;
    until("the refusal", || Ok(local_status()?["activity"]["reason"] == "AccessDenied"))?;
    let keys = "--from-literal=username=root --from-literal=password=word";
    bed.kubectl(&format!("create secret generic etcd-auth --type=kubernetes.io/basic-auth {keys}"))?;
    bed.await_ready(1)
}

fn rotate_the_leaves_and_the_ca(bed: &Bed) -> Result<()> {
    // The API server's own etcd stays on the first set.
    shell("cp -r secrets next")?;
    let serial = || anyhow::Ok(local_status()?["tls"]["certificates"][0]["serial"].take());
    let (old, member) = (serial()?, host::static_member()?);
    change_secrets(bed, "rotate")?;
    until("new leaves", || Ok(serial()? != old && local_status()?["tls"]["served"] == true))?;
    ensure!(host::static_member()? == member, "the member was restarted");

    change_secrets(bed, "rotate-ca")?;
    for gate in ["clients-trust", "clients-reissued"] {
        until(gate, || Ok(local_status()?["activity"]["fix"].to_string().contains(gate)))?;
        warden(&format!("pki rotate-ca --confirm {gate}"))?;
    }
    until("the rotation's end", || Ok(warden("history")?.contains("finished the CA")))?;
    let files = "next/etcd-client-tls/etcd-client";
    let verified = format!("--cacert {files}-ca.crt --cert {files}.crt --key {files}.key");
    shell(&format!("curl --fail --noproxy '*' {verified} https://192.0.2.1:2379/health"))?;
    bed.await_ready(1)
}

fn change_secrets(bed: &Bed, command: &str) -> Result<()> {
    warden(&format!("pki {command} --secrets-dir=next"))?;
    SECRETS.iter().try_for_each(|name| {
        let create = format!("create secret generic {name} --from-file=next/{name} --dry-run=client -o json");
        bed.apply(&bed.kubectl(&create)?)
    })
}

fn the_warden_brings_back_what_the_kubelet_does_not(bed: &Bed) -> Result<()> {
    let (cluster, first) = (bed.status()?["clusterID"].take(), host::static_member()?);
    fs::remove_file(MANIFEST)?;
    until("the member, after its manifest was deleted", || Ok(host::static_member()? != first))?;

    // The kubelet restarts a container at once only the first time, and then backs off for ever longer.
    let manifest = fs::read(MANIFEST)?;
    until("a new pod for a member that keeps dying", || {
        let is_new = fs::read(MANIFEST)? != manifest;
        if !is_new && local_status()?["quorum"] == true {
            host::kill_all(&[host::static_member()?]);
        }
        Ok(is_new)
    })?;
    until("it to serve", || Ok(local_status()?["ready"] == true))?;
    ensure!(local_status()?["clusterID"] == cluster, "it came back as another cluster");
    Ok(())
}

fn a_kubelet_that_has_not_reached_the_api_restarts_the_member(bed: &mut Bed) -> Result<()> {
    bed.restart_kubelet_without_api()?;
    let first = host::static_member()?;
    bed.patch_spec(json!({ "pod": { "etcdEnv": [{ "name": "ETCD_LOG_LEVEL", "value": "info" }] } }))?;
    until("the member's next pod", || Ok(host::static_member()? != first))?;
    bed.await_ready(1)?;
    bed.kill("kubelet")?;
    bed.start_kubelet()
}

/// Neither the disk nor the resource remembers the cluster. Only the marker does.
fn a_wiped_founder_founds_nothing(bed: &Bed) -> Result<()> {
    bed.kubectl("delete daemonset/etcd-warden etcd/kube-etcd")?;
    fs::remove_file(MANIFEST)?;
    until("master-1 to be empty", || Ok(host::pod_warden().is_err() && host::members()?.is_empty()))?;
    fs::remove_dir_all(STATE)?;
    bed.install("manifests/examples/founding")?;
    bed.apply(&bed.example("founding/cluster.yaml")?.to_string())?;
    bed.await_reason("master-1 has claimed the founding")?;
    ensure!(!Path::new(MANIFEST).exists() && !condition(&bed.status()?, "Available"), "it was founded again");
    Ok(())
}

/// All three wait on the old marker, so its deletion starts them at once.
fn racing_wardens_found_one_cluster(bed: &mut Bed) -> Result<()> {
    bed.patch_spec(json!({ "size": 3, "pod": { "tolerations": [{ "operator": "Exists" }] } }))?;
    for number in [2, 3] {
        bed.add_node(number)?;
        bed.start_warden(number, &[bed.first_flags(number)?, vec!["--allow-founding".into()]].concat())?;
        until("a rival to have its secrets", || {
            Ok(Path::new(&format!("/var/lib/master-{number}/tls/current")).exists())
        })?;
    }
    bed.kubectl(&format!("delete configmap {MARKER}"))?;
    bed.await_ready(3)?;
    let founders = host::processes("--name=kube-etcd-0000")?.len();
    ensure!(founders == 1 && host::members()?.len() == 3, "there are {founders} founders");
    Ok(())
}
