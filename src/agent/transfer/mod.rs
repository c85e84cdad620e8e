//! The effects of `adopt` and `release`: a loop like the warden's, in the place of the warden.

mod lookout;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

pub use self::lookout::Lookout;
use self::lookout::WaitClock;
use super::certificates::Copies;
use super::host::Host;
use super::observe::Vitals;
use crate::etcd::{Bootstrap, DataDir, MemberConfig};
use crate::pki::TlsSet;
use crate::plan::transfer::{self, Move, Phase, Side, Signs, Transfer};
use crate::plan::{Call, Launch, Memory, OwnMember, format};
use crate::runtime::{Liveness, Runtime};
use crate::spec::VersionReq;
use crate::standalone::{Place, Standalone};
use crate::store::shared;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const STEADY_AFTER: Duration = Duration::from_secs(2);
/// For the kubelet to delete the trial's mirror pod, which nothing on the node shows. If the API server has
/// lost its etcd by then, that call hangs, and the kubelet starts no pod meanwhile.
const AFTER_TRIAL: Duration = Duration::from_secs(10);

pub fn installed_certificates(state_dir: &Path) -> Option<TlsSet> {
    Copies::in_state_dir(state_dir).load()
}

/// For the whole process, since a signal handler cannot be taken back.
pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub struct Mover {
    pub lookout: Lookout,
    host: Host,
    copies: Copies,
    pub patience: Duration,
    /// An earlier run was cut short, so one that has not stopped anything is called off.
    pub is_resumed: bool,
    has_cleared: bool,
}

impl Mover {
    pub fn new(
        lookout: Lookout,
        runtime: Box<dyn Runtime>,
        state_dir: &Path,
        data_dir: &Path,
        patience: Duration,
    ) -> Self {
        let copies = Copies::in_state_dir(state_dir);
        let host = Host {
            runtime,
            data: DataDir(data_dir.into()),
            vitals: Vitals::default(),
            tls_dir: copies.member_dir(),
        };
        Self { lookout, host, copies, patience, is_resumed: false, has_cleared: false }
    }

