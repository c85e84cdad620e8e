//! Looking after the database itself: its size, its backups, and that every member has the same one.

mod compaction;
mod continuous;
mod defrag;
mod divergence;
mod drill;
mod fitness;
mod local_backups;
mod messages;
mod nospace;
mod quota;
mod schedule;

pub use self::continuous::{backup_report, exposure, lag, stream, stream_rest};
pub use self::defrag::request as request_defrag;
pub use self::divergence::{divergence, past_corrupt_alarm};
pub use self::drill::{drills_in_force, last as last_drill, request_drill};
pub(super) use self::fitness::may_defragment;
pub use self::messages::{headline, warnings};
pub use self::nospace::{has_turn, is_overfull};
pub use self::quota::{held_back, own_quota, past_nospace_alarm, proposed_quota};
pub use self::schedule::{backup_due_in, order_backup};
use super::Decision;
use crate::model::{
    Alarm, Cluster, Commit, MaintenanceStep, Member, MemberId, PeerStatus, Purpose, Step, Wait, World,
};

/// The decisions for this node's database, for the comparison of hashes, for the scheduled backups, for the
/// node's own, and for the drills.
pub fn plan(world: &World) -> [Decision; 5] {
    let Some(cluster) = Cluster::current(world) else {
        return [defrag::under_way(world), None, None, None, None];
    };
    let database = match cluster.view.alarm() {
        Some(Alarm::Corrupt) => Some(divergence::answer_alarm(cluster)),
        Some(Alarm::NoSpace) => Some(nospace::lift_nospace(cluster)),
        None if let Some(commit) = quota::held_back(cluster) => Some(Ok(Step::Commit(commit))),
        None => match compaction::when_due(cluster) {
            Some(Ok(step)) => Some(Ok(step)),
            waiting => defrag::when_due(cluster).or(waiting),
        },
    };
    [
        database,
        divergence::watch(cluster),
        schedule::when_due(cluster),
        local_backups::when_due(cluster),
        drill::when_due(cluster),
    ]
}

/// Whether this node's member must not be restarted by choice. Under NOSPACE no slot can be taken or given
/// back, so the members take turns without one, and nothing else may disrupt them.
pub fn blocks_restart(world: &World) -> bool {
    Cluster::current(world).is_some_and(|cluster| {
        cluster.own_member().is_some_and(|own| cluster.state.holds(own.id, Purpose::Defrag))
            || cluster.view.alarm() == Some(Alarm::NoSpace)
    })
}

/// Whether the member may be silent for a defragmentation, which may harmlessly outlast `replaceAfter`.
pub fn may_be_defragmenting(world: &World, member: MemberId) -> bool {
    let holds_slot =
        Cluster::current(world).is_some_and(|cluster| cluster.state.holds(member, Purpose::Defrag));
    world.jobs.defrag.is_running() || (holds_slot && !world.jobs.slot_used)
}

impl<'a> Cluster<'a> {
    /// What the other wardens of this cluster say. They are asked under a NOSPACE alarm.
    fn peers(self) -> impl Iterator<Item = &'a PeerStatus> {
        self.world.peer_statuses.iter().filter(move |peer| peer.cluster == Some(self.view.cluster))
    }

    fn peer_status_on(self, member: &Member) -> Option<&'a PeerStatus> {
        let node = self.state.node_of(member.id)?;
        self.peers().find(|peer| peer.node == *node)
    }

    /// Whether this warden coordinates. An alarm allows no election, so the leader's warden stands in.
    fn acts_as_coordinator(self) -> bool {
        let stands_in = self.records.coordinator.is_none() && self.view.alarm().is_some();
        self.is_coordinator() || (stands_in && self.own_member().is_some_and(|own| self.leads(own)))
    }
}

fn step(step: MaintenanceStep) -> Result<Step, Wait> {
    Ok(Step::Maintenance(step))
}

fn disarm(cluster: Cluster, alarm: Alarm, then: Commit) -> Result<Step, Wait> {
    step(MaintenanceStep::Disarm {
        via: cluster.view.leader().ok_or(Wait::NoLeader)?,
        alarm,
        then: cluster.complete(then).into(),
    })
}
