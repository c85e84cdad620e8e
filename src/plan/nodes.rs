//! The `node` commands: closing a node to members, opening it again, and wiping it.

use std::collections::BTreeSet;

use super::request::{Refusal, RequestDecision, condemn};
use super::{format, maintenance, membership, quorum};
use crate::model::{Cluster, Commit, Exclusion, Member, Step, Wait, World};
use crate::problem::Problem;

/// Bounds the cluster state, which every repair must be able to write.
const MAX_EXCLUSIONS: usize = 256;

/// Every node that this warden knows of, whether or not its warden runs.
pub fn names(world: &World) -> BTreeSet<&String> {
    let registered = Cluster::current(world).into_iter().flat_map(Cluster::nodes).map(|it| &it.node.name);
    let remembered = world.node_state.cluster.iter().flat_map(|known| known.nodes.values());
    let recorded = world.last_state().into_iter().flat_map(|state| {
        let assigned = state.assignments.values().map(|it| &it.node);
        assigned.chain(state.exclusions.keys()).chain(state.slot.iter().map(|hold| &hold.node))
    });
    registered.chain(remembered).chain(recorded).chain([&world.node.name]).collect()
}

pub fn require_known(cluster: Cluster, node: &str) -> Result<(), Refusal> {
    let names: Vec<_> = names(cluster.world).into_iter().map(String::as_str).collect();
    if names.contains(&node) {
        return Ok(());
    }
    Err(Refusal::Invalid(format!("no node is called {node:?}; the nodes are {}", names.join(", "))))
}

/// The member that is assigned to the node, or else is listed at its address.
pub fn member_on<'a>(cluster: Cluster<'a>, node: &str) -> Option<&'a Member> {
    let assigned = cluster.assigned().find(|it| cluster.state.node_of(it.id).is_some_and(|on| on == node));
    assigned.or_else(|| cluster.view.member_at(&cluster.node(node)?.node.site.peer_url()))
}

/// `node cordon`: the node gets no new member.
pub fn cordon(cluster: Cluster, node: &str) -> RequestDecision {
    require_known(cluster, node)?;
    if cluster.state.exclusions.contains_key(node) {
        return Ok(None);
    }
    Ok(Some(Step::Commit(exclude(cluster, node, Exclusion::Cordoned, Commit::default())?)))
}

/// `node uncordon`. A playbook that uncordons every host must not bring a retired one back by the way.
pub fn uncordon(cluster: Cluster, node: &str, even_if_retired: bool) -> RequestDecision {
    require_known(cluster, node)?;
    if cluster.state.is_retired(node) && !even_if_retired {
        return Err(Problem::new(format!("{node} is retired"), "to use it again, add --retired").into());
    }
    let commit = cluster.edit_state(|state| _ = state.exclusions.remove(node));
    let is_excluded = cluster.state.exclusions.contains_key(node);
    Ok(is_excluded.then(|| Step::Commit(commit.noting(format!("uncordoned {node}")))))
}

/// `node retire`: the node gets no new member, and its own is condemned.
/// A healthy one needs a node for its successor. Any other needs a quorum that can do without it.
pub fn retire(cluster: Cluster, node: &str) -> RequestDecision {
    require_known(cluster, node)?;
    if cluster.state.is_retired(node) {
        return Ok(None);
    }
    let own = member_on(cluster, node);
    if let Some(stranger) = own.filter(|it| !cluster.state.is_assigned(it.id)) {
        let message = format!("{node} has {}, which no warden runs", stranger.label());
        let fix = format!("adopt it, or move it first: etcd-warden member replace {}", stranger.label());
        return Err(Problem::new(message, fix).into());
    }
    let Some(member) = own.filter(|it| !cluster.state.condemned.contains(&it.id) || it.is_healthy()) else {
        return Ok(Some(Step::Commit(exclude(cluster, node, Exclusion::Retired, Commit::default())?)));
    };
    if !member.is_healthy() {
        quorum::may_remove(cluster, member, true)?;
    } else if cluster.assigned().count() <= cluster.spec.size
        && let Err(wait) = membership::ready_spare(cluster)
    {
        let message = format!("{} on {node} has no node to move to: {wait}", member.label());
        let fix =
            format!("start a warden on another node, or lower the size: etcd-warden member remove {node}");
        return Err(Problem::new(message, fix).into());
    }
    let commit = exclude(cluster, node, Exclusion::Retired, condemn(cluster, member)?)?;
    Ok(Some(maintenance::past_corrupt_alarm(cluster, member, commit)?))
}

/// `earlier` with the exclusion added. A move to the node is called off, unless its member must go anyway.
fn exclude(cluster: Cluster, node: &str, exclusion: Exclusion, earlier: Commit) -> Result<Commit, Refusal> {
    if cluster.state.exclusions.len() >= MAX_EXCLUSIONS && !cluster.state.exclusions.contains_key(node) {
        let message = format!("{MAX_EXCLUSIONS} nodes are cordoned or retired already");
        let fix = "forget those that are gone for good: etcd-warden node uncordon --retired NAME";
        return Err(Problem::new(message, fix).into());
    }
    let commit = cluster.edit_state(|state| {
        earlier.state.into_iter().for_each(|earlier| *state = earlier);
        state.exclusions.insert(node.into(), exclusion);
        let moves = cluster.state.open_destinations().filter(|(_, destination)| *destination == node);
        for member in moves.filter_map(|(id, _)| cluster.view.member(*id)) {
            let must_go = state.is_leaving(member.id)
                || state.node_of(member.id).is_some_and(|it| state.is_retired(it));
            if member.is_healthy() && !must_go {
                state.condemned.remove(&member.id);
            }
        }
        state.destinations.retain(|_, destination| destination != node);
    });
    format::permit(cluster.world, &commit)?;
    Ok(commit.noting(format!("{exclusion} {node}")))
}

/// A node's data and backups may be deleted only if it is retired and has no member, and every voter serves
/// data that nobody doubts.
pub fn may_wipe(cluster: Cluster) -> Result<(), Refusal> {
    let (node, state) = (&cluster.world.node, cluster.state);
    if !state.is_retired(&node.name) {
        return Err(Refusal::Invalid(format!("{} is not retired", node.name)));
    }
    let has_member = cluster.world.node_state.member.is_some()
        || state.has_member_on(&node.name)
        || state.has_join_on(&node.name)
        || cluster.view.member_at(&node.site.peer_url()).is_some();
    if has_member {
        return Err(Wait::Busy(format!("moving the member off {}", node.name)).into());
    }
    let mut troubles = cluster.troubles();
    let divergence = maintenance::divergence(cluster);
    troubles
        .extend((divergence.split || !divergence.outvoted.is_empty()).then(|| "their data differs".into()));
    troubles.extend(cluster.view.alarm().map(|alarm| format!("etcd has raised {alarm}")));
    if troubles.is_empty() {
        return Ok(());
    }
    Err(Wait::VoterUnhealthy { act: format!("wipe {}", node.name), troubles }.into())
}
