//! Carrying out `EtcdBackup` and `EtcdRestore` resources, beside the loop and through its handle, as the
//! `backup save` and `restore` commands do. `plan::resources` decides.

mod backup;
mod link;
mod restore;

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

pub use self::link::Link;
use crate::model::resources::{EtcdBackup, EtcdRestore, Surroundings};
use crate::model::{ClusterId, EpochId};
use crate::node::Task;
use crate::plan::resources::{self as plan, Due};

/// The time between rounds while there is a resource. It bounds the rate of writes.
const PACE: Duration = Duration::from_millis(500);
/// How many rounds fail before that is logged. A write may lose a race or meet an election.
const QUIET_FAILURES: u32 = 5;

/// The work under way, which goes on if this warden ceases to coordinate.
struct Worker {
    link: Link,
    backup: Task<()>,
    /// The UID of the resource that `backup` is for.
    backing_up: String,
    restore: Task<()>,
    epoch: Option<(ClusterId, EpochId)>,
}

/// Never returns. Only the coordinator watches the resources.
pub async fn serve(link: Link) {
    let (backup, restore) = Default::default();
    let mut worker = Worker { link: link.clone(), backup, backing_up: String::new(), restore, epoch: None };
    if let Some(attempt) = restore::left_behind(&link) {
        worker.restore.start(restore::resume(link.clone(), attempt));
    }
    loop {
        link.until_coordinating(true).await;
        let (backups, restores) = Default::default();
        tokio::select! {
            () = link.until_coordinating(false) => {}
            () = link.backups.follow(&backups) => {}
            () = link.restores.follow(&restores) => {}
            () = worker.tend(backups.subscribe(), restores.subscribe()) => {}
        }
    }
}

impl Worker {
    async fn tend(
        &mut self,
        mut backups: watch::Receiver<Vec<EtcdBackup>>,
        mut restores: watch::Receiver<Vec<EtcdRestore>>,
    ) {
        let mut failures = 0_u32;
        loop {
            tokio::select! {
                () = until_any(&mut backups) => {}
                () = until_any(&mut restores) => {}
            }
            tokio::time::sleep(PACE * 2_u32.pow(failures.min(6))).await;
            let Some(at) = self.link.surroundings() else { continue };
            let (backups, restores) = (backups.borrow().clone(), restores.borrow().clone());
            let for_restores = self.tend_restores(&restores, &at).await;
            let outcome = self.tend_backups(backups, &restores, &at).await.and(for_restores);
            failures = if outcome.is_ok() { 0 } else { failures.saturating_add(1) };
            if let (Err(error), QUIET_FAILURES) = (outcome, failures) {
                tracing::warn!("Kubernetes: {error:#}");
            }
        }
    }

    async fn tend_restores(&mut self, restores: &[EtcdRestore], at: &Surroundings) -> Result<()> {
        self.restore.collect();
        if self.restore.is_pending() || restores.is_empty() {
            return Ok(());
        }
        let (epoch, mut outcome) = (self.epoch_of(at.cluster).await?, Ok(()));
        for object in restores {
            match plan::restore::decide(object, epoch, at) {
                Due::Nothing => {}
                Due::Write(status) => {
                    outcome = self.link.restores.write_status(object, &status).await.and(outcome)
                }
                Due::Begin(status, place) => {
                    let attempt = restore::claim(&self.link, object, &status).await?;
                    let confirmed = (at.cluster, plan::restore::confirmation(object, at.cluster));
                    self.restore.start(restore::carry_out(self.link.clone(), attempt, place, confirmed));
                    break;
                }
            }
        }
        outcome
    }

    async fn epoch_of(&mut self, cluster: ClusterId) -> Result<EpochId> {
        if let Some((_, epoch)) = self.epoch.filter(|(known, _)| *known == cluster) {
            return Ok(epoch);
        }
        let lineage = self.link.briefing(false).await?.lineage;
        anyhow::ensure!(lineage.id == Some(cluster), "the cluster is being replaced");
        Ok(self.epoch.insert((cluster, lineage.epoch.id)).1)
    }

    /// Takes one backup at a time, the one that has waited longest first. Every status is written before a
    /// snapshot begins, so that the snapshot holds none that would pass for new.
    async fn tend_backups(
        &mut self,
        mut backups: Vec<EtcdBackup>,
        restores: &[EtcdRestore],
        at: &Surroundings,
    ) -> Result<()> {
        self.backup.collect();
        backups.retain(|object| !(self.backup.is_pending() && object.uid == self.backing_up));
        backups.sort_by_key(|object| object.status.last_attempt_date);
        let (api, mut next, mut outcome) = (&self.link.backups, None, Ok(()));
        for object in &backups {
            if plan::backup::is_held_by_finalizer(object, at) {
                outcome = api.remove_finalizer(object, plan::backup::FINALIZER).await.and(outcome);
            }
            match plan::backup::decide(object, restores, at) {
                Due::Nothing => {}
                Due::Write(status) => outcome = api.write_status(object, &status).await.and(outcome),
                Due::Begin(status, work) => _ = next.get_or_insert((object, status, work)),
            }
        }
        if let Some((object, status, work)) = next.filter(|_| !self.backup.is_pending()) {
            api.write_status(object, &status).await?;
            self.backing_up.clone_from(&object.uid);
            self.backup.start(backup::carry_out(self.link.clone(), object.clone(), work));
        }
        outcome
    }
}

async fn until_any<T>(all: &mut watch::Receiver<Vec<T>>) {
    all.wait_for(|all| !all.is_empty()).await.ok();
}
