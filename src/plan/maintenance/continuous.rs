//! Which warden saves the changes between snapshots, from which member, and how much is unsaved.

use std::time::Duration;

use super::{divergence, drill, schedule, step};
use crate::model::{BackupReport, Cluster, MaintenanceStep, MemberId, Purpose, StreamOrder, World};
use crate::plan::Decision;

/// How long a change may be unsaved before continuous backup counts as behind.
const LONGEST_LAG: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What would be lost if every member were gone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exposure {
    /// The time whose writes are in no backup that this warden knows of. `None` if it knows of no backup.
    pub unsaved_for: Option<Duration>,
    pub is_off_the_masters: bool,
}

/// Without quorum the stream is left alone, to save the last that it has seen.
pub fn stream(world: &World) -> Decision {
    let (cluster, jobs) = (Cluster::current(world)?, &world.jobs.backups);
    match (order(cluster), &jobs.stream_order) {
        (None, None) => None,
        (None, Some(_)) => Some(step(MaintenanceStep::StopStream)),
        (Some(wanted), Some(last))
            if wanted == *last && (jobs.stream.is_running() || stream_rest(world).is_some()) =>
        {
            None
        }
        (Some(wanted), _) => Some(step(MaintenanceStep::Stream(wanted.into()))),
    }
}

/// The time until a stream that has ended is begun again.
pub fn stream_rest(world: &World) -> Option<Duration> {
    Some(world.jobs.backups.stream.rest_left(RETRY_AFTER)).filter(|rest| !rest.is_zero())
}

fn order(cluster: Cluster) -> Option<StreamOrder> {
    let backup =
        cluster.spec.backup.as_ref().filter(|backup| backup.continuous && cluster.acts_as_coordinator())?;
    schedule::last(cluster, backup)?;
    let (name, cluster_id) = (cluster.desired.name.clone(), cluster.view.cluster);
    Some(StreamOrder { cluster: name, cluster_id, source: source(cluster)?, backup: backup.clone() })
}

/// The member to watch. etcd waits for an open watch before it stops, so it is none that is about to.
fn source(cluster: Cluster) -> Option<MemberId> {
    let outvoted = divergence(cluster).outvoted;
    let watched = cluster.world.jobs.backups.stream_order.as_ref().map(|order| order.source);
    let fit = cluster
        .view
        .healthy_voters()
        .filter(|it| !outvoted.contains(&it.id) && !cluster.state.holds(it.id, Purpose::Restart));
    let best = fit.min_by_key(|it| {
        (cluster.state.hold_on(it.id).is_some(), watched != Some(it.id), !cluster.is_own(it))
    });
    best.map(|member| member.id)
}

pub fn backup_report(world: &World) -> Option<BackupReport> {
    let (cluster, jobs) = (Cluster::current(world)?, &world.jobs.backups);
    let progress = jobs.stream_order.as_ref().map(|_| &jobs.progress);
    let behind_since =
        progress.and_then(|it| it.unsaved_since).filter(|since| cluster.world.age_of(*since) > LONGEST_LAG);
    let report = BackupReport {
        streams: progress.is_some_and(|it| it.saved != 0 && it.needs_snapshot_from.is_none()),
        behind_since,
        failure: behind_since.and(jobs.progress.failure.clone()),
        drill: drill::last(cluster).filter(|it| it.destination.is_some()).cloned(),
    };
    (report != BackupReport::default()).then_some(report)
}

/// The report of the warden that streams.
fn report(cluster: Cluster<'_>) -> Option<&BackupReport> {
    cluster.spec.backup.as_ref().filter(|backup| backup.continuous)?;
    cluster
        .nodes()
        .filter_map(|node| node.backups.as_deref())
        .find(|it| it.streams || it.behind_since.is_some())
}

/// Why continuous backup is behind, if it is.
pub fn lag(cluster: Cluster) -> Option<String> {
    let BackupReport { behind_since, failure, .. } = report(cluster)?;
    let why = failure.as_deref().unwrap_or("the destination is slow");
    Some(format!("continuous backup lacks the changes since {:.0}: {why}", (*behind_since)?))
}

/// Where some backup is off the masters, only those count.
pub fn exposure(cluster: Cluster) -> Exposure {
    let (jobs, backup) = (&cluster.world.jobs.backups, cluster.spec.backup.as_ref());
    let snapshot = backup
        .and_then(|backup| schedule::last(cluster, backup))
        .map(|last| cluster.world.age_of(last.record.time));
    let deltas = report(cluster).filter(|it| it.streams).map(|report| {
        match (&jobs.stream_order, report.behind_since) {
            (Some(_), _) => {
                jobs.progress.unsaved_since.map_or(Duration::ZERO, |since| cluster.world.age_of(since))
            }
            (None, Some(since)) => cluster.world.age_of(since),
            // Another warden would have said so if it were more.
            (None, None) => LONGEST_LAG,
        }
    });
    let is_off_the_masters = snapshot.is_some() && backup.is_some_and(|backup| backup.is_off_the_masters());
    let revision = cluster.view.probes().map(|probe| probe.revision).max();
    let local = jobs.on_disk.and_then(|it| it.newest).filter(|_| !is_off_the_masters);
    let local = local
        .map(|it| if Some(it.revision) == revision { Duration::ZERO } else { cluster.world.age_of(it.time) });
    Exposure { unsaved_for: [snapshot, deltas, local].into_iter().flatten().min(), is_off_the_masters }
}
