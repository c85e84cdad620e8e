//! What a node remembers of the cluster, what it tells the cluster, and who coordinates.

use std::sync::Arc;

use super::{hasten, keep};
use crate::plan::*;

/// Bounds the state file when nodes come and go.
const MOST_SITES: usize = 64;

pub fn keep_present(world: &World) -> Verdict {
    if let Some(known) = learn(world).filter(|known| world.memory.cluster.as_deref() != Some(known)) {
        return Some(Ok(Step::Remember(Memory { cluster: Some(Arc::new(known)), ..world.memory.clone() })));
    }
    let scene = Scene::current(world)?;
    let registration = registration(world);
    match scene.node(&world.node.name) {
        // If that was this node at its last address, the registration lapses in a moment.
        Some(other) if other.node.site != world.node.site && other.run != registration.run => {
            Some(Err(Wait::NameTaken { name: other.node.name.clone(), host: other.node.site.host.clone() }))
        }
        Some(registered) if *registered == registration => is_vacant(scene).then_some(Ok(Step::Campaign)),
        _ => Some(Ok(Step::Register(Arc::new(registration)))),
    }
}

/// An earlier run on this node is dead, since this one holds the state directory's lock.
fn is_vacant(scene: Scene) -> bool {
    !scene.is_coordinator()
        && scene.records.coordinator.as_ref().is_none_or(|last| last.node == scene.world.node.name)
}

/// A stale account will do for a node that knows nothing, but never replaces what a quorum said.
fn learn(world: &World) -> Option<KnownCluster> {
    let view = if world.memory.cluster.is_some() { world.sight.current() } else { world.sight.any() }?;
    let records = view.records.as_ref().ok().filter(|_| !world.memory.founding)?;
    // A lapsed registration is no reason to forget where that node was.
    let mut sites = world.memory.cluster.as_ref().map(|known| known.sites.clone()).unwrap_or_default();
    for other in records.nodes.iter().filter(|other| other.node.name != world.node.name).take(MOST_SITES) {
        if !sites.contains(&other.node.site) {
            sites.push(other.node.site.clone());
        }
    }
    let is_pruned = sites.len() > MOST_SITES;
    if is_pruned {
        sites = records.nodes.iter().map(|other| other.node.site.clone()).take(MOST_SITES).collect();
    }
    let mut nodes = world.memory.cluster.as_ref().map(|known| known.nodes.clone()).unwrap_or_default();
    let registered = records.nodes.iter().filter(|other| sites.contains(&other.node.site));
    nodes.extend(registered.map(|other| (other.node.site.client_url(), other.node.name.clone())));
    if is_pruned {
        nodes.retain(|url, _| sites.iter().any(|site| site.client_url() == *url));
    }
    Some(KnownCluster {
        epoch: records.ledger.as_ref()?.epoch.clone(),
        rotation: records.ledger.as_ref()?.rotation.clone(),
        nodes,
        id: view.cluster,
        desired: records.desired.clone()?,
        members: view.members.iter().map(|member| member.entry.clone()).collect(),
        boot_members: records.ledger.as_ref()?.boot_members.clone(),
        sites,
        version: view.oldest_version(),
        outvoted: records.ledger.as_ref()?.upkeep.divergence.outvoted.clone(),
    })
}

fn registration(world: &World) -> Registration {
    let member = world.memory.member.as_ref().map(|own| report(world, own));
    Registration {
        node: world.node.clone(),
        run: world.caller.owner.run,
        obstacle: member.is_none().then(|| world.obstacle()).flatten(),
        blind_to: world.local.blind_to.clone(),
        unconnected: world.local.unconnected,
        tls: trust::report(world),
        heeds_may_restart: true,
        member,
    }
}

fn report(world: &World, own: &OwnMember) -> Report {
    let probe = world.sight.any().and_then(|view| view.member(own.id)).map(|member| &member.probe);
    let condition = match (keep::loss(world, own), &world.local.process, probe) {
        (Some(why), ..) => Condition::DataLost(why),
        (_, Process::Stopped(why) | Process::Unknown(why), _) => Condition::Down(why.clone()),
        // Its process may still listen at the old site, so the new one must not be advertised yet.
        _ if own.outdated => Condition::Down("it is about to restart".into()),
        (_, _, Some(Ok(_))) => Condition::Answering,
        (_, Process::Starting, _) => Condition::Starting,
        _ if upkeep::may_be_defragmenting(world, own.id) => Condition::Defragmenting,
        (_, Process::Running, _) => Condition::Down("it runs, but does not answer its own warden".into()),
    };
    Report {
        id: own.id,
        condition,
        site: own.settings.site.clone(),
        progress: world.local.progress,
        may_restart: hasten::may_restart(world),
        incarnation: world.local.incarnation,
        settings: Some(own.settings.clone()),
        stock: world.local.outfit.stock.clone(),
    }
}
