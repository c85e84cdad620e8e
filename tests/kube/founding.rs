//! A resource with no `selfHosted`, for a cluster that the API server does not store in.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::ROOT;
use crate::bed::{Bed, SECRETS, condition};
use crate::host::{self, MANIFEST, STATE, until};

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

    crate::backups::story(bed)?;
    crate::rollout::a_bad_setting_is_put_back(bed)?;
    crate::rotation::story(bed)?;
    the_warden_brings_back_what_the_kubelet_does_not(bed)?;
    a_wiped_founder_founds_nothing(bed)?;
    racing_wardens_found_one_cluster(bed)
}

fn the_api_takes_what_the_reader_takes(bed: &Bed) -> Result<()> {
    let files = ["tests/kube/config/etcd-operator.yaml", "manifests/examples/pivot-control-plane.yaml"];
    for file in files {
        let path = format!("{ROOT}/{file}");
        bed.kubectl_with(&["apply", "--dry-run=server", "--validate=strict", "-f", &path], "")?;
    }
    Ok(())
}

fn the_warden_brings_back_what_the_kubelet_does_not(bed: &Bed) -> Result<()> {
    let (cluster, first) = (bed.status()?["clusterID"].take(), host::static_member()?);
    fs::remove_file(MANIFEST)?;
    until("the member, after its manifest was deleted", || Ok(host::static_member()? != first))?;

    // The kubelet restarts a container at once only the first time, and then backs off for ever longer.
    let manifest = fs::read(MANIFEST)?;
    until("a new pod for a member that keeps dying", || {
        let is_new = fs::read(MANIFEST)? != manifest;
        if !is_new && host::local_status()?["quorum"] == true {
            host::kill_all(&[host::static_member()?]);
        }
        Ok(is_new)
    })?;
    until("it to serve", || Ok(host::local_status()?["ready"] == true))?;
    ensure!(host::local_status()?["clusterID"] == cluster, "it came back as another cluster");
    Ok(())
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
