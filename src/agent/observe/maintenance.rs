//! What maintenance needs to know beyond the usual observation. A healthy cluster is asked nothing more.

use futures::future::join_all;

use super::Targets;
use super::peers::ask_warden;
use crate::agent::warden::Warden;
use crate::etcd;
use crate::model::{Alarm, Capability, ClusterView, Probe, View};

impl Warden {
    pub async fn observe_maintenance(&mut self, targets: &Targets) {
        self.world.jobs.free_bytes = self.host.data.free_space().ok();
        self.ask_for_alarms().await;
        if self.world.cluster_view.current().and_then(View::alarm) != Some(Alarm::NoSpace) {
            self.job_runner.forget_peer_statuses();
            return self.world.jobs.quotas.clear();
        }
        self.ask_for_quotas().await;
        if self.world.peer_statuses.is_empty() {
            self.ask_wardens(targets);
        }
    }

    /// Asks for the peer statuses in the background.
    /// A silent warden would otherwise make each observation too slow to act on.
    fn ask_wardens(&mut self, targets: &Targets) {
        let (dialer, urls, run) = (self.observer.pool.dialer().clone(), targets.wardens.clone(), targets.run);
        self.world.peer_statuses = self.job_runner.ask_peers(async move {
            let answers = join_all(urls.iter().map(|url| ask_warden(&dialer, url))).await;
            answers.into_iter().flatten().filter(|it| it.run != run).map(|it| it.peer_status).collect()
        });
    }

    /// Fetches the alarms where the members' status does not carry them.
    /// Before 3.4 the question is itself an entry in the log, so it is put only when there is a reason.
    async fn ask_for_alarms(&mut self) {
        let Some(view) =
            self.world.cluster_view.current().filter(|view| !view.all_have(Capability::AlarmsInStatus))
        else {
            return;
        };
        let is_large = |probe: &Probe| probe.db_size >= self.world.quota_in_spec() / 4 * 3;
        let has_reason = self.world.jobs.alarm.is_some()
            || self.journal.has_met_alarm
            || view.members.iter().flat_map(|member| &member.probe).any(is_large);
        if !has_reason {
            return;
        }
        let alarms = match self.home().await {
            Ok(client) => client.alarms().await.ok(),
            Err(_) => None,
        };
        let as_before = || self.world.jobs.alarm.iter().map(|(alarm, _)| format!("alarm:{alarm}")).collect();
        let alarms: Vec<_> = alarms.unwrap_or_else(as_before);
        if let ClusterView::Current(view) = &mut self.world.cluster_view {
            view.members
                .iter_mut()
                .flat_map(|member| &mut member.probe)
                .for_each(|probe| probe.alarms.clone_from(&alarms));
        }
    }

    /// Asks each healthy voter for its quota. In a rollout, or as a boot member, it need not have the spec's.
    async fn ask_for_quotas(&mut self) {
        let Some(view) = self.world.cluster_view.current() else { return };
        let (in_spec, quotas) = (self.world.quota_in_spec(), &mut self.world.jobs.quotas);
        let healthy = || view.voters().filter(|voter| voter.is_healthy());
        quotas.retain(|id, _| healthy().any(|voter| voter.id == *id));
        for voter in healthy() {
            if let Some(url) =
                self.observation.routes.get(&voter.id).filter(|_| !quotas.contains_key(&voter.id))
                && let Ok(told) = etcd::quota(self.observer.pool.dialer(), url).await
            {
                quotas.insert(voter.id, told.unwrap_or(in_spec));
            }
        }
    }
}
