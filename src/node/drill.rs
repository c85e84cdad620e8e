//! A drill: restoring the newest backup into a scratch etcd on loopback, and comparing that with the cluster.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::backups::open;
use super::preflight::room_for;
use super::systems::Systems;
use super::work_dir::WorkDir;
use crate::JOURNAL;
use crate::backup::{
    self, Access, Agreement, BackupStore, Base, Difference, Identities, Lineage, OwnBackups, Progress, Target,
};
use crate::etcd::mvcc::Backend;
use crate::etcd::{self, Bootstrap, Client, DataDir, Dialer};
use crate::fs::write_atomically;
use crate::model::{DrillOrder, DrillRecord, Settings, Site, Verdict};
use crate::spec::{Bytes, Span, Spec};

/// The last drill's record, and the work directory, in the state directory.
const RECORD: &str = "drill.json";
const WORK_DIR: &str = "drill";
const DATA: &str = "data";
const LOWEST_PRIORITY: i32 = 19;

pub struct Drill {
    order: DrillOrder,
    lineage: Lineage,
    identities: Identities,
    /// How to reach the member to compare with.
    live: (Dialer, String),
    work_dir: WorkDir,
    state_dir: PathBuf,
    secrets_dir: PathBuf,
    node: String,
}

/// What a drill has proved.
struct Proof {
    message: String,
    /// How long the restore took. `None` if there was no key.
    restored: Option<Duration>,
}

/// Marks an error that says nothing about the backup.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Obstacle(anyhow::Error);

/// Clears away what a killed drill has left, and returns the last one's record. A damaged one is as good as none.
pub(super) fn take_up(state_dir: &Path) -> Option<DrillRecord> {
    fs::remove_dir_all(state_dir.join(WORK_DIR)).ok();
    serde_json::from_slice(&fs::read(state_dir.join(RECORD)).ok()?).ok()
}

/// `None` in a sandbox that hides it.
fn available_memory() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = info.lines().find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    kilobytes.trim().parse::<u64>().ok()?.checked_mul(1024)
}

impl Systems {
    pub fn start_drill(
        &mut self,
        order: DrillOrder,
        url: String,
        (site, spec): (&Site, &Spec),
        lineage: Lineage,
    ) {
        let (dialer, state_dir) = (&self.connections.pool.dialer, self.state.path());
        // The certificates name the node's address, which is therefore still the one to verify.
        let site = Site {
            ip: if site.ip.is_loopback() { site.ip } else { Ipv4Addr::LOCALHOST.into() },
            ..site.clone()
        };
        let mut one_off = self.host.runtime.one_off();
        one_off.in_background();
        let work_dir = WorkDir {
            dir: state_dir.join(WORK_DIR),
            one_off,
            dialer: dialer.clone().via(site.ip),
            config: self.host.config("drill", &Settings::new(&site, order.version, spec), Bootstrap::Sealed),
            site,
        };
        let drill = Drill {
            identities: std::mem::take(&mut self.jobs.backups.lent_identities),
            live: (dialer.clone(), url),
            state_dir: state_dir.into(),
            secrets_dir: self.options.secrets_dir.clone(),
            node: self.options.node_name.clone(),
            order,
            lineage,
            work_dir,
        };
        self.jobs.backups.drill(drill);
    }
}

impl Drill {
    /// Runs it, and lowers the priority of the calling thread for good.
    pub(super) async fn run(mut self) -> DrillRecord {
        // On Linux this is the thread's alone, and its children's. The priority on the disk follows it.
        rustix::process::setpriority_process(None, LOWEST_PRIORITY).ok();
        let outcome = self.prove().await;
        fs::remove_dir_all(&self.work_dir.dir).ok();
        let (result, message, restored) = match outcome {
            Ok(Proof { message, restored: None }) => (Verdict::Intact, message, None),
            Ok(Proof { message, restored }) => (Verdict::Passed, message, restored),
            Err(error) if error.is::<Obstacle>() => (Verdict::Skipped, format!("{error:#}"), None),
            Err(error) => (Verdict::Failed, format!("{error:#}"), None),
        };
        tracing::info!(target: JOURNAL, "drill {result}: {message}");
        let record = DrillRecord {
            cluster_id: self.order.cluster_id,
            node: self.node,
            time: Timestamp::now(),
            destination: self.order.backup.map(|backup| backup.destination),
            result,
            message,
            restore_milliseconds: restored.map(|took| took.as_millis() as u64),
            after: self.order.after,
            spared: self.order.spared.after(result, self.order.after),
        };
        // Without the file the next run of the warden only drills early.
        let json = serde_json::to_vec(&record).unwrap_or_default();
        write_atomically(&self.state_dir.join(RECORD), &json, 0o600).ok();
        record
    }

