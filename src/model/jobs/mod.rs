//! The long calls that a warden runs beside its loop, and the timers that say when the next is due.

mod advance;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::clocks::add;
use crate::model::{
    Alarm, BackupJobs, BackupRecord, ClusterId, Commit, Comparison, MaintenanceStep, MemberId,
};

/// This warden's maintenance jobs, and what it tracks to schedule them. None of it is saved.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Jobs {
    cluster: Option<ClusterId>,
    /// The free bytes on the member's disk.
    pub free_bytes: Option<u64>,
    /// Each member's quota, as far as it has been asked under a NOSPACE alarm.
    pub quotas: BTreeMap<MemberId, u64>,
    /// The alarm that is raised, and for how long it has been seen without a break.
    pub alarm: Option<(Alarm, Duration)>,
    /// The cluster state's revision under the alarm. A change proves that the alarm was off meanwhile.
    state_revision: i64,
    /// Under an alarm: for how long each voter has not been healthy.
    pub silent: BTreeMap<MemberId, Duration>,
    /// Under an alarm: for how long this node's member has been healthy without a break.
    pub healthy_for: Option<Duration>,
    /// The change of the spec that `apply` could not record under the alarm.
    pub held_back: Option<Commit>,

    /// The compaction job. Its outcome says whether it saved a snapshot.
    pub compaction: Job<Result<bool, String>>,
    /// A compaction under this alarm has saved a snapshot.
    pub has_snapshot: bool,
    pub mark: Option<CompactionMark>,
    /// The revision last compacted to since an alarm came or went, and whether a defragmentation followed.
    pub nospace: Option<(i64, bool)>,
    pub defrag: Job<Result<(), String>>,
    /// This run of the warden has begun the defragmentation for which its node holds the disruption slot.
    pub slot_used: bool,
    /// For how long this node's member has been past the thresholds of `spec.defrag`.
    pub bloated_for: Option<Duration>,

    pub backup: Job<Result<BackupRecord, String>>,
    pub last_backup: Option<SeenBackup>,
    pub backups: BackupJobs,

    pub comparison: Job<Comparison>,
    /// The voters of the last hash check that have been healthy in the same process ever since.
    pub compared: BTreeSet<MemberId>,
    incarnations: BTreeMap<MemberId, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Job<T> {
    #[default]
    Idle,
    Running,
    Ended {
        outcome: T,
        took: Duration,
        ago: Duration,
    },
}

/// The newest backup that this warden knows of. Every warden times it, so any can take over the schedule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SeenBackup {
    pub record: BackupRecord,
    pub watched_for: Duration,
    /// Its age by the time of day when this warden started, which is all that there is to go by then.
    pub age_at_start: Duration,
}

/// The revision up to which the history is compacted next, if it keeps growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CompactionMark {
    pub revision: i64,
    /// The smallest size in use since that revision.
    pub used: u64,
    /// The smallest file size since then. The file also grows when no free run of pages is long enough.
    pub size: u64,
    pub age: Duration,
}

impl<T> Job<T> {
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running)
    }

    pub fn outcome(&self) -> Option<&T> {
        if let Self::Ended { outcome, .. } = self { Some(outcome) } else { None }
    }

    /// How much remains of a `pause` that began when the job ended.
    pub fn rest_left(&self, pause: Duration) -> Duration {
        if let Self::Ended { ago, .. } = self { pause.saturating_sub(*ago) } else { Duration::ZERO }
    }

    fn age(&mut self, elapsed: Duration) {
        if let Self::Ended { ago, .. } = self {
            *ago = add(*ago, elapsed);
        }
    }

    fn forget(&mut self) {
        if !self.is_running() {
            *self = Self::Idle;
        }
    }
}

impl SeenBackup {
    pub fn age(&self) -> Duration {
        add(self.watched_for, self.age_at_start)
    }
}

impl Jobs {
    pub fn begin(&mut self, step: &MaintenanceStep) {
        match step {
            MaintenanceStep::Compact { revision, .. } => {
                self.compaction = Job::Running;
                self.nospace = Some((*revision, false));
            }
            MaintenanceStep::Defragment(_) => {
                (self.defrag, self.slot_used) = (Job::Running, true);
                self.nospace = self.nospace.map(|(revision, _)| (revision, true));
            }
            // One that is raised again at once is a new alarm.
            MaintenanceStep::Disarm { .. } => (self.alarm, self.nospace) = (None, None),
            MaintenanceStep::HoldBack(commit) => self.held_back = Some(Commit::clone(commit)),
            MaintenanceStep::Compare(hash_check) => {
                self.comparison = Job::Running;
                self.compared = hash_check.members.iter().copied().collect();
            }
            MaintenanceStep::BackUp(_) => self.backup = Job::Running,
            MaintenanceStep::BackUpLocally(_) | MaintenanceStep::PruneLocalBackups { .. } => {
                self.backups.local = Job::Running
            }
            MaintenanceStep::Stream(order) => {
                (self.backups.stream, self.backups.stream_order) = (Job::Running, Some(*order.clone()));
            }
            MaintenanceStep::StopStream => {
                (self.backups.stream, self.backups.stream_order) = (Job::Idle, None)
            }
            MaintenanceStep::Drill(_) => self.backups.drill = Job::Running,
        }
    }
}
