//! Which warden coordinates.

use std::time::Duration;

use super::clone;
use crate::model::{Cluster, Condition, Coordinator, Registration};
use crate::plan::transport;

/// How long a better placed warden gets to campaign. Its lease may outlive its loop.
const HEAD_START: Duration = Duration::from_secs(10);

/// Whether this warden may campaign: the coordinator is absent, is an earlier run here, or must give way.
/// Such a run is dead, since this one holds the state directory's lock.
pub fn may_campaign(cluster: Cluster) -> bool {
    let own = &cluster.world.node.name;
    let is_over = |last: &Coordinator| {
        last.node == *own || is_turned_away(cluster, &last.node) || yields_to(cluster, &last.node, own)
    };
    !cluster.is_coordinator()
        && clone::require_original(cluster.world).is_ok()
        && !transport::lacks_certificates(cluster)
        && cluster.records.coordinator.as_ref().is_none_or(is_over)
        && !lets_another_go_first(cluster)
}

fn lets_another_go_first(cluster: Cluster) -> bool {
    let own = &cluster.world.node.name;
    cluster.world.clocks.vacancy.total() < HEAD_START
        && cluster.nodes().any(|other| yields_to(cluster, own, &other.node.name))
}

/// A node that the spec keeps members off leaves the role to one that has a member or could have one.
/// It may be a worker, which people drain and firewall with no thought of etcd.
fn yields_to(cluster: Cluster, node: &str, other: &str) -> bool {
    let fits = |it: &Registration| cluster.misfit(&it.node).is_none();
    let is_ready = |it: &Registration| it.obstacle.is_none() && it.unreachable_peers.is_empty();
    cluster.node(node).is_some_and(|it| it.member.is_none() && !fits(it))
        && cluster.node(other).is_some_and(|it| it.member.is_some() || (fits(it) && is_ready(it)))
}

/// Whether a change of CA has shut the coordinator out, while this node's member serves and so reaches all.
/// A node that was reimaged meanwhile may reach only some members, and see no majority for a repair.
fn is_turned_away(cluster: Cluster, coordinator: &str) -> bool {
    let serves = cluster.own_member().is_some_and(|own| own.is_healthy() && !cluster.has_lost_data(own.id));
    let is_outside = |it: &Registration| match &it.member {
        Some(report) => matches!(report.condition, Condition::DataLost(_)),
        None => !it.unreachable_peers.is_empty(),
    };
    cluster.state.rotation.is_some() && serves && cluster.node(coordinator).is_some_and(is_outside)
}
