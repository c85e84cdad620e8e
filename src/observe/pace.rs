//! How closely a node follows the cluster. In a large one, a node with no part to play observes less often.

use std::time::Duration;

use super::targets::expects_pause;
use crate::model::{Cluster, World};

/// Up to this many other nodes, every warden follows the cluster closely.
const MAX_NODES_AT_FULL_PACE: usize = 8;
/// The longest that a stall of the leader, or an election, is taken to last.
const BRIEF_OUTAGE: Duration = Duration::from_secs(5);

/// The factor by which a node with no part to play slows its loop down.
/// Each observation costs etcd a read of every registration, and asking the peers costs every warden a
/// handshake, so at one pace the total would grow with the square of the nodes.
pub fn slowdown(world: &World) -> u32 {
    let has_part = has_or_awaits_member(world)
        || world.local.gateway.is_some()
        || world.node_state.recovery.is_under_way()
        || Cluster::current(world).is_some_and(Cluster::is_coordinator);
    let remembered = world.node_state.cluster.as_ref().map_or(0, |known| known.sites.len());
    let others =
        Cluster::current(world).map_or(remembered, |cluster| cluster.nodes().count().saturating_sub(1));
    if has_part { 1 } else { others.div_ceil(MAX_NODES_AT_FULL_PACE).max(1).try_into().unwrap_or(1) }
}

/// Whether a slowed-down node should wait before it asks its peers about a lack of quorum.
/// A leader that stalls for a moment, or an election, must not set every idle node dialling every other.
pub fn delays_asking_peers(world: &World, without_quorum_for: Duration) -> bool {
    slowdown(world) > 1 && without_quorum_for < BRIEF_OUTAGE && !expects_pause(world)
}

/// How long changes of the records gather before an observation, unless they concern this node.
pub fn lag(world: &World) -> Duration {
    Duration::from_secs((slowdown(world) - 1).into())
}

pub fn has_or_awaits_member(world: &World) -> bool {
    world.node_state.member.is_some() || world.node_state.invitation.is_some()
}

#[test]
fn only_an_onlooker_in_a_crowd_goes_slowly() {
    use serde_json::{from_value, json};

    let among = |others: usize, invitation: Option<&str>| {
        let site = json!({"host": "a", "ip": "127.0.0.1", "tls": false, "clientPort": 1, "peerPort": 2,
            "metricsPort": 3, "wardenPort": 4});
        let node = json!({"name": "a", "site": site, "labels": {}, "taints": [], "cordoned": false});
        let known = json!({"id": "1", "desired": {"name": "c", "generation": 1, "spec": {"size": 1}},
            "members": [], "bootMembers": [], "sites": vec![site; others]});
        let node_state =
            from_value(json!({"cluster": known, "founding": false, "invitation": invitation})).unwrap();
        let world = World::unobserved(from_value(node).unwrap(), node_state, Default::default());
        let delays = [0, 5].map(|seconds| delays_asking_peers(&world, Duration::from_secs(seconds)));
        (lag(&world).as_secs(), delays)
    };
    assert_eq!(among(8, None), (0, [false, false]));
    assert_eq!(among(29, None), (3, [true, false]));
    assert_eq!(among(29, Some("c-0001")), (0, [false, false]));
}
