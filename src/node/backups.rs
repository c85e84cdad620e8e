//! Running the backups: the scheduled ones, the node's own, the stream of deltas, and the drills.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use tokio::sync::{Notify, watch};

use super::drill::{self, Drill};
use super::inputs::Options;
use super::task::{Task, on_thread, waking, with_error_as_text};
use crate::JOURNAL;
use crate::backup::{self, Access, BackupJob, BackupStore, Identities, OwnBackups, Progress, SavedBackup};
use crate::etcd::{Client, Dialer};
use crate::model::{BackupRecord, ClusterId, DrillRecord, Job, Jobs, StreamOrder, StreamProgress};
use crate::problem::Problem;
use crate::spec::{Backup, Bytes, Location};

#[derive(Default)]
pub struct BackupRunner {
    wake: Arc<Notify>,
    scheduled: Task<Result<BackupRecord, String>>,
    local: Task<Result<(), String>>,
    stream: Task<Result<(), String>>,
    progress: watch::Sender<StreamProgress>,
    drill: Task<Option<DrillRecord>>,
    last_drill: Option<DrillRecord>,
    /// The private keys that came with the request in hand. They are in no step, since steps are logged.
    pub lent_identities: Identities,
}

impl BackupRunner {
    pub fn new(wake: Arc<Notify>, state_dir: &Path) -> Self {
        Self { wake, last_drill: drill::take_up(state_dir), ..Self::default() }
    }

    pub fn collect(&mut self, jobs: &mut Jobs) {
        self.scheduled.collect_into(&mut jobs.backup);
        let jobs = &mut jobs.backups;
        self.local.collect_into(&mut jobs.local);
        self.stream.collect_into(&mut jobs.stream);
        self.last_drill = self.drill.collect().flatten().or(self.last_drill.take());
        (jobs.progress, jobs.last_drill) = (self.progress.borrow().clone(), self.last_drill.clone());
        // A halt for a restore ends the stream with no step.
        if jobs.stream.is_running() && !self.stream.is_pending() {
            jobs.stream = Job::Idle;
        }
        if !self.drill.is_pending() {
            jobs.drill = Job::Idle;
        }
    }

    pub fn back_up(&mut self, job: BackupJob, dialer: Dialer, spec: Backup, options: Options) {
        let (Options { secrets_dir, node_name: node, .. }, progress) = (options, self.progress.clone());
        let destination = spec.destination.clone();
        let take = on_thread(async move || {
            let backup_store = open(&spec, &secrets_dir)?;
            job.protect_previous_backup(&backup_store).await?;
            let saved = job.run(&dialer, &backup_store, &Progress::hidden()).await?;
            let is_base = |from: &mut i64| job.begins_chain && *from <= saved.revision;
            progress.send_modify(|it| _ = it.needs_snapshot_from.take_if(is_base));
            Ok(saved)
        });
        let record = async move {
            let SavedBackup { location, snapshot, member, name, unpruned, .. } =
                take.await.with_context(|| format!("on {node}"))?;
            tracing::info!(target: JOURNAL, sha256 = snapshot.sha256, "saved {} from {member} to {location}", Bytes(snapshot.size));
            let (serial, time, size) = (name.serial, name.time, snapshot.size);
            Ok(BackupRecord { serial, time, node, destination, location, size, unpruned })
        };
        self.scheduled.start(waking(&self.wake, with_error_as_text(record)));
    }

    pub fn back_up_locally(&mut self, job: BackupJob, dialer: Dialer, state_dir: &Path) {
        let own = OwnBackups::in_state_dir(state_dir);
        let take = on_thread(async move || {
            job.run(&dialer, &BackupStore::open(&own.location(), &Access::from_env())?, &Progress::hidden())
                .await?;
            own.prune(job.order.cluster_id, u64::MAX).await
        });
        self.local.start(waking(&self.wake, with_error_as_text(take)));
    }

    pub fn prune_locally(&mut self, cluster: ClusterId, room: u64, state_dir: &Path) {
        let own = OwnBackups::in_state_dir(state_dir);
        let prune = on_thread(async move || own.prune(cluster, room).await);
        self.local.start(waking(&self.wake, with_error_as_text(prune)));
    }

    pub fn stream(
        &mut self,
        order: StreamOrder,
        last_backup: u64,
        dialer: Dialer,
        url: String,
        secrets_dir: PathBuf,
    ) {
        let progress = self.progress.clone();
        let stream = on_thread(async move || {
            let run = async {
                let backup_store = open(&order.backup, &secrets_dir)?;
                backup::stream(
                    &order,
                    last_backup,
                    Client::new(&dialer, &url).await?,
                    &backup_store,
                    &progress,
                )
                .await
            };
            run.await.inspect_err(|error| {
                progress.send_modify(|it| {
                    it.unsaved_since.get_or_insert_with(Timestamp::now);
                    it.failure.get_or_insert_with(|| format!("{error:#}"));
                });
            })
        });
        self.stream.start(waking(&self.wake, with_error_as_text(stream)));
    }

    pub fn stop_stream(&mut self) {
        (self.stream, self.progress) = Default::default();
    }

    pub(super) fn drill(&mut self, drill: Drill) {
        self.drill.start(waking(&self.wake, async { on_thread(async || Ok(drill.run().await)).await.ok() }));
    }
}

/// Opens the spec's destination.
pub(super) fn open(spec: &Backup, secrets_dir: &Path) -> Result<BackupStore> {
    let location = spec.location()?;
    refuse_private_tmp(&location)?;
    BackupStore::open(&location, &Access::from_spec(spec, secrets_dir))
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
