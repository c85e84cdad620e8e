//! A disk that was copied, as a template of a virtual machine is. Two processes under one member ID would
//! vote twice, and take each other's messages.
//!
//! A node that keeps its name or its address is the same node, unless its member shows itself elsewhere.
//! One that has changed both is a clone or has moved, and while the original is silent only a person knows which.

use std::time::Duration;

use crate::plan::*;

/// The registration of this node's own last run, at its last address, lapses well within this.
const LEASES_LAPSE: Duration = Duration::from_secs(10);

/// The member whose state or data is on this disk.
pub fn held(world: &World) -> Option<MemberId> {
    match (&world.memory.member, &world.local.data) {
        (Some(own), _) => Some(own.id),
        (None, &Data::Holds { cluster, member }) if Some(cluster) == world.cluster_id() => Some(member),
        _ => None,
    }
}

/// That member, if the cluster is seen to have it at another address than this node's.
fn listed_elsewhere(world: &World) -> Option<&Member> {
    let member = world.sight.any()?.member(held(world)?)?;
    (!member.listens_at(&world.node.site.peer_url())).then_some(member)
}

/// As far as this node remembers.
pub fn is_listed_here(world: &World, own: &OwnMember) -> bool {
    let (here, last) = (&world.node.site, &own.settings.site);
    match world.memory.cluster.iter().flat_map(|known| &known.members).find(|entry| entry.id == own.id) {
        Some(entry) => entry.listens_at(&here.peer_url()),
        None => (&last.host, last.peer_port) == (&here.host, here.peer_port),
    }
}

/// Another warden that has the same member, at the address where the cluster knows it.
pub fn original(world: &World) -> Option<&Registration> {
    let (member, scene) = (listed_elsewhere(world)?, Scene::current(world)?);
    scene.nodes().find(|other| {
        other.run != world.caller.owner.run
            && other.member.as_ref().is_some_and(|report| report.id == member.id)
            && member.listens_at(&other.node.site.peer_url())
    })
}

/// Where the member shows itself, if that is not here.
pub fn sighting(world: &World) -> Option<String> {
    let member = listed_elsewhere(world)?;
    let answers = member.probe.is_ok() && matches!(world.local.process, Process::Stopped(_));
    (answers || original(world).is_some()).then(|| member.peer_urls.join(","))
}

/// The node that the member belongs to, if this one has neither its name nor its address.
fn other_node(world: &World) -> Option<String> {
    if let Some(own) = &world.memory.member {
        let former = world.memory.former_name(&world.node.name)?;
        return (!is_listed_here(world, own)).then(|| former.into());
    }
    let ledger = world.sight.any()?.records.as_ref().ok()?.ledger.as_ref()?;
    let seat = ledger.seats.get(&listed_elsewhere(world)?.id)?;
    (seat.node != world.node.name).then(|| seat.node.clone())
}

/// Whatever speaks or acts for this node's member asks this first.
pub fn require_original(world: &World) -> Result<(), Wait> {
    let Some(owner) = other_node(world).or_else(|| Some(format!("the node at {}", sighting(world)?))) else {
        return Ok(());
    };
    let remembered = world.memory.member.as_ref().map(|own| own.name.clone());
    let name = remembered.or_else(|| Some(listed_elsewhere(world)?.label())).unwrap_or_default();
    Err(Wait::Cloned { name, owner })
}

/// A clone starts nothing. Once the original is seen to be well, it moves the copy aside and is a new node.
pub fn stand_back(world: &World) -> Verdict {
    let wait = require_original(world).err()?;
    let is_proven = world.clocks.original_seen_for() >= LEASES_LAPSE
        && original(world).is_some()
        && matches!(world.local.process, Process::Stopped(_));
    Some(match listed_elsewhere(world).filter(|member| is_proven && member.is_healthy()) {
        Some(member) => Ok(super::keep::retire(world, format!("copy-of-{}", member.label()))),
        None => Err(wait),
    })
}
