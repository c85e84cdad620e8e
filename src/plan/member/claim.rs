//! `member claim`: the operator confirms that this node, as it is now, is where its member belongs.
//! It takes no quorum, since that member may be what the quorum lacks.

use super::{clone, launch};
use crate::model::{Lifecycle, Provenance, World};
use crate::plan::request::RequestDecision;
use crate::plan::{format, save};
use crate::problem::Problem;

/// Accepts this node's present name or mount as its member's, unless the member is seen to run elsewhere.
pub fn claim(world: &World) -> RequestDecision {
    format::require_readable(world)?;
    let known = world.node_state.provenance.as_deref().cloned().unwrap_or_default();
    let provenance = match (clone::require_original(world), &world.node_state.member) {
        (Err(_), _) if let Some(place) = clone::seen_elsewhere(world) => {
            let message = format!("this disk's member is at {place}, so this is a clone");
            let fix = "leave it; it moves its copy aside once that member and its warden are well";
            return Err(Problem::new(message, fix).into());
        }
        (Err(_), Some(_)) => Provenance { node: world.node.name.clone(), ..known },
        (Err(wait), None) => {
            let listed = world.member_on_disk().and_then(|id| world.listed(id)).ok_or(wait)?;
            return Ok(Some(launch::take_up(world, listed, listed.label(), Lifecycle::Established)?));
        }
        (Ok(()), _) if world.local.is_unmounted => {
            let [volume, wal_volume] = [&world.local.mount, &world.local.wal_mount]
                .map(|mount| Some(mount.as_ref()?.volume.clone()));
            Provenance { volume, wal_volume, ..known }
        }
        (Ok(()), _) => return Ok(None),
    };
    Ok(Some(save(world, |it| it.provenance = Some(provenance.into()))))
}
