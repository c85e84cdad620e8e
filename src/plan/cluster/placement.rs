//! Which node gets the next member, and which member goes first.

use std::cmp::Reverse;

use crate::plan::{Member, Registration, Scene, Wait, upkeep};

/// Why a node is no place for a new member, as things stand.
pub fn unfit(scene: Scene, candidate: &Registration) -> Option<String> {
    let blind = || {
        // Not reaching a member that nobody reaches says nothing about this node.
        let healthy = scene.view.members.iter().filter(|member| member.is_healthy());
        healthy.filter_map(|member| candidate.blind_to.get(&member.id).cloned()).next()
    };
    scene.misfit(&candidate.node).or_else(|| candidate.obstacle.clone()).or_else(blind)
}

fn is_free(scene: Scene, candidate: &Registration) -> bool {
    candidate.member.is_none()
        && scene.ledger.seats.values().all(|seat| seat.node != candidate.node.name)
        && scene.view.member_at(&candidate.node.site.peer_url()).is_none()
}

fn members_in_zone(scene: Scene, zone: Option<&String>) -> usize {
    scene.ledger.seats.values().filter(|seat| seat.zone.as_ref() == zone).count()
}

/// The best node for a new member: in the emptiest zone, and not about to go down.
pub fn ready_spare(scene: Scene<'_>) -> Result<&Registration, Wait> {
    let free = scene.nodes().filter(|candidate| is_free(scene, candidate));
    let ready = free.clone().filter(|candidate| unfit(scene, candidate).is_none());
    let best = ready.min_by_key(|spare| {
        (spare.node.cordoned, members_in_zone(scene, spare.node.zone()), &spare.node.name)
    });
    best.ok_or_else(|| {
        let mut eligible = free.clone().filter(|candidate| scene.misfit(&candidate.node).is_none());
        match eligible.find_map(|candidate| Some((candidate, unfit(scene, candidate)?))) {
            Some((candidate, why)) => Wait::NodeNotReady { node: candidate.node.name.clone(), why },
            None => Wait::NotEnoughNodes { size: scene.spec.size, nodes: unfit_nodes(scene) },
        }
    })
}

pub fn unfit_nodes(scene: Scene) -> Vec<String> {
    let free = scene.nodes().filter(|candidate| is_free(scene, candidate));
    free.filter_map(|candidate| Some(format!("{}: {}", candidate.node.name, unfit(scene, candidate)?)))
        .collect()
}

/// Says so if the spec asks for more members than there are nodes that could hold one.
pub fn shortage(scene: Scene) -> Option<String> {
    let placed = scene
        .view
        .members
        .iter()
        .filter(|member| !scene.is_boot(member.id) && !scene.is_misplaced(member.id));
    let free = scene.nodes().filter(|candidate| is_free(scene, candidate));
    let (eligible, size) =
        (placed.count() + free.filter(|spare| scene.misfit(&spare.node).is_none()).count(), scene.spec.size);
    (eligible < size).then(|| {
        let misfits = scene
            .nodes()
            .filter_map(|other| Some(format!("; {} {}", other.node.name, scene.misfit(&other.node)?)));
        format!(
            "a size of {size} takes {size} eligible nodes, and the cluster has {eligible}{}",
            misfits.collect::<String>()
        )
    })
}

/// The member to lose when there are too many.
pub fn most_expendable(scene: Scene<'_>) -> Option<&Member> {
    let (leader, outvoted) = (scene.view.leader(), upkeep::divergence(scene).outvoted);
    scene.seated().max_by_key(|member| {
        let zone = scene.ledger.seats.get(&member.id).and_then(|seat| seat.zone.as_ref());
        (
            scene.ledger.condemned.contains(&member.id),
            outvoted.contains(&member.id),
            !member.is_healthy(),
            scene.is_unwanted(member.id),
            members_in_zone(scene, zone),
            Reverse(Some(member.id) == leader),
            &member.name,
        )
    })
}
