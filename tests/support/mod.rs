//! What the test binaries share. Each includes it with `#[path]`, and uses only a part.
#![allow(dead_code)]

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result};
use etcd_warden::lab::{EnvVar, Lab, Node, catch_interrupts, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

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
    std::fs::write(file, offset)?;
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

/// Tries again until it works, for as long as `until` waits.
pub fn until_ok<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outcome = None;
    until(what, || {
        outcome = Some(attempt()?);
        Ok(true)
    })?;
    outcome.context("there was no attempt")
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
