//! What this warden shows its peers, and whether one would stop for a fence.

use crate::model::{Data, DataStatus, Fence, Guard, OwnMember, Process, RecoveryStatus, View, World};
use crate::plan::member;

pub fn recovery_status(world: &World) -> RecoveryStatus {
    let probes = world.cluster_view.any().into_iter().flat_map(View::probes);
    RecoveryStatus {
        node: world.node.clone(),
        name: world.cluster_name().map(String::from),
        known: world.node_state.cluster.clone(),
        member: own_member(world).map(|own| own.id),
        quorum: world.cluster_view.current().is_some_and(|view| Some(view.cluster) == world.cluster_id()),
        founding: world.node_state.founding,
        revision: probes.map(|probe| probe.revision).max().unwrap_or_default(),
        data_status: data_status(world),
        recovery: world.node_state.recovery.clone(),
        halted: is_halted(world) && !world.local.is_occupied,
    }
}

pub fn is_halted(world: &World) -> bool {
    world.recovery_view.halted && matches!(world.local.process, Process::Stopped(_))
}

/// This node's member, unless the node is a clone: that cannot stop the original, nor say what it holds.
fn own_member(world: &World) -> Option<&OwnMember> {
    member::require_original(world).ok()?;
    world.node_state.member.as_ref()
}

/// Whether a recovery could go on from this node's data, and how far its log goes.
fn data_status(world: &World) -> DataStatus {
    let (Some(own), Some(known)) = (own_member(world), &world.node_state.cluster) else {
        return DataStatus::Nothing;
    };
    let state = world.cluster_view.any().and_then(View::state);
    let is_outvoted = known.outvoted.contains(&own.id)
        || state.is_some_and(|state| state.maintenance.divergence.outvoted.contains(&own.id));
    match &world.local.data {
        Data::Empty => DataStatus::Nothing,
        Data::Remnant => DataStatus::Unusable("its write-ahead log is gone".into()),
        Data::Damaged(why) => DataStatus::Unusable(format!("its data is damaged: {why}")),
        Data::Unreadable(why) => DataStatus::Unusable(why.clone()),
        Data::Holds { cluster, member } if (*cluster, *member) != (known.id, own.id) => {
            DataStatus::Unusable("its data is another member's".into())
        }
        Data::Holds { .. } if is_outvoted => {
            DataStatus::Unusable("its data differs from the majority's".into())
        }
        // Raft's order of logs holds whatever the member's role, which its warden may not have seen change.
        Data::Holds { .. } => world.recovery_view.log.clone(),
    }
}

/// Why a node with this status does not stop for `fence`.
///
/// A leader saves its part before it looks, so of two that lead at once, at least one sees the other.
pub fn objection(status: &RecoveryStatus, fence: &Fence) -> Option<String> {
    let node = &status.node.name;
    if let Some(name) = status.name.as_ref().filter(|name| **name != fence.cluster) {
        return Some(format!("{node} belongs to {name}, not to {}", fence.cluster));
    }
    if let Some(known) = status.known.as_ref().filter(|known| !fence.epoch.descends_from(known)) {
        let id = known.id;
        return Some(format!("{node} is now in cluster {id}, from which the new epoch does not descend"));
    }
    busy_with(status)
}

/// The objection of a node that is busy: only one founding, restore or recovery may run at a time.
pub fn busy_with(status: &RecoveryStatus) -> Option<String> {
    let is_busy = status.founding || status.recovery.is_busy();
    (is_busy && Guard::OneRecoveryAtATime.is_on())
        .then(|| format!("{} is founding, restoring or recovering a cluster", status.node.name))
}
