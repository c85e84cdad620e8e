//! Running a warden's jobs. Each may take minutes, so it goes on beside the loop and wakes it when it ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::sync::{Notify, watch};

use super::inputs::Options;
use super::preflight::room_for;
use super::task::Task;
use crate::JOURNAL;
use crate::backup::{self, Access, BackupJob, BackupStore, Progress, SavedBackup};
use crate::block_on::block_on;
use crate::etcd::{Client, DataDir, Dialer};
use crate::fs::unless_absent;
use crate::model::{BackupRecord, Comparison, Draft, Jobs, MemberId, SnapshotOrder, SnapshotState};
use crate::problem::Problem;
use crate::spec::{Backup, Bytes, Location};

/// How long a failed snapshot before an upgrade is shown, until it is tried again.
const RETRY_SNAPSHOT_AFTER: Duration = Duration::from_secs(30);

/// The jobs that run in the background, at most one of each kind. Dropping it cancels them.
#[derive(Default)]
pub struct JobRunner {
    pub wake: Arc<Notify>,
    compaction: Task<Result<bool, String>>,
    defrag: Task<Result<(), String>>,
    backup: Task<Result<BackupRecord, String>>,
    comparison: Task<Comparison>,
    upgrade_snapshot: UpgradeSnapshot,
    pub(super) drafting: Task<()>,
    pub draft: watch::Sender<Draft>,
}

#[derive(Default)]
struct UpgradeSnapshot {
    order: Option<SnapshotOrder>,
    task: Task<Result<String, String>>,
    ended: Option<(SnapshotState, Instant)>,
}

impl JobRunner {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { wake, ..Self::default() }
    }

    /// Wraps `work` so that it wakes the loop when it ends.
    fn waking<T, F: Future<Output = T>>(&self, work: F) -> impl Future<Output = T> + use<T, F> {
        let wake = self.wake.clone();
        async move {
            let outcome = work.await;
            wake.notify_one();
            outcome
        }
    }

    /// Moves the results of the maintenance jobs that have ended into `jobs`, for the planner.
    pub fn collect(&mut self, jobs: &mut Jobs) {
        self.compaction.collect_into(&mut jobs.compaction);
        self.defrag.collect_into(&mut jobs.defrag);
        self.backup.collect_into(&mut jobs.backup);
        self.comparison.collect_into(&mut jobs.comparison);
    }

    pub fn compact(&mut self, client: Client, revision: i64, snapshot: Option<Snapshot>) {
        self.compaction.start(self.waking(with_error_as_text(compact(client, revision, snapshot))));
    }

    pub fn defragment(&mut self, client: Client, data_dir: &Path) -> Result<()> {
        // An interrupted defragmentation leaves this copy. Before 3.2.29, 3.3.19 and 3.4.4 etcd defragments
        // into it, and so brings deleted keys back. None is at work on it: the member has just served a read.
        let copy = data_dir.join("member/snap/db.tmp");
        unless_absent(fs::remove_file(&copy)).with_context(|| format!("cannot remove {}", copy.display()))?;
        self.defrag.start(self.waking(async move {
            let began = Instant::now();
            client.defragment().await.map_err(|error| error.to_string())?;
            tracing::info!(target: JOURNAL, "the defragmentation took {:.1?}", began.elapsed());
            Ok(())
        }));
        Ok(())
    }

    pub fn compare(&mut self, clients: Vec<(MemberId, Client)>, voters: usize) {
        self.comparison.start(self.waking(async move { backup::compare(&clients, voters).await }));
    }

    pub fn back_up(&mut self, job: BackupJob, dialer: Dialer, spec: Backup, options: Options) {
        self.backup.start(self.waking(with_error_as_text(back_up(job, dialer, spec, options))));
    }

    pub fn snapshot_for_upgrade(&mut self, order: SnapshotOrder, snapshot: Snapshot) {
        self.upgrade_snapshot = UpgradeSnapshot { order: Some(order), ..UpgradeSnapshot::default() };
        self.upgrade_snapshot.task.start(self.waking(with_error_as_text(snapshot.save())));
    }

    /// The last order for a snapshot before an upgrade, and how far it has come.
    pub fn upgrade_snapshot(&mut self) -> Option<(SnapshotOrder, SnapshotState)> {
        let UpgradeSnapshot { order, task, ended } = &mut self.upgrade_snapshot;
        if let Some(outcome) = task.collect() {
            *ended = Some((outcome.map_or_else(SnapshotState::Failed, SnapshotState::Saved), Instant::now()));
        }
        let state = match ended {
            None if task.is_pending() => SnapshotState::Streaming,
            None => return None,
            Some((SnapshotState::Failed(_), at)) if at.elapsed() >= RETRY_SNAPSHOT_AFTER => return None,
            Some((state, _)) => state.clone(),
        };
        Some(((*order)?, state))
    }
}

