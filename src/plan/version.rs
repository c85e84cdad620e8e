//! Which version of etcd a new member runs.

use super::rollout;
use crate::model::{View, World};
use crate::spec::VersionReq;

/// The version that a new member must run: of the minors that members run, the nearest to the spec's.
/// `None` leaves it open, for a cluster that is yet to be founded from a spec that names none.
pub fn version_to_join(world: &World) -> Option<VersionReq> {
    if let Some(proven) = rollout::proven_settings(world) {
        return Some(VersionReq::exactly(proven.version));
    }
    let (view, wanted) = (world.cluster_view.any(), world.spec()?.version);
    let remembered = || world.node_state.cluster.as_ref()?.version;
    let Some(oldest) = view.and_then(View::oldest_version).or_else(remembered) else { return wanted };
    let newest = view.and_then(View::newest_version);
    let running =
        newest.filter(|newest| wanted.is_some_and(|wanted| wanted.minor() >= newest.minor)).unwrap_or(oldest);
    let takes_image = world.local.rollout.runs_pods();
    Some(match wanted {
        Some(wanted) if wanted.minor() == running.minor => wanted,
        Some(_) if takes_image => VersionReq::exactly(running),
        _ => VersionReq::any_patch_of(running),
    })
}
