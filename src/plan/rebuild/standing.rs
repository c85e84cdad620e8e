//! What this warden shows its peers, and whether one would stop for a fence.

use crate::plan::guard::Guard;
use crate::plan::*;

pub fn standing(world: &World) -> Standing {
    let probes = world.sight.any().into_iter().flat_map(|view| &view.members).flat_map(|it| &it.probe);
    Standing {
        node: world.node.clone(),
        name: world.cluster_name().map(String::from),
        known: world.memory.cluster.clone(),
        member: own_member(world).map(|own| own.id),
        quorum: world.sight.current().is_some_and(|view| Some(view.cluster) == world.cluster_id()),
        founding: world.memory.founding,
        revision: probes.map(|probe| probe.revision).max().unwrap_or_default(),
        holding: holding(world),
        rebuild: world.memory.rebuild.clone(),
        halted: is_halted(world) && !world.local.is_occupied,
    }
}

pub fn is_halted(world: &World) -> bool {
    world.outlook.halted && matches!(world.local.process, Process::Stopped(_))
}

/// A clone cannot stop the original, nor say what that holds.
fn own_member(world: &World) -> Option<&OwnMember> {
    world.memory.member.as_ref().filter(|_| node::require_original(world).is_ok())
}

fn holding(world: &World) -> Holding {
    let (Some(own), Some(known)) = (own_member(world), &world.memory.cluster) else {
        return Holding::Nothing;
    };
    let ledger = world.sight.any().and_then(|view| view.records.as_ref().ok()?.ledger.as_ref());
    let is_outvoted = known.outvoted.contains(&own.id)
        || ledger.is_some_and(|ledger| ledger.upkeep.divergence.outvoted.contains(&own.id));
    match &world.local.data {
        Data::Empty => Holding::Nothing,
        Data::Remnant => Holding::Unusable("its write-ahead log is gone".into()),
        Data::Damaged(why) => Holding::Unusable(format!("its data is damaged: {why}")),
        Data::Unreadable(why) => Holding::Unusable(why.clone()),
        Data::Holds { cluster, member } if (*cluster, *member) != (known.id, own.id) => {
            Holding::Unusable("its data is another member's".into())
        }
        Data::Holds { .. } if is_outvoted => Holding::Unusable("its data differs from the majority's".into()),
        // Raft's order of logs holds whatever the member's role, which its warden may not have seen change.
        Data::Holds { .. } => world.outlook.log.clone(),
    }
}

/// Why a node that stands so does not stop for `fence`.
///
/// A leader saves its part before it looks at the others, so of two that lead at once, one at least sees the other.
pub fn objection(standing: &Standing, fence: &Fence) -> Option<String> {
    let node = &standing.node.name;
    if let Some(name) = standing.name.as_ref().filter(|name| **name != fence.cluster) {
        return Some(format!("{node} belongs to {name}, not to {}", fence.cluster));
    }
    if let Some(known) = standing.known.as_ref().filter(|known| !fence.epoch.descends_from(known)) {
        return Some(format!(
            "{node} is now in cluster {}, from which the new epoch does not descend",
            known.id
        ));
    }
    busy_with(standing)
}

pub fn busy_with(standing: &Standing) -> Option<String> {
    let is_busy = standing.founding || standing.rebuild.is_busy();
    (is_busy && Guard::OneRebuildAtATime.is_on())
        .then(|| format!("{} is founding, restoring or recovering a cluster", standing.node.name))
}
