//! The long calls that this warden has running beside its loop, and the clocks that say when the next is due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Alarm, BackupRecord, ClusterId, Comparison, FOREVER, MemberId, Purpose, World};
use crate::plan::upkeep::Chore;
use crate::plan::{Commit, Scene};

/// Clocks that differ by less agree well enough.
const SKEW: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Chores {
    cluster: Option<ClusterId>,
    /// The free bytes on the member's disk.
    pub room: Option<u64>,
    /// Each member's quota, as far as it has been asked under a NOSPACE alarm.
    pub quotas: BTreeMap<MemberId, u64>,
    /// The alarm that is raised, and for how long it has been seen without a break.
    pub alarm: Option<(Alarm, Duration)>,
    /// A change of the ledger proves a break that fell between two looks.
    ledger_revision: i64,
    /// Under an alarm: for how long each voter has not been healthy.
    pub silent: BTreeMap<MemberId, Duration>,
    /// Under an alarm: for how long this node's member has been healthy without a break.
    pub healthy_for: Option<Duration>,
    /// What `apply` could not record under the alarm.
    pub held_back: Option<Commit>,

    /// Ends with whether it saved a snapshot.
    pub compaction: Job<Result<bool, String>>,
    /// A compaction under this alarm has saved a snapshot.
    pub has_snapshot: bool,
    pub mark: Option<Mark>,
    /// The revision of the last compaction since an alarm came or went, and whether a defragmentation followed.
    pub relief: Option<(i64, bool)>,
    pub defrag: Job<Result<(), String>>,
    /// This run of the warden has made the call for which its node holds the slot.
    pub slot_used: bool,
    pub bloated_for: Option<Duration>,

    pub backup: Job<Result<BackupRecord, String>>,
    pub last_backup: Option<Sighting>,

    pub comparison: Job<Comparison>,
    /// The voters that were asked last time, and have been healthy in the same process ever since.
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
pub struct Sighting {
    pub record: BackupRecord,
    pub watched_for: Duration,
    /// Its age by the time of day when this warden started, which is all that there is to go by then.
    pub age_at_start: Duration,
}

/// The revision up to which the history is compacted next, if it keeps growing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub revision: i64,
    /// The least that the data has taken since then.
    pub used: u64,
    /// The same for the file, which also grows when no free run of pages is long enough.
    pub size: u64,
    pub age: Duration,
}

impl Mark {
    /// By the fullest healthy voter. There is none while the database takes less than a quarter of the quota.
    pub fn present(scene: Scene) -> Option<Self> {
        let probes = scene.view.voters().filter(|voter| voter.is_healthy()).flat_map(|voter| &voter.probe);
        let used = probes.clone().map(|probe| probe.db_in_use.unwrap_or(probe.db_size)).max()?;
        let size = probes.clone().map(|probe| probe.db_size).max()?;
        let revision = probes.map(|probe| probe.revision).min()?;
        (used >= scene.spec.quota() / 4).then_some(Self { revision, used, size, age: Duration::ZERO })
    }
}

impl<T> Job<T> {
    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running)
    }

    pub fn outcome(&self) -> Option<&T> {
        if let Self::Ended { outcome, .. } = self { Some(outcome) } else { None }
    }

    /// How much is left of a rest of `pause` after its end.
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

impl Sighting {
    pub fn age(&self) -> Duration {
        add(self.watched_for, self.age_at_start)
    }
}

