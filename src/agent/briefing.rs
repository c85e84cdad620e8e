//! What `backup` or `doctor` learns from the warden.

use super::executor::Executor;
use crate::api::{Briefing, Reply};
use crate::backup::Lineage;
use crate::model::World;
use crate::plan::{maintenance, request};

/// Answers a request for a [`Briefing`]. It needs quorum only if a backup job is asked for.
pub fn brief(executor: &Executor, with_backup_job: bool) -> Reply {
    let Executor { world, systems, .. } = executor;
    let order = with_backup_job.then(|| request::cluster(world).and_then(maintenance::order_backup));
    match order.transpose() {
        Err(wait) => Reply::Blocked(wait.explained()),
        Ok(order) => Reply::Briefing(Box::new(Briefing {
            backup: world.spec().and_then(|spec| spec.backup.clone()),
            secrets_dir: systems.options.secrets_dir.clone(),
            secrets: world.spec().and_then(|spec| spec.secrets()),
            tls_dir: systems.host.tls_dir.clone(),
            spec: world.spec().cloned(),
            path: std::env::var("PATH").ok(),
            backup_job: order.map(|order| executor.backup_job(order, false)),
            lineage: lineage(world),
        })),
    }
}

/// The cluster's identity, epoch and last backup, as far as this warden knows them.
fn lineage(world: &World) -> Lineage {
    let known = world.node_state.cluster.as_ref();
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
