//! How long the loop sleeps between passes. Events wake it sooner; this is for changes that send none.

use std::time::Duration;

use super::act::Progress;
use crate::model::{Cluster, Process, Wait, World};
use crate::node::ProcessMonitor;
use crate::observe::expects_pause;
use crate::observe::pace::{has_or_awaits_member, slowdown};
use crate::plan::{Plan, gateway, maintenance};

/// The shortest sleep.
/// etcd says nothing when its five-second connection rule is met, or when a learner has caught up.
const EAGER: Duration = Duration::from_millis(50);
const BRISK: Duration = Duration::from_millis(250);
const WATCHFUL: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(5);
/// How long a join is polled at the fastest pace.
/// One that takes longer is a large one, and gains nothing from it.
const SHORT_JOIN: Duration = Duration::from_secs(8);

/// How long to sleep before the next pass, or `None` to go on at once.
pub fn rest(
    world: &World,
    plan: &Plan,
    progress: Progress,
    monitor: &mut ProcessMonitor,
) -> Option<Duration> {
    let rest = match (progress, Cluster::current(world)) {
        (Progress::Made, _) => return None,
        (Progress::Refused, _) if world.clocks.join_stalled_for() < SHORT_JOIN => EAGER,
        (Progress::Refused | Progress::Failed, _) => BRISK,
        // If the second voter starts before the first has stepped down, there is no election to wait for.
        (Progress::None, _) if has_or_awaits_member(world) && expects_pause(world) => EAGER,
        (Progress::None, Some(_)) if monitor.announcement().is_some() => EAGER,
        (Progress::None, Some(cluster)) if gateway::is_under_way(cluster) => EAGER,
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
    let timers = [monitor.backoff(), backup, maintenance::stream_rest(world)];
    Some(timers.into_iter().flatten().fold((rest * slowdown(world)).min(IDLE), Duration::min))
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
