//! Keeping a restarted member from taking a raft snapshot before it has replayed the last change of the members.
//!
//! From 3.6 on, a snapshot has the voters as of its index, but the member list as the database has it. One that is
//! taken in the middle of a replay can thus list members that later entries add. At the start after that, etcd
//! refuses those entries, and the member goes on with other voters than the rest.
//!
//! A replay is that long only if the snapshot count has been lowered, as it is by default from 3.5 to 3.6. So the log
//! is first advanced until the change is more than that count from its end. The last snapshot then comes after it.

use super::own_turn;
use crate::model::{Call, Capability, Cluster, OwnMember, Replay, Step};
use crate::plan::{Decision, membership};

/// The snapshot count that this node's member is about to restart with, if it may be lower than its present one.
pub fn lowered_snapshot_count(cluster: Cluster, own: &OwnMember) -> Option<u64> {
    let (old, new) = (&own.settings, own_turn(cluster, own)?);
    let [old_count, count] = [old.as_spec(), new.as_spec()].map(|spec| spec.snapshot_count());
    let [had, has] =
        [old.version, new.version].map(|version| version.has(Capability::SnapshotsListNewestMembers));
    (has && (!had || count < old_count)).then_some(count)
}

/// The call that advances the log, for as long as the member's restart must wait for that.
pub fn advance_log(cluster: Cluster, own: &OwnMember) -> Decision {
    let Replay { snapshot, last_change } = cluster.world.local.rollout.replay?;
    let count = lowered_snapshot_count(cluster, own)?;
    let applied = cluster.view.member(own.id)?.probe.as_ref().ok()?.applied;
    let is_due = last_change > snapshot.saturating_add(count) && applied <= last_change.saturating_add(count);
    is_due.then(|| membership::via(cluster, None).map(|via| Step::Call(Call::AdvanceLog { via })))
}
