//! What `status` and the log say of maintenance.

use super::{divergence, drill, lag, local_backups};
use crate::model::{Capability, Cluster, Condition, Divergence, MaintenanceWait, Purpose, SeenBackup, Wait};
use crate::plan::Plan;
use crate::problem::Problem;

/// What `status` puts first: an alarm, or why a member is silent.
pub fn headline(cluster: Option<Cluster>, plan: &Plan) -> Option<Wait> {
    let own = plan.maintenance[0].clone().and_then(Result::err);
    let Some(cluster) = cluster.filter(|cluster| cluster.view.alarm().is_none()) else { return own };
    let hold = cluster.state.slot.as_ref().filter(|hold| hold.purpose == Purpose::Defrag)?;
    let is_at_it = matches!(cluster.condition(hold.member)?, Condition::Answering | Condition::Defragmenting);
    let name = cluster.view.member(hold.member)?.label();
    (is_at_it && cluster.troubles().len() <= 1).then(|| MaintenanceWait::Defragmenting { name }.into())
}

pub fn warnings(cluster: Cluster, plan: &Plan) -> Vec<String> {
    // Waiting for another member's turn is maintenance going well.
    let is_queueing = |wait: &Wait| {
        use MaintenanceWait::{DefragQueued, Defragmenting};
        matches!(wait, Wait::Maintenance(Defragmenting { .. } | DefragQueued { .. }))
            || cluster.state.slot.is_some()
    };
    let waits = plan.maintenance.iter().flatten().filter_map(|decision| decision.as_ref().err());
    let waits = waits.filter(|wait| !is_queueing(wait) && cluster.view.alarm().is_none());
    let mut warnings: Vec<_> =
        waits.map(|wait| format!("maintenance is held up: {}", wait.explained())).collect();

    let Divergence { outvoted, split } = divergence(cluster);
    for member in outvoted.iter().filter_map(|id| cluster.view.member(*id)) {
        let name = member.label();
        let message =
            format!("the data of {name} differs from the majority's, so no backup is taken from it");
        warnings.push(Problem::new(message, format!("etcd-warden member replace {name}")).into());
    }
    if split {
        let message = "the members' data differs and no majority agrees, so no backup is pruned";
        let fix = "`etcd-warden member replace` the member that you trust least, or restore a backup";
        warnings.push(Problem::new(message, fix).into());
    }
    if let (Some(own), Some(Err(why))) = (cluster.own_member(), cluster.world.jobs.defrag.outcome()) {
        warnings.push(format!("the last defragmentation of {} failed: {why}", own.label()));
    }
    if cluster.spec.defrag.is_some()
        && let Some(oldest) = cluster.view.oldest_version()
        && !oldest.has(Capability::SizeInUse)
    {
        let message = format!("defrag: has no effect, because etcd {oldest} does not tell its size in use");
        warnings.push(Problem::new(message, "run `etcd-warden defrag` now and then").into());
    }
    warnings.extend(
        [about_backups(cluster), lag(cluster), local_backups::warning(cluster)].into_iter().flatten(),
    );
    warnings.extend(drill::warnings(cluster));
    warnings
}

fn about_backups(cluster: Cluster) -> Option<String> {
    let (backup, jobs) = (cluster.spec.backup.as_ref()?, &cluster.world.jobs);
    let own = jobs.backup.outcome().and_then(|outcome| outcome.as_ref().err());
    if let Some(why) = own.or(cluster.state.maintenance.backup_failure.as_ref()) {
        return Some(format!("the last scheduled backup failed {why}"));
    }
    let SeenBackup { record, watched_for, .. } = jobs.last_backup.as_ref()?;
    if *watched_for > backup.overdue_after() {
        return Some(format!("overdue: the last scheduled backup is of {:.0}", record.time));
    }
    Some(format!("old backups were not pruned on {}: {}", record.node, record.unpruned.as_ref()?))
}
