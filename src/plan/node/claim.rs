//! `member claim`: a person's word that this node, as it is now, is where its member belongs.
//! It takes no quorum, since that member may be what the quorum lacks.

use std::sync::Arc;

use super::{clone, entry};
use crate::plan::request::{Decision, Refusal};
use crate::plan::*;

pub fn claim(world: &World) -> Decision {
    format::require_readable(world)?;
    let known = world.memory.provenance.as_deref().cloned().unwrap_or_default();
    let provenance = match (clone::require_original(world), &world.memory.member) {
        (Err(_), _) if let Some(place) = clone::sighting(world) => {
            return Err(Refusal::Invalid(format!(
                "this disk's member is at {place}, so this is a clone\n  \
                 fix: leave it; it moves its copy aside once that member and its warden are well"
            )));
        }
        (Err(_), Some(_)) => Provenance { node: world.node.name.clone(), ..known },
        (Err(wait), None) => {
            let listed = clone::held(world).and_then(|id| world.sight.any()?.member(id)).ok_or(wait)?;
            return Ok(Some(entry::take_up(world, listed, listed.label(), Life::Established)?));
        }
        (Ok(()), _) if world.local.is_unmounted => {
            Provenance { volume: world.local.mount.as_ref().map(|mount| mount.volume.clone()), ..known }
        }
        (Ok(()), _) => return Ok(None),
    };
    Ok(Some(Step::Remember(Memory { provenance: Some(Arc::new(provenance)), ..world.memory.clone() })))
}
