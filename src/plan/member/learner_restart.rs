//! Restarting a learner that has missed its own announcement, which saves etcd's wait of 7 s, or one of an old
//! version that would otherwise take no tokens.
//!
//! It needs no slot, since a learner has no vote. But it must not get one meanwhile. So its warden first says
//! that it may restart, and does so only if the records that show this still have the join before its
//! promotion.
//! The coordinator records the promotion before it reads them again and makes the call: one of the two sees
//! the other.

use crate::model::{Cluster, JoinStage, Launch, OwnMember, Step, World};

/// Whether this node's learner is to restart, now or once it has its data.
pub fn may_restart(world: &World) -> bool {
    // Its promotion would wait for a restart that never comes.
    let is_heeded =
        || Cluster::current(world).is_some_and(|it| it.nodes().all(|node| node.heeds_may_restart));
    let local = &world.local;
    local.missed_announcement || local.is_restart_pending || (local.may_lack_tokens && is_heeded())
}

/// Restarts the learner only if the records show both this warden's warning and a join not yet at promotion.
pub fn restart(world: &World, own: &OwnMember) -> Option<Step> {
    let cluster = Cluster::current(world)?;
    // One that answers has applied the snapshot, and so starts with authentication on.
    let gains_tokens = world.local.may_lack_tokens && cluster.view.member(own.id)?.probe.is_ok();
    let is_due = gains_tokens || (world.local.missed_announcement && !cluster.spec.paused);
    // Any warden may become the coordinator.
    let has_warned = cluster.report(own.id)?.may_restart && cluster.nodes().all(|it| it.heeds_may_restart);
    let is_unpromoted = cluster.state.join()?.stage == JoinStage::CatchingUp(own.id)
        && !cluster.view.member(own.id)?.is_voter();
    (is_due && has_warned && is_unpromoted).then_some(Step::Launch(Launch::Restart))
}
