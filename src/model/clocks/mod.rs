//! Timers for how long each condition has lasted, as this warden saw it.
//! They are not saved: a restart sets them to zero, which only makes a warden wait longer.

mod advance;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{EpochId, JoinStage, MemberId, Role, RunId, Settings};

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

/// A timer's total after a further `elapsed`.
pub(super) fn add(total: Duration, elapsed: Duration) -> Duration {
    total.saturating_add(elapsed).min(FOREVER)
}

impl Clocks {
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
