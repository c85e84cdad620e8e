//! The member as a systemd unit of its own, which needs no warden to run, restart or start at boot.
//!
//! The unit is always sealed: it cannot start etcd on an empty directory. What lets etcd join, found or force
//! a cluster is in an environment file that systemd itself deletes when the process ends, so it serves one
//! start whatever becomes of the warden.

mod bus;
mod files;
mod limits;
mod manager;
mod service;
mod text;
mod unit;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use sd_notify::NotifyState;

use self::bus::{Bus, Job, Phase};
use self::files::{Files, Lifetime};
pub use self::files::{config_dir, give, unit_dir};
pub use self::limits::ROOT_SLICE;
use self::manager::Manager;
pub use self::service::Service;
pub use self::unit::{name as member_unit_name, sets as member_unit_sets, standalone_name, standalone_unit};
use super::binaries::{self, stdout_within};
use super::one_off::{OnHost, OneOffRunner};
use super::{BRIEF_GRACE, Binaries, Liveness, Runtime};
use crate::etcd::MemberConfig;
use crate::spec::{Spec, Version, VersionReq};

/// The unit's `TimeoutStopSec`, and time for SIGKILL to work.
const STOP_LIMIT: Duration = Duration::from_secs(35);
const START_LIMIT: Duration = Duration::from_secs(15);
const JOURNAL_LIMIT: Duration = Duration::from_secs(3);

struct SystemdRuntime {
    manager: Manager,
    binaries: Binaries,
    bus: Bus,
    files: Files,
    latest: Option<u128>,
    /// The process whose log says why it ended. systemd may have started another since.
    ended: Option<u128>,
    is_one_off: bool,
}

pub async fn open(state_dir: &Path, binaries: Binaries) -> Result<Box<dyn Runtime>> {
    let manager = Manager::of_this_user()?;
    text::path(state_dir)?;
    let name = unit::name(state_dir);
    let (files, bus) = (Files::new(&manager, &name), Bus::connect(&manager, &name).await?);
    let mut runtime =
        SystemdRuntime { manager, binaries, bus, files, latest: None, ended: None, is_one_off: false };
    // Nobody is waiting for a one-off run that an earlier warden began.
    if runtime.files.unit(Lifetime::OneOff).exists() {
        runtime.stop().await?;
    }
    tracing::info!("this node's member is the unit {name} of {}", runtime.manager);
    Ok(Box::new(runtime))
}

/// The unit that the system manager would be given.
#[cfg(test)]
pub fn system_unit(config: &MemberConfig, program: &Path) -> Result<String> {
    unit::render(config, program, &Manager::System, Lifetime::Lasting)
}

impl SystemdRuntime {
    /// Writes the unit and has systemd load it. Returns whether the unit has changed.
    async fn store(&mut self, config: &MemberConfig, lifetime: Lifetime) -> Result<bool> {
        let program = self.binaries.for_member(config.version).await?;
        let text = unit::render(config, &program, &self.manager, lifetime)?;
        let changed = self.files.write_unit(&text, lifetime)?;
        // A reload stalls the whole manager, so a plain restart makes none.
        if changed || !self.bus.has_loaded(self.files.unit(lifetime)).await? {
            self.bus.reload().await?;
        }
        Ok(changed)
    }

    async fn launch(&mut self, config: &MemberConfig, lifetime: Lifetime) -> Result<()> {
        let first_start = unit::first_start(config);
        if first_start.is_some() {
            // An automatic restart by systemd would delete the first-start file before it is read.
            self.bus.run(Job::Stop, STOP_LIMIT).await?;
        }
        let changed = self.store(config, lifetime).await?;
        self.files.set_first_start(first_start.as_deref())?;
        let job = match self.bus.state().await?.phase {
            // To a unit that waits for its restart, "start" means "go on waiting".
            Phase::AwaitingRestart => Job::Restart,
            Phase::Running if changed => Job::Restart,
            Phase::Running | Phase::Stopped => Job::Start,
        };
        self.bus.run(job, START_LIMIT).await
    }
}

#[async_trait(?Send)]
impl Runtime for SystemdRuntime {
    async fn provide(&mut self, wanted: Option<VersionReq>, _: &Spec) -> Result<Version> {
        self.manager.member_user()?;
        self.files.check_writable()?;
        let (program, version) = self.binaries.find(wanted).await?;
        text::program(&program.canonicalize()?)?;
        Ok(version)
    }

    async fn installed(&mut self) -> Option<BTreeSet<Version>> {
        Some(self.binaries.versions().await)
    }

    async fn inspect(&mut self) -> Result<Liveness> {
        if self.is_one_off {
            // The loop makes no pass while it waits for a one-off run, which may outlast its watchdog.
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
        }
        let state = self.bus.state().await?;
        if state.invocation.is_some() && state.invocation != self.latest {
            self.ended = std::mem::replace(&mut self.latest, state.invocation);
        }
        if state.phase == Phase::Running {
            return Ok(Liveness::Up(state.invocation.unwrap_or(0) as u64));
        }
        self.ended = self.latest;
        Ok(Liveness::Down(self.bus.last_exit().await?))
    }

    async fn changed(&mut self) {
        self.bus.changed().await;
    }

    async fn start(&mut self, config: &MemberConfig) -> Result<()> {
        self.launch(config, Lifetime::Lasting).await
    }

    async fn seal(&mut self, config: &MemberConfig) -> Result<()> {
        self.files.set_first_start(None)?;
        self.store(config, Lifetime::Lasting).await.map(drop)
    }

    async fn stop(&mut self) -> Result<()> {
        self.is_one_off = false;
        self.files.disable()?;
        self.bus.run(Job::Stop, STOP_LIMIT).await?;
        self.bus.forget_failure().await;
        if self.files.remove()? {
            self.bus.reload().await?;
        }
        Ok(())
    }

    async fn halt(&mut self) -> Result<()> {
        self.files.disable()?;
        if self.bus.run(Job::Stop, BRIEF_GRACE).await.is_err() {
            self.bus.kill().await;
        }
        self.stop().await
    }

    async fn restart(&mut self, config: &MemberConfig) -> Result<()> {
        self.seal(config).await?;
        self.bus.run(Job::Restart, STOP_LIMIT).await
    }

    async fn start_once(&mut self, config: &MemberConfig) -> Result<()> {
        self.stop().await?;
        self.launch(config, Lifetime::OneOff).await?;
        self.is_one_off = true;
        Ok(())
    }

    fn one_off(&self) -> Box<dyn OneOffRunner> {
        Box::new(OnHost(self.binaries.clone()))
    }

    async fn log_tail(&mut self) -> String {
        let Some(invocation) = self.ended else { return String::new() };
        // The last lines may still be on their way. Only root may ask journald to take them in.
        journalctl(&["--sync"]).await;
        let process = format!("_SYSTEMD_INVOCATION_ID={invocation:032x}");
        journalctl(&["--quiet", "--all", "--output=cat", "--lines=400", &process]).await.unwrap_or_default()
    }

    fn grant(&self, path: &Path, _: &Spec) -> Result<()> {
        self.manager.member_user()?.map_or(Ok(()), |owner| give(path, owner))
    }
}

async fn journalctl(args: &[&str]) -> Option<String> {
    let mut command = binaries::command(Path::new("journalctl"));
    stdout_within(JOURNAL_LIMIT, command.args(args)).await?.ok()
}
