//! When a backup is due, and which member it comes from.

use std::time::Duration;

use super::{divergence, drill, step};
use crate::model::{
    BackupOrder, Cluster, Commit, MaintenanceStep, MaintenanceWait, SeenBackup, Spared, Step, Wait,
};
use crate::plan::{Decision, quorum};
use crate::spec::{Backup, Retention};

const RETRY_AFTER: Duration = Duration::from_mins(1);
/// The least time from one backup to the next that is to begin a new chain.
const BETWEEN_CHAINS: Duration = Duration::from_secs(5);
/// The size of each epoch's range of serial numbers: more than a century of hourly backups.
const SERIALS_PER_EPOCH: u64 = 1_000_000;

impl BackupOrder {
    /// The serial number that this backup must exceed. A new epoch has no record of the old one's backups,
    /// and they may be on a node that is gone, so each epoch has a range of its own.
    pub fn last_serial(&self) -> u64 {
        self.after.max(u64::from(self.epoch.number) * SERIALS_PER_EPOCH)
    }
}

/// Records the last backup's outcome, or begins the next when due.
pub fn when_due(cluster: Cluster) -> Decision {
    let backup = cluster.spec.backup.as_ref()?;
    if cluster.view.alarm().is_none()
        && let Some(commit) = record(cluster)
    {
        return Some(Ok(Step::Commit(commit)));
    }
    backup_due_in(cluster)?.is_zero().then(|| {
        // The older backups may be the only good ones, or a drill may be reading them.
        let is_needed = divergence(cluster).split || cluster.world.jobs.backups.drill.is_running();
        let keep = backup.kept().filter(|_| !is_needed);
        // A backup that a wrong clock or a new chain brings forward must not push a good one out.
        let keep = keep.map(|most| most.saturating_add(is_early(cluster, backup).into()));
        // A plain `maxBackups` is a promise about the number of files.
        let has_tiers = backup.continuous || backup.retention != Retention::default();
        let spared = drill::spared(cluster);
        let (tiers, spared) =
            (backup.retention, Spared { proven: spared.proven.filter(|_| has_tiers), ..spared });
        step(MaintenanceStep::BackUp(BackupOrder { keep, tiers, spared, ..order_backup(cluster)? }))
    })
}

/// The time until the next backup. `None` if that is not this warden's to begin.
pub fn backup_due_in(cluster: Cluster) -> Option<Duration> {
    let (backup, job) = (cluster.spec.backup.as_ref()?, &cluster.world.jobs.backup);
    let by_schedule = last(cluster, backup).map_or(Duration::ZERO, |last| {
        let interval = if needs_new_chain(cluster, last) { BETWEEN_CHAINS } else { Duration::MAX };
        interval.min(backup.interval()).saturating_sub(last.age())
    });
    let by_retry = job.rest_left(backup.interval().min(RETRY_AFTER));
    (cluster.acts_as_coordinator() && !job.is_running()).then_some(by_schedule.max(by_retry))
}

fn needs_new_chain(cluster: Cluster, last: &SeenBackup) -> bool {
    cluster.world.jobs.backups.progress.needs_snapshot_from.is_some()
        || drill::of_destination(cluster).is_some_and(|it| drill::wants_backup_after(it, last.record.serial))
}

/// The last backup to the spec's destination. A new destination has none yet.
pub(super) fn last<'a>(cluster: Cluster<'a>, backup: &Backup) -> Option<&'a SeenBackup> {
    cluster.world.jobs.last_backup.as_ref().filter(|last| last.record.destination == backup.destination)
}

fn is_early(cluster: Cluster, backup: &Backup) -> bool {
    last(cluster, backup).is_some_and(|last| last.watched_for < backup.interval())
}

/// The commit that records a newer backup, or a failure.
/// Whoever knows of a newer backup records it, as it may have been made under an alarm or a lost election.
fn record(cluster: Cluster) -> Option<Commit> {
    let (jobs, recorded) = (&cluster.world.jobs, &cluster.state.maintenance);
    let is_news =
        |last: &&SeenBackup| recorded.last_backup.as_ref().is_none_or(|it| it.serial < last.record.serial);
    if let Some(SeenBackup { record, .. }) = jobs.last_backup.as_ref().filter(is_news) {
        let commit = cluster.edit_state(|state| {
            state.maintenance.last_backup = Some(record.clone());
            state.maintenance.backup_failure = None;
        });
        // One line for each would soon be all of the history.
        let is_first = recorded.last_backup.is_none() || recorded.backup_failure.is_some();
        let note = is_first.then(|| format!("backed up to {}", record.location));
        return Some(Commit { note, ..commit });
    }
    let why = jobs.backup.outcome()?.as_ref().err()?;
    if !cluster.is_coordinator() || recorded.backup_failure.as_ref() == Some(why) {
        return None;
    }
    let commit = cluster.edit_state(|state| state.maintenance.backup_failure = Some(why.clone()));
    let cause = why.lines().next().unwrap_or_default();
    let note = recorded.backup_failure.is_none().then(|| format!("a backup failed {cause}"));
    Some(Commit { note, ..commit })
}

/// The order for a backup, from the voters that are not outvoted, and are healthy and so fully applied.
/// Followers come first, since a snapshot slows a member down, and of those this node's own.
pub fn order_backup(cluster: Cluster) -> Result<BackupOrder, Wait> {
    let outvoted = divergence(cluster).outvoted;
    let mut sources: Vec<_> = cluster.view.healthy_voters().filter(|it| !outvoted.contains(&it.id)).collect();
    sources.sort_by_key(|it| (!quorum::is_dependable(cluster, it), cluster.leads(it), !cluster.is_own(it)));
    if sources.is_empty() {
        return Err(MaintenanceWait::NoBackupSource.into());
    }
    Ok(BackupOrder {
        cluster: cluster.desired.name.clone(),
        cluster_id: cluster.view.cluster,
        epoch: cluster.state.epoch.clone(),
        sources: sources.iter().map(|source| (source.id, source.label())).collect(),
        hash_check: divergence::hash_check(cluster),
        after: cluster.world.jobs.last_backup.as_ref().map_or(0, |last| last.record.serial),
        keep: None,
        tiers: Retention::default(),
        spared: Spared::default(),
    })
}
