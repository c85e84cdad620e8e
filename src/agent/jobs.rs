//! Carrying out maintenance steps. Their calls may take minutes, so each runs beside the loop and wakes it
//! when it ends.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::execute::Failure;
use super::task::Task;
use super::warden::Warden;
use super::{JOURNAL, rollout, scheduled_backup};
use crate::backup::{self, BackupJob};
use crate::etcd::{Client, DataDir};
use crate::fs::unless_absent;
use crate::model::{
    BackupOrder, BackupRecord, Comparison, HashCheck, Jobs, MaintenanceStep, MemberId, PeerStatus,
};

/// Where the snapshot from before a compaction goes, in the state or the data directory.
/// Each replaces the last, which bounds the room that they take.
const SNAPSHOT: &str = "compaction/before.db";

/// The maintenance jobs that run in the background, at most one of each kind.
#[derive(Default)]
pub struct JobRunner {
    compaction: Task<Result<bool, String>>,
    defrag: Task<Result<(), String>>,
    backup: Task<Result<BackupRecord, String>>,
    comparison: Task<Comparison>,
    peers: Task<Vec<PeerStatus>>,
    peer_statuses: Vec<PeerStatus>,
}

impl JobRunner {
    /// Moves the results of the jobs that have ended into `jobs`, for the planner.
    pub fn collect(&mut self, jobs: &mut Jobs) {
        self.compaction.collect_into(&mut jobs.compaction);
        self.defrag.collect_into(&mut jobs.defrag);
        self.backup.collect_into(&mut jobs.backup);
        self.comparison.collect_into(&mut jobs.comparison);
    }

    /// Returns the last peer statuses, and asks for new ones in the background. Those do not wake the loop.
    pub fn ask_peers(
        &mut self,
        next: impl Future<Output = Vec<PeerStatus>> + Send + 'static,
    ) -> Vec<PeerStatus> {
        if let Some(answers) = self.peers.collect() {
            self.peer_statuses = answers;
        }
        if !self.peers.is_pending() {
            self.peers.start(next);
        }
        self.peer_statuses.clone()
    }

    pub fn forget_peer_statuses(&mut self) {
        (self.peers, self.peer_statuses) = Default::default();
    }
}

impl Warden {
    pub async fn maintain(&mut self, step: &MaintenanceStep) -> Result<(), Failure> {
        let handle = &self.handle;
        match step {
            &MaintenanceStep::Compact { member, revision, snapshot_of } => {
                let (client, mut snapshot) = (self.client_of(member).await?, None);
                if let Some(id) = snapshot_of {
                    let probe =
                        self.world.cluster_view.any().and_then(|view| view.member(id)?.probe.as_ref().ok());
                    let size = probe.map_or(0, |it| it.db_size);
                    // The state directory may be on a small root disk.
                    let (state, data) = (DataDir(self.state.path().into()), &self.host.data);
                    let roomier =
                        if state.free_space().ok() >= data.free_space().ok() { &state } else { data };
                    let path = roomier.0.join(SNAPSHOT);
                    snapshot = Some(Snapshot { source: self.client_of(id).await?, size, path });
                }
                self.job_runner.compaction.start(handle.wake_after(async move {
                    compact(client, revision, snapshot).await.map_err(|error| format!("{error:#}"))
                }));
            }
            MaintenanceStep::Defragment(member) => {
                let client = self.client_of(*member).await?;
                self.require_fresh_evidence()?;
                remove_stale_copy(&self.host.data.0)?;
                self.job_runner.defrag.start(handle.wake_after(defragment(client)));
            }
            MaintenanceStep::HoldBack(_) => {}
            MaintenanceStep::Disarm { via, alarm, then } => {
                self.require_fresh_evidence()?;
                self.client_of(*via).await?.disarm(alarm.into()).await?;
                self.world.jobs.begin(step);
                return self.commit(then).await;
            }
            MaintenanceStep::Compare(HashCheck { members, voters }) => {
                let (mut clients, voters) = (vec![], *voters);
                for id in members {
                    clients.push((*id, self.client_of(*id).await?));
                }
                self.job_runner
                    .comparison
                    .start(handle.wake_after(async move { backup::compare(&clients, voters).await }));
            }
            MaintenanceStep::BackUp(order) => {
                let spec = self
                    .world
                    .spec()
                    .and_then(|spec| spec.backup.clone())
                    .context("the spec has no backup")?;
                let (backup_job, dialer) =
                    (self.backup_job(order.clone(), true), self.observer.pool.dialer().clone());
                let (node, secrets_dir) = (self.options.node_name.clone(), self.options.secrets_dir.clone());
                self.job_runner.backup.start(handle.wake_after(scheduled_backup::run(
                    backup_job,
                    dialer,
                    spec,
                    secrets_dir,
                    node,
                )));
            }
        }
        self.world.jobs.begin(step);
        Ok(())
    }

    pub fn backup_job(&self, order: BackupOrder, scheduled: bool) -> BackupJob {
        let spools = vec![self.state.path().into(), self.host.data.0.clone()];
        BackupJob { order, routes: self.observation.routes.clone().into_iter().collect(), scheduled, spools }
    }

    pub async fn client_of(&self, member: MemberId) -> Result<Client, Failure> {
        let url = self.observation.routes.get(&member).context("the member to ask has not answered")?;
        Ok(self.observer.pool.client(url).await?)
    }
}

struct Snapshot {
    source: Client,
    size: u64,
    path: PathBuf,
}

/// Compacts to `revision`, and returns whether it first saved the snapshot.
/// It saves none if there is no earlier history to lose.
async fn compact(client: Client, revision: i64, snapshot: Option<Snapshot>) -> Result<bool> {
    let has_history = client.has_history_before(revision).await?;
    let snapshot = snapshot.filter(|_| has_history);
    if let Some(Snapshot { source, size, path }) = &snapshot {
        let path =
            rollout::save(source, path.clone(), *size).await.context("a snapshot must be saved first")?;
        tracing::info!(target: JOURNAL, "kept the history before revision {revision} in {path}");
    }
    client.compact(revision).await?;
    Ok(snapshot.is_some())
}

/// Deletes the copy of the database that an interrupted defragmentation has left.
/// Before 3.2.29, 3.3.19 and 3.4.4 etcd defragments into that copy, and so brings deleted keys back. No
/// defragmentation is at work on it: the member has just served a read.
fn remove_stale_copy(data: &Path) -> Result<()> {
    let copy = data.join("member/snap/db.tmp");
    unless_absent(std::fs::remove_file(&copy)).with_context(|| format!("cannot remove {}", copy.display()))
}

async fn defragment(client: Client) -> Result<(), String> {
    let began = Instant::now();
    let outcome = client.defragment().await.map_err(|error| error.to_string());
    if outcome.is_ok() {
        tracing::info!(target: JOURNAL, "the defragmentation took {:.1?}", began.elapsed());
    }
    outcome
}
