//! Processes and files of the isolated machine. Every process that can be seen here is the test's own.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

pub const STATE: &str = "/var/lib/etcd-warden";
pub const MANIFEST: &str = "/etc/kubernetes/manifests/etcd-warden-member.yaml";
/// The kubelet backs off for over a minute from a container that has exited a few times.
const PATIENCE: Duration = Duration::from_secs(240);

/// Waits for a condition. An error counts as "not yet", and is shown if time runs out.
pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    loop {
        match holds() {
            Ok(true) => break,
            last if began.elapsed() > PATIENCE => bail!("gave up waiting for {what}: {last:?}"),
            _ => std::thread::sleep(Duration::from_millis(250)),
        }
    }
    println!("{:6.1} s  {what}", began.elapsed().as_secs_f32());
    Ok(())
}

/// Tries again until it works.
pub fn until_ok<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<()> {
    until(what, || attempt().map(|_| true))
}

pub fn output(command: &mut Command, input: &str) -> Result<String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn shell(script: &str) -> Result<String> {
    output(Command::new("sh").args(["-ec", script]), "")
}

/// Runs a command of the warden under test. `line` is split at spaces.
pub fn warden(line: &str) -> Result<String> {
    output(Command::new(crate::support::WARDEN).args(line.split(' ')), "")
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

/// What the warden of master-1 says.
pub fn local_status() -> Result<Value> {
    Ok(serde_json::from_str(&warden("status -o json")?)?)
}
