//! Every decision. Nothing here does I/O, reads a clock or draws a random number.
//!
//! [`plan`] turns one warden's [`World`] into a [`Decision`] for each of its concerns.

pub mod adopt;
mod deadline;
mod disruption;
pub mod format;
pub mod gateway;
mod links;
pub mod local;
pub mod maintenance;
pub mod max_learners;
mod member;
mod membership;
pub mod nodes;
mod peer_status;
mod preview;
mod quorum;
pub mod records;
pub mod recovery;
pub mod request;
pub mod resources;
pub mod rollout;
#[cfg(test)]
pub mod tests;
pub mod tls;
pub mod transport;

pub use deadline::{Countdown, countdown};
pub use local::version_to_join;
pub use membership::{no_quorum, shortage, unfit};
pub use preview::{Preview, preview};
pub use quorum::{failure_tolerance, lost_tolerance, restart_pauses_writes, runs_a_learner};

use crate::model::{Call, Cluster, NodeState, Step, Wait, World};

/// What to do next, or why not. `None` means that all is as it should be.
pub type Decision = Option<Result<Step, Wait>>;

/// One warden's decisions from one observation, one for each concern.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// For continuous backup. It comes first, since its watch would hold up a member that is to stop.
    pub stream: Decision,
    /// For this node's certificates, and for a change of CA.
    pub tls: Decision,
    pub member: Decision,
    /// For the node state, the registration and the coordinator's election.
    pub presence: Decision,
    pub spec: Decision,
    /// For the membership. Every warden works it out, for `status`; only the coordinator acts on it.
    pub cluster: Decision,
    /// For the database: its size, the members' hashes, the backups and the drills.
    pub maintenance: [Decision; 5],
    /// This warden is to give up its registration and the coordinator's role.
    pub resigns: bool,
    /// An alarm is raised, so etcd refuses every write.
    frozen: bool,
    coordinating: bool,
}

/// Decides what this warden does next. A recovery, or records too new to read, override the other concerns.
pub fn plan(world: &World) -> Plan {
    // A new epoch goes by the state directory alone, so records in etcd that are too new do not hold it up.
    if world.node_state.too_new.is_none()
        && let Some(decision) = recovery::take_over(world)
    {
        return Plan { cluster: Some(decision), coordinating: true, ..Plan::default() };
    }
    if let Some(plan) = format::stand_aside(world) {
        return plan;
    }
    let readable = |decision| format::hold_back(world, decision);
    let cluster = Cluster::current(world);
    Plan {
        stream: member::require_original(world).ok().and_then(|()| maintenance::stream(world)),
        tls: readable(tls::tend(world)),
        member: readable(member::look_after_member(world)),
        presence: readable(member::keep_present(world).or_else(|| records::sign(world))),
        spec: readable(member::submit_spec(world)),
        maintenance: member::require_original(world)
            .map(|()| maintenance::plan(world).map(readable))
            .unwrap_or_default(),
        resigns: false,
        frozen: cluster.is_some_and(|cluster| cluster.view.alarm().is_some()),
        coordinating: cluster.is_some_and(|cluster| cluster.is_coordinator()),
        cluster: readable(match cluster {
            Some(cluster) => membership::coordinate(cluster),
            None => Some(membership::find_or_open(world)),
        }),
    }
}

/// The step that saves a change of the node state.
fn save(world: &World, change: impl FnOnce(&mut NodeState)) -> Step {
    Step::SaveState(world.node_state.with(change))
}

impl Plan {
    /// The steps open to this warden, most urgent first. A step outdates the world that it was planned
    /// from, so a later one is only for when the earlier ones fail.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let opens_records = matches!(&self.cluster, Some(Ok(Step::Open(_))));
        let cluster = if self.coordinating || opens_records { &self.cluster } else { &None };
        // Advancing the log for a restart may take minutes, in which nothing else must wait.
        let is_slow = matches!(&self.member, Some(Ok(Step::Call(Call::AdvanceLog { .. }))));
        let (member, slow) = if is_slow { (&None, &self.member) } else { (&self.member, &None) };
        [&self.stream, &self.tls, member, &self.presence, &self.spec, cluster]
            .into_iter()
            .chain(&self.maintenance)
            .chain([slow])
            .filter_map(|decision| decision.as_ref()?.as_ref().ok())
            .filter(|step| !(self.frozen && step.writes_records()))
    }
}