    pub fn config(&self, member: &OwnMember) -> MemberConfig {
        self.host.config(&member.name, &member.settings, Bootstrap::Sealed)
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
            self.lookout.say(format!("{error:#}"));
            tokio::time::sleep(LOOK_EVERY).await;
        }
        if has_images {
            tokio::time::sleep(AFTER_TRIAL).await;
        }
        tls.map_or(Ok(()), |set| self.copies.write(set, &spec, &*self.host.runtime))
    }

    /// Returns the node's memory from here on. The last phase says how it went.
    pub async fn carry_out(
        &mut self,
        transfer: &mut Transfer,
        standalone: &Standalone,
        save: impl Fn(&Transfer) -> Result<()>,
    ) -> Result<Memory> {
        let fresh_signs = Signs { patience: self.patience, ..Signs::default() };
        let (mut signs, mut clock, mut healthy_since) = (fresh_signs.clone(), WaitClock::new(), None);
        let mut has_seen = false;
        // For when its own member is down.
        self.lookout.inputs.join.extend(transfer.known.members.iter().flat_map(|it| it.client_urls.clone()));
        loop {
            // A start needs no evidence, and the member is down until it comes.
            if signs.was_started || !matches!(transfer.phase, Phase::Starting | Phase::Restoring(_)) {
                self.lookout.look().await;
            }
            let own = self.lookout.world.sight.current().and_then(|view| view.member(transfer.member.id));
            let is_healthy = signs.was_started && own.is_some_and(|own| own.is_healthy());
            healthy_since = is_healthy.then(|| healthy_since.unwrap_or_else(Instant::now));
            signs.is_steady = healthy_since.is_some_and(|since| since.elapsed() >= STEADY_AFTER);
            let was_running = std::mem::replace(&mut signs.is_running, standalone.is_running()?);
            // A stop that an earlier run had set going may have ended only now.
            signs.was_started &=
                !(was_running && !signs.is_running && matches!(transfer.phase, Phase::Restoring(_)));
            signs.is_interrupted = self.is_resumed || INTERRUPTED.load(Ordering::Relaxed);
            has_seen |= self.lookout.world.sight.any().is_some();
            (signs.has_seen, signs.has_cleared) = (has_seen, self.has_cleared);
            signs.is_unparked = transfer.to == Side::Warden && !standalone.is_parked()?;
            let is_on_trial = transfer.phase == Phase::Starting && signs.was_started;
            signs.failing = if is_on_trial { self.failing(transfer.to, standalone).await } else { None };
            signs.failing.take_if(|_| is_healthy);

            let phase = transfer.phase.clone();
            let hindrance = match transfer::next(&self.lookout.world, transfer, &signs) {
                Ok(Move::Conclude(memory)) => return Ok(*memory),
                Ok(next) => {
                    signs.was_started |= matches!(next, Move::Start(_));
                    self.make(next, transfer, standalone, &save).await?.map(|failure| ("Failed", failure))
                }
                Err(wait) => Some((wait.reason(), wait.to_string())),
            };
            if transfer.phase != phase {
                (signs, clock, healthy_since) = (fresh_signs.clone(), WaitClock::new(), None);
            } else if let Some((reason, text)) = hindrance {
                // The planner has had its chance to give up.
                if signs.waited > self.patience * 2 {
                    bail!(text);
                }
                signs.waited = clock.waited_for(reason);
                self.lookout.say(text);
                tokio::time::sleep(LOOK_EVERY).await;
            }
        }
    }

    async fn failing(&mut self, side: Side, standalone: &Standalone) -> Option<String> {
        let Host { runtime, data, vitals, .. } = &mut self.host;
        match side {
            Side::Standalone => standalone.failing().await,
            Side::Warden => {
                vitals.process(&mut **runtime, data).await;
                vitals.failing()
            }
        }
    }

    /// Returns what went wrong, if it is worth another try.
    async fn make(
        &mut self,
        next: Move,
        transfer: &mut Transfer,
        standalone: &Standalone,
        save: &impl Fn(&Transfer) -> Result<()>,
    ) -> Result<Option<String>> {
        let (name, to) = (transfer.member.name.clone(), transfer.to);
        let runner =
            |side| if side == Side::Warden { "the warden".into() } else { standalone.place.to_string() };
        transfer.phase = match next {
            Move::Enter(phase) => phase,
            Move::Stop if !self.lookout.survey.is_fresh() && standalone.is_running()? => {
                return Ok(Some("the members are slow to answer".into()));
            }
            Move::Stop => {
                transfer.phase = Phase::Stopping;
                save(transfer)?;
                self.pass("stopping");
                self.lookout.say(format!("stopping {name} under {}", runner(to.other())));
                let stopped = self.stop(to.other(), standalone).await;
                self.pass("stopped");
                stopped.map_or_else(|error| Phase::Restoring(format!("{error:#}")), |()| Phase::Starting)
            }
            Move::Revert(why) => {
                self.lookout.say(format!("{name} does not come up under {}: {why}", runner(to)));
                self.stop(to, standalone).await?;
                self.pass("reverted");
                Phase::Restoring(why)
            }
            Move::Start(side) => {
                self.lookout.say(format!("starting {name} under {}", runner(side)));
                let started = self.start(side, &transfer.member, standalone).await;
                self.pass("started");
                match started {
                    Err(error) if side == to => Phase::Reverting(format!("{error:#}")),
                    outcome => return outcome.map(|()| None),
                }
            }
            other => return Ok(self.call(other).await.err().map(|error| format!("{error:#}"))),
        };
        save(transfer).map(|()| None)
    }

    async fn call(&mut self, next: Move) -> Result<()> {
        let lookout = &mut self.lookout;
        match next {
            Move::Commit(commit) => {
                shared::commit(
                    &lookout.home().await?,
                    lookout.surveyor.author(&lookout.world, &lookout.survey)?,
                    format::permit(&lookout.world, &commit).map_err(|wait| anyhow!(wait.explained()))?,
                )
                .await?;
            }
            Move::Clear => self.has_cleared = lookout.clear_records().await?,
            Move::HandOver(Call::MoveLeader { via, to }) => {
                lookout.say(format!("handing leadership to member {to}"));
                let url = lookout.survey.routes.get(&via).context("the leader has not answered")?;
                return Ok(lookout.surveyor.pool.client(url).await?.move_leader(to.0).await?);
            }
            _ => return Ok(()),
        }
        self.pass("recorded");
        Ok(())
    }

    async fn stop(&mut self, side: Side, standalone: &Standalone) -> Result<()> {
        match side {
            Side::Warden => self.host.runtime.stop().await,
            Side::Standalone => standalone.park().await,
        }
    }

    async fn start(&mut self, side: Side, member: &OwnMember, standalone: &Standalone) -> Result<()> {
        // Under another name the old pod's mirror is an orphan, and the kubelet hangs on deleting it.
        if let Place::Pod { name: Some(name), .. } = &standalone.place {
            self.host.runtime.follow_pod(name);
        }
        match side {
            Side::Standalone => standalone.start().await,
            // An earlier run got this far.
            Side::Warden if matches!(self.host.runtime.inspect().await?, Liveness::Up(1..)) => {
                self.host.seal(member).await
            }
            Side::Warden => self.host.launch(member, &Launch::Resume).await,
        }
    }

    fn pass(&self, _point: &str) {
        #[cfg(feature = "test-support")]
        super::crash_point::pass_point(&format!("transfer-{_point}"), &self.lookout.world);
    }
}
