//! The warden under a real kube-apiserver, kubelet and containerd, with the manifests as they are shipped.
//! Each test runs itself again under scripts/isolate. Logs are kept, and their place named, if it fails.

mod bad_day;
mod bed;
mod chart;
mod founding;
mod gateway;
mod host;
mod kubeadm;
mod pivot;
mod resources;
#[path = "../cluster/harness/s3.rs"]
#[allow(dead_code)]
mod s3;
#[path = "../support/mod.rs"]
mod support;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, until_ok};
use test_case::test_case;

use self::bed::{Bed, Story};
use self::support::ROOT;

const CANNOT_ISOLATE: i32 = 125;

#[test_case(pivot::ETCD_SERVERS, pivot::story; "is pivoted scaled power cycled and uninstalled")]
#[test_case(gateway::ETCD_SERVERS, gateway::story; "is installed by helm and pivoted behind the gateway")]
#[test_case(founding::ETCD_SERVERS, founding::story; "is founded once when allowed and backed up and rotated")]
#[test_case(pivot::ETCD_SERVERS, bad_day::story; "is recovered and restored with the API server down")]
#[test_case(kubeadm::ETCD_SERVERS, kubeadm::story; "is adopted from kubeadm and released")]
fn a_cluster(etcd_servers: &'static str, story: Story) -> Result<()> {
    let Some(etcd_version) = bed::etcd_version() else {
        support::missing("Kubernetes, Helm, containerd and etcd 3.6");
        return Ok(());
    };
    // The variable alone may be left in somebody's shell, and a kubelet would then take their machine over.
    if std::env::var_os("ETCD_WARDEN_ISOLATED").is_some() && std::os::unix::process::parent_id() == 1 {
        return Bed::run(etcd_version, etcd_servers, story);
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
