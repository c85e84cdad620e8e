//! Running a warden's jobs. Each may take minutes, so it goes on beside the loop and wakes it when it ends.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{Notify, watch};

use super::backups::BackupRunner;
use super::preflight::room_for;
use super::task::{Task, waking, with_error_as_text};
use crate::JOURNAL;
use crate::backup;
use crate::etcd::{Client, DataDir};
use crate::fs::unless_absent;
use crate::model::{Comparison, Draft, Jobs, MemberId, SnapshotOrder, SnapshotState};

/// How long a failed snapshot before an upgrade is shown, until it is tried again.
const RETRY_SNAPSHOT_AFTER: Duration = Duration::from_secs(30);

/// The jobs that run in the background, at most one of each kind. Dropping it cancels them.
#[derive(Default)]
pub struct JobRunner {
    pub wake: Arc<Notify>,
    compaction: Task<Result<bool, String>>,
    defrag: Task<Result<(), String>>,
    pub backups: BackupRunner,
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
    pub fn new(wake: Arc<Notify>, state_dir: &Path) -> Self {
        Self { backups: BackupRunner::new(wake.clone(), state_dir), wake, ..Self::default() }
    }

    /// Moves the results of the maintenance jobs that have ended into `jobs`, for the planner.
    pub fn collect(&mut self, jobs: &mut Jobs) {
        self.compaction.collect_into(&mut jobs.compaction);
        self.defrag.collect_into(&mut jobs.defrag);
        self.backups.collect(jobs);
        self.comparison.collect_into(&mut jobs.comparison);
    }

    pub fn compact(&mut self, client: Client, revision: i64, snapshot: Option<Snapshot>) {
        self.compaction.start(waking(&self.wake, with_error_as_text(compact(client, revision, snapshot))));
    }

    pub fn defragment(&mut self, client: Client, data_dir: &Path) -> Result<()> {
        // An interrupted defragmentation leaves this copy. Before 3.2.29, 3.3.19 and 3.4.4 etcd defragments
        // into it, and so brings deleted keys back. None is at work on it: the member has just served a read.
        let copy = data_dir.join("member/snap/db.tmp");
        unless_absent(fs::remove_file(&copy)).with_context(|| format!("cannot remove {}", copy.display()))?;
        self.defrag.start(waking(&self.wake, async move {
            let began = Instant::now();
            client.defragment().await.map_err(|error| error.to_string())?;
            tracing::info!(target: JOURNAL, "the defragmentation took {:.1?}", began.elapsed());
            Ok(())
        }));
        Ok(())
    }

    pub fn compare(&mut self, clients: Vec<(MemberId, Client)>, voters: usize) {
        self.comparison.start(waking(&self.wake, async move { backup::compare(&clients, voters).await }));
    }

    pub fn snapshot_for_upgrade(&mut self, order: SnapshotOrder, snapshot: Snapshot) {
        self.upgrade_snapshot = UpgradeSnapshot { order: Some(order), ..UpgradeSnapshot::default() };
        self.upgrade_snapshot.task.start(waking(&self.wake, with_error_as_text(snapshot.save())));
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
