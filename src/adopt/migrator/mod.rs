//! The loop that moves a member. It is like the warden's, and runs while no warden runs here.

mod overlap;
mod sides;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::observer::{CommandObserver, POLL_INTERVAL, WaitClock};
use super::paths::etcd_dir;
use super::standalone::Standalone;
use crate::agent::start::{self, Flags, MIGRATION, RuntimeKind};
use crate::etcd::{Bootstrap, DataDir, MemberConfig};
use crate::gateway::control::{self, Request};
use crate::model::{Call, NodeState, OwnMember};
use crate::node::certificates::Copies;
use crate::node::{Host, ProcessMonitor};
use crate::pki::TlsSet;
use crate::plan::adopt::{self, Migration, MigrationStatus, MigrationStep, Phase, Side};
use crate::plan::format;
use crate::runtime::static_pod::{Manifest, host_binary};
use crate::spec::VersionReq;
use crate::store::{StateDir, shared};

const STEADY_AFTER: Duration = Duration::from_secs(2);

/// Set when a signal interrupts the command. It is global, since a signal handler cannot be taken back.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Keeps signals from ending the command, since a lost terminal must not leave the member down.
/// Until the member has stopped, a signal cancels the adoption or release.
pub fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

/// An adoption or a release in progress, saved so that it can be resumed after a crash.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "transfer")]
    pub migration: Migration,
    pub standalone: Standalone,
    pub flags: Flags,
    /// The lines to print if it succeeds.
    pub report: Vec<String>,
}

/// Moves this node's member from a standalone manifest or unit to the warden's runtime, or back.
pub struct Migrator {
    observer: CommandObserver,
    host: Host,
    copies: Copies,
    state_dir: PathBuf,
    /// The manifest of the warden's pod, if its runtime has one.
    pod: Option<Manifest>,
    patience: Duration,
    /// Whether an earlier run was cut short. If so, a migration that has not stopped anything is called off.
    pub is_resumed: bool,
    has_cleared: bool,
}

impl Migrator {
    /// A migrator with the runtime that `flags` name.
    pub async fn open(
        state: &StateDir,
        flags: &Flags,
        migration: &Migration,
        tls: Option<&TlsSet>,
        patience: Duration,
    ) -> Result<Self> {
        let (settings, node_state) = (&migration.member.settings, state.load_node_state()?);
        let observer = CommandObserver::at(
            flags,
            state.path(),
            &settings.site,
            node_state,
            Some(migration.known.id),
            tls,
        )?;
        let etcd_dir = etcd_dir(flags, settings.version).await;
        if flags.runtime() == RuntimeKind::StaticPod && migration.to == Side::Warden {
            host_binary::install(state.path());
        }
        let runtime = start::runtime(&Flags { etcd_dir, ..flags.clone() }, state.path()).await?;
        let (copies, data) = (Copies::in_state_dir(state.path()), DataDir(flags.data_dir(state.path())));
        let host = Host {
            runtime,
            data,
            wal_dir: flags.wal_dir.clone(),
            monitor: ProcessMonitor::default(),
            tls_dir: copies.member_dir(),
        };
        let pod =
            (flags.runtime() == RuntimeKind::StaticPod).then(|| Manifest::of_member(&flags.manifest_dir()));
        let state_dir = state.path().into();
        Ok(Self { observer, host, copies, state_dir, pod, patience, is_resumed: false, has_cleared: false })
    }

    pub fn config(&self, member: &OwnMember) -> Result<MemberConfig> {
        self.host.member_config(member, Bootstrap::Sealed)
    }

