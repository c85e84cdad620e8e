//! Every decision. Nothing here does I/O, reads a clock or draws a random number.
//!
//! [`plan`] turns one warden's [`World`] into a [`Verdict`] for each of its concerns.

mod cluster;
mod facts;
pub mod format;
mod guard;
mod node;
mod pause;
mod preview;
mod quorum;
pub mod rebuild;
pub mod records;
pub mod request;
pub mod rollout;
mod scene;
mod step;
#[cfg(test)]
mod tests;
pub mod transfer;
pub mod trust;
pub mod upkeep;
mod version;
mod wait;

pub use cluster::{no_quorum, shortage, unfit};
pub use facts::*;
#[cfg(test)]
pub use guard::Guard;
pub use preview::{Preview, preview};
pub use quorum::failure_tolerance;
pub use scene::Scene;
pub use step::{Call, Commit, Launch, Step};
pub use trust::{Install, TlsWait};
pub use version::version_to_join;
pub use wait::Wait;

/// What to do next, or why not. `None` means that all is as it should be.
pub type Verdict = Option<Result<Step, Wait>>;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// For this node's certificates, and for a change of CA.
    pub tls: Verdict,
    /// For this node's own member.
    pub member: Verdict,
    /// For what this node remembers and tells the others.
    pub presence: Verdict,
    /// For an edit of this node's spec.
    pub spec: Verdict,
    /// For the membership. Every warden works it out, for `status`; only the coordinator acts on it.
    pub cluster: Verdict,
    /// For the database: its size, the members' hashes, and the backups.
    pub upkeep: [Verdict; 3],
    /// This warden is to give up its registration and the coordinator's role.
    pub resigns: bool,
    /// An alarm is raised, so etcd refuses every write.
    frozen: bool,
    coordinating: bool,
}

pub fn plan(world: &World) -> Plan {
    // A new epoch goes by the state directory alone, so records in etcd that are too new do not hold it up.
    if world.memory.too_new.is_none()
        && let Some(verdict) = rebuild::take_over(world)
    {
        return Plan { cluster: Some(verdict), coordinating: true, ..Plan::default() };
    }
    if let Some(plan) = format::stand_aside(world) {
        return plan;
    }
    let readable = |verdict| format::hold_back(world, verdict);
    let scene = Scene::current(world);
    Plan {
        tls: readable(trust::tend(world)),
        member: readable(node::look_after_member(world)),
        presence: readable(node::keep_present(world).or_else(|| records::sign(world))),
        spec: readable(node::submit_spec(world)),
        upkeep: node::require_original(world).map(|()| upkeep::plan(world).map(readable)).unwrap_or_default(),
        resigns: false,
        frozen: scene.is_some_and(|scene| scene.view.alarm().is_some()),
        coordinating: scene.is_some_and(|scene| scene.is_coordinator()),
        cluster: readable(match scene {
            Some(scene) => cluster::coordinate(scene),
            None => cluster::find_or_open(world),
        }),
    }
}

impl Plan {
    /// The steps open to this warden, most urgent first. A step outdates the world that it was planned
    /// from, so a later one is only for when the earlier ones fail.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let opens_records = matches!(&self.cluster, Some(Ok(Step::Open(_))));
        let cluster = (self.coordinating || opens_records).then_some(&self.cluster);
        [Some(&self.tls), Some(&self.member), Some(&self.presence), Some(&self.spec), cluster]
            .into_iter()
            .chain(self.upkeep.iter().map(Some))
            .filter_map(|verdict| verdict?.as_ref()?.as_ref().ok())
            .filter(|step| !(self.frozen && step.writes_records()))
    }
}