    fn prepare(&mut self) -> Result<BackupStore> {
        let dir = DataDir(self.work_dir.dir.clone());
        room_for(&dir, self.order.needs)?;
        let memory = self.order.needs_memory;
        ensure!(
            available_memory().is_none_or(|free| free >= memory),
            "this node has less than {} of memory to spare",
            Bytes(memory)
        );
        dir.create().with_context(|| format!("cannot create {}", dir.0.display()))?;
        let Some(spec) = &self.order.backup else {
            return BackupStore::open(
                &OwnBackups::in_state_dir(&self.state_dir).location(),
                &Access::from_env(),
            );
        };
        let identities = std::mem::take(&mut self.identities).or_spec(spec, &self.secrets_dir)?;
        Ok(open(spec, &self.secrets_dir)?.with_identities(identities))
    }

    async fn prove(&mut self) -> Result<Proof> {
        let (backup_store, began) = (self.prepare().map_err(Obstacle)?, Instant::now());
        let base = Base::find(&backup_store, &self.lineage, Target::Newest).await?;
        let location = base.location();
        let newest = self.order.after;
        ensure!(
            base.serial().is_none_or(|serial| serial >= newest),
            "backup {newest} is gone, and the newest there is {location}"
        );
        if base.is_locked() {
            let message = format!(
                "{location} and its {} deltas are whole, in order and as they were written; with no private key \
                 here, nothing shows that they can be decrypted, or restored",
                base.audit().await?
            );
            return Ok(Proof { message, restored: None });
        }
        let snapshot = self.work_dir.dir.join("snapshot.db");
        base.copy(&snapshot, &Progress::hidden()).await?;
        let revision = Backend::open(&snapshot)?.revision()?;
        etcd::plant_snapshot(&snapshot, true, &DataDir(self.work_dir.dir.join(DATA)))?;
        let founding = Bootstrap::Found { token: format!("drill-{}", fastrand::u64(..)) };
        let mut served = self.work_dir.serve(DATA, founding.clone()).await;
        if let Some(newer) =
            served.as_ref().err().and_then(|it| etcd::unsupported_storage(&format!("{it:#}")))
        {
            let found = self.work_dir.one_off.version(Some(newer)).await;
            let found = found
                .with_context(|| format!("{location} is from before a downgrade, and needs etcd {newer}"));
            self.work_dir.config.version = found.map_err(Obstacle)?;
            served = self.work_dir.serve(DATA, founding).await;
        }
        let (mut etcd, restored) = served.with_context(|| format!("cannot restore {location}"))?;
        let took = began.elapsed();
        let live = Client::new(&self.live.0, &self.live.1).await?;
        let agreement = backup::compare_keys(&restored, &live, revision).await;
        drop(restored);
        etcd.stop().await.map_err(Obstacle)?;
        let proved = match agreement {
            Ok(Agreement { keys, is_complete: true }) => {
                format!("its {keys} keys are as the cluster had them")
            }
            Ok(Agreement { keys, is_complete: false }) => {
                format!(
                    "the cluster has compacted that revision, and the {keys} keys that it has not changed since agree"
                )
            }
            Err(error) if error.is::<Difference>() => return Err(error.context(location)),
            Err(error) => return Err(Obstacle(error).into()),
        };
        let message = format!("restored {location} to revision {revision} in {}; {proved}", Span(took));
        Ok(Proof { message, restored: Some(took) })
    }
}
