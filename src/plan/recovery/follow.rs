//! A node that does not lead the recovery: it stays stopped while it is fenced, and gives its member up only
//! for a descendant of its own epoch that has quorum.

use std::sync::Arc;

use super::recovery_status::recovery_status;
use super::{FENCE_TIMEOUT, advance, halt, records};
use crate::model::{
    Cluster, Data, Fence, Guard, KnownCluster, NewEpoch, Node, RecoveryPhase, RecoveryStatus, Step, Wait,
    World,
};
use crate::plan::Decision;

pub fn follow(world: &World) -> Decision {
    let step = enter_descendant(world).or_else(|| lift_fence(world)).or_else(|| inherit(world));
    let step = step.or_else(|| fence_for_descendant(world));
    step.map(Ok).or_else(|| stay_fenced(world)).or_else(|| retire_ancestor(world).map(Ok))
}

/// Whether `theirs` replaces this node's cluster. A node that has none goes by its fences.
fn is_descendant(world: &World, theirs: &KnownCluster) -> bool {
    match &world.node_state.cluster {
        Some(ours) if ours.id == theirs.id => false,
        Some(ours) => theirs.epoch.supersedes(ours, &world.node) || !Guard::FollowOnlyDescendant.is_on(),
        None => world.node_state.recovery.has_fence(theirs.epoch.id),
    }
}

/// Each peer that is in or entering an epoch that replaces this node's, with or without quorum.
fn descendants(world: &World) -> impl Iterator<Item = (&RecoveryStatus, &KnownCluster)> {
    let clusters = world.recovery_view.peers.iter().flat_map(|peer| {
        let entering = match &peer.recovery.part {
            Some(RecoveryPhase::Entering(new_epoch)) => Some(&new_epoch.cluster),
            _ => None,
        };
        peer.known.iter().chain(entering).map(move |theirs| (&**peer, &**theirs))
    });
    clusters.filter(|(_, theirs)| is_descendant(world, theirs))
}

/// Fences a node that was not there to be fenced, once it finds that a newer epoch has replaced its own.
/// Any write that its member acknowledged from now on would be lost.
pub fn fence_for_descendant(world: &World) -> Option<Step> {
    let (peer, theirs) =
        descendants(world).find(|(_, theirs)| !world.node_state.recovery.has_fence(theirs.epoch.id))?;
    let Node { name, site, .. } = Node::clone(&peer.node);
    let note = format!("{name} is in epoch {}, which has replaced this node's", theirs.epoch.number);
    let fence = Fence { cluster: theirs.desired.name.clone(), by: name, site, epoch: theirs.epoch.clone() };
    Some(advance(world, note, |state| state.fences.push(Arc::new(fence))))
}

/// Enters a descendant epoch that has quorum, and sets this node's old data aside.
fn enter_descendant(world: &World) -> Option<Step> {
    let serving =
        world.recovery_view.peers.iter().filter(|peer| peer.quorum || !Guard::FollowOnlyWithQuorum.is_on());
    let descendants = serving.filter_map(|peer| Some((peer, peer.known.as_deref()?)));
    let (peer, theirs) =
        descendants.filter(|(_, theirs)| is_descendant(world, theirs)).max_by_key(|(_, theirs)| {
            (world.node_state.recovery.has_fence(theirs.epoch.id), theirs.epoch.number)
        })?;
    let mut cluster = theirs.clone();
    [&recovery_status(world), peer].into_iter().for_each(|from| cluster.learn_places(from, &world.node.site));
    let may_be_ours = match &world.local.data {
        Data::Holds { cluster, .. } => {
            Some(*cluster) == world.cluster_id() || theirs.epoch.ancestors.contains(cluster)
        }
        // Even an empty directory: a member that is starting may have data by the time that it has stopped.
        Data::Empty | Data::Remnant | Data::Damaged(_) | Data::Unreadable(_) => {
            world.node_state.member.is_some()
        }
    };
    let set_aside_as = may_be_ours.then(|| records::old_name(world));
    let new_epoch = Arc::new(NewEpoch { cluster: Arc::new(cluster), member: None, set_aside_as });
    let note =
        format!("epoch {} has replaced this node's cluster, says {}", theirs.epoch.number, peer.node.name);
    Some(advance(world, note, |state| state.part = Some(RecoveryPhase::Entering(new_epoch))))
}

