//! Timers for how long each condition has lasted, as this warden saw it.
//! They are not saved: a restart sets them to zero, which only makes a warden wait longer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Cluster, Guard};
use super::{Condition, Draft, EpochId, JoinStage, Member, MemberId, Process, Role, RunId, Settings, World};

/// The timers behind the planner's timeouts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clocks {
    unreachable: BTreeMap<MemberId, Duration>,
    join: Stopwatch<JoinProgress>,
    unanswered_adds: Stopwatch<(BTreeMap<String, Role>, u32)>,
    stranded: Stopwatch<MemberId>,
    unhealthy_leaver: Stopwatch<MemberId>,
    probation: Stopwatch<u64>,
    passed: Stopwatch<Arc<Settings>>,
    original: Stopwatch<RunId>,
    fenced: Stopwatch<(EpochId, bool)>,
}

/// How far a join has come. Any change in it counts as progress.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct JoinProgress {
    name: String,
    stage: JoinStage,
    applied: Option<u64>,
    received: Option<u64>,
}

/// A timer that runs while it is shown the same value, and starts again when that changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Stopwatch<T>(Option<(T, Duration)>);

impl<T> Default for Stopwatch<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> Stopwatch<T> {
    fn show(&mut self, seen: Option<T>, elapsed: Duration) {
        let before = self.0.take();
        self.0 = seen.map(|seen| match before {
            Some((same, total)) if same == seen => (seen, add(total, elapsed)),
            _ => (seen, Duration::ZERO),
        });
    }

    fn total(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |(_, total)| *total)
    }
}

/// The value at which every timer stops. No timeout is longer.
pub const FOREVER: Duration = Duration::from_hours(24 * 365);

fn add(total: Duration, elapsed: Duration) -> Duration {
    total.saturating_add(elapsed).min(FOREVER)
}

impl Clocks {
    /// The clocks after `world` was observed, `elapsed` after the observation before it.
    pub fn advanced(world: &World, elapsed: Duration) -> Self {
        let mut clocks = world.clocks.clone();
        let cluster = Cluster::current(world);
        match cluster {
            Some(cluster) => clocks.count_unreachable(cluster, elapsed),
            // Members that return from a power cut one by one must all get their full time.
            None if Guard::CountOnlyWithQuorum.is_on() => clocks.unreachable.clear(),
            None => clocks.unreachable.values_mut().for_each(|total| *total = add(*total, elapsed)),
        }
        clocks.fenced.show(idle_fence(world), elapsed);
        clocks.original.show(world.original().map(|other| other.run), elapsed);
        clocks.join.show(cluster.and_then(join_progress), elapsed);
        let state = cluster.map(|cluster| cluster.state).filter(|state| !state.unanswered_adds.is_empty());
        clocks
            .unanswered_adds
            .show(state.map(|it| (it.unanswered_adds.clone(), it.unanswered_adds_so_far)), elapsed);
        clocks.unhealthy_leaver.show(cluster.and_then(unhealthy_leaver), elapsed);
        clocks.passed.show(world.node_state.earlier_settings.clone(), elapsed);
        clocks.probation.show(unproven_settings(world), elapsed);
        // An observation that times out must not put off the undo for ever.
        if world.cluster_view.any().is_some() {
            clocks.stranded.show(unstarted_partner(world), elapsed);
        }
        clocks
    }

    fn count_unreachable(&mut self, cluster: Cluster, elapsed: Duration) {
        let before = std::mem::take(&mut self.unreachable);
        // One that answers and follows no leader counts only if its own warden reports it down.
        let is_away = |member: &&Member| {
            let is_down = matches!(cluster.condition(member.id), Some(Condition::Down(_)));
            member.probe.is_err() || (is_down && member.is_voter() && !member.is_healthy())
        };
        for member in cluster.view.members.iter().filter(is_away) {
            let so_far = before.get(&member.id).copied();
            let total = match cluster.condition(member.id) {
                // Its own warden reaches it, so the fault is on the way from here.
                Some(Condition::Answering) => continue,
                Some(Condition::Starting | Condition::Defragmenting) => so_far,
                _ => so_far.map(|total| add(total, elapsed)),
            };
            self.unreachable.insert(member.id, total.unwrap_or_default());
        }
    }

    pub fn unreachable_for(&self, id: MemberId) -> Option<Duration> {
        self.unreachable.get(&id).copied()
    }

    /// How long a member that is to be removed has been seen out of touch.
    pub fn out_of_touch_for(&self, id: MemberId) -> Duration {
        self.unreachable_for(id).unwrap_or_default().max(self.unhealthy_leaver.total())
    }

    pub fn join_stalled_for(&self) -> Duration {
        self.join.total()
    }

    /// How long this node has been fenced with no data to prepare. It starts again when quorum comes or goes.
    pub fn fenced_for(&self) -> Duration {
        self.fenced.total()
    }

    /// How long another warden has had the member that is on this node's disk.
    pub fn original_seen_for(&self) -> Duration {
        self.original.total()
    }

    pub fn adds_unanswered_for(&self) -> Duration {
        self.unanswered_adds.total()
    }

    /// How long this node's member has failed to be healthy on new settings, with nothing else to blame.
    pub fn on_probation_for(&self) -> Duration {
        self.probation.total()
    }

    /// How long ago this node's member passed its probation on a new configuration.
    pub fn since_passing(&self) -> Duration {
        self.passed.total()
    }

    /// How long this node's member has been one of two voters, of which the other has never started.
    pub fn stranded_for(&self) -> Duration {
        self.stranded.total()
    }
}

fn join_progress(cluster: Cluster) -> Option<JoinProgress> {
    let join = cluster.state.join()?;
    let probe = join.member().and_then(|id| cluster.view.member(id)?.probe.as_ref().ok());
    let report = join.member().and_then(|id| cluster.report(id));
    Some(JoinProgress {
        name: join.name.clone(),
        stage: join.stage,
        applied: probe.map(|probe| probe.applied),
        received: report.map(|report| report.progress),
    })
}

fn unhealthy_leaver(cluster: Cluster) -> Option<MemberId> {
    cluster
        .view
        .voters()
        .find(|voter| cluster.state.is_leaving(voter.id) && !voter.is_healthy())
        .map(|voter| voter.id)
}

fn idle_fence(world: &World) -> Option<(EpochId, bool)> {
    let is_idle = !matches!(world.recovery_view.draft, Draft::Working(_));
    let fence = world.node_state.recovery.fences.last().filter(|_| is_idle)?;
    Some((fence.epoch.id, world.cluster_view.current().is_some()))
}

fn unstarted_partner(world: &World) -> Option<MemberId> {
    let partner = world.cluster_view.stale()?.partner_of(world.node_state.member.as_ref()?.id)?;
    (!partner.has_started()).then_some(partner.id)
}

/// The generation on probation, while this node's member is failing on its settings.
/// A lack of quorum may be this very member's doing, if it has never answered on them.
fn unproven_settings(world: &World) -> Option<u64> {
    let (own, probation) = world.node_state.member.as_ref().zip(world.node_state.probation.as_ref())?;
    let is_to_blame = match world.cluster_view.current() {
        Some(view) => !view.member(own.id)?.is_healthy(),
        None => world.local.process != Process::Running,
    };
    (is_to_blame || world.local.rollout.failed_dial.is_some()).then_some(probation.generation)
}
