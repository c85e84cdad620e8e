//! What a node remembers of the cluster, what it tells the cluster, and who coordinates.

use std::sync::Arc;

use super::{clone, data, learner_restart};
use crate::model::{
    Cluster, Condition, Coordinator, Data, KnownCluster, Member, Node, NodeState, OwnMember, Process,
    Provenance, Registration, Report, Stall, Step, Wait, World,
};
use crate::plan::{Decision, maintenance, tls};

/// The most sites that a node remembers. It bounds the state file when nodes come and go.
const MAX_SITES: usize = 64;

/// Saves what this node has learnt of the cluster, keeps it registered, and campaigns if nobody coordinates.
pub fn keep_present(world: &World) -> Decision {
    let NodeState { cluster, provenance, .. } = &world.node_state;
    let known = learn(world).or_else(|| learn_own_vote(world)).filter(|it| cluster.as_deref() != Some(it));
    let own = learn_provenance(world).filter(|it| provenance.as_deref() != Some(it)).map(Arc::new);
    let save_state = |cluster| {
        let provenance = own.clone().or(provenance.clone());
        Ok(Step::SaveState(NodeState { cluster, provenance, ..world.node_state.clone() }))
    };
    if let Some(known) = known {
        return Some(save_state(Some(Arc::new(known))));
    }
    // The provenance can wait, so that a full disk does not keep this node from registering.
    match take_part(world) {
        step @ Some(Ok(_)) => step,
        other => own.as_ref().map(|_| save_state(cluster.clone())).or(other),
    }
}

/// Registers this node unless another has its name, and then campaigns if the coordinator's role is vacant.
fn take_part(world: &World) -> Decision {
    let cluster = Cluster::current(world)?;
    let registration = registration(world);
    if registration.member.is_none()
        && let Some(namesake) = namesake(cluster)
    {
        let host = namesake.peer_urls.join(",");
        return Some(Err(Wait::NameTaken { name: world.node.name.clone(), host }));
    }
    match cluster.node(&world.node.name) {
        // If that was this node at its last address, the registration lapses in a moment.
        Some(other) if other.node.site != world.node.site && other.run != registration.run => {
            Some(Err(Wait::NameTaken { name: other.node.name.clone(), host: other.node.site.host.clone() }))
        }
        Some(registered) if *registered == registration => is_vacant(cluster).then_some(Ok(Step::Campaign)),
        _ => Some(Ok(Step::Register(Arc::new(registration)))),
    }
}

/// A member that answers on another node of this name, whose warden must find the name free when it returns.
fn namesake(cluster: Cluster<'_>) -> Option<&Member> {
    let Node { name, site, .. } = &*cluster.world.node;
    cluster.assigned().find(|member| {
        cluster.state.node_of(member.id) == Some(name)
            && member.probe.is_ok()
            && !member.listens_at(&site.peer_url())
    })
}

/// The provenance to save. A new name or a new disk is accepted once the member's data is found under it.
fn learn_provenance(world: &World) -> Option<Provenance> {
    let own = world.node_state.member.as_ref()?;
    let has_data = matches!(world.local.data, Data::Holds { member, .. } if member == own.id);
    (has_data && clone::require_original(world).is_ok()).then(|| world.provenance_of(own.id))
}

/// Whether this warden may campaign: the coordinator is absent, is turned away, or is an earlier run here.
/// Such a run is dead, since this one holds the state directory's lock.
fn is_vacant(cluster: Cluster) -> bool {
    let is_over =
        |last: &Coordinator| last.node == cluster.world.node.name || is_turned_away(cluster, &last.node);
    !cluster.is_coordinator()
        && clone::require_original(cluster.world).is_ok()
        && cluster.records.coordinator.as_ref().is_none_or(is_over)
}

/// Whether a change of CA has shut the coordinator out, while this node's member serves.
/// A node that was reimaged in a change of CA may reach only some members, and so see no majority for a
/// repair.
/// One whose member serves reaches them all.
fn is_turned_away(cluster: Cluster, coordinator: &str) -> bool {
    let serves = cluster.own_member().is_some_and(|own| own.is_healthy() && !cluster.has_lost_data(own.id));
    let is_outside = |it: &Registration| match &it.member {
        Some(report) => matches!(report.condition, Condition::DataLost(_)),
        None => !it.unreachable_peers.is_empty(),
    };
    cluster.state.rotation.is_some() && serves && cluster.node(coordinator).is_some_and(is_outside)
}