impl Chores {
    /// As [`super::Clocks::advanced`].
    pub fn advanced(world: &World, elapsed: Duration) -> Self {
        let mut chores = world.chores.clone();
        chores.defrag.age(elapsed);
        chores.compaction.age(elapsed);
        chores.backup.age(elapsed);
        chores.comparison.age(elapsed);
        chores.last_backup.iter_mut().for_each(|last| last.watched_for = add(last.watched_for, elapsed));
        let healthy_for = chores.healthy_for.take();
        // With one voter or two, a defragmentation takes the scene away. It must not be forgotten over that.
        let Some(scene) = Scene::current(world) else { return chores };
        if chores.cluster.is_some_and(|known| known != scene.view.cluster) {
            (chores.held_back, chores.mark) = (None, None);
        }
        chores.follow_backups(scene);
        chores.follow_alarm(scene, elapsed);
        chores.follow_silences(scene, elapsed);
        chores.follow_growth(scene, elapsed);
        chores
            .held_back
            .take_if(|it| it.desired.iter().all(|new| new.generation <= scene.desired.generation));

        let own = scene.own_member();
        chores.healthy_for = (chores.alarm.is_some() && own.is_some_and(|own| own.is_healthy()))
            .then(|| healthy_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        chores.slot_used &= own
            .and_then(|own| scene.ledger.hold_on(own.id))
            .is_some_and(|hold| hold.purpose == Purpose::Defrag);
        let is_bloated = own.is_some_and(|own| scene.is_bloated(own));
        chores.bloated_for =
            is_bloated.then(|| chores.bloated_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        chores.follow_absences(scene);
        if !scene.is_coordinator() && scene.view.alarm() != Some(Alarm::Corrupt) {
            chores.comparison.forget();
        }
        chores
    }

    /// Notes that the chore has been set going.
    pub fn begin(&mut self, chore: &Chore) {
        match chore {
            Chore::Compact { revision, .. } => {
                (self.compaction, self.relief) = (Job::Running, Some((*revision, false)))
            }
            Chore::Defragment(_) => {
                (self.defrag, self.slot_used) = (Job::Running, true);
                self.relief = self.relief.map(|(revision, _)| (revision, true));
            }
            // One that is raised again at once is a new alarm.
            Chore::Disarm { .. } => (self.alarm, self.relief) = (None, None),
            Chore::HoldBack(commit) => self.held_back = Some(Commit::clone(commit)),
            Chore::Compare(panel) => {
                (self.comparison, self.compared) = (Job::Running, panel.members.iter().copied().collect())
            }
            Chore::BackUp(_) => self.backup = Job::Running,
        }
    }

    fn follow_absences(&mut self, scene: Scene) {
        self.compared.retain(|id| scene.view.member(*id).is_some_and(|member| member.is_healthy()));
        self.incarnations.retain(|id, _| scene.view.member(*id).is_some());
        for id in scene.view.members.iter().map(|member| member.id) {
            if let Some(now) = scene.report(id).and_then(|report| report.incarnation)
                && self.incarnations.insert(id, now).is_some_and(|before| before != now)
            {
                self.compared.remove(&id);
            }
        }
    }

    fn follow_alarm(&mut self, scene: Scene, elapsed: Duration) {
        let revision = scene.records.revisions.ledger;
        let before = std::mem::replace(&mut self.ledger_revision, scene.view.alarm().map_or(0, |_| revision));
        match (&mut self.alarm, scene.view.alarm()) {
            (Some((known, total)), Some(alarm)) if *known == alarm && before == revision => {
                *total = add(*total, elapsed)
            }
            (None, None) => {}
            (_, alarm) => {
                (self.alarm, self.relief) = (alarm.map(|alarm| (alarm, Duration::ZERO)), None);
                self.comparison.forget();
            }
        }
        self.has_snapshot = self.alarm.is_some()
            && self.relief.is_some()
            && (self.has_snapshot || self.compaction.outcome() == Some(&Ok(true)));
    }

    fn follow_silences(&mut self, scene: Scene, elapsed: Duration) {
        let silent = scene.view.voters().filter(|voter| self.alarm.is_some() && !voter.is_healthy());
        let so_far = |id| self.silent.get(&id).map_or(Duration::ZERO, |total| add(*total, elapsed));
        self.silent = silent.map(|voter| (voter.id, so_far(voter.id))).collect();
    }

    fn follow_growth(&mut self, scene: Scene, elapsed: Duration) {
        let compacted = self.relief.filter(|_| self.compaction.outcome().is_some_and(Result::is_ok));
        let ahead = self.mark.filter(|mark| compacted.is_none_or(|(revision, _)| revision < mark.revision));
        self.mark = Mark::present(scene).filter(|_| self.alarm.is_none()).map(|now| match ahead {
            Some(Mark { revision, used, size, age }) => {
                Mark { revision, used: used.min(now.used), size: size.min(now.size), age: add(age, elapsed) }
            }
            None => now,
        });
    }

    fn follow_backups(&mut self, scene: Scene) {
        let is_first_look = self.cluster.replace(scene.view.cluster) != Some(scene.view.cluster);
        if is_first_look {
            self.last_backup = None;
            self.backup.forget();
        }
        let own = self.backup.outcome().and_then(|outcome| outcome.as_ref().ok());
        let Some(newest) = own.into_iter().chain(&scene.ledger.upkeep.last_backup).max_by_key(|it| it.serial)
        else {
            return;
        };
        if self.last_backup.as_ref().is_some_and(|known| known.record.serial >= newest.serial) {
            return;
        }
        let age_at_start = match scene.world.now.duration_since(newest.time) {
            _ if !is_first_look => Duration::ZERO,
            // It is from the future, so it may be of any age.
            age if age < -SKEW => FOREVER,
            age => age.try_into().unwrap_or_default(),
        };
        self.last_backup =
            Some(Sighting { record: newest.clone(), watched_for: Duration::ZERO, age_at_start });
        self.backup.forget();
    }
}
