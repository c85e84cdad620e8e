//! Running a warden's jobs. Each may take minutes, so it goes on beside the loop and wakes it when it ends.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};

use super::draft::Drafter;
use super::inputs::Options;
use super::maintenance::{self, Snapshot};
use super::scheduled_backup;
use super::task::Task;
use crate::backup::{self, BackupJob};
use crate::etcd::{Client, Dialer};
use crate::model::{BackupRecord, Comparison, Draft, Jobs, MemberId, SnapshotOrder, SnapshotState};
use crate::spec::Backup;

/// How long a failed snapshot before an upgrade is shown, until it is tried again.
const RETRY_SNAPSHOT_AFTER: Duration = Duration::from_secs(30);

/// The jobs that run in the background, at most one of each kind. Dropping it cancels them.
#[derive(Default)]
pub struct JobRunner {
    wake: Arc<Notify>,
    compaction: Task<Result<bool, String>>,
    defrag: Task<Result<(), String>>,
    backup: Task<Result<BackupRecord, String>>,
    comparison: Task<Comparison>,
    upgrade_snapshot: UpgradeSnapshot,
    drafting: Task<()>,
    draft: watch::Sender<Draft>,
}

/// The snapshot before a minor upgrade.
#[derive(Default)]
struct UpgradeSnapshot {
    order: Option<SnapshotOrder>,
    task: Task<Result<String>>,
    ended: Option<(SnapshotState, Instant)>,
}

impl JobRunner {
    pub fn new(wake: Arc<Notify>) -> Self {
        Self { wake, ..Self::default() }
    }

    /// Cancels every job, and forgets every result.
    pub fn reset(&mut self) {
        *self = Self::new(self.wake.clone());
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
        self.compaction.start(self.waking(async move {
            maintenance::compact(client, revision, snapshot).await.map_err(|error| format!("{error:#}"))
        }));
    }

    /// Defragments this node's member, whose data directory is `data`.
    pub fn defragment(&mut self, client: Client, data: &Path) -> Result<()> {
        maintenance::remove_stale_copy(data)?;
        self.defrag.start(self.waking(maintenance::defragment(client)));
        Ok(())
    }

    pub fn compare(&mut self, clients: Vec<(MemberId, Client)>, voters: usize) {
        self.comparison.start(self.waking(async move { backup::compare(&clients, voters).await }));
    }

    pub fn back_up(&mut self, job: BackupJob, dialer: Dialer, spec: Backup, options: &Options) {
        let (secrets_dir, node) = (options.secrets_dir.clone(), options.node_name.clone());
        self.backup.start(self.waking(scheduled_backup::run(job, dialer, spec, secrets_dir, node)));
    }

    pub fn snapshot_for_upgrade(&mut self, order: SnapshotOrder, snapshot: Snapshot) {
        self.upgrade_snapshot = UpgradeSnapshot { order: Some(order), ..UpgradeSnapshot::default() };
        self.upgrade_snapshot.task.start(self.waking(async move { snapshot.save().await }));
    }

    /// The last order for a snapshot before an upgrade, and how far it has come.
    pub fn upgrade_snapshot(&mut self) -> Option<(SnapshotOrder, SnapshotState)> {
        let UpgradeSnapshot { order, task, ended } = &mut self.upgrade_snapshot;
        if let Some(outcome) = task.collect() {
            let state = outcome
                .map_or_else(|error| SnapshotState::Failed(format!("{error:#}")), SnapshotState::Saved);
            *ended = Some((state, Instant::now()));
        }
        let state = match ended {
            None if task.is_pending() => SnapshotState::Streaming,
            None => return None,
            Some((SnapshotState::Failed(_), at)) if at.elapsed() >= RETRY_SNAPSHOT_AFTER => return None,
            Some((state, _)) => state.clone(),
        };
        Some(((*order)?, state))
    }

    /// A function that shows the planner how far the draft has come.
    pub(super) fn draft_reporter(&self) -> Box<dyn Fn(Draft) + Send + Sync> {
        let (draft, wake) = (self.draft.clone(), self.wake.clone());
        Box::new(move |state| {
            draft.send_replace(state);
            wake.notify_one();
        })
    }

    pub(super) fn start_draft(&mut self, drafter: Drafter) {
        (drafter.report)(Draft::Working("looking for etcd and its tools"));
        self.drafting.start(drafter.run());
    }

    pub(super) fn fail_draft(&self, why: String) {
        self.draft.send_replace(Draft::Failed(why));
    }

    pub(super) async fn cancel_draft(&mut self) {
        self.drafting.cancel().await;
        self.draft.send_replace(Draft::None);
    }

    pub fn draft(&self) -> Draft {
        self.draft.borrow().clone()
    }
}
