//! Compacting a history that nobody else does, before it fills the quota.
//!
//! The coordinator compacts up to a [`CompactionMark`] once half of the room left at that mark is gone.
//! An API server keeps ten minutes at most, so it gets there first unless the quota is only minutes away.
//! The file does not shrink, but etcd writes to the freed pages instead of growing it.

use std::time::Duration;

use super::{divergence, step};
use crate::model::{Cluster, CompactionMark, Jobs, MaintenanceStep, MaintenanceWait, MemberId};
use crate::plan::Decision;

/// How often to compact before etcd 3.4, which tells only the file's size.
/// That grows again only when the freed pages are used up.
const PERIOD_WITHOUT_SIZE_IN_USE: Duration = Duration::from_mins(30);
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub fn when_due(cluster: Cluster) -> Decision {
    let Jobs { mark, compaction, .. } = &cluster.world.jobs;
    if !cluster.is_coordinator() || cluster.spec.paused || compaction.is_running() {
        return None;
    }
    let (mark, now) = (mark.as_ref()?, CompactionMark::present(cluster)?);
    let quota = cluster.spec.quota();
    // With no alarm, members whose files are beyond the spec's quota run with another, which is not known.
    if now.size >= quota {
        return None;
    }
    let is_filling = now.used >= mark.used.midpoint(quota) || now.size >= mark.size.midpoint(quota);
    let lacks_size_in_use = cluster.view.probes().all(|probe| probe.db_in_use.is_none());
    let is_old = lacks_size_in_use && mark.age >= PERIOD_WITHOUT_SIZE_IN_USE;
    if now.revision <= mark.revision || !(is_filling || is_old) {
        return None;
    }
    let member = source(cluster)?;
    Some(match compaction.outcome() {
        Some(Err(why)) if !compaction.rest_left(RETRY_AFTER).is_zero() => {
            Err(MaintenanceWait::ChoreFailed { act: "compact", name: "the history".into(), why: why.clone() }
                .into())
        }
        _ => step(MaintenanceStep::Compact { member, revision: mark.revision, snapshot_of: Some(member) }),
    })
}

/// The member that gives the snapshot: one that agrees with the majority, and at best this node's own.
pub fn source(cluster: Cluster) -> Option<MemberId> {
    let outvoted = divergence(cluster).outvoted;
    let healthy = cluster.view.healthy_voters();
    Some(healthy.min_by_key(|it| (outvoted.contains(&it.id), !cluster.is_own(it), cluster.leads(it)))?.id)
}
