//! Which node gets the next member, and which member goes first.

use std::time::Duration;

use super::first_open;
use crate::model::{Cluster, Member, MemberAssignment, MemberId, Registration, Wait};
use crate::plan::maintenance;

/// How long `kubeadm reset` is given to stop a node's warden, once it has removed the node's member.
const RESET: Duration = Duration::from_mins(1);

/// The assignments that outlive their members for a while, and keep their nodes from getting another.
/// `kubeadm reset` would stop a new member too, and leave a dead voter behind.
pub fn being_reset(cluster: Cluster<'_>) -> impl Iterator<Item = (MemberId, &MemberAssignment)> {
    let members = cluster.reset_members().filter(move |_| cluster.world.clocks.reset.total() < RESET);
    members.filter_map(|id| Some((id, cluster.state.assignments.get(&id)?)))
}

/// Why a node is no place for a new member, as things stand.
pub fn unfit(cluster: Cluster, candidate: &Registration) -> Option<String> {
    let unreachable_peer = || {
        // Not reaching a member that nobody reaches says nothing about this node.
        let mut healthy = cluster.view.members.iter().filter(|member| member.is_healthy());
        healthy.find_map(|member| candidate.unreachable_peers.get(&member.id).cloned())
    };
    let reset = || {
        let why = "its member was removed from outside, as by `kubeadm reset`, so it gets none for a minute";
        is_being_reset(cluster, candidate).then(|| why.into())
    };
    cluster
        .misfit(&candidate.node)
        .or_else(reset)
        .or_else(|| candidate.obstacle.clone())
        .or_else(unreachable_peer)
}

fn is_being_reset(cluster: Cluster, candidate: &Registration) -> bool {
    being_reset(cluster).any(|(_, assignment)| assignment.node == candidate.node.name)
}

/// The registered nodes that have no member, and none listed at their address.
fn free_nodes(cluster: Cluster<'_>) -> impl Iterator<Item = &Registration> {
    cluster.nodes().filter(move |candidate| {
        candidate.member.is_none()
            && (!cluster.state.has_member_on(&candidate.node.name) || is_being_reset(cluster, candidate))
            && cluster.view.member_at(&candidate.node.site.peer_url()).is_none()
    })
}

fn members_in_zone(cluster: Cluster, zone: Option<&String>) -> usize {
    cluster.state.assignments.values().filter(|assignment| assignment.zone.as_ref() == zone).count()
}

/// The named node, if it could take a member now.
pub fn ready_node<'a>(cluster: Cluster<'a>, name: &str) -> Result<&'a Registration, Wait> {
    let why = match free_nodes(cluster).find(|candidate| candidate.node.name == name) {
        Some(candidate) => match unfit(cluster, candidate) {
            Some(why) => why,
            None => return Ok(candidate),
        },
        None if cluster.node(name).is_some() => "it has a member".into(),
        None => "its warden is silent".into(),
    };
    Err(Wait::NodeNotReady { node: name.into(), why })
}

/// The node for the next member. One that the operator has named is waited for, unless a repair needs any.
pub fn ready_spare(cluster: Cluster<'_>) -> Result<&Registration, Wait> {
    let named = first_open(cluster.state.open_destinations().map(|(_, node)| ready_node(cluster, node)));
    let is_sound = |voter: &&Member| !cluster.is_boot(voter.id) && !cluster.has_lost_data(voter.id);
    let is_whole = cluster.view.healthy_voters().filter(is_sound).count() >= cluster.spec.size;
    named.filter(|named| named.is_ok() || is_whole).unwrap_or_else(|| best_spare(cluster))
}

pub fn ready_spares(cluster: Cluster<'_>) -> impl Iterator<Item = &Registration> {
    free_nodes(cluster).filter(move |candidate| unfit(cluster, candidate).is_none())
}

/// The best node for a new member: in the emptiest zone, and not about to go down.
fn best_spare(cluster: Cluster<'_>) -> Result<&Registration, Wait> {
    let best = ready_spares(cluster).min_by_key(|spare| {
        (spare.node.cordoned, members_in_zone(cluster, spare.node.zone()), &spare.node.name)
    });
    best.ok_or_else(|| {
        let mut eligible = free_nodes(cluster).filter(|candidate| cluster.misfit(&candidate.node).is_none());
        match eligible.find_map(|candidate| Some((candidate, unfit(cluster, candidate)?))) {
            Some((candidate, why)) => Wait::NodeNotReady { node: candidate.node.name.clone(), why },
            None => Wait::NotEnoughNodes { size: cluster.spec.size, nodes: unfit_nodes(cluster) },
        }
    })
}

pub fn unfit_nodes(cluster: Cluster) -> Vec<String> {
    free_nodes(cluster)
        .filter_map(|candidate| Some(format!("{}: {}", candidate.node.name, unfit(cluster, candidate)?)))
        .collect()
}

/// Says so if the spec asks for more members than there are nodes that could hold one.
pub fn shortage(cluster: Cluster) -> Option<String> {
    let is_placed = |id| !cluster.is_boot(id) && !cluster.is_misplaced(id);
    let placed = cluster.view.members.iter().filter(|member| is_placed(member.id));
    let spare = free_nodes(cluster).filter(|spare| cluster.misfit(&spare.node).is_none());
    let (eligible, size) = (placed.count() + spare.count(), cluster.spec.size);
    if eligible >= size {
        return None;
    }
    let misfit =
        |other: &Registration| Some(format!("; {} {}", other.node.name, cluster.misfit(&other.node)?));
    let misfits: String = cluster.nodes().filter_map(misfit).collect();
    Some(format!("a size of {size} takes {size} eligible nodes, and the cluster has {eligible}{misfits}"))
}

/// The member to lose when there are too many.
pub fn most_expendable(cluster: Cluster<'_>) -> Option<&Member> {
    let outvoted = maintenance::divergence(cluster).outvoted;
    cluster.assigned().max_by_key(|member| {
        let zone = cluster.state.assignments.get(&member.id).and_then(|assignment| assignment.zone.as_ref());
        (
            cluster.state.condemned.contains(&member.id),
            outvoted.contains(&member.id),
            !member.is_healthy(),
            cluster.is_unwanted(member.id),
            members_in_zone(cluster, zone),
            !cluster.leads(member),
            &member.name,
        )
    })
}