async fn with_error_as_text<T>(work: impl Future<Output = Result<T>>) -> Result<T, String> {
    work.await.map_err(|error| format!("{error:#}"))
}

/// A snapshot that is to be saved on this node.
pub struct Snapshot {
    pub source: Client,
    /// About how many bytes it takes.
    pub size: u64,
    pub path: PathBuf,
}

impl Snapshot {
    /// Saves it, if the disk has room for twice its size, and returns where.
    async fn save(self) -> Result<String> {
        let Self { source, size, path } = &self;
        let folder = DataDir(path.parent().unwrap_or(path).into());
        // The member's own data may be on this disk, and must not find it full.
        room_for(&folder, size.saturating_mul(2))?;
        folder.create().with_context(|| format!("cannot create {}", folder.0.display()))?;
        backup::save_file(source, path).await?;
        Ok(path.display().to_string())
    }
}

/// Compacts to `revision`. If that loses history, it first saves the snapshot, and returns whether it did.
async fn compact(client: Client, revision: i64, snapshot: Option<Snapshot>) -> Result<bool> {
    let has_history = client.has_history_before(revision).await?;
    let mut has_saved = false;
    if has_history && let Some(snapshot) = snapshot {
        let path = snapshot.save().await.context("a snapshot must be saved first")?;
        tracing::info!(target: JOURNAL, "kept the history before revision {revision} in {path}");
        has_saved = true;
    }
    client.compact(revision).await?;
    Ok(has_saved)
}

/// Takes a scheduled backup, on a thread of its own.
/// Neither its decrypting nor a disk that hangs may hold up the loop and its lease.
async fn back_up(job: BackupJob, dialer: Dialer, spec: Backup, options: Options) -> Result<BackupRecord> {
    let Options { secrets_dir, node_name: node, .. } = options;
    let destination = spec.destination.clone();
    let take = move || {
        let location = spec.location()?;
        refuse_private_tmp(&location)?;
        let backup_store = BackupStore::open(&location, &Access::from_spec(&spec, &secrets_dir))?;
        block_on(async {
            job.protect_previous_backup(&backup_store).await?;
            job.run(&dialer, &backup_store, &Progress::hidden()).await
        })
    };
    let outcome = tokio::task::spawn_blocking(take).await.context("it crashed").flatten();
    let SavedBackup { location, snapshot, member, name, unpruned, .. } =
        outcome.with_context(|| format!("on {node}"))?;
    tracing::info!(target: JOURNAL, sha256 = snapshot.sha256, "saved {} from {member} to {location}", Bytes(snapshot.size));
    let (serial, time, size) = (name.serial, name.time, snapshot.size);
    Ok(BackupRecord { serial, time, node, destination, location, size, unpruned })
}

/// Refuses a destination in the `/tmp` of the warden's unit, which systemd deletes at every stop.
fn refuse_private_tmp(location: &Location) -> Result<()> {
    let Location::Path(path) = location else { return Ok(()) };
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let message = format!("{path} is private to the warden's unit, and vanishes with it");
    let fix = "choose a folder such as /var/backups/etcd";
    ensure!(!is_in_private_tmp(Path::new(path), &mounts), Problem::new(message, fix));
    Ok(())
}

fn is_in_private_tmp(path: &Path, mountinfo: &str) -> bool {
    let mounts = mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().zip(fields.next())
    });
    let nearest = mounts.filter(|(_, point)| path.starts_with(point)).max_by_key(|(_, point)| point.len());
    nearest.is_some_and(|(root, _)| root.contains("/systemd-private-"))
}

#[test]
fn a_units_private_tmp_is_told_from_the_hosts() {
    let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                  2 1 8:1 /var/tmp/systemd-private-1-etcd-warden.service-x/tmp /var/tmp rw - ext4 /dev/sda1 rw";
    let private = ["/var/tmp/etcd/", "/var/tmpest/", "/tmp/etcd/"]
        .map(|path| is_in_private_tmp(Path::new(path), mounts));
    assert_eq!(private, [true, false, false]);
}
