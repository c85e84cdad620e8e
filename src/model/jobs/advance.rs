//! How an observation moves the jobs' timers on.

use std::time::Duration;

use super::{CompactionMark, Jobs, SeenBackup, add};
use crate::model::{Alarm, Cluster, FOREVER, Purpose, World};

/// How far two nodes' clocks may differ and still count as agreeing.
const SKEW: jiff::SignedDuration = jiff::SignedDuration::from_mins(1);

impl World {
    /// The time since then, by the time of day. What is from the future may be of any age.
    pub fn age_of(&self, time: jiff::Timestamp) -> Duration {
        match self.now.duration_since(time) {
            age if age < -SKEW => FOREVER,
            age => age.try_into().unwrap_or_default(),
        }
    }
}

impl CompactionMark {
    /// A mark for the present, by the fullest healthy voter. `None` below a quarter of the quota.
    pub fn present(cluster: Cluster) -> Option<Self> {
        let probes = cluster.view.healthy_voters().flat_map(|voter| &voter.probe);
        let used = probes.clone().map(|probe| probe.db_in_use.unwrap_or(probe.db_size)).max()?;
        let size = probes.clone().map(|probe| probe.db_size).max()?;
        let revision = probes.map(|probe| probe.revision).min()?;
        (used >= cluster.spec.quota() / 4).then_some(Self { revision, used, size, age: Duration::ZERO })
    }
}

impl Jobs {
    /// The jobs after `world` was observed, `elapsed` after the observation before it.
    pub fn advanced(world: &World, elapsed: Duration) -> Self {
        let mut jobs = world.jobs.clone();
        jobs.defrag.age(elapsed);
        jobs.compaction.age(elapsed);
        jobs.backup.age(elapsed);
        jobs.backups.local.age(elapsed);
        jobs.backups.stream.age(elapsed);
        jobs.comparison.age(elapsed);
        jobs.last_backup.iter_mut().for_each(|last| last.watched_for = add(last.watched_for, elapsed));
        let (healthy_for, settled_for) = (jobs.healthy_for.take(), jobs.backups.healthy_for.take());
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
        jobs.backups.healthy_for = (jobs.backups.on_disk.is_some()
            && own.is_some_and(|own| own.is_healthy()))
        .then(|| settled_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        jobs.slot_used &= own.is_some_and(|own| cluster.state.holds(own.id, Purpose::Defrag));
        let is_bloated = own.is_some_and(|own| cluster.is_bloated(own));
        jobs.bloated_for =
            is_bloated.then(|| jobs.bloated_for.map_or(Duration::ZERO, |total| add(total, elapsed)));
        jobs.follow_absences(cluster);
        if !cluster.is_coordinator() && cluster.view.alarm() != Some(Alarm::Corrupt) {
            jobs.comparison.forget();
        }
        jobs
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
        let is_compacted = |mark: &CompactionMark| {
            self.compaction.outcome().is_some_and(Result::is_ok)
                && self.nospace.is_some_and(|(revision, _)| revision >= mark.revision)
        };
        self.mark = match (CompactionMark::present(cluster), self.mark) {
            _ if self.alarm.is_some() => None,
            (Some(now), Some(mark)) if !is_compacted(&mark) => Some(CompactionMark {
                revision: mark.revision,
                used: mark.used.min(now.used),
                size: mark.size.min(now.size),
                age: add(mark.age, elapsed),
            }),
            (now, _) => now,
        };
    }

    fn follow_backups(&mut self, cluster: Cluster) {
        let is_first_observation = self.cluster.replace(cluster.view.cluster) != Some(cluster.view.cluster);
        if is_first_observation {
            self.last_backup = None;
            self.backup.forget();
        }
        let own = self.backup.outcome().and_then(|outcome| outcome.as_ref().ok());
        let recorded = &cluster.state.maintenance.last_backup;
        let Some(newest) = own.into_iter().chain(recorded).max_by_key(|it| it.serial) else { return };
        if self.last_backup.as_ref().is_some_and(|known| known.record.serial >= newest.serial) {
            return;
        }
        let age_at_start =
            if is_first_observation { cluster.world.age_of(newest.time) } else { Duration::ZERO };
        self.last_backup =
            Some(SeenBackup { record: newest.clone(), watched_for: Duration::ZERO, age_at_start });
        self.backup.forget();
    }
}
