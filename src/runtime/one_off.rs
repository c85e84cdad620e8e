//! Running etcd's programs on data that is not the member's, while the member runs on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::process::Child;

use super::binaries::{self, Binaries, VERSION_LIMIT, stdout_within};
use crate::etcd::{MemberConfig, exit_reason};
use crate::spec::{Version, VersionReq};

const STOP_LIMIT: Duration = Duration::from_mins(2);

/// Starts one-off runs, one at a time. None outlasts the warden's next start.
/// Each runs in a directory of its own, to which its paths are relative.
#[async_trait]
pub trait OneOffRunner: Send {
    async fn version(&mut self, wanted: Option<VersionReq>) -> Result<Version>;

    /// etcd's snapshot tool of that minor version, if the host has it and runs no images.
    async fn tool(&mut self, _version: Version) -> Option<PathBuf> {
        None
    }

    /// Makes its runs yield to all else, and lets one go on beside another runner's.
    /// A process needs nothing for that, since it has the priority of the thread that begins it.
    fn in_background(&mut self) {}

    async fn begin(&mut self, dir: &Path, config: MemberConfig) -> Result<Box<dyn Job>>;
}

/// A one-off run in progress. Dropping it ends the run.
#[async_trait]
pub trait Job: Send {
    /// `None` while it runs, its output once it has succeeded, and an error once it has failed.
    fn outcome(&mut self) -> Result<Option<String>>;

    /// Stops it gracefully. Returns once it has let go of its files.
    async fn stop(&mut self) -> Result<()>;
}

/// The snapshot tools of that version, in order of preference.
fn tools_of(version: Version) -> &'static [&'static str] {
    match version.minor {
        ..5 => &["etcdctl"],
        5 => &["etcdctl", "etcdutl"],
        _ => &["etcdutl"],
    }
}

/// The variable that selects the v3 API. Before 3.4 `etcdctl` has no snapshot command without it.
fn tool_env() -> BTreeMap<String, String> {
    [("ETCDCTL_API".into(), "3".into())].into()
}

/// The line of a failed run's output that best says why it failed.
pub fn failure_reason(output: &str) -> String {
    let of_tool = output.lines().find_map(|line| line.strip_prefix("Error:")).map(|line| line.trim().into());
    let bare_panic = || output.lines().find(|line| line.starts_with("panic:")).map(String::from);
    let of_etcd = || if output.contains("goroutine ") { None } else { exit_reason(output) };
    let reason = of_tool.or_else(of_etcd).or_else(bare_panic).or_else(|| exit_reason(output));
    reason.unwrap_or_else(|| "it gave no reason".into())
}

/// Starts one-off runs as child processes, which die with the warden.
pub struct OnHost(pub Binaries);

struct Process {
    program: PathBuf,
    child: Child,
    output: PathBuf,
}

async fn version_of_tool(tool: &Path) -> Option<Version> {
    let mut command = binaries::command(tool);
    let text = stdout_within(VERSION_LIMIT, command.arg("version").envs(tool_env())).await?.ok()?;
    text.lines().next()?.split_once("version:")?.1.parse().ok()
}

#[async_trait]
impl OneOffRunner for OnHost {
    async fn version(&mut self, wanted: Option<VersionReq>) -> Result<Version> {
        Ok(self.0.find(wanted).await?.1)
    }

    /// The tool of another minor version writes data that this etcd may misread.
    async fn tool(&mut self, version: Version) -> Option<PathBuf> {
        let etcd = self.0.for_member(version).await.ok()?;
        let beside = [etcd.clone(), etcd.canonicalize().ok()?].into_iter().chain(binaries::on_path());
        let names = tools_of(version);
        let candidates: Vec<_> =
            beside.flat_map(|etcd| names.iter().map(move |name| etcd.with_file_name(name))).collect();
        for tool in candidates {
            if version_of_tool(&tool).await.is_some_and(|found| found.minor == version.minor) {
                return Some(tool);
            }
        }
        None
    }

    async fn begin(&mut self, dir: &Path, config: MemberConfig) -> Result<Box<dyn Job>> {
        spawn(self.0.for_member(config.version).await?, config.args(), config.env(), dir)
    }
}

pub fn begin_tool(tool: &Path, args: Vec<String>, dir: &Path) -> Result<Box<dyn Job>> {
    spawn(tool.into(), args, tool_env(), dir)
}

fn spawn(
    program: PathBuf,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    dir: &Path,
) -> Result<Box<dyn Job>> {
    let output = dir.join("errand.log");
    let log = File::create(&output).with_context(|| format!("cannot write {}", output.display()))?;
    let mut command = binaries::command(&program);
    command.args(args).envs(env).current_dir(dir);
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
    // SAFETY: between fork and exec the closure makes one system call, which neither allocates nor locks.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    let child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    // If memory runs out, the kernel is to end this and not the member.
    child.id().iter().for_each(|pid| _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000"));
    Ok(Box::new(Process { program, child, output }))
}

#[async_trait]
impl Job for Process {
    fn outcome(&mut self) -> Result<Option<String>> {
        let Some(status) = self.child.try_wait()? else { return Ok(None) };
        let output = String::from_utf8_lossy(&fs::read(&self.output)?).into_owned();
        let program = self.program.display();
        ensure!(status.success(), "{program} failed ({status}): {}", failure_reason(&output));
        Ok(Some(output))
    }

    async fn stop(&mut self) -> Result<()> {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            kill_process(pid, Signal::TERM)?;
        }
        let exit = tokio::time::timeout(STOP_LIMIT, self.child.wait()).await;
        Ok(exit.with_context(|| format!("{} does not exit", self.program.display()))?.map(drop)?)
    }
}
