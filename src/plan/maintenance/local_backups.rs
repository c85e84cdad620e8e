//! The backups that each member's node keeps of its own, and the room that they may take.

use std::time::Duration;

use super::{drill, order_backup, step};
use crate::model::{BackupOrder, Cluster, LocalBackups, MaintenanceStep, Member, Probe};
use crate::plan::Decision;
use crate::problem::Problem;
use crate::spec::Bytes;

const INTERVAL: Duration = Duration::from_hours(1);
const RETRY_AFTER: Duration = Duration::from_mins(1);
/// How long a member is healthy before its first backup. Each next member waits a turn longer.
const SETTLING: Duration = Duration::from_secs(10);
const TURN: Duration = Duration::from_secs(4);
/// The same while the membership changes. A change that is stuck must not stop the backups.
const SETTLING_IN_AN_OPERATION: Duration = Duration::from_mins(10);
/// They take no more than the disk's size divided by this.
const SHARE: u64 = 10;
/// What stays free on any disk: etcd keeps up to five segments of its log, and prepares the next.
const LEFT_FREE: u64 = 512 << 20;

pub fn when_due(cluster: Cluster) -> Decision {
    let jobs = &cluster.world.jobs.backups;
    let (on_disk, id) = (jobs.on_disk?, cluster.view.cluster);
    let has_failed = jobs.local.outcome().is_some_and(Result::is_err);
    if jobs.local.is_running() || (has_failed && !jobs.local.rest_left(RETRY_AFTER).is_zero()) {
        return None;
    }
    let due = due(cluster, on_disk).filter(|(_, probe)| has_room_for_one(cluster, on_disk, probe.db_size));
    let room = match due {
        // The newest stays until the next is complete.
        Some((_, probe)) => {
            allowance(cluster, on_disk).saturating_sub(probe.db_size).max(newest_size(on_disk))
        }
        None => allowance(cluster, on_disk),
    };
    if on_disk.held > room {
        return Some(step(MaintenanceStep::PruneLocalBackups { cluster: id, room }));
    }
    let (own, _) = due?;
    // The members' hashes are compared in their own time, and each node would ask all of them.
    let (sources, hash_check, after) = (vec![(own.id, own.label())], None, 0);
    Some(step(MaintenanceStep::BackUpLocally(BackupOrder {
        sources,
        hash_check,
        after,
        ..order_backup(cluster).ok()?
    })))
}

/// This node's member, if its backup is due. One whose data has not changed needs none.
fn due<'a>(cluster: Cluster<'a>, on_disk: LocalBackups) -> Option<(&'a Member, &'a Probe)> {
    let own = cluster
        .own_member()
        .filter(|own| !cluster.is_outvoted(own.id) && cluster.state.hold_on(own.id).is_none())?;
    let probe = own.probe.as_ref().ok()?;
    let settling = match cluster.state.operation {
        Some(_) => SETTLING_IN_AN_OPERATION,
        None => SETTLING + TURN * place(cluster, own),
    };
    let is_wanted = on_disk.newest.is_none_or(|newest| {
        let has_failed_drill =
            drill::own(cluster).is_some_and(|it| drill::wants_backup_after(it, newest.serial));
        has_failed_drill
            || (newest.revision != probe.revision && cluster.world.age_of(newest.time) >= INTERVAL)
    });
    let is_settled = cluster.world.jobs.backups.healthy_for? >= settling;
    (cluster.spec.has_local_backups() && is_wanted && is_settled).then_some((own, probe))
}

/// The member's place among the voters, so that they do not all load their disks at once.
pub(super) fn place(cluster: Cluster, member: &Member) -> u32 {
    cluster.view.voters().filter(|voter| voter.id < member.id).count() as u32
}

/// What must stay free. etcd needs its database's size again to defragment it, and as much to grow.
pub(super) fn reserve(cluster: Cluster, on_disk: LocalBackups) -> u64 {
    let largest =
        cluster.view.probes().map(|probe| probe.db_size).max().filter(|_| on_disk.shares_disk_with_etcd);
    largest.unwrap_or_default().saturating_mul(2).saturating_add(LEFT_FREE)
}

/// The room that etcd leaves them, with what they hold already.
fn spare(cluster: Cluster, on_disk: LocalBackups) -> u64 {
    on_disk.free.saturating_add(on_disk.held).saturating_sub(reserve(cluster, on_disk))
}

fn allowance(cluster: Cluster, on_disk: LocalBackups) -> u64 {
    spare(cluster, on_disk).min(on_disk.disk / SHARE)
}

fn newest_size(on_disk: LocalBackups) -> u64 {
    on_disk.newest.map_or(0, |newest| newest.size)
}

/// Whether one more fits beside the newest. A snapshot is a little larger than the database.
fn has_room_for_one(cluster: Cluster, on_disk: LocalBackups, size: u64) -> bool {
    let size = size.saturating_add(1 << 20);
    size <= on_disk.disk / SHARE && size.saturating_add(newest_size(on_disk)) <= spare(cluster, on_disk)
}

pub(super) fn warning(cluster: Cluster) -> Option<String> {
    let jobs = &cluster.world.jobs.backups;
    let on_disk = jobs.on_disk?;
    let (_, Probe { db_size, .. }) = due(cluster, on_disk)?;
    if has_room_for_one(cluster, on_disk, *db_size) {
        return Some(format!("this node's own backup failed: {}", jobs.local.outcome()?.as_ref().err()?));
    }
    let (size, share, reserve) =
        (Bytes(*db_size), Bytes(on_disk.disk / SHARE), Bytes(reserve(cluster, on_disk)));
    let message = format!(
        "this node has no room for its own backup of {size}: they take at most {share}, and leave {reserve} free"
    );
    Some(Problem::new(message, "make room in the state directory, or set localBackups: false").into())
}
