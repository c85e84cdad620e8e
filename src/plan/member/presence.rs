//! What a node remembers of the cluster, what it tells the cluster, and who coordinates.

use std::sync::Arc;

use super::{campaign, clone, data, learner_restart};
use crate::model::{
    Cluster, Condition, Data, KnownCluster, Member, Node, NodeState, OwnMember, Process, Provenance,
    Registration, Report, Stall, Step, Wait, World,
};
use crate::plan::{Decision, maintenance, save, tls};

/// The most sites that a node remembers. It bounds the state file when nodes come and go.
const MAX_SITES: usize = 64;

/// Saves what this node has learnt of the cluster, keeps it registered, and campaigns if nobody coordinates.
pub fn keep_present(world: &World) -> Decision {
    let NodeState { cluster, provenance, .. } = &world.node_state;
    let known = learn(world).or_else(|| learn_own_vote(world)).filter(|it| cluster.as_deref() != Some(it));
    let own = learn_provenance(world).filter(|it| provenance.as_deref() != Some(it)).map(Arc::new);
    let provenance = own.clone().or(provenance.clone());
    let save_state = |cluster| Ok(save(world, |it| (it.cluster, it.provenance) = (cluster, provenance)));
    if let Some(known) = known {
        return Some(save_state(Some(Arc::new(known))));
    }
    // The provenance can wait, so that a full disk does not keep this node from registering.
    match take_part(world) {
        step @ Some(Ok(_)) => step,
        other => own.as_ref().map(|_| save_state(cluster.clone())).or(other),
    }
}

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
        Some(registered) if *registered == registration => {
            campaign::may_campaign(cluster).then_some(Ok(Step::Campaign))
        }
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

/// What to remember of the cluster. A stale view will do at first, but never replaces what a quorum said.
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
        let site = &other.node.site;
        // A gateway dials a named host at its one present address.
        sites.retain(|old| old.ip == site.ip || old.client_url() != site.client_url());
        // A dial with a scheme that the node has given up would look like one of a host that hangs.
        sites.retain(|old| old == site || !old.is_same_place(site));
        if !sites.contains(site) {
            sites.push(site.clone());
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
    // Nobody need dial a retired host any more, nor vouch that it is down.
    let has_left = |name: &String| {
        state.is_retired(name)
            && !state.has_member_on(name)
            && records.nodes.iter().all(|it| it.node.name != *name)
    };
    sites.retain(|site| !nodes.get(&site.client_url()).is_some_and(has_left));
    nodes.retain(|_, name| !has_left(name));
    Some(KnownCluster {
        exclusions: state.exclusions.clone(),
        needs_max_learners: state.learners.is_some(),
        epoch: state.epoch.clone(),
        rotation: state.rotation.clone(),
        transport: state.transport,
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
        drained: world.node_state.drained,
        unreachable_peers: world.local.unreachable_peers.clone(),
        unconnected: world.local.unconnected,
        gateway: world.local.gateway.clone(),
        backups: maintenance::backup_report(world).map(Arc::new),
        tls: tls::report(world),
        heeds_may_restart: true,
        release: world.release.clone(),
        member,
    }
}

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
            && world.local.has_data()
            && !world.node_state.drained,
        incarnation: world.local.incarnation,
        settings: Some(own.settings.clone()),
        available_versions: world.local.rollout.available_versions.clone(),
        fetching: world.local.rollout.fetching.as_ref().map(|it| Arc::new(it.report())),
    }
}

/// The stall to report: none while the member waits for something that has its own timeout and way back.
fn stall(world: &World, own: &OwnMember) -> Option<Stall> {
    let (stall, cluster) = (world.local.stall?, Cluster::current(world)?);
    let is_excused = cluster.state.join().is_some_and(|join| join.member() == Some(own.id))
        || !cluster.view.member(own.id)?.listens_at(&own.settings.site.peer_url())
        || world.node_state.open_probation().is_some()
        || tls::is_shut_out(world, own)
        || maintenance::may_be_defragmenting(world, own.id);
    (!is_excused).then_some(stall)
}