fn lift_fence(world: &World) -> Option<Step> {
    let mut fences = world.node_state.recovery.fences.iter();
    let (id, why) = fences.find_map(|fence| Some((fence.epoch.id, reason_to_lift(world, fence)?)))?;
    Some(advance(world, format!("lifting the fence: {why}"), |state| {
        state.part.take_if(|it| matches!(it, RecoveryPhase::HandedOver { order, .. } if order.id() == id));
        state.lift(id, why);
    }))
}

/// A fence is lifted only if its order was called off, its leader is back in the old cluster with no order,
/// or the old cluster has kept its quorum for `FENCE_TIMEOUT`.
/// Silence is no reason: the leader may have begun the epoch, and be cut off from here.
fn reason_to_lift(world: &World, fence: &Fence) -> Option<String> {
    let peers = || world.recovery_view.peers.iter();
    let has_lasted = world.clocks.fenced.total() >= FENCE_TIMEOUT;
    let is_alive = world.cluster_view.current().is_some() || !Guard::FenceOutlastsSilence.is_on();
    // One that had begun the epoch would be in it, and one that had lost its node state would have no member.
    let knows_of_none = |peer: &Arc<RecoveryStatus>| {
        let is_as_before = peer.member.is_some() && peer.known.as_ref().map(|it| it.id) == world.cluster_id();
        peer.node.name == fence.by && is_as_before && !peer.recovery.is_under_way()
    };
    if descendants(world).any(|(_, theirs)| theirs.epoch.id == fence.epoch.id) {
        None
    } else if let Some(why) = peers().find_map(|peer| peer.recovery.why_called_off(fence.epoch.id)) {
        Some(why.into())
    } else if peers().any(|peer| peer.recovery.is_busy()) {
        None
    } else if peers().any(knows_of_none) {
        Some(format!("{} is still in the old cluster, and leads no restore or recovery", fence.by))
    } else if has_lasted && is_alive {
        Some(format!("the old cluster has kept its quorum, and {} has not gone on", fence.by))
    } else {
        None
    }
}

/// Takes the lead of a recovery that a peer has handed over to this node.
fn inherit(world: &World) -> Option<Step> {
    let order = world.recovery_view.peers.iter().find_map(|peer| match &peer.recovery.part {
        Some(RecoveryPhase::HandedOver { order, heir }) if *heir == world.node.name => Some(order.clone()),
        _ => None,
    });
    let order = order.filter(|order| world.node_state.recovery.has_fence(order.id()))?;
    let note =
        format!("taking the recovery over from {}, since this node has the newest data", order.fence.by);
    let part = RecoveryPhase::Leading { order, run: world.caller.owner.run };
    Some(advance(world, note, |state| state.part = Some(part)))
}

pub fn stay_fenced(world: &World) -> Decision {
    let fence = world.node_state.recovery.fences.last()?;
    let node = match &world.node_state.recovery.part {
        Some(RecoveryPhase::HandedOver { heir, .. }) => heir,
        _ => &fence.by,
    };
    halt(world).or(Some(Err(Wait::Fenced { node: node.clone() })))
}

/// Sets aside the data of an epoch that is over, on a node that has lost its state.
fn retire_ancestor(world: &World) -> Option<Step> {
    let Data::Holds { cluster, member } = world.local.data else { return None };
    let is_over = Cluster::current(world)?.state.epoch.ancestors.contains(&cluster);
    (is_over && world.node_state.member.is_none())
        .then(|| Step::Retire { set_aside_as: Some(member.to_string()) })
}

/// The known peers that are in another cluster of this name, where neither side will follow the other.
pub fn conflicts(world: &World) -> impl Iterator<Item = Wait> {
    world.recovery_view.peers.iter().filter_map(|peer| {
        let (ours, theirs) = (world.node_state.cluster.as_ref()?, peer.known.as_ref()?);
        let is_rival = ours.id != theirs.id && ours.desired.name == theirs.desired.name;
        let resolves = is_descendant(world, theirs) || ours.epoch.supersedes(theirs, &peer.node);
        (is_rival && !resolves)
            .then(|| Wait::EpochConflict { node: peer.node.name.clone(), found: theirs.id })
    })
}
