//! Restarting a learner that has missed its own announcement, which saves etcd's wait of 7 s.
//!
//! It needs no slot, since a learner has no vote. But it must not get one meanwhile. So its warden first says
//! that it may restart, and does so only if the records that show this still have the join before its
//! promotion.
//! The coordinator records the promotion before it reads them again and makes the call: one of the two sees
//! the other.

use crate::model::{Cluster, JoinStage, Launch, OwnMember, Step, World};

/// Whether this node's learner is worth restarting: it has missed its announcement, and is not in a pod.
/// A kubelet may take longer over a restart than etcd over its wait.
pub fn may_restart(world: &World) -> bool {
    world.local.missed_announcement && !world.local.rollout.runs_pods()
}

/// Restarts the learner only if the records show both this warden's warning and a join not yet at promotion.
pub fn restart(world: &World, own: &OwnMember) -> Option<Step> {
    let cluster = Cluster::current(world).filter(|cluster| may_restart(world) && !cluster.spec.paused)?;
    // Any warden may become the coordinator.
    let has_warned = cluster.report(own.id)?.may_restart && cluster.nodes().all(|it| it.heeds_may_restart);
    let is_unpromoted = cluster.state.join()?.stage == JoinStage::CatchingUp(own.id)
        && !cluster.view.member(own.id)?.is_voter();
    (has_warned && is_unpromoted).then_some(Step::Launch(Launch::Restart))
}
