//! Why this warden sees no quorum. `recover` is advised only if a majority may really be lost.

use crate::model::{Rejection, View, Wait, World};

pub fn no_quorum(world: &World) -> Wait {
    let tried = || world.contacts.iter().map(|contact| contact.describe(world.cluster_id())).collect();
    let troubles = world.cluster_view.any().map_or_else(tried, View::troubles);
    let cluster = world.desired().map(|desired| desired.name.clone());
    world.denial().unwrap_or(Wait::NoQuorum { cluster, troubles, may_be_lost: !may_be_alive(world) })
}

/// Any sign that the fault is between this node and a cluster that works.
fn may_be_alive(world: &World) -> bool {
    let is_led = |view: &View| view.voters().filter(|it| it.has_leader()).count() > view.voters().count() / 2;
    world.rejections.contains(&Rejection::Certificate)
        || world.cluster_view.any().is_some_and(is_led)
        || world.peer_statuses.iter().any(|it| it.has_quorum && it.cluster == world.cluster_id())
}
