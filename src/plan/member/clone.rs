//! Detecting a disk that was copied, as a template of a virtual machine is. Two processes under one member ID
//! would vote twice, and take each other's messages.
//!
//! A node that keeps its name or its address is the same node, unless its member shows itself elsewhere.
//! One with neither is a clone or has moved. While the original is silent, only the operator knows which.

use std::time::Duration;

use super::data;
use crate::model::{OwnMember, Process, Wait, World};
use crate::plan::Decision;

/// How long the original must be seen before this node counts as a clone.
/// The registration of this node's own last run, at its last address, lapses well within this.
const LEASES_LAPSE: Duration = Duration::from_secs(10);

/// Whether the member is listed at this node's address, as far as the node state knows.
pub fn is_listed_here(world: &World, own: &OwnMember) -> bool {
    let (here, last) = (&world.node.site, &own.settings.site);
    match world.node_state.cluster.iter().flat_map(|known| &known.members).find(|entry| entry.id == own.id) {
        Some(entry) => entry.listens_at(&here.peer_url()),
        None => (&last.host, last.peer_port) == (&here.host, here.peer_port),
    }
}

/// Where the member shows itself, if that is not here.
pub fn seen_elsewhere(world: &World) -> Option<String> {
    let member = world.listed_elsewhere()?;
    let answers = member.probe.is_ok() && matches!(world.local.process, Process::Stopped(_));
    (answers || world.original().is_some()).then(|| member.peer_urls.join(","))
}

/// The node that the member belongs to, if this one has neither its name nor its address.
fn other_node(world: &World) -> Option<String> {
    if let Some(own) = &world.node_state.member {
        let former = world.node_state.former_name(&world.node.name)?;
        return (!is_listed_here(world, own)).then(|| former.into());
    }
    let node = world.cluster_view.any()?.state()?.node_of(world.listed_elsewhere()?.id)?;
    (*node != world.node.name).then(|| node.clone())
}

/// A node may speak or act for a member only if it is not a clone. Whatever does so asks this first.
pub fn require_original(world: &World) -> Result<(), Wait> {
    let owner = other_node(world).or_else(|| Some(format!("the node at {}", seen_elsewhere(world)?)));
    let Some(owner) = owner else { return Ok(()) };
    let remembered = world.node_state.member.as_ref().map(|own| own.name.clone());
    let name = remembered.or_else(|| Some(world.listed_elsewhere()?.label())).unwrap_or_default();
    Err(Wait::Cloned { name, owner })
}

/// A clone starts nothing. Once the original is seen to be well, it moves the copy aside and is a new node.
pub fn stand_back(world: &World) -> Decision {
    let wait = require_original(world).err()?;
    let is_proven = world.clocks.original.total() >= LEASES_LAPSE
        && world.original().is_some()
        && matches!(world.local.process, Process::Stopped(_));
    Some(match world.listed_elsewhere().filter(|member| is_proven && member.is_healthy()) {
        Some(member) => Ok(data::retire(world, format!("copy-of-{}", member.label()))),
        None => Err(wait),
    })
}