    /// Makes sure that the runtime could start the member, and gives it the certificates that it runs on.
    pub async fn prepare(&mut self, member: &OwnMember, tls: Option<&TlsSet>) -> Result<()> {
        let (spec, version, began) = (member.settings.as_spec(), member.settings.version, Instant::now());
        let has_images = self.host.runtime.installed().await.is_none();
        let wanted =
            if has_images { VersionReq::exactly(version) } else { VersionReq::any_patch_of(version) };
        while let Err(error) = self.host.runtime.provide(Some(wanted), &spec).await {
            if !has_images || began.elapsed() >= self.patience {
                return Err(error);
            }
            self.observer.say(format!("{error:#}"));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        tls.map_or(Ok(()), |set| self.copies.write(set, &spec, &*self.host.runtime))
    }

    /// Runs the migration to its end, and returns the new node state. The last phase says how it went.
    pub async fn carry_out(&mut self, record: &mut Record, state: &StateDir) -> Result<NodeState> {
        let fresh_status = MigrationStatus { patience: self.patience, ..MigrationStatus::default() };
        let (mut status, mut clock, mut healthy_since) = (fresh_status.clone(), WaitClock::new(), None);
        let mut has_seen = false;
        // The other members' URLs, for when this node's member is down.
        let urls = record.migration.known.members.iter().flat_map(|member| member.client_urls.clone());
        self.observer.inputs.join.extend(urls);
        loop {
            let Record { migration, standalone, .. } = &*record;
            // A start needs no observation, and the member is down until it comes.
            if status.was_started || !matches!(migration.phase, Phase::Starting | Phase::Restoring(_)) {
                self.observer.observe().await;
            }
            let own =
                self.observer.world.cluster_view.current().and_then(|view| view.member(migration.member.id));
            let is_healthy = status.was_started && own.is_some_and(|own| own.is_healthy());
            healthy_since = is_healthy.then(|| healthy_since.unwrap_or_else(Instant::now));
            status.is_steady = healthy_since.is_some_and(|since| since.elapsed() >= STEADY_AFTER);
            let was_running = std::mem::replace(&mut status.is_running, standalone.is_running()?);
            // A stop that an earlier run had set going may have ended only now.
            status.was_started &=
                !(was_running && !status.is_running && matches!(migration.phase, Phase::Restoring(_)));
            status.is_interrupted = self.is_resumed || INTERRUPTED.load(Ordering::Relaxed);
            has_seen |= self.observer.world.cluster_view.any().is_some();
            status.has_seen = has_seen;
            status.has_cleared = self.has_cleared;
            status.is_unparked = migration.to == Side::Warden && !standalone.is_parked()?;
            let is_coming_up = migration.phase == Phase::Starting && status.was_started;
            status.failing = if is_coming_up { self.failing(migration.to, standalone).await } else { None };
            status.failing.take_if(|_| is_healthy);

            let phase = migration.phase.clone();
            let obstacle = match adopt::next(&self.observer.world, migration, &status) {
                Ok(MigrationStep::Conclude(node_state)) => {
                    self.host.runtime.quorum_is_back();
                    return self.remove_expired_pod().map(|()| *node_state);
                }
                Ok(next) => {
                    status.was_started |= matches!(next, MigrationStep::Start(_));
                    self.execute(next, record, state).await?.map(|failure| (failure, None))
                }
                Err(wait) => Some((wait.to_string(), Some(wait))),
            };
            if record.migration.phase != phase {
                (status, clock, healthy_since) = (fresh_status.clone(), WaitClock::new(), None);
            } else if let Some((text, wait)) = obstacle {
                // The planner has had its chance to give up.
                if status.waited > self.patience * 2 {
                    bail!(text);
                }
                status.waited = clock.waited_for(wait.as_ref());
                self.observer.say(text);
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    async fn failing(&mut self, side: Side, standalone: &Standalone) -> Option<String> {
        let Host { runtime, data, monitor, .. } = &mut self.host;
        match side {
            Side::Standalone => standalone.failing().await,
            Side::Warden => {
                monitor.process(&mut **runtime, data).await;
                monitor.failing()
            }
        }
    }

    /// Carries out one step. Returns what went wrong, if it is worth another try.
    async fn execute(
        &mut self,
        next: MigrationStep,
        record: &mut Record,
        state: &StateDir,
    ) -> Result<Option<String>> {
        let (member, to, standalone) = (&record.migration.member, record.migration.to, &record.standalone);
        let name = &member.name;
        let runner =
            |side| if side == Side::Warden { "the warden".into() } else { standalone.place.to_string() };
        record.migration.phase = match next {
            MigrationStep::Enter(phase) => phase,
            MigrationStep::Stop if !self.observer.observation.is_fresh() && standalone.is_running()? => {
                return Ok(Some("the members are slow to answer".into()));
            }
            MigrationStep::Stop => {
                record.migration.phase = Phase::Stopping;
                state.save(MIGRATION, record)?;
                self.crash_point("stopping");
                self.observer.say(format!("stopping {name} under {}", runner(to.other())));
                let stopped = self.make_way(to, member, standalone).await;
                self.crash_point("stopped");
                stopped.map_or_else(|error| Phase::Restoring(format!("{error:#}")), |()| Phase::Starting)
            }
            MigrationStep::Revert(why) => {
                self.observer.say(format!("{name} does not come up under {}: {why}", runner(to)));
                self.stop(to, standalone).await?;
                self.crash_point("reverted");
                Phase::Restoring(why)
            }
            MigrationStep::Start(side) => {
                self.observer.say(format!("starting {name} under {}", runner(side)));
                if side != to {
                    self.withdraw_pod(to, standalone)?;
                    self.remove_expired_pod()?;
                }
                let started = self.start(side, member, standalone).await;
                self.crash_point("started");
                match started {
                    Err(error) if side == to => Phase::Reverting(format!("{error:#}")),
                    outcome => return outcome.map(|()| None),
                }
            }
            other => return Ok(self.call(other).await.err().map(|error| format!("{error:#}"))),
        };
        state.save(MIGRATION, record).map(|()| None)
    }

    /// Carries out a step that is a request to etcd.
    async fn call(&mut self, next: MigrationStep) -> Result<()> {
        let observer = &mut self.observer;
        match next {
            MigrationStep::Commit(commit) => {
                let client = observer.home().await?;
                let author = observer.observation.author(&observer.world.node.name, &observer.connections)?;
                let permit =
                    format::permit(&observer.world, &commit).map_err(|wait| anyhow!(wait.explained()))?;
                shared::commit(&client, author, permit).await?;
            }
            MigrationStep::Clear => self.has_cleared = observer.clear_records().await?,
            MigrationStep::HandOver(Call::MoveLeader { via, to }) => {
                observer.say(format!("handing leadership to member {to}"));
                let url = observer.observation.routes.get(&via).context("the leader has not answered")?;
                let client = observer.connections.pool.client(url).await?;
                // The other nodes' wardens pause their gateways, and this node's stands aside.
                control::ask(&self.state_dir, &Request::Pause(Some(via))).await;
                let moved = client.move_leader(to.0).await;
                control::ask(&self.state_dir, &Request::Pause(None)).await;
                return Ok(moved?);
            }
            _ => return Ok(()),
        }
        self.crash_point("recorded");
        Ok(())
    }

    fn crash_point(&self, _point: &str) {
        #[cfg(feature = "test-support")]
        crate::node::crash_point::pass_point(&format!("transfer-{_point}"), &self.observer.world.node.name);
    }
}
