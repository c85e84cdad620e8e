//! Which node gets the next member, and which member goes first.

use std::cmp::Reverse;

use crate::model::{Cluster, Member, Registration, Wait};
use crate::plan::maintenance;

/// Why a node is no place for a new member, as things stand.
pub fn unfit(cluster: Cluster, candidate: &Registration) -> Option<String> {
    let unreachable_peer = || {
        // Not reaching a member that nobody reaches says nothing about this node.
        let healthy = cluster.view.members.iter().filter(|member| member.is_healthy());
        healthy.filter_map(|member| candidate.unreachable_peers.get(&member.id).cloned()).next()
    };
    cluster.misfit(&candidate.node).or_else(|| candidate.obstacle.clone()).or_else(unreachable_peer)
}

fn is_free(cluster: Cluster, candidate: &Registration) -> bool {
    candidate.member.is_none()
        && cluster.state.assignments.values().all(|assignment| assignment.node != candidate.node.name)
        && cluster.view.member_at(&candidate.node.site.peer_url()).is_none()
}

fn members_in_zone(cluster: Cluster, zone: Option<&String>) -> usize {
    cluster.state.assignments.values().filter(|assignment| assignment.zone.as_ref() == zone).count()
}

/// The best node for a new member: in the emptiest zone, and not about to go down.
pub fn ready_spare(cluster: Cluster<'_>) -> Result<&Registration, Wait> {
    let free = cluster.nodes().filter(|candidate| is_free(cluster, candidate));
    let ready = free.clone().filter(|candidate| unfit(cluster, candidate).is_none());
    let best = ready.min_by_key(|spare| {
        (spare.node.cordoned, members_in_zone(cluster, spare.node.zone()), &spare.node.name)
    });
    best.ok_or_else(|| {
        let mut eligible = free.clone().filter(|candidate| cluster.misfit(&candidate.node).is_none());
        match eligible.find_map(|candidate| Some((candidate, unfit(cluster, candidate)?))) {
            Some((candidate, why)) => Wait::NodeNotReady { node: candidate.node.name.clone(), why },
            None => Wait::NotEnoughNodes { size: cluster.spec.size, nodes: unfit_nodes(cluster) },
        }
    })
}

/// Each free node that cannot take a member, with why.
pub fn unfit_nodes(cluster: Cluster) -> Vec<String> {
    let free = cluster.nodes().filter(|candidate| is_free(cluster, candidate));
    free.filter_map(|candidate| Some(format!("{}: {}", candidate.node.name, unfit(cluster, candidate)?)))
        .collect()
}

/// Says so if the spec asks for more members than there are nodes that could hold one.
pub fn shortage(cluster: Cluster) -> Option<String> {
    let placed = cluster
        .view
        .members
        .iter()
        .filter(|member| !cluster.is_boot(member.id) && !cluster.is_misplaced(member.id));
    let free = cluster.nodes().filter(|candidate| is_free(cluster, candidate));
    let (eligible, size) = (
        placed.count() + free.filter(|spare| cluster.misfit(&spare.node).is_none()).count(),
        cluster.spec.size,
    );
    (eligible < size).then(|| {
        let misfits = cluster
            .nodes()
            .filter_map(|other| Some(format!("; {} {}", other.node.name, cluster.misfit(&other.node)?)));
        format!(
            "a size of {size} takes {size} eligible nodes, and the cluster has {eligible}{}",
            misfits.collect::<String>()
        )
    })
}

/// The member to lose when there are too many.
pub fn most_expendable(cluster: Cluster<'_>) -> Option<&Member> {
    let (leader, outvoted) = (cluster.view.leader(), maintenance::divergence(cluster).outvoted);
    cluster.assigned().max_by_key(|member| {
        let zone = cluster.state.assignments.get(&member.id).and_then(|assignment| assignment.zone.as_ref());
        (
            cluster.state.condemned.contains(&member.id),
            outvoted.contains(&member.id),
            !member.is_healthy(),
            cluster.is_unwanted(member.id),
            members_in_zone(cluster, zone),
            Reverse(Some(member.id) == leader),
            &member.name,
        )
    })
}
