//! Timers for how long each condition has lasted, as this warden saw it.
//! They are not saved: a restart sets them to zero, and forgets which voters have only just come back.

mod advance;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Departure, EpochId, JoinStage, MemberId, Role, RunId, Settings};

/// How long after a voter has gone out of touch, or come back, a write to it may still be blocked.
/// etcd gives up on a link after 5 s.
pub const LINKS_TIME_OUT: Duration = Duration::from_secs(6);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Clocks {
    unreachable: BTreeMap<MemberId, Duration>,
    /// The voters that are out of touch, and for [`LINKS_TIME_OUT`] how long each has been back.
    returned: BTreeMap<MemberId, Option<Duration>>,
    join: Stopwatch<JoinProgress>,
    pub unanswered_adds: Stopwatch<(BTreeMap<String, Role>, u32)>,
    /// Runs while this node's member is one of two voters, of which the other has never started.
    pub stranded: Stopwatch<MemberId>,
    unhealthy_leaver: Stopwatch<MemberId>,
    /// Runs while this node's member is not healthy on new settings, with nothing else to blame.
    pub probation: Stopwatch<u64>,
    /// Runs from when this node's member passed its probation on a new configuration.
    pub passed: Stopwatch<Arc<Settings>>,
    /// Runs while another warden has the member that is on this node's disk.
    pub original: Stopwatch<RunId>,
    /// Runs while this node is fenced with no data to prepare. It starts again when quorum comes or goes.
    pub fenced: Stopwatch<(EpochId, bool)>,
    /// Runs while the same members are about to stop serving, if any node has a gateway.
    pub departure: Stopwatch<Vec<(MemberId, Departure)>>,
    /// Runs while nobody coordinates, on a node that can hold no member.
    pub vacancy: Stopwatch<()>,
    /// Runs while the same members are assigned, although kubeadm may have removed them.
    pub reset: Stopwatch<Vec<MemberId>>,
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
pub struct Stopwatch<T>(Option<(T, Duration)>);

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

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    pub fn total(&self) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |(_, total)| *total)
    }
}

/// The value at which every timer stops. No timeout is longer.
pub const FOREVER: Duration = Duration::from_hours(24 * 365);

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

    /// How long the last voter to come back in touch has been back, if that is not long.
    pub fn back_in_touch_for(&self) -> Option<Duration> {
        self.returned.values().flatten().min().copied()
    }

    pub fn join_stalled_for(&self) -> Duration {
        self.join.total()
    }
}