/// What to remember of the cluster.
/// A stale view will do for a node that knows nothing, but never replaces what a quorum said.
fn learn(world: &World) -> Option<KnownCluster> {
    if world.node_state.founding {
        return None;
    }
    let known = world.node_state.cluster.as_ref();
    let view = if known.is_some() { world.cluster_view.current()? } else { world.cluster_view.any()? };
    let (records, state) = (view.records.as_ref().ok()?, view.state()?);
    // A lapsed registration is no reason to forget where that node was.
    let mut sites = known.map(|known| known.sites.clone()).unwrap_or_default();
    for other in records.nodes.iter().filter(|other| other.node.name != world.node.name).take(MAX_SITES) {
        if !sites.contains(&other.node.site) {
            sites.push(other.node.site.clone());
        }
    }
    let is_pruned = sites.len() > MAX_SITES;
    if is_pruned {
        sites = records.nodes.iter().map(|other| other.node.site.clone()).take(MAX_SITES).collect();
    }
    let mut nodes = known.map(|known| known.nodes.clone()).unwrap_or_default();
    let registered = records.nodes.iter().filter(|other| sites.contains(&other.node.site));
    nodes.extend(registered.map(|other| (other.node.site.client_url(), other.node.name.clone())));
    if is_pruned {
        nodes.retain(|url, _| sites.iter().any(|site| site.client_url() == *url));
    }
    Some(KnownCluster {
        epoch: state.epoch.clone(),
        rotation: state.rotation.clone(),
        nodes,
        id: view.cluster,
        desired: records.desired.clone()?,
        members: view.entries(),
        boot_members: state.boot_members.clone(),
        sites,
        version: view.oldest_version(),
        outvoted: state.maintenance.divergence.outvoted.clone(),
    })
}

/// The known cluster with this node's member as a voter, once a view without quorum shows that it is one.
/// A voter stays one, so any member's list will do. `recover` counts the voters to say what may be lost.
fn learn_own_vote(world: &World) -> Option<KnownCluster> {
    let (known, own) = world.node_state.cluster.as_ref().zip(world.node_state.member.as_ref())?;
    let view =
        world.cluster_view.stale().filter(|view| view.cluster == known.id && !known.has_voter(own.id))?;
    let listed = view.member(own.id).filter(|listed| listed.has_voted())?;
    let others = known.members.iter().filter(|entry| entry.id != own.id);
    let members = others.chain([&listed.entry]).cloned().collect();
    Some(KnownCluster { members, ..KnownCluster::clone(known) })
}

fn registration(world: &World) -> Registration {
    let (member, obstacle) = match (clone::require_original(world), &world.node_state.member) {
        (Err(cloned), _) => (None, Some(cloned.to_string())),
        (Ok(()), Some(own)) => (Some(report(world, own)), None),
        (Ok(()), None) => (None, world.obstacle()),
    };
    Registration {
        node: world.node.clone(),
        run: world.caller.owner.run,
        obstacle,
        unreachable_peers: world.local.unreachable_peers.clone(),
        unconnected: world.local.unconnected,
        tls: tls::report(world),
        heeds_may_restart: true,
        release: world.release.clone(),
        member,
    }
}

/// What this warden's registration says of its member.
fn report(world: &World, own: &OwnMember) -> Report {
    let probe = world.listed(own.id).map(|member| &member.probe);
    let stall = stall(world, own);
    let condition = match (data::loss(world, own), &world.local.process, probe) {
        (Some(why), ..) => Condition::DataLost(why),
        (_, Process::Stopped(_), _) if let Data::Unreadable(why) = &world.local.data => {
            Condition::Down(why.clone())
        }
        (_, Process::Stopped(why) | Process::Unknown(why), _) => Condition::Down(why.clone()),
        // Its process may still listen at the old site, so the new one must not be advertised yet.
        _ if own.outdated => Condition::Down("it is about to restart".into()),
        _ if stall.is_some() => Condition::Down("it runs, but neither serves nor makes progress".into()),
        (_, _, Some(Ok(_))) => Condition::Answering,
        (_, Process::Starting, _) => Condition::Starting,
        _ if maintenance::may_be_defragmenting(world, own.id) => Condition::Defragmenting,
        (_, Process::Running, _) => Condition::Down("it runs, but does not answer its own warden".into()),
    };
    Report {
        id: own.id,
        condition,
        site: own.settings.site.clone(),
        progress: world.local.progress,
        may_restart: learner_restart::may_restart(world),
        replaceable: stall.is_some_and(|it| it.is_host_fit)
            && matches!(world.local.data, Data::Holds { .. })
            && !world.node_state.drained,
        incarnation: world.local.incarnation,
        settings: Some(own.settings.clone()),
        available_versions: world.local.rollout.available_versions.clone(),
    }
}

/// The stall to report. There is none while the member waits for something else, which has its own timeout
/// and its own way back.
fn stall(world: &World, own: &OwnMember) -> Option<Stall> {
    let (stall, cluster) = (world.local.stall?, Cluster::current(world)?);
    let is_excused = cluster.state.join().is_some_and(|join| join.member() == Some(own.id))
        || !cluster.view.member(own.id)?.listens_at(&own.settings.site.peer_url())
        || world.node_state.open_probation().is_some()
        || tls::is_shut_out(world, own)
        || maintenance::may_be_defragmenting(world, own.id);
    (!is_excused).then_some(stall)
}
