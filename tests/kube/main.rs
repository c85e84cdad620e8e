//! The warden under a real kube-apiserver, kubelet and containerd, with the manifests as they are shipped.
//! Each test runs itself again under scripts/isolate. Logs are kept, and their place named, if it fails.

mod backups;
mod bad_day;
mod bed;
mod founding;
mod host;
mod kubeadm;
mod pivot;
mod rollout;
mod rotation;
#[path = "../support/mod.rs"]
mod support;
mod traffic;

use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::bed::{Bed, Story};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const CANNOT_ISOLATE: i32 = 125;

#[test]
fn a_live_control_plane_is_pivoted_scaled_power_cycled_and_uninstalled() -> Result<()> {
    isolated(pivot::ETCD_SERVERS, pivot::story)
}

#[test]
fn a_cluster_is_founded_once_when_allowed_and_is_backed_up_and_rotated() -> Result<()> {
    isolated(founding::ETCD_SERVERS, founding::story)
}

#[test]
fn static_pods_are_recovered_and_restored_with_the_api_server_down() -> Result<()> {
    isolated(pivot::ETCD_SERVERS, bad_day::story)
}

#[test]
fn kubeadms_etcd_is_adopted_and_released() -> Result<()> {
    isolated(kubeadm::ETCD_SERVERS, kubeadm::story)
}

fn isolated(etcd_servers: &'static str, story: Story) -> Result<()> {
    let Some(programs) = bed::Programs::find() else {
        support::missing("Kubernetes, containerd and etcd 3.6");
        return Ok(());
    };
    if std::env::var_os("ETCD_WARDEN_ISOLATED").is_some() {
        return Bed::run(programs, etcd_servers, story);
    }
    let test = std::thread::current().name().context("the test has no name")?.to_owned();
    // The shell stays as PID 1, to reap the containers' orphans.
    let status = Command::new(format!("{ROOT}/scripts/isolate"))
        .args(["sh", "-c", "\"$@\"; exit $?", "sh"])
        .arg(std::env::current_exe()?)
        .args(["--exact", &test, "--nocapture", "--quiet"])
        .env("ETCD_WARDEN_TOOLS", support::tools())
        .status()?;
    if status.code() == Some(CANNOT_ISOLATE) {
        support::missing("root, and the right to make namespaces");
        return Ok(());
    }
    ensure!(status.success(), "{test} failed in isolation");
    Ok(())
}
