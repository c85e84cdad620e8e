//! What the test binaries share. Each includes it with `#[path]`, and uses only a part.
#![allow(dead_code)]

pub mod api_server;
pub mod chains;
pub mod releases;
pub mod traffic;

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use etcd_warden::lab::{EnvVar, Lab, Node, Spec, catch_interrupts, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::{Value, json};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const STATE: &str = "/etcd-warden/live/ledger";
pub const SPEC: &str = "/etcd-warden/live/spec";
pub const WARDEN: &str = env!("CARGO_BIN_EXE_etcd-warden");

/// Where `scripts/setup` installs.
pub fn tools() -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(in_home, PathBuf::from);
    std::env::var_os("ETCD_WARDEN_TOOLS").map_or(cache.join("etcd-warden"), PathBuf::from)
}

/// A file that `scripts/setup` installs, or `None` after `missing`.
pub fn tool(path: &str) -> Option<PathBuf> {
    let tool = tools().join(path);
    if !tool.exists() {
        missing(path);
        return None;
    }
    Some(tool)
}

/// It holds `VERSION/etcd`.
pub fn etcd_dir() -> PathBuf {
    tools().join("etcd")
}

/// A lab on that etcd, such as "3.5", or `None` after `missing`.
pub fn lab(version: &str) -> Option<Lab> {
    let make = || {
        catch_interrupts()?;
        Lab::new(WARDEN.into(), Some(etcd_dir()), Some(version.parse().map_err(anyhow::Error::msg)?))
    };
    make().inspect_err(|error| missing(&format!("a lab on etcd {version} ({error:#})"))).ok()
}

/// The variables that put a program's time of day off by what `file` says at each moment, at first by `offset`.
/// `None` after `missing`.
pub fn wrong_clock(file: &Path, offset: &str) -> Result<Option<[(String, String); 4]>> {
    let library = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    if !Path::new(&library).exists() {
        missing("libfaketime");
        return Ok(None);
    }
    fs::write(file, offset)?;
    let settings = [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", &file.display().to_string()),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    Ok(Some(settings.map(|(name, value)| (name.into(), value.into()))))
}

/// Takes a process that may not be running, as the lab's nodes give it.
pub fn signal(pid: impl Into<Option<u32>>, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.into().context("it is not running")?.try_into()?), signal)?)
}

/// Waits until the node's member runs as another process than `old`.
pub fn await_new_process(node: &Node, old: Option<u32>) -> Result<()> {
    until("a new process", || Ok(node.member_pid()?.is_some_and(|pid| Some(pid) != old)))
}

pub fn variable(name: &str, value: impl ToString) -> EnvVar {
    EnvVar { name: name.into(), value: value.to_string() }
}

/// A path in the lab's folder, as an argument for a command.
pub fn path_in(lab: &Lab, name: &str) -> String {
    lab.dir().join(name).display().to_string()
}

/// The environment variable `name`, if it is set.
pub fn setting<T: FromStr>(name: &str, default: T) -> Result<T> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.parse().map_err(|_| anyhow!("{name} is {text:?}, which is not a whole number"))
}

/// Its standard output with no trailing white space, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|error| anyhow!("{command:?}: {error}"))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    Ok(stdout.trim_end().into())
}

/// Its standard output, if it succeeds on that input.
pub fn feed(command: &mut Command, input: &str) -> Result<String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().context("no stdin")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Builds the program of a pod's sandbox.
pub fn compile_pause(path: &Path) -> Result<()> {
    let source = "int pause(void); int main(void) { for (;;) pause(); }";
    feed(Command::new("cc").args(["-x", "c", "-", "-o"]).arg(path), source).map(drop)
}

/// The frame in which a warden would store `record`.
pub fn seal(format: u32, record: &Value) -> String {
    let mut checksum = crc32fast::Hasher::new_with_initial(format - 1);
    checksum.update(record.to_string().as_bytes());
    format!(r#"{{"format":{format},"crc32":{},"record":{record}}}"#, checksum.finalize())
}

/// A file for `plan` and `apply`, which no warden watches.
pub fn proposal(lab: &Lab, size: usize, version: &str, edit: impl FnOnce(&mut Spec)) -> Result<String> {
    let mut spec = Spec { size, version: version.parse().ok(), ..lab.cluster.spec.clone() };
    edit(&mut spec);
    let path = lab.dir().join("proposal.json");
    fs::write(&path, serde_json::to_vec(&spec)?)?;
    Ok(path.display().to_string())
}

pub fn kill_wardens(nodes: &[&Node]) -> Result<()> {
    nodes.iter().try_for_each(|node| node.kill())
}

pub fn power_off(nodes: &[&Node]) -> Result<()> {
    kill_wardens(nodes)?;
    nodes.iter().try_for_each(|node| node.kill_member())
}

/// A kubeconfig for one server and one token.
pub fn kubeconfig(server: &str, ca: &Path, token: &str, namespace: &str) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": { "server": server, "certificate-authority": ca } }],
        "users": [{ "name": "lab", "user": { "token": token } }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab", "namespace": namespace } }],
    });
    config.to_string()
}

/// Repeats `step` in a thread, with that pause after each, for as long as `work` runs or until a step fails.
pub fn alongside(
    pause: Duration,
    mut step: impl FnMut() -> Result<()> + Send,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let steps = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                step()?;
                std::thread::sleep(pause);
            }
            Ok(())
        });
        let outcome = work();
        is_over.store(true, Ordering::Relaxed);
        outcome.and(steps.join().ok().context("a step panicked")?)
    })
}

/// A TLS stream to `host`, whose handshake is yet to be made.
pub fn connect_tls(
    config: ClientConfig,
    host: &str,
    port: u16,
) -> Result<StreamOwned<ClientConnection, TcpStream>> {
    let connection = ClientConnection::new(config.into(), host.to_owned().try_into()?)?;
    Ok(StreamOwned::new(connection, TcpStream::connect((host, port))?))
}

pub struct KilledOnDrop(pub Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The lab's own, with the operator's certificate.
pub fn etcdctl(lab: &Lab, url: &str) -> Command {
    let mut etcdctl = Command::new(lab.etcd.with_file_name("etcdctl"));
    etcdctl.env_clear().env("ETCDCTL_API", "3").current_dir(lab.dir().join("secrets/etcd-client-tls"));
    etcdctl.args(["--cacert=etcd-client-ca.crt", "--cert=etcd-client.crt", "--key=etcd-client.key"]);
    etcdctl.args(["--endpoints", url]);
    etcdctl
}

/// Says that a test is skipped, past the runner's capture. In CI, fails it.
#[track_caller]
pub fn missing(what: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none(), "{test} needs {what}; scripts/setup installs it");
    let line = format!("SKIPPED {test}: it needs {what}; scripts/setup installs it\n");
    match std::env::var_os("ETCD_WARDEN_SKIPPED") {
        Some(list) => {
            File::options().append(true).open(list).and_then(|mut it| it.write_all(line.as_bytes()))
        }
        None => std::io::stderr().write_all(line.as_bytes()),
    }
    .ok();
}
