//! What the upkeep needs to know beyond the survey. A healthy cluster is asked nothing more.

use futures::future::join_all;

use super::Targets;
use super::hearing::ask_warden;
use crate::agent::warden::Warden;
use crate::etcd;
use crate::plan::*;
use crate::spec::Version;

/// From here on a member's status lists the alarms.
const TELLS_ALARMS: Version = Version::new(3, 4, 0);

impl Warden {
    pub async fn observe_upkeep(&mut self, targets: &Targets) {
        self.world.chores.room = self.host.data.free_space().ok();
        self.ask_for_alarms().await;
        if self.world.sight.current().and_then(View::alarm) != Some(Alarm::NoSpace) {
            self.jobs.forget_hearing();
            return self.world.chores.quotas.clear();
        }
        self.ask_for_quotas().await;
        if self.world.testimonies.is_empty() {
            self.hear_wardens(targets);
        }
    }

    /// Beside the loop, since a silent warden would make each look too slow to act on.
    fn hear_wardens(&mut self, targets: &Targets) {
        let (dialer, urls, run) = (self.surveyor.pool.dialer().clone(), targets.wardens.clone(), targets.run);
        self.world.testimonies = self.jobs.hear(async move {
            let answers = join_all(urls.iter().map(|url| ask_warden(&dialer, url))).await;
            answers.into_iter().flatten().filter(|it| it.run != run).map(|it| it.testimony).collect()
        });
    }

    /// Before 3.4 the question is itself an entry in the log, so it is put only when there is a reason.
    async fn ask_for_alarms(&mut self) {
        let Some(view) = self.world.sight.current().filter(|view| view.oldest_version() < Some(TELLS_ALARMS))
        else {
            return;
        };
        let is_large = |probe: &Probe| probe.db_size >= self.world.quota_in_spec() / 4 * 3;
        let has_reason = self.world.chores.alarm.is_some()
            || self
                .journal
                .failure()
                .is_some_and(|why| why.contains("space exceeded") || why.contains("corrupt"))
            || view.members.iter().flat_map(|member| &member.probe).any(is_large);
        if !has_reason {
            return;
        }
        let alarms = match self.home().await {
            Ok(client) => client.alarms().await.ok(),
            Err(_) => None,
        };
        let as_before =
            || self.world.chores.alarm.iter().map(|(alarm, _)| format!("alarm:{alarm}")).collect();
        let alarms: Vec<_> = alarms.unwrap_or_else(as_before);
        if let Sight::Current(view) = &mut self.world.sight {
            view.members
                .iter_mut()
                .flat_map(|member| &mut member.probe)
                .for_each(|probe| probe.alarms.clone_from(&alarms));
        }
    }

    /// From the members themselves: in a rollout, or as boot members, they need not have the spec's.
    async fn ask_for_quotas(&mut self) {
        let Some(view) = self.world.sight.current() else { return };
        let (in_spec, quotas) = (self.world.quota_in_spec(), &mut self.world.chores.quotas);
        let healthy = || view.voters().filter(|voter| voter.is_healthy());
        quotas.retain(|id, _| healthy().any(|voter| voter.id == *id));
        for voter in healthy() {
            if let Some(url) = self.survey.routes.get(&voter.id).filter(|_| !quotas.contains_key(&voter.id))
                && let Ok(told) = etcd::quota(self.surveyor.pool.dialer(), url).await
            {
                quotas.insert(voter.id, told.unwrap_or(in_spec));
            }
        }
    }
}
