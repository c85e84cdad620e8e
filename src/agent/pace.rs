//! How long the loop sleeps between passes. Events wake it sooner; this is for changes that send none.

use std::time::Duration;

use super::execute::Progress;
use super::observe::{ProcessMonitor, expects_pause};
use crate::model::{Cluster, Process, Wait, World};
use crate::plan::{Plan, maintenance};

/// The shortest sleep.
/// etcd says nothing when its five-second connection rule is met, or when a learner has caught up.
const EAGER: Duration = Duration::from_millis(50);
const BRISK: Duration = Duration::from_millis(250);
const WATCHFUL: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);
/// How long a join is polled at the fastest pace.
/// One that takes longer is a large one, and gains nothing from it.
const SHORT_JOIN: Duration = Duration::from_secs(8);

/// Up to this many other nodes, every warden follows the cluster closely.
const MAX_NODES_AT_FULL_PACE: usize = 8;

/// How long to sleep before the next pass, or `None` to go on at once.
pub fn rest(
    world: &World,
    plan: &Plan,
    progress: Progress,
    monitor: &mut ProcessMonitor,
) -> Option<Duration> {
    let rest = match (progress, Cluster::current(world)) {
        (Progress::Made, _) => return None,
        (Progress::Refused, _) => EAGER * 2,
        (Progress::Failed, _) => BRISK,
        // If the second voter starts before the first has stepped down, there is no election to wait for.
        (Progress::None, _) if has_or_awaits_member(world) && expects_pause(world) => EAGER,
        (Progress::None, Some(_)) if monitor.announcement().is_some() => EAGER,
        (Progress::None, Some(cluster)) => with_quorum(cluster, plan),
        (Progress::None, None) if plan.resigns => WATCHFUL,
        (Progress::None, None) if world.node_state.member.is_some() || world.cluster_view.any().is_some() => {
            BRISK
        }
        // Each observation costs a handshake with every other warden, and `init` wakes the loop by itself.
        (Progress::None, None) if matches!(plan.cluster, Some(Err(Wait::NotFounded { .. }))) => WATCHFUL * 2,
        (Progress::None, None) => BRISK * 2,
    };
    let backup = Cluster::current(world).and_then(maintenance::backup_due_in).map(|due| due.max(BRISK));
    Some(monitor.backoff().into_iter().chain(backup).fold((rest * slowdown(world)).min(IDLE), Duration::min))
}

/// The factor by which a node with no part to play slows its loop down.
/// Each observation costs etcd a read of every registration, and asking the peers costs every warden a
/// handshake, so at one pace the total would grow with the square of the nodes.
pub fn slowdown(world: &World) -> u32 {
    let has_part = has_or_awaits_member(world)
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
    slowdown(world) > 1 && without_quorum_for < IDLE && !expects_pause(world)
}

/// How long changes of the records gather before an observation, unless they concern this node.
pub fn lag(world: &World) -> Duration {
    WATCHFUL * (slowdown(world) - 1)
}

fn has_or_awaits_member(world: &World) -> bool {
    world.node_state.member.is_some() || world.node_state.invitation.is_some()
}

fn with_quorum(cluster: Cluster, plan: &Plan) -> Duration {
    let is_waiting = plan.member.is_some()
        || plan.maintenance[0].is_some()
        || plan.cluster.as_ref().is_some_and(|decision| *decision != Err(Wait::Paused));
    let is_working = cluster.state.operation.is_some() && cluster.is_coordinator();
    let holds_slot = cluster.state.slot.as_ref().is_some_and(|hold| hold.node == cluster.world.node.name);
    let is_starting = cluster.world.local.process == Process::Starting && cluster.world.local.stall.is_none();
    if is_working && cluster.world.clocks.join_stalled_for() < SHORT_JOIN {
        EAGER
    } else if is_working || holds_slot || is_starting {
        BRISK
    } else if is_waiting {
        WATCHFUL
    } else {
        IDLE
    }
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
        (
            lag(&world).as_secs(),
            [0, 5].map(|seconds| delays_asking_peers(&world, Duration::from_secs(seconds))),
        )
    };
    assert_eq!(among(8, None), (0, [false, false]));
    assert_eq!(among(29, None), (3, [true, false]));
    assert_eq!(among(29, Some("c-0001")), (0, [false, false]));
}
