//! Processes and files of the isolated machine. Every process that can be seen here is the test's own.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use etcd_warden::lab::poll;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{ROOT, WARDEN, feed};

pub const STATE: &str = "/var/lib/etcd-warden";
pub const HOST_WARDEN: &str = "/var/lib/etcd-warden/bin/etcd-warden";
pub const MANIFEST: &str = "/etc/kubernetes/manifests/etcd-warden-member.yaml";
/// The kubelet backs off for over a minute from a container that has exited a few times.
const PATIENCE: Duration = Duration::from_secs(240);

/// Waits for a condition. An error counts as "not yet", and is shown if time runs out.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    poll(what, PATIENCE, |_| Duration::from_millis(250), || Ok(holds()?.then_some(())))?;
    println!("{:6.1} s  {what}", began.elapsed().as_secs_f32());
    Ok(())
}

pub fn until_ok<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<()> {
    until(what, || attempt().map(|_| true))
}

pub fn shell(script: &str) -> Result<String> {
    feed(Command::new("sh").args(["-ec", script]), "")
}

/// Runs a command of the warden under test. `line` is split at spaces.
pub fn warden(line: &str) -> Result<String> {
    feed(Command::new(WARDEN).args(line.split(' ')), "")
}

/// Runs a command of the warden that the DaemonSet has copied to the host.
pub fn on_host(line: &str) -> Result<String> {
    feed(Command::new(HOST_WARDEN).args(line.split(' ')), "")
}

/// Builds an image with these arguments of scripts/image, and gives it to containerd.
pub fn import_image(arguments: &[&str]) -> Result<()> {
    let mut image = Command::new(format!("{ROOT}/scripts/image"));
    feed(image.args(["--output", "/run/image.tar"]).args(arguments), "")?;
    shell("ctr -n k8s.io images import /run/image.tar; rm /run/image.tar").map(drop)
}

/// Those with an argument that begins so.
pub fn processes(argument: &str) -> Result<Vec<Pid>> {
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let has_it = |pid: &i32| {
        let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.split('\0').any(|word| word.starts_with(argument))
    };
    Ok(pids.filter(has_it).map(Pid::from_raw).collect())
}

/// The process of master-1's static pod.
pub fn static_member() -> Result<Pid> {
    processes("--data-dir=/etc/etcd/gates/")?.pop().context("the static pod's etcd is not running")
}

/// The process of the DaemonSet's pod.
pub fn pod_warden() -> Result<Pid> {
    processes("--runtime=static-pod")?.pop().context("the DaemonSet's warden is not running")
}

pub fn members() -> Result<Vec<Pid>> {
    processes("--name=kube-etcd-")
}

pub fn kill_all(pids: &[Pid]) {
    pids.iter().for_each(|pid| _ = kill(*pid, Signal::SIGKILL));
}

/// As a reboot leaves them, for a kubelet that is not running.
pub fn kill_pods() -> Result<()> {
    fs::remove_file("/run/etcd-warden/launched")?;
    until("every container to be dead", || {
        let running = shell("ctr -n k8s.io tasks list | awk '$3 == \"RUNNING\" { print $2 }'")?;
        let pids = running.lines().map(|pid| Ok(Pid::from_raw(pid.parse()?))).collect::<Result<Vec<_>>>()?;
        kill_all(&pids);
        Ok(pids.is_empty())
    })
}

/// What the warden of master-1 says, also without quorum.
pub fn local_status() -> Result<Value> {
    let said = Command::new(WARDEN).args(["status", "-o", "json"]).output()?;
    serde_json::from_slice(&said.stdout).with_context(|| String::from_utf8_lossy(&said.stderr).into_owned())
}

pub fn await_warning(words: &str) -> Result<()> {
    until(words, || Ok(local_status()?["warnings"].to_string().contains(words)))
}
