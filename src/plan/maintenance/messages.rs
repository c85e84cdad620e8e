//! What `status` and the log say of maintenance.

use super::divergence;
use crate::model::{Capability, Cluster, Condition, Divergence, MaintenanceWait, Purpose, SeenBackup, Wait};
use crate::plan::Plan;

/// What `status` puts first: an alarm, or why a member is silent.
pub fn headline(cluster: Option<Cluster>, plan: &Plan) -> Option<Wait> {
    let own = plan.maintenance[0].clone().and_then(Result::err);
    let Some(cluster) = cluster.filter(|cluster| cluster.view.alarm().is_none()) else { return own };
    let hold = cluster.state.slot.as_ref().filter(|hold| hold.purpose == Purpose::Defrag)?;
    let is_at_it = matches!(cluster.condition(hold.member)?, Condition::Answering | Condition::Defragmenting);
    let name =
        cluster.view.member(hold.member).filter(|_| is_at_it && cluster.troubles().len() <= 1)?.label();
    Some(MaintenanceWait::Defragmenting { name }.into())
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
    let waits = waits.map(|wait| format!("maintenance is held up: {}", wait.explained()));
    let Divergence { outvoted, split } = divergence(cluster);
    let outvoted = outvoted.iter().filter_map(|id| cluster.view.member(*id)).map(|member| {
        let name = member.label();
        format!("the data of {name} differs from the majority's, so no backup is taken from it\n  fix: etcd-warden member replace {name}")
    });
    let split = split.then(|| {
        "the members' data differs and no majority agrees, so no backup is pruned\n  \
         fix: `etcd-warden member replace` the member that you trust least, or restore a backup"
            .into()
    });
    let failed = cluster.own_member().zip(cluster.world.jobs.defrag.outcome()).and_then(|(own, outcome)| {
        Some(format!("the last defragmentation of {} failed: {}", own.label(), outcome.as_ref().err()?))
    });
    let no_size_in_use = cluster
        .spec
        .defrag
        .as_ref()
        .and(cluster.view.oldest_version())
        .filter(|oldest| !oldest.has(Capability::SizeInUse));
    let no_size_in_use = no_size_in_use.map(|version| {
        format!("defrag: has no effect, because etcd {version} does not tell its size in use\n  fix: run `etcd-warden defrag` now and then")
    });
    waits
        .chain(outvoted)
        .chain([split, failed, no_size_in_use, about_backups(cluster)].into_iter().flatten())
        .collect()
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
