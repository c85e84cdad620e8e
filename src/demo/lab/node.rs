//! One host of the lab: a warden, and perhaps its member.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::common::{Common, NODES, kill_holders, locked, until_ok};
use crate::api::status::Status;
use crate::api::{Reply, Request, control};
use crate::model::MemberId;
use crate::runtime::process::MemberLock;

/// The members' client port. It is not 2379, in case an etcd listens on all of this machine's addresses.
pub const CLIENT_PORT: u16 = 22379;
const MASTER: &str = "node-role.kubernetes.io/master";

pub struct Node {
    pub name: String,
    common: Arc<Common>,
    number: u8,
    setup: Mutex<Setup>,
    warden: Mutex<Option<Child>>,
}

/// How the warden is started next.
#[derive(Default)]
pub struct Setup {
    /// Flags for `run`. They override the lab's own, which are given as variables.
    pub flags: Vec<String>,
    /// A command that the warden is run through, such as `nsenter`.
    pub wrapper: Vec<String>,
    /// More environment variables. An empty value unsets the variable.
    pub env: Vec<(String, String)>,
    /// Another warden than the lab's, such as an earlier release. Commands on this node use it too.
    pub program: Option<PathBuf>,
}

impl Node {
    pub(super) fn new(common: Arc<Common>, number: u8) -> Self {
        let name = if number == NODES { "worker-1".into() } else { format!("master-{number}") };
        Self { name, common, number, setup: Mutex::default(), warden: Mutex::default() }
    }

    pub fn address(&self) -> String {
        self.common.address(self.number)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.common.dir.join(&self.name)
    }

