//! When a backup is restored as a drill, and by whom.
//!
//! One node tries the spec's destination, and tells the others. Each of the others tries its own backups.

use std::time::Duration;

use super::local_backups::{place, reserve};
use super::{schedule, step};
use crate::model::{
    Cluster, DrillOrder, DrillRecord, LOG_SPACE, MaintenanceStep, Member, Spared, Step, Verdict,
};
use crate::plan::Decision;
use crate::plan::request::{Refusal, RequestDecision};
use crate::problem::Problem;
use crate::spec::{Backup, DRILL_INTERVAL};

/// The longest wait for a first drill, and for the next after one that proved nothing.
const SOON: Duration = Duration::from_hours(1);
/// The memory that an empty etcd takes. Its index of the keys is reckoned at half the database.
const MEMORY: u64 = 256 << 20;

pub fn when_due(cluster: Cluster) -> Decision {
    let (jobs, own) = (&cluster.world.jobs, cluster.own_member()?);
    let is_busy = jobs.backups.drill.is_running()
        || jobs.backup.is_running()
        || jobs.backups.local.is_running()
        || jobs.backups.progress.needs_snapshot_from.is_some();
    let is_quiet =
        cluster.state.operation.is_none() && cluster.state.slot.is_none() && cluster.view.alarm().is_none();
    let healthy_for = jobs.backups.healthy_for.filter(|_| is_quiet && !is_busy)?;
    let is_due = |last: Option<&DrillRecord>, interval: Duration| {
        let soon = interval.min(SOON);
        let rest = if last.is_some_and(|it| it.result.is_good()) { interval } else { soon };
        healthy_for >= soon + soon / 12 * place(cluster, own)
            && last.is_none_or(|it| cluster.world.age_of(it.time) >= rest)
    };
    let backup = match cluster
        .spec
        .backup
        .as_ref()
        .filter(|it| it.drill_interval().is_some() && driller(cluster, it).is_some_and(|it| it.id == own.id))
    {
        Some(backup) => is_due(of_destination(cluster), backup.drill_interval()?).then_some(Some(backup))?,
        None => {
            (cluster.spec.has_local_backups() && is_due(last(cluster), DRILL_INTERVAL)).then_some(None)?
        }
    };
    order(cluster, backup).map(|order| step(MaintenanceStep::Drill(order.into())))
}

/// The member whose node tries the destination. A path may be on the disk of the node that wrote to it.
fn driller<'a>(cluster: Cluster<'a>, backup: &Backup) -> Option<&'a Member> {
    let writer = schedule::last(cluster, backup).map(|last| &last.record.node);
    let mut members = cluster.assigned().filter(|it| it.is_healthy());
    let at_writer = members.clone().find(|it| cluster.state.node_of(it.id) == writer);
    at_writer.or_else(|| members.next().filter(|_| backup.is_off_the_masters()))
}

pub fn request_drill(cluster: Cluster) -> RequestDecision {
    let refuse = |message: &str, fix| Err(Refusal::Invalid(Problem::new(message, fix).into()));
    if cluster.world.jobs.backups.drill.is_running() {
        return refuse(
            "a drill is running on this node",
            "`etcd-warden status` shows its result when it ends",
        );
    }
    if !cluster.own_member().is_some_and(Member::is_healthy) {
        return refuse("this node has no healthy member to compare with", "run it on a node that has one");
    }
    if let Some(backup) = cluster.spec.backup.as_ref().filter(|backup| !backup.is_off_the_masters())
        && let Some(writer) = driller(cluster, backup).filter(|member| !cluster.is_own(member))
    {
        let node = cluster.state.node_of(writer.id).map_or("another node", |node| node);
        return refuse(
            &format!("the last backup is on {node}, whose disk this node may not share"),
            "run it there",
        );
    }
    match order(cluster, cluster.spec.backup.as_ref()) {
        Some(order) => Ok(Some(Step::Maintenance(MaintenanceStep::Drill(order.into())))),
        None => refuse("there is no backup yet", "`etcd-warden status` shows when there is one"),
    }
}

fn order(cluster: Cluster, backup: Option<&Backup>) -> Option<DrillOrder> {
    let (own, on_disk) = (cluster.own_member()?, cluster.world.jobs.backups.on_disk?);
    let probe = own.probe.as_ref().ok()?;
    let (after, spared) = match backup {
        Some(backup) => (schedule::last(cluster, backup)?.record.serial, spared(cluster)),
        None => (on_disk.newest?.serial, Spared::default()),
    };
    // Replaying writes the database a second time.
    let needs = probe.db_size.saturating_mul(2).saturating_add(LOG_SPACE + reserve(cluster, on_disk));
    let needs_memory = MEMORY.saturating_add(probe.db_size / 2);
    let (backup, cluster_id) = (backup.cloned(), cluster.view.cluster);
    Some(DrillOrder {
        backup,
        cluster_id,
        member: own.id,
        version: probe.version,
        needs,
        needs_memory,
        after,
        spared,
    })
}

/// This node's last drill in this cluster.
pub fn last(cluster: Cluster<'_>) -> Option<&DrillRecord> {
    cluster.world.jobs.backups.last_drill.as_ref().filter(|it| it.cluster_id == cluster.view.cluster)
}

/// The same, if it was of the node's own backups and it still keeps any.
pub fn own(cluster: Cluster<'_>) -> Option<&DrillRecord> {
    last(cluster).filter(|it| it.destination.is_none() && cluster.spec.has_local_backups())
}

/// The last drill of the spec's destination, on any node.
pub fn of_destination(cluster: Cluster<'_>) -> Option<&DrillRecord> {
    let destination = &cluster.spec.backup.as_ref()?.destination;
    let told = cluster.nodes().filter_map(|node| node.backups.as_ref()?.drill.as_ref());
    told.chain(last(cluster))
        .filter(|it| it.destination.as_ref() == Some(destination))
        .max_by_key(|it| it.time)
}

pub fn spared(cluster: Cluster) -> Spared {
    of_destination(cluster).map(|drill| drill.spared).unwrap_or_default()
}

/// The drills whose results stand: of the destination, and of this node's own backups.
pub fn drills_in_force(cluster: Cluster<'_>) -> impl Iterator<Item = &DrillRecord> {
    of_destination(cluster).into_iter().chain(own(cluster))
}

/// Whether the drill has failed, and no backup since `serial` has begun a new chain.
pub fn wants_backup_after(drill: &DrillRecord, serial: u64) -> bool {
    drill.result == Verdict::Failed && serial <= drill.after
}

pub(super) fn warnings(cluster: Cluster<'_>) -> impl Iterator<Item = String> {
    drills_in_force(cluster).filter(|it| !it.result.is_good()).map(
        |DrillRecord { node, result, message, .. }| {
            let how = if *result == Verdict::Failed { "failed" } else { "could not be run" };
            format!("the last drill, on {node}, {how}: {message}")
        },
    )
}
