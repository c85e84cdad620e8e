//! Carrying out a step. Nothing is decided here.

use anyhow::{Context, anyhow};

use super::observe::Observer;
use super::warden::Warden;
use crate::etcd::{self, Client};
use crate::model::{
    Call, Commit, Coordinator, Launch, NodeState, Outcome, OwnMember, Role, Step, Wait, World,
};
use crate::plan::{Plan, format};
use crate::store::shared::{self, Author};

/// Why a step did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("things changed in the meantime")]
    Outdated,
    #[error("{}", .0.explained())]
    Blocked(Box<Wait>),
    #[error(transparent)]
    Etcd(#[from] etcd::Error),
    #[error("{0:#}")]
    Local(#[from] anyhow::Error),
}

/// How acting on a plan went, which sets how long the loop sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    None,
    Made,
    Refused,
    Failed,
}

impl Warden {
    /// Takes the first step that works, so that one which keeps failing starves no other.
    pub async fn act_on(&mut self, plan: &Plan) -> Progress {
        if plan.resigns {
            self.session.end().await;
        }
        let mut progress = Progress::None;
        for step in plan.steps() {
            let node_state = self.world.node_state.clone();
            progress = match self.act(step).await {
                Ok(()) | Err(Failure::Outdated) => return Progress::Made,
                Err(Failure::Etcd(etcd::Error::Refused(_))) => Progress::Refused,
                Err(_) => Progress::Failed,
            };
            // The other steps were planned from the node state as it was.
            if self.world.node_state != node_state {
                break;
            }
        }
        if progress == Progress::None {
            self.journal.clear_failure();
        }
        progress
    }

    /// Carries out one step and logs its outcome.
    pub async fn act(&mut self, step: &Step) -> Result<(), Failure> {
        #[cfg(feature = "test-support")]
        super::crash_point::pass("before", step, &self.world);
        let outcome = self.carry_out(step).await;
        self.journal.note_step(step, &outcome);
        #[cfg(feature = "test-support")]
        if outcome.is_ok() {
            super::crash_point::pass("after", step, &self.world);
        }
        outcome
    }

    async fn carry_out(&mut self, step: &Step) -> Result<(), Failure> {
        match step {
            Step::SaveState(node_state) => self.save_state(node_state.clone()),
            Step::Launch(launch) => {
                if *launch == Launch::Restart {
                    self.require_fresh_evidence()?;
                }
                self.save_state(self.world.node_state.about_to_launch())?;
                self.host.launch(own(&self.world)?, launch).await?;
                self.save_state(self.world.node_state.launched())
            }
            Step::Seal => {
                self.host.seal(own(&self.world)?).await?;
                self.save_state(self.world.node_state.sealed())
            }
            Step::Retire { set_aside_as } => {
                let holder = self.world.cluster_view.current().map(|view| view.cluster);
                self.host.retire(set_aside_as.as_deref(), holder).await?;
                self.save_state(self.world.node_state.retired())
            }
            Step::Found { name, settings } => {
                Ok(self.host.found(name, settings, &self.observer.pool).await?)
            }
            Step::ForceAlone => {
                self.host.force_alone(own(&self.world)?, &self.observer.pool).await?;
                self.save_state(self.world.node_state.forced_alone())
            }
            Step::SnapshotForUpgrade { via, order } => Ok(self.begin_upgrade_snapshot(*via, *order).await?),
            Step::Install(order) => {
                self.save_state(NodeState { reload: order.reload, ..self.world.node_state.clone() })?;
                self.certificates.install(order, &self.world, &*self.host.runtime)?;
                self.observer = Observer::with(&self.certificates);
                Ok(())
            }
            Step::Register(registration) => {
                let (home, signer) = (self.home().await?, &*self.observer.signer);
                let cluster = self.world.cluster_view.any().context("no member answers")?.cluster;
                let register =
                    async |lease| shared::register(&home, signer, cluster, registration, lease).await;
                Ok(self.session.with_lease(&home, register).await?)
            }
            Step::Campaign => {
                let (home, seen) = (self.home().await?, self.observation.revisions()?);
                let candidate =
                    Coordinator { node: self.world.node.name.clone(), run: self.world.caller.owner.run };
                let won = self
                    .session
                    .with_lease(&home, async |lease| shared::campaign(&home, seen, &candidate, lease).await);
                won.await?.then_some(()).ok_or(Failure::Outdated)
            }
            Step::Open(commit) => {
                let (home, permit) = (self.home().await?, self.permit(commit)?);
                let events = if self.world.records_copy().is_some() { self.history.events() } else { &[] };
                shared::open(&home, self.author()?, permit, events)
                    .await?
                    .then_some(())
                    .ok_or(Failure::Outdated)
            }
            Step::Commit(commit) => {
                self.commit(commit).await?;
                self.save_state(self.world.node_state.having_made(commit))
            }
            Step::Maintenance(step) => self.maintain(step).await,
            Step::Call(call) => self.call(call).await,
            Step::Recovery(step) => self.act_for_recovery(step).await,
        }
    }

