//! The long calls that a warden runs beside its loop, and the timers that say when the next is due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Alarm, BackupRecord, ClusterId, Comparison, FOREVER, MemberId, Purpose, World};
use super::{Cluster, Commit, MaintenanceStep};

/// How far two nodes' clocks may differ and still count as agreeing.
const SKEW: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);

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
    /// The cluster state's revision under the alarm. A change proves that the alarm was off between two
    /// observations.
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
    /// The revision of the last compaction since an alarm came or went, and whether a defragmentation
    /// followed.
    pub nospace: Option<(i64, bool)>,
    pub defrag: Job<Result<(), String>>,
    /// This run of the warden has begun the defragmentation for which its node holds the disruption slot.
    pub slot_used: bool,
    /// For how long this node's member has been past the thresholds of `spec.defrag`.
    pub bloated_for: Option<Duration>,

    pub backup: Job<Result<BackupRecord, String>>,
    pub last_backup: Option<SeenBackup>,

    /// The hash check.
    pub comparison: Job<Comparison>,
    /// The voters of the last hash check that have been healthy in the same process ever since.
    pub compared: BTreeSet<MemberId>,
    incarnations: BTreeMap<MemberId, u64>,
}

/// The state of one background job, whose outcome is a `T`.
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

impl CompactionMark {
    /// A mark for the present moment, by the fullest healthy voter.
    /// There is none while the database takes less than a quarter of the quota.
    pub fn present(cluster: Cluster) -> Option<Self> {
        let probes = cluster.view.voters().filter(|voter| voter.is_healthy()).flat_map(|voter| &voter.probe);
        let used = probes.clone().map(|probe| probe.db_in_use.unwrap_or(probe.db_size)).max()?;
        let size = probes.clone().map(|probe| probe.db_size).max()?;
        let revision = probes.map(|probe| probe.revision).min()?;
        (used >= cluster.spec.quota() / 4).then_some(Self { revision, used, size, age: Duration::ZERO })
    }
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

fn add(total: Duration, elapsed: Duration) -> Duration {
    total.saturating_add(elapsed).min(FOREVER)
}

impl SeenBackup {
    pub fn age(&self) -> Duration {
        add(self.watched_for, self.age_at_start)
    }
}

impl Jobs {
    /// The jobs after `world` was observed, `elapsed` after the observation before it.
    pub fn advanced(world: &World, elapsed: Duration) -> Self {
        let mut jobs = world.jobs.clone();
        jobs.defrag.age(elapsed);
        jobs.compaction.age(elapsed);
        jobs.backup.age(elapsed);
        jobs.comparison.age(elapsed);
        jobs.last_backup.iter_mut().for_each(|last| last.watched_for = add(last.watched_for, elapsed));
        let healthy_for = jobs.healthy_for.take();
        // With one voter or two, a defragmentation costs the quorum. The jobs must outlast that.
        let Some(cluster) = Cluster::current(world) else { return jobs };
        if jobs.cluster.is_some_and(|known| known != cluster.view.cluster) {
            (jobs.held_back, jobs.mark) = (None, None);
        }
        jobs.follow_backups(cluster);
        jobs.follow_alarm(cluster, elapsed);
        jobs.follow_silences(cluster, elapsed);
        jobs.follow_growth(cluster, elapsed);
        jobs.held_back
            .take_if(|it| it.desired.iter().all(|new| new.generation <= cluster.desired.generation));

        let own = cluster.own_member();
        jobs.healthy_for = (jobs.alarm.is_some() && own.is_some_and(|own| own.is_healthy()))
            .then(|| healthy_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        jobs.slot_used &= own
            .and_then(|own| cluster.state.hold_on(own.id))
            .is_some_and(|hold| hold.purpose == Purpose::Defrag);
        let is_bloated = own.is_some_and(|own| cluster.is_bloated(own));
        jobs.bloated_for =
            is_bloated.then(|| jobs.bloated_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        jobs.follow_absences(cluster);
        if !cluster.is_coordinator() && cluster.view.alarm() != Some(Alarm::Corrupt) {
            jobs.comparison.forget();
        }
        jobs
    }

    /// Records that `step` has begun.
    pub fn begin(&mut self, step: &MaintenanceStep) {
        match step {
            MaintenanceStep::Compact { revision, .. } => {
                (self.compaction, self.nospace) = (Job::Running, Some((*revision, false)))
            }
            MaintenanceStep::Defragment(_) => {
                (self.defrag, self.slot_used) = (Job::Running, true);
                self.nospace = self.nospace.map(|(revision, _)| (revision, true));
            }
            // One that is raised again at once is a new alarm.
            MaintenanceStep::Disarm { .. } => (self.alarm, self.nospace) = (None, None),
            MaintenanceStep::HoldBack(commit) => self.held_back = Some(Commit::clone(commit)),
            MaintenanceStep::Compare(hash_check) => {
                (self.comparison, self.compared) =
                    (Job::Running, hash_check.members.iter().copied().collect())
            }
            MaintenanceStep::BackUp(_) => self.backup = Job::Running,
        }
    }

    fn follow_absences(&mut self, cluster: Cluster) {
        self.compared.retain(|id| cluster.view.member(*id).is_some_and(|member| member.is_healthy()));
        self.incarnations.retain(|id, _| cluster.view.member(*id).is_some());
        for id in cluster.view.members.iter().map(|member| member.id) {
            if let Some(now) = cluster.report(id).and_then(|report| report.incarnation)
                && self.incarnations.insert(id, now).is_some_and(|before| before != now)
            {
                self.compared.remove(&id);
            }
        }
    }

    fn follow_alarm(&mut self, cluster: Cluster, elapsed: Duration) {
        let revision = cluster.records.revisions.state;
        let before =
            std::mem::replace(&mut self.state_revision, cluster.view.alarm().map_or(0, |_| revision));
        match (&mut self.alarm, cluster.view.alarm()) {
            (Some((known, total)), Some(alarm)) if *known == alarm && before == revision => {
                *total = add(*total, elapsed)
            }
            (None, None) => {}
            (_, alarm) => {
                (self.alarm, self.nospace) = (alarm.map(|alarm| (alarm, Duration::ZERO)), None);
                self.comparison.forget();
            }
        }
        self.has_snapshot = self.alarm.is_some()
            && self.nospace.is_some()
            && (self.has_snapshot || self.compaction.outcome() == Some(&Ok(true)));
    }

    fn follow_silences(&mut self, cluster: Cluster, elapsed: Duration) {
        let silent = cluster.view.voters().filter(|voter| self.alarm.is_some() && !voter.is_healthy());
        let so_far = |id| self.silent.get(&id).map_or(Duration::ZERO, |total| add(*total, elapsed));
        self.silent = silent.map(|voter| (voter.id, so_far(voter.id))).collect();
    }

    fn follow_growth(&mut self, cluster: Cluster, elapsed: Duration) {
        let compacted = self.nospace.filter(|_| self.compaction.outcome().is_some_and(Result::is_ok));
        let ahead = self.mark.filter(|mark| compacted.is_none_or(|(revision, _)| revision < mark.revision));
        self.mark =
            CompactionMark::present(cluster).filter(|_| self.alarm.is_none()).map(|now| match ahead {
                Some(CompactionMark { revision, used, size, age }) => CompactionMark {
                    revision,
                    used: used.min(now.used),
                    size: size.min(now.size),
                    age: add(age, elapsed),
                },
                None => now,
            });
    }

    fn follow_backups(&mut self, cluster: Cluster) {
        let is_first_observation = self.cluster.replace(cluster.view.cluster) != Some(cluster.view.cluster);
        if is_first_observation {
            self.last_backup = None;
            self.backup.forget();
        }
        let own = self.backup.outcome().and_then(|outcome| outcome.as_ref().ok());
        let Some(newest) =
            own.into_iter().chain(&cluster.state.maintenance.last_backup).max_by_key(|it| it.serial)
        else {
            return;
        };
        if self.last_backup.as_ref().is_some_and(|known| known.record.serial >= newest.serial) {
            return;
        }
        let age_at_start = match cluster.world.now.duration_since(newest.time) {
            _ if !is_first_observation => Duration::ZERO,
            // It is from the future, so it may be of any age.
            age if age < -SKEW => FOREVER,
            age => age.try_into().unwrap_or_default(),
        };
        self.last_backup =
            Some(SeenBackup { record: newest.clone(), watched_for: Duration::ZERO, age_at_start });
        self.backup.forget();
    }
}