    pub fn setup(&self) -> MutexGuard<'_, Setup> {
        locked(&self.setup)
    }

    pub fn set_flags(&self, flags: &[&str]) {
        self.setup().flags = flags.iter().map(ToString::to_string).collect();
    }

    /// A command for the warden's binary, with a cleared environment:
    /// the caller's own `ETCD_WARDEN_*` variables may be meant for a real warden.
    fn program(&self, setup: &Setup, wrapper: &[String]) -> Command {
        let warden = setup.program.as_ref().unwrap_or(&self.common.warden);
        let mut words = wrapper.iter().map(PathBuf::from).chain([warden.clone()]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("ETCD_WARDEN_STATE_DIR", self.state_dir());
        command
    }

    pub fn run_command(&self) -> Command {
        let (setup, dir) = (self.setup(), &self.common.dir);
        let mut command = self.program(&setup, &setup.wrapper);
        command.arg("run").args(&setup.flags);
        command.env("ETCD_WARDEN_SPEC", dir.join("spec/cluster.json"));
        command.env("ETCD_WARDEN_SECRETS_DIR", dir.join("secrets"));
        command.env("ETCD_WARDEN_ETCD_DIR", &self.common.etcd_dir);
        command.env("ETCD_WARDEN_NODE_NAME", &self.name).env("ETCD_WARDEN_ADDRESS", self.address());
        for (port, offset) in [("CLIENT", 0), ("PEER", 1), ("METRICS", 2), ("WARDEN", 11)] {
            command.env(format!("ETCD_WARDEN_{port}_PORT"), (CLIENT_PORT + offset).to_string());
        }
        if self.number != NODES {
            command.env("ETCD_WARDEN_LABEL", format!("{MASTER}="));
            command.env("ETCD_WARDEN_TAINT", format!("{MASTER}:NoSchedule"));
        }
        for (name, value) in &setup.env {
            if value.is_empty() {
                command.env_remove(name)
            } else {
                command.env(name, value)
            };
        }
        command
    }

    pub fn start(&self) -> Result<()> {
        ensure!(self.warden_pid().is_none(), "the warden of {} is running already", self.name);
        *locked(&self.warden) =
            Some(self.common.spawn(&mut self.run_command(), &format!("{}.log", self.name))?);
        Ok(())
    }

    /// Starts this node's gateway with these further flags, and waits until it listens.
    #[cfg(feature = "test-support")]
    pub fn start_gateway(&self, flags: &[&str]) -> Result<Child> {
        let (setup, log) = (self.setup(), format!("{}-gateway.log", self.name));
        let mut command = self.program(&setup, &setup.wrapper);
        command.args(["gateway", "--listen", &self.gateway_address()]).args(flags);
        let gateway = self.common.spawn(&mut command, &log)?;
        until_ok("the gateway", || {
            Ok(std::os::unix::net::UnixStream::connect(self.state_dir().join("gateway.sock"))?)
        })?;
        Ok(gateway)
    }

    #[cfg(feature = "test-support")]
    pub fn gateway_address(&self) -> String {
        format!("{}:{}", self.address(), CLIENT_PORT - 1)
    }

    pub fn warden_pid(&self) -> Option<u32> {
        let pid = locked(&self.warden).as_ref().map(Child::id);
        pid.filter(|_| self.exit_status().is_none())
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        locked(&self.warden).as_mut()?.try_wait().ok()?
    }

    /// Kills the warden with SIGKILL, and leaves its member running.
    pub fn kill(&self) -> Result<()> {
        if let Some(mut warden) = locked(&self.warden).take() {
            warden.kill()?;
            warden.wait()?;
        }
        Ok(())
    }

    pub fn member_pid(&self) -> Result<Option<u32>> {
        Ok(MemberLock::new(&self.state_dir()).holders()?.first().map(|holder| holder.pid()))
    }

    pub fn kill_member(&self) -> Result<()> {
        kill_holders(&self.state_dir())
    }

    /// Removes the member's data in one step, and kills the member.
    pub fn wipe_data(&self) -> Result<()> {
        let (data, doomed) = (self.state_dir().join("data"), self.state_dir().join("wiped"));
        fs::rename(data, &doomed)?;
        self.kill_member()?;
        Ok(fs::remove_dir_all(doomed)?)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.common.dir.join(format!("{}.log", self.name))).unwrap_or_default()
    }

    pub fn try_command(&self, args: &[&str]) -> Result<Output> {
        let mut command = self.program(&self.setup(), &[]);
        Ok(command.args(args).output()?)
    }

    /// Runs an `etcd-warden` command on this node, and returns its standard output if it succeeds.
    pub fn command(&self, args: &[&str]) -> Result<String> {
        let output = self.try_command(args)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{}` on {}: {stderr}", args.join(" "), self.name);
        Ok(String::from_utf8(output.stdout)?)
    }

    pub fn status(&self) -> Result<Status> {
        match control::ask(&self.state_dir(), &Request::Status)? {
            Reply::Status(status) => Ok(*status),
            other => bail!("{other:?}"),
        }
    }

    pub fn await_status(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Result<Status> {
        let outcome = until_ok(&format!("{what} on {}", self.name), || {
            if self.exit_status().is_some_and(|exit| exit.code().is_some()) {
                return Ok(None);
            }
            let status = self.status()?;
            ensure!(holds(&status), "{}; warnings: {:?}", status.activity.message, status.warnings);
            Ok(Some(status))
        });
        let tail = || {
            self.log().lines().rev().take(15).fold(String::new(), |tail, line| format!("\n  {line}{tail}"))
        };
        let status = outcome
            .and_then(|found| found.with_context(|| format!("the warden of {} has exited", self.name)));
        status.map_err(|error| anyhow!("{error:#}\nthe end of its log:{}", tail()))
    }

    pub fn await_ready(&self, members: usize) -> Result<Status> {
        self.await_status(&format!("{members} ready members"), |status| status.is_ready_with(members))
    }
}

impl Status {
    pub fn is_ready_with(&self, members: usize) -> bool {
        self.ready && self.members.len() == members
    }
}

pub fn ids(status: &Status) -> BTreeSet<MemberId> {
    status.members.iter().map(|member| member.id).collect()
}