    /// Writes the node state to disk if it has changed, and then uses it.
    /// State from a newer release is never overwritten.
    pub fn save_state(&mut self, node_state: NodeState) -> Result<(), Failure> {
        if node_state != self.world.node_state {
            if node_state.too_new.is_none() {
                self.state.save_node_state(&node_state)?;
            }
            self.journal.note_node_state(&self.world.node_state, &node_state);
            let settings =
                |node_state: &NodeState| node_state.member.as_ref().map(|own| own.settings.clone());
            if settings(&node_state) != settings(&self.world.node_state) {
                self.host.monitor.reconfigured();
            }
            self.world.node_state = node_state;
            self.port.publish_status(&self.world);
        }
        Ok(())
    }

    /// Makes a membership or leadership call, and records whether its outcome is known.
    async fn call(&mut self, call: &Call) -> Result<(), Failure> {
        let client = self.client_of(call.via()).await?;
        self.require_fresh_evidence()?;
        let result = match call {
            Call::Add { peer_url, role, .. } => client.add_member(peer_url, *role == Role::Learner).await,
            Call::Promote { member, .. } => client.promote_member(member.0).await,
            Call::Remove { member, .. } => client.remove_member(member.0).await,
            Call::Readdress { member, peer_url, .. } => client.update_member(member.0, peer_url).await,
            Call::MoveLeader { to, .. } => client.move_leader(to.0).await,
        };
        let outcome = match &result {
            Ok(()) => Outcome::Done,
            Err(error) if error.is_definite() => Outcome::Refused,
            Err(_) => Outcome::InDoubt,
        };
        self.world.caller.settle(call, outcome);
        Ok(result?)
    }

    /// Fails if the members' health was probed too long ago to act on.
    pub fn require_fresh_evidence(&self) -> Result<(), Failure> {
        if self.observation.is_fresh() { Ok(()) } else { Err(Failure::Outdated) }
    }

    pub async fn commit(&self, commit: &Commit) -> Result<(), Failure> {
        let committed = shared::commit(&self.home().await?, self.author()?, self.permit(commit)?).await?;
        committed.then_some(()).ok_or(Failure::Outdated)
    }

    fn permit<'a>(&self, commit: &'a Commit) -> Result<format::Permit<'a>, Failure> {
        format::permit(&self.world, commit).map_err(|wait| Failure::Blocked(wait.into()))
    }

    fn author(&self) -> anyhow::Result<Author<'_>> {
        self.observer.author(&self.world, &self.observation)
    }

    /// A client of the member that the records were last read from.
    pub async fn home(&self) -> Result<Client, Failure> {
        Ok(self.observer.pool.client(self.observation.home().context("no member answers")?).await?)
    }
}

fn own(world: &World) -> anyhow::Result<&OwnMember> {
    world.node_state.member.as_ref().ok_or_else(|| anyhow!("this node has no member"))
}
