//! The final check of a run: the quiet cluster is as its spec asks, or the manual says why it is not.

use super::exemption::Exemption;
use super::host::{Disk, Host, Power};
use super::machine::{Machine, majority};
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;
use crate::plan::*;

impl Host {
    pub fn is_voter_in_place(&self, entry: &Entry) -> bool {
        entry.is_voter() && entry.listens_at(&self.node.site.peer_url())
    }
}

impl Sim {
    /// The nodes that could hold a member.
    pub fn living(&self) -> impl Iterator<Item = &Host> {
        self.hosts.iter().filter(|host| !host.is_boot && host.power == Power::On)
    }

    fn unless(&self, holds: bool, what: &str) -> Checked {
        require(holds, || format!("no convergence: {what}\n{}", self.decisions()))
    }

    pub fn judge(&self) -> Checked {
        let tip = self.judge_membership()?;
        self.unless(!self.is_alarmed(), "an alarm is left raised")?;
        self.unless(self.is_rotated(tip), "a member does not run on the newest secrets")?;
        self.unless(self.is_secured(), "a member is not secured as the spec asks")?;
        self.unless(self.is_rolled_out(), "a member does not run as the spec asks")?;
        self.unless(!self.hosts.iter().any(Host::runs_without_files), "a member runs on deleted files")?;
        self.unless(self.living().all(Host::has_own_warden), "a member is not adopted")?;
        let is_in = |host: &Host| host.accepts(tip.cluster) && !host.node_state.recovery.is_under_way();
        self.unless(self.living().all(is_in), "a node is not in the newest epoch")
    }

    /// Checks that there are as many members as the size asks for and the nodes allow, and no others.
    pub fn judge_membership(&self) -> Checked<&Machine> {
        let tip = self.tip.as_ref().ok_or("no cluster was founded")?;
        self.unless(self.has_quorum(), "there is no quorum")?;
        let state = tip.state().ok_or_else(|| format!("no convergence: no records\n{}", self.decisions()))?;
        self.unless(state.operation.is_none() && state.slot.is_none(), "an operation or a hold is left")?;
        self.unless(state.learners.is_none(), "the record of several learners is left")?;
        let in_place = |host: &&Host| {
            let entry = host.data_id().and_then(|id| tip.member(id));
            self.is_in_sync(host) && entry.is_some_and(|entry| host.is_voter_in_place(entry))
        };
        let wanted = self.size().min(self.living().count());
        let healthy = self.living().filter(in_place).count();
        self.unless(healthy == wanted, &format!("{wanted} healthy voters are wanted"))?;
        let boot = tip.members.iter().filter(|member| state.boot_members.contains(&member.id)).count();
        let boot_needed =
            if wanted < self.size() { state.boot_members.len().saturating_sub(wanted) } else { 0 };
        self.unless(boot <= boot_needed && tip.members.len() == wanted + boot, "a member too many is left")?;
        let with_data = self.living().filter(|host| host.replica().is_some()).count();
        self.unless(with_data == wanted, "a removed member is not retired")?;
        Ok(tip)
    }

    /// The reason, if there is one, why only `recover` or `restore` can go on from here.
    pub fn beyond_wardens(&self) -> Option<Exemption> {
        let tip = self.tip.as_ref()?;
        let is_forked =
            self.past.epochs.assume_down_was_wrong && !self.living().all(|host| host.accepts(tip.cluster));
        Exemption::RecoveryAbandoned
            .when(self.living().any(|host| self.is_abandoned(host)))
            .or(Exemption::OnlyLeaversLeft.when(self.only_leavers_have_data(tip)))
            .or_else(|| (!self.has_quorum()).then(|| self.lacks_data(tip)).flatten())
            .or(Exemption::NotDown.when(is_forked))
    }

    /// Whether the host is fenced for a recovery whose leading node has lost all record of it.
    fn is_abandoned(&self, host: &Host) -> bool {
        let has_forgotten = |it: &Host| it.power == Power::Destroyed || it.was_reimaged || it.was_released;
        let mut leaders = self.past.epochs.leaders.iter();
        leaders.any(|(id, node)| host.node_state.recovery.has_fence(*id) && has_forgotten(&self.hosts[*node]))
    }

    fn host_with_data_of(&self, tip: &Machine, id: MemberId) -> Option<&Host> {
        self.hosts.iter().find(|at| at.replica().is_some_and(|it| (it.cluster, it.id) == (tip.cluster, id)))
    }

