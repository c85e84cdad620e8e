//! What `backup` or `doctor` learns from the warden.
//! The command does the work itself, so that it writes where the operator can, with the operator's
//! environment, and outside the warden's sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::control::Reply;
use super::warden::Warden;
use crate::backup::{BackupJob, Lineage};
use crate::plan::{maintenance, request};
use crate::spec::{Backup, SecretNames, Spec};

/// The warden's settings and its knowledge of the cluster, for a command that does its own work.
#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub backup: Option<Backup>,
    pub secrets_dir: PathBuf,
    pub secrets: Option<SecretNames>,
    /// This node's copy of the last good certificates.
    pub tls_dir: PathBuf,
    #[serde(rename = "errand")]
    pub backup_job: Option<BackupJob>,
    #[serde(default)]
    pub spec: Option<Spec>,
    /// The warden's `PATH`, which under systemd is not the operator's.
    #[serde(default)]
    pub path: Option<String>,
    #[serde(default)]
    pub lineage: Lineage,
}

impl Warden {
    /// Answers a request for a [`Briefing`]. It needs quorum only if a backup job is asked for.
    pub fn brief(&self, with_backup_job: bool) -> Reply {
        let order =
            with_backup_job.then(|| request::cluster(&self.world).and_then(maintenance::order_backup));
        match order.transpose() {
            Err(wait) => Reply::Blocked(wait.explained()),
            Ok(order) => Reply::Briefing(Box::new(Briefing {
                backup: self.world.spec().and_then(|spec| spec.backup.clone()),
                secrets_dir: self.options.secrets_dir.clone(),
                secrets: self.world.spec().and_then(|spec| spec.secrets()),
                tls_dir: self.host.tls_dir.clone(),
                spec: self.world.spec().cloned(),
                path: std::env::var("PATH").ok(),
                backup_job: order.map(|order| self.backup_job(order, false)),
                lineage: self.lineage(),
            })),
        }
    }

    /// The cluster's identity, epoch and last backup, as far as this warden knows them.
    fn lineage(&self) -> Lineage {
        let (world, known) = (&self.world, self.world.node_state.cluster.as_ref());
        // A warden that has started with no quorum has only its member's copy of the cluster state.
        let own_view =
            world.cluster_view.any().filter(|view| known.is_some_and(|known| known.id == view.cluster));
        let recorded = own_view
            .and_then(|view| view.records.as_ref().ok()?.state.as_ref()?.maintenance.last_backup.as_ref());
        let seen = world.jobs.last_backup.as_ref().map(|last| &last.record);
        Lineage {
            name: world.cluster_name().map(String::from),
            id: known.map(|known| known.id),
            epoch: world.epoch().cloned().unwrap_or_default(),
            last_backup: recorded.into_iter().chain(seen).max_by_key(|record| record.serial).cloned(),
        }
    }
}
