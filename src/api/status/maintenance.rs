//! The database's own state in `status`: backups, defragmentation, alarms and divergence.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{BackupRecord, Cluster, DefragRequest, MemberId};
use crate::plan::maintenance;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceStatus {
    /// The newest scheduled backup.
    pub last_backup: Option<BackupRecord>,
    pub backup_failing: bool,
    pub backup_interval_seconds: Option<u64>,
    /// The spec's quota, unless the spec switches it off.
    pub quota_bytes: Option<u64>,
    /// `NOSPACE` or `CORRUPT`.
    pub alarm: Option<String>,
    /// The members whose data differs from the majority's.
    pub outvoted: Vec<MemberId>,
    /// Whether the members hold different data, even if no majority agrees.
    pub diverged: bool,
    /// The members that a `defrag` command has yet to reach.
    pub defrag_pending: Vec<MemberId>,
    /// The members that it failed on, and why.
    pub defrag_failed: BTreeMap<MemberId, String>,
}

impl MaintenanceStatus {
    pub fn new(cluster: Cluster) -> Self {
        let (recorded, jobs, divergence) =
            (&cluster.state.maintenance, &cluster.world.jobs, maintenance::divergence(cluster));
        let mut status = Self {
            last_backup: jobs.last_backup.as_ref().map(|last| last.record.clone()),
            backup_failing: cluster.spec.backup.is_some()
                && (recorded.backup_failure.is_some() || jobs.backup.outcome().is_some_and(Result::is_err)),
            backup_interval_seconds: cluster.spec.backup.as_ref().map(|backup| backup.interval().as_secs()),
            quota_bytes: Some(cluster.spec.quota()).filter(|quota| *quota < u64::MAX),
            alarm: cluster.view.alarm().map(|alarm| alarm.to_string()),
            diverged: divergence.split || !divergence.outvoted.is_empty(),
            outvoted: divergence.outvoted.into_iter().collect(),
            ..Self::default()
        };
        for (id, request) in recorded.defrag.iter().filter(|(id, _)| cluster.view.member(**id).is_some()) {
            match request {
                DefragRequest::Asked { .. } => status.defrag_pending.push(*id),
                DefragRequest::Failed(why) => _ = status.defrag_failed.insert(*id, why.clone()),
            }
        }
        status
    }
}
