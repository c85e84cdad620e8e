//! The member as a plain process in a session of its own.

mod lock;
mod log;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use rustix::process::{Signal, set_parent_process_death_signal, setsid};
use tokio::process::Child;

pub use lock::{Holder, MemberLock};

use super::one_off::{OnHost, OneOffRunner};
use super::{BRIEF_GRACE, Binaries, Liveness, Runtime, binaries};
use crate::etcd::MemberConfig;
use crate::spec::{Spec, Version, VersionReq};

/// From SIGTERM to SIGKILL. etcd may take 7 s to drain each listener, and 7 s to hand over leadership.
const GRACE: Duration = Duration::from_secs(30);
const AFTER_KILL: Duration = Duration::from_secs(5);

/// Runs the member as a process that only a warden starts or restarts.
pub struct ProcessRuntime {
    binaries: Binaries,
    lock: MemberLock,
    log: log::Log,
    holder: Option<Holder>,
    /// The process, if this warden started it. Only a parent learns how a process ended.
    child: Option<Child>,
}

impl ProcessRuntime {
    pub fn new(state_dir: &Path, binaries: Binaries) -> Self {
        let (lock, log) = (MemberLock::new(state_dir), log::Log::new(state_dir));
        Self { binaries, lock, log, holder: None, child: None }
    }

    async fn spawn(&mut self, config: &MemberConfig, dies_with_warden: bool) -> Result<()> {
        let program = self.binaries.for_member(config.version).await?;
        let lock = self.lock.acquire()?;
        let log = self.log.open_for_new_process().context("cannot open the member's log")?;
        let mut command = binaries::command(&program);
        command.args(config.args()).envs(config.env()).stdin(lock).stdout(log.try_clone()?).stderr(log);
        // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
        #[expect(unsafe_code)]
        unsafe {
            command.pre_exec(move || {
                setsid()?;
                Ok(set_parent_process_death_signal(dies_with_warden.then_some(Signal::KILL))?)
            });
        }
        self.child = Some(command.spawn().with_context(|| format!("cannot run {}", program.display()))?);
        Ok(())
    }

    async fn stop_within(&mut self, grace: Duration) -> Result<()> {
        for (signal, limit) in [(Signal::TERM, grace), (Signal::KILL, AFTER_KILL)] {
            let holders = self.lock.holders()?;
            holders.iter().try_for_each(|holder| holder.signal(signal))?;
            let exits = futures::future::join_all(holders.iter().map(Holder::exited));
            if tokio::time::timeout(limit, exits).await.is_ok() && !self.lock.is_held()? {
                return Ok(());
            }
        }
        bail!("the member does not exit, even on SIGKILL")
    }
}

#[async_trait(?Send)]
impl Runtime for ProcessRuntime {
    async fn provide(&mut self, wanted: Option<VersionReq>, _: &Spec) -> Result<Version> {
        Ok(self.binaries.find(wanted).await?.1)
    }

    async fn installed(&mut self) -> Option<BTreeSet<Version>> {
        Some(self.binaries.versions().await)
    }

    async fn inspect(&mut self) -> Result<Liveness> {
        self.log.rotate_if_full();
        self.holder.take_if(|holder| holder.has_exited());
        if self.holder.is_none() && self.lock.is_held()? {
            self.holder = self.lock.holders()?.into_iter().next();
        }
        if let Some(holder) = &self.holder {
            return Ok(Liveness::Up(holder.pid().into()));
        }
        if self.lock.is_held()? {
            bail!("a process that this warden cannot see holds {}", self.lock.path().display());
        }
        let Some(child) = &mut self.child else { return Ok(Liveness::Down(None)) };
        // The lock goes a moment before the exit status comes.
        let status = tokio::time::timeout(Duration::from_millis(200), child.wait()).await;
        Ok(Liveness::Down(status.ok().and_then(Result::ok).map(|status| status.to_string())))
    }

    fn work_done(&self) -> Option<u64> {
        self.lock.holders().ok()?.iter().filter_map(Holder::work_done).reduce(u64::wrapping_add)
    }

    async fn changed(&mut self) {
        match &self.holder {
            Some(holder) => holder.exited().await,
            None => std::future::pending().await,
        }
    }

    async fn start(&mut self, config: &MemberConfig) -> Result<()> {
        self.spawn(config, false).await
    }

    /// Does nothing: no configuration is stored, and only a warden starts it, after checking the data.
    async fn seal(&mut self, _: &MemberConfig) -> Result<()> {
        Ok(())
    }

    async fn stop(&mut self) -> Result<()> {
        self.stop_within(GRACE).await
    }

    async fn halt(&mut self) -> Result<()> {
        self.stop_within(BRIEF_GRACE).await
    }

    async fn start_once(&mut self, config: &MemberConfig) -> Result<()> {
        self.spawn(config, true).await
    }

    fn one_off(&self) -> Box<dyn OneOffRunner> {
        Box::new(OnHost(self.binaries.clone()))
    }

    async fn log_tail(&mut self) -> String {
        self.log.tail().unwrap_or_default()
    }
}
