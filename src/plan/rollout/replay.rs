//! Keeping a restarted member from taking a raft snapshot before it has replayed the last change of the members.
//!
//! From 3.6 on, a snapshot has the voters as of its index, but the member list as the database has it. One that is
//! taken in the middle of a replay can thus list members that later entries add. At the start after that, etcd
//! refuses those entries, and the member goes on with other voters than the rest.
//!
//! Two things make etcd take one there: a snapshot count that has been lowered, as it is by default from 3.5 to 3.6,
//! and, after an upgrade, the entry that set the former cluster version, which etcd takes for a downgrade. So the log
//! is first advanced until such entries are more than the count from its end. The last snapshot then comes after them.

use super::own_turn;
use crate::model::{Call, Capability, Cluster, OwnMember, Replay, Step};
use crate::plan::{Decision, membership};

/// A restart after which etcd may take a snapshot in a replay.
pub struct Hazard {
    snapshot_count: u64,
    is_upgrade: bool,
}

pub fn hazard(cluster: Cluster, own: &OwnMember) -> Option<Hazard> {
    let (old, new) = (&own.settings, own_turn(cluster, own)?);
    let [old_count, snapshot_count] = [old.as_spec(), new.as_spec()].map(|spec| spec.snapshot_count());
    let is_upgrade = new.version.minor > old.version.minor;
    (new.version.has(Capability::SnapshotsListNewestMembers) && (is_upgrade || snapshot_count < old_count))
        .then_some(Hazard { snapshot_count, is_upgrade })
}

impl Hazard {
    /// The index that the log must have passed before the restart, if any.
    fn safe_beyond(&self, Replay { snapshot, last_change, last_version_set }: Replay) -> Option<u64> {
        let last = if self.is_upgrade && last_version_set > snapshot {
            Some(last_change.max(last_version_set))
        } else {
            (last_change > snapshot.saturating_add(self.snapshot_count)).then_some(last_change)
        };
        last.map(|last| last.saturating_add(self.snapshot_count))
    }
}

/// The call that advances the log, for as long as the member's restart must wait for that.
pub fn advance_log(cluster: Cluster, own: &OwnMember) -> Decision {
    let replay = cluster.world.local.rollout.replay?;
    let safe_beyond = hazard(cluster, own)?.safe_beyond(replay)?;
    let is_due = cluster.view.member(own.id)?.probe.as_ref().ok()?.applied <= safe_beyond;
    is_due.then(|| membership::via(cluster, None).map(|via| Step::Call(Call::AdvanceLog { via })))
}

#[test]
fn an_upgrade_leaves_no_entry_of_the_former_version_to_replay() {
    let safe_beyond = |is_upgrade, snapshot, last_change| {
        let replay = Replay { snapshot, last_change, last_version_set: 4 };
        Hazard { snapshot_count: 100, is_upgrade }.safe_beyond(replay)
    };
    assert_eq!([safe_beyond(true, 3, 1), safe_beyond(true, 3, 50)], [Some(104), Some(150)]);
    assert_eq!([safe_beyond(true, 4, 50), safe_beyond(false, 3, 50)], [None, None]);
}
