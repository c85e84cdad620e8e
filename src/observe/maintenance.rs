//! What maintenance needs to know beyond the usual observation. A healthy cluster is asked nothing more.

use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::cluster::Observation;
use super::peers::ask_peers;
use super::targets::Targets;
use crate::backup::OwnBackups;
use crate::etcd::{self, DataDir, Dialer};
use crate::fs::{Space, space_at};
use crate::model::{
    Alarm, Capability, ClusterId, ClusterView, LocalBackup, LocalBackups, PeerStatus, Probe, View, World,
};
use crate::node::{Systems, Task};

/// The peer statuses under a NOSPACE alarm, which are asked for in the background.
/// A silent warden would otherwise make each observation too slow to act on.
#[derive(Default)]
pub struct MaintenanceObserver {
    asking: Task<Vec<PeerStatus>>,
    peer_statuses: Vec<PeerStatus>,
    survey: Option<Survey>,
}

/// What the node's own backups were last found to be. They are read again only when that may have changed.
struct Survey {
    /// The cluster, when the folder last changed, and whether a job was at work in it.
    of: (ClusterId, Option<SystemTime>, bool),
    found: (u64, Option<LocalBackup>),
}

impl MaintenanceObserver {
    pub async fn observe(
        &mut self,
        world: &mut World,
        systems: &Systems,
        observation: &Observation,
        targets: &Targets,
    ) {
        world.jobs.free_bytes = systems.host.data.free_space().ok();
        world.jobs.backups.on_disk = self.local_backups(world, systems).await;
        ask_for_alarms(world, systems, observation).await;
        if world.cluster_view.current().and_then(View::alarm) != Some(Alarm::NoSpace) {
            (self.asking, self.peer_statuses) = Default::default();
            return world.jobs.quotas.clear();
        }
        ask_for_quotas(world, &systems.connections.pool.dialer, observation).await;
        if world.peer_statuses.is_empty() {
            world.peer_statuses = self.ask_wardens(&systems.connections.pool.dialer, targets);
        }
    }

    async fn local_backups(&mut self, world: &World, systems: &Systems) -> Option<LocalBackups> {
        let (state_dir, cluster) = (systems.state.path(), world.cluster_id()?);
        let own = OwnBackups::in_state_dir(state_dir);
        // The folder may be a mount of its own.
        let (dir, folder) =
            [own.path(), state_dir.into()].into_iter().find_map(|dir| Some((dir.metadata().ok()?, dir)))?;
        let of = (cluster, dir.modified().ok(), world.jobs.backups.local.is_running());
        if self.survey.as_ref().is_none_or(|survey| survey.of != of) {
            self.survey = Some(Survey { of, found: own.survey(cluster).await.ok()? });
        }
        let (held, newest) = self.survey.as_ref()?.found;
        let Space { free, total: disk } = space_at(&folder).ok()?;
        let mut etcds = systems.host.wal_root().map(DataDir).into_iter().chain([systems.host.data.clone()]);
        let is_here = |its: DataDir| its.nearest_existing().metadata().is_ok_and(|it| it.dev() == dir.dev());
        Some(LocalBackups { newest, held, free, disk, shares_disk_with_etcd: etcds.any(is_here) })
    }

    /// Returns the last peer statuses, and asks for new ones. Those do not wake the loop.
    fn ask_wardens(&mut self, dialer: &Dialer, targets: &Targets) -> Vec<PeerStatus> {
        if let Some(answers) = self.asking.collect() {
            self.peer_statuses = answers;
        }
        if !self.asking.is_pending() {
            let (dialer, targets) = (dialer.clone(), targets.clone());
            self.asking.start(async move { ask_peers(&dialer, &targets, &targets.wardens).await.0 });
        }
        self.peer_statuses.clone()
    }
}

/// Fetches the alarms where the members' status does not carry them.
/// Before 3.4 the question is itself an entry in the log, so it is put only when there is a reason.
async fn ask_for_alarms(world: &mut World, systems: &Systems, observation: &Observation) {
    let Some(view) = world.cluster_view.current().filter(|view| !view.all_have(Capability::AlarmsInStatus))
    else {
        return;
    };
    let is_large = |probe: &Probe| probe.db_size >= world.quota_in_spec() / 4 * 3;
    let has_reason = world.jobs.alarm.is_some() || systems.has_met_alarm || view.probes().any(is_large);
    if !has_reason {
        return;
    }
    let alarms = match observation.home_client(&systems.connections).await {
        Ok(client) => client.alarms().await.ok(),
        Err(_) => None,
    };
    let as_before = || world.jobs.alarm.iter().map(|(alarm, _)| format!("alarm:{alarm}")).collect();
    let alarms: Vec<_> = alarms.unwrap_or_else(as_before);
    if let ClusterView::Current(view) = &mut world.cluster_view {
        let probes = view.members.iter_mut().flat_map(|member| &mut member.probe);
        probes.for_each(|probe| probe.alarms.clone_from(&alarms));
    }
}

/// Asks each healthy voter for its quota. In a rollout, or as a boot member, it need not have the spec's.
async fn ask_for_quotas(world: &mut World, dialer: &Dialer, observation: &Observation) {
    let Some(view) = world.cluster_view.current() else { return };
    let (in_spec, quotas) = (world.quota_in_spec(), &mut world.jobs.quotas);
    quotas.retain(|id, _| view.healthy_voters().any(|voter| voter.id == *id));
    for voter in view.healthy_voters() {
        if !quotas.contains_key(&voter.id)
            && let Some(url) = observation.routes.get(&voter.id)
            && let Ok(told) = etcd::quota(dialer, url).await
        {
            quotas.insert(voter.id, told.unwrap_or(in_spec));
        }
    }
}