    /// Whether only members that are being removed have data.
    /// Recorded removals cannot be cancelled, and the members that were to stay have been destroyed since.
    fn only_leavers_have_data(&self, tip: &Machine) -> bool {
        let Some(state) = tip.state().filter(|state| state.removals().len() > 1) else { return false };
        tip.voters().all(|voter| self.host_with_data_of(tip, voter).is_none() || state.is_leaving(voter))
    }

    /// The exemption, if any, for a cluster that has no quorum because voters have lost their data.
    fn lacks_data(&self, tip: &Machine) -> Option<Exemption> {
        let intact: Vec<_> = tip.voters().filter_map(|id| self.host_with_data_of(tip, id)).collect();
        let voters = tip.voters().count();
        // If none of them heard that the last removal was committed, they go by the voters before it.
        let known_voters = |host: &&Host| Some(host.applied()?.voters().count());
        let known = intact.iter().filter_map(known_voters).min().unwrap_or_default();
        match (&intact[..], voters) {
            ([survivor], 2) => self.lacks_partner(tip, survivor),
            _ if intact.len() < majority(voters) => Some(Exemption::MajorityLost),
            _ => Exemption::RemovalUnheard.when(known > voters && intact.len() < majority(known)),
        }
    }

    /// The exemption, if any, for two voters of which one has no data.
    fn lacks_partner(&self, tip: &Machine, survivor: &Host) -> Option<Exemption> {
        let other =
            tip.members.iter().find(|it| it.is_voter() && self.host_with_data_of(tip, it.id).is_none())?;
        let home = self.living().find(|host| {
            let has_it = host.own().is_some_and(|own| own.id == other.id);
            matches!(host.disk, Disk::Empty) && (has_it || other.listens_at(&host.node.site.peer_url()))
        });
        let is_serving = survivor.is_serving();
        if !other.has_started() {
            // No member is released, nor a second added beside it, while the wardens wait for an add.
            if !survivor.is_boot && !survivor.has_own_warden() {
                return Exemption::LateAdd.when(tip.state().is_some_and(|it| !it.unanswered_adds.is_empty()));
            }
            // Nobody can undo the add to a boot member, or one whose joiner was cleared.
            let is_final = survivor.is_boot
                || survivor.node_state.pair_decision == Some(PairDecision::Cleared(other.id));
            let is_forgotten = self.past.lost_data.contains(&other.id) || home.and_then(Host::own).is_none();
            return Exemption::SecondVoterLost
                .when(is_final && (home.is_none() || (!is_serving && is_forgotten)));
        }
        let Some(home) = home else { return Some(Exemption::MajorityLost) };
        let may_change_voters = |task: &Task| !matches!(task, Task::Readdress(_));
        let is_resolved = survivor.applied().is_some_and(|applied| {
            let is_settled = applied.state().is_some_and(|it| !it.task().is_some_and(may_change_voters));
            let is_signed = applied.records().authorship == Authorship::Signed;
            applied.voters().eq(tip.voters()) && is_settled && is_signed
        });
        let has_moved = !other.listens_at(&home.node.site.peer_url());
        Exemption::RefillUnsafe.when(has_moved || !is_serving || !is_resolved)
    }

    /// Whether `adopt`, which finishes no operation, is refused for one that no warden is left to finish.
    pub fn is_adoption_barred(&self) -> bool {
        let Some(state) = self.state() else { return false };
        let standalone = self.hosts.iter().filter(|host| host.standalone.is_some());
        let mut failures = standalone.flat_map(|host| &host.failed_migration);
        let is_unattended = state.operation.is_some() && self.hosts.iter().all(|host| host.warden.is_none());
        self.has_quorum() && is_unattended && failures.any(|why| why.contains("the operation in flight"))
    }

    /// What each warden would decide now, for the report of a failure.
    pub fn decisions(&self) -> String {
        let tell = |decision: Decision| match decision {
            Some(Ok(step)) => step.to_string(),
            Some(Err(wait)) => wait.to_string(),
            None => "-".into(),
        };
        let line = |host: usize| {
            let Plan { member, cluster, maintenance: [maintenance, ..], tls, .. } =
                plan(&self.observe(host, None));
            let told = [member, cluster, maintenance, tls].map(tell).join(" | ");
            format!("  node-{host}: {told}{}\n", self.hosts[host].certificates())
        };
        self.nodes().filter(|host| self.hosts[*host].warden.is_some()).map(line).collect()
    }
}
