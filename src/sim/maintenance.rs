//! Maintenance of the database in the model. A member that is being defragmented answers nobody, and counts
//! as down until `Mend` ends that. Of backups and hashes, only when they are taken and from whom is modelled.

use std::time::Duration;

use super::event::LocalFault;
use super::exemption::Exemption;
use super::host::{Host, Phase, Warden};
use super::state::Sim;
use super::tally::require_unless;
use super::{Checked, require};
use crate::model::*;
use crate::plan::request::{self, RequestDecision};
use crate::plan::tests::case::ended;
use crate::plan::*;
use crate::spec::{Spec, Version};

const QUOTA: u64 = Spec::DEFAULT_QUOTA;
/// For how long a silent voter is waited for under an alarm, as the manual gives it.
const PATIENCE: Duration = Duration::from_mins(1);

/// The size of a node's own backup.
pub const LOCAL_BACKUP: u64 = 1 << 20;

impl Warden {
    /// Keeps the clocks and jobs of `world` for the next pass, without what each observation fills in.
    pub fn keep_clocks_and_jobs(&mut self, world: &World) {
        (self.clocks, self.jobs) = (world.clocks.clone(), world.jobs.clone());
        self.jobs.quotas.clear();
        (self.jobs.free_bytes, self.jobs.backups.on_disk) = (None, None);
    }
}

impl Host {
    pub fn db_size(&self) -> u64 {
        match (self.bloated, self.has(LocalFault::Fragmented)) {
            (true, _) => QUOTA,
            (false, true) => QUOTA / 4,
            (false, false) => 0,
        }
    }

    pub fn write_file(&self) -> Result<(), String> {
        if self.has(LocalFault::FullDisk) { Err("no space left on device".into()) } else { Ok(()) }
    }

    fn local_backups(&self) -> LocalBackups {
        let newest =
            self.has_local_backup.then(|| LocalBackup { size: LOCAL_BACKUP, ..LocalBackup::default() });
        let (held, disk) = (newest.map_or(0, |it| it.size), 100 * QUOTA);
        let free = if self.has(LocalFault::FullDisk) { 0 } else { disk / 2 };
        LocalBackups { newest, held, free, disk, shares_disk_with_etcd: true }
    }

    pub fn finish_slow_jobs(&mut self) {
        for warden in self.warden.iter_mut().filter(|warden| warden.jobs.compaction.is_running()) {
            warden.jobs.compaction = ended(Ok(true));
        }
    }

    pub fn quota(&self) -> u64 {
        let settings = self.process.as_ref().and_then(|process| process.settings.as_ref());
        settings.map_or(QUOTA, |settings| settings.as_spec().quota())
    }

    /// Whether its member is silent for a defragmentation, or its warden has decided to silence it.
    fn is_at_its_turn(&self) -> bool {
        self.is_defragmenting()
            || self.pending().is_some_and(|step| defragment(step) || *step == Step::Launch(Launch::Restart))
    }

    pub fn is_defragmenting(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.defragmenting)
    }

    /// Ends the member's defragmentation, and returns whether there was one.
    /// Only the run of the warden that made the call hears of its end.
    pub fn end_defragmentation(&mut self, outcome: Result<(), String>) -> bool {
        let was_at_it =
            self.process.as_mut().is_some_and(|process| std::mem::take(&mut process.defragmenting));
        if was_at_it && outcome.is_ok() {
            self.bloated &= self.has(LocalFault::TooManyKeys);
            self.faults.remove(&LocalFault::Fragmented);
        }
        if let Some(warden) = self.warden.as_mut().filter(|warden| warden.jobs.defrag.is_running()) {
            warden.jobs.defrag = ended(outcome);
        }
        was_at_it
    }
}

impl Sim {
    pub fn is_alarmed(&self) -> bool {
        self.alarm().is_some()
    }

    pub fn alarm(&self) -> Option<Alarm> {
        self.tip.as_ref()?.alarm
    }

    pub fn jobs_of(&self, host: &Host, warden: &Warden) -> Jobs {
        let mut jobs = warden.jobs.clone();
        jobs.backups.on_disk = self.periodic.then(|| host.local_backups());
        jobs.free_bytes = Some(u64::MAX);
        let voters = self.voters().filter(|_| self.alarm() == Some(Alarm::NoSpace));
        jobs.quotas = voters.map(|id| (id, self.host_running(id).map_or(QUOTA, Host::quota))).collect();
        jobs
    }

    /// Adds to an observation what a warden also learns under a NOSPACE alarm, such as the peer statuses.
    pub fn ask_peers_under_alarm(&self, host: usize, world: &mut World) {
        let ClusterView::Current(view) = &mut world.cluster_view else { return };
        if view.alarm() != Some(Alarm::NoSpace) {
            return;
        }
        for member in &mut view.members {
            let is_risky = self.host_running(member.id).is_some_and(|it| it.has(LocalFault::RiskyDefrag));
            for probe in member.probe.iter_mut().filter(|probe| is_risky && probe.version.minor == 5) {
                probe.version = Version::new(3, 5, 5);
            }
        }
        let reached = self.others(host).filter(|(_, other)| self.hosts[host].reaches_warden_of(other));
        world.peer_statuses = reached.map(|(other, _)| self.observe_cluster(other).peer_status()).collect();
    }

    /// Whether a NOSPACE alarm stays raised because a warden is missing, which the manual leaves to a person.
    pub fn is_full_without_warden(&self) -> bool {
        let is_full_and_unowned =
            |id| self.host_running(id).is_some_and(|host| host.bloated && !host.has_own_warden());
        let is_unattended = self.hosts.iter().all(|host| host.warden.is_none());
        let is_full = self.alarm() == Some(Alarm::NoSpace) && self.has_quorum();
        is_full && (is_unattended || self.voters().any(is_full_and_unowned))
    }

    /// Whether a defragmentation or a restart under NOSPACE, put off for long enough, puts quorum at stake.
    pub fn is_nospace_pausing(&self, host: usize, stops: bool) -> bool {
        let has_waited = |at: &Host| {
            let alarm = at.warden.as_ref().and_then(|warden| warden.jobs.alarm);
            alarm.is_some_and(|(_, lasted)| lasted >= PATIENCE)
        };
        let is_pausing = |at: &Host| at.is_defragmenting() || (at.is_at_its_turn() && has_waited(at));
        self.alarm() == Some(Alarm::NoSpace)
            && ((stops && has_waited(&self.hosts[host])) || self.hosts.iter().any(is_pausing))
    }

    /// The places in the member list that a person may remove while no hash has a majority, likeliest first.
    pub fn suspects(&self) -> Vec<usize> {
        let (Some(tip), Some(state)) = (&self.tip, self.state()) else { return vec![] };
        let is_boot = |place: &usize| state.boot_members.contains(&tip.members[*place].id);
        let has_surplus = tip.members.len() > self.size();
        let places = (0..tip.members.len()).filter(|_| state.maintenance.divergence.split);
        let mut places: Vec<_> = places.filter(|place| has_surplus || is_boot(place)).collect();
        places.sort_by_key(|place| (self.host_running(tip.members[*place].id).is_some(), !is_boot(place)));
        places
    }

    pub fn fill_up(&mut self) -> bool {
        let is_possible = self.state().is_some() && self.writable_tip().is_some();
        if is_possible {
            self.hosts.iter_mut().for_each(|host| host.bloated = host.replica().is_some());
            self.set_alarm(Some(Alarm::NoSpace));
        }
        is_possible
    }

    pub fn shrink_and_disarm(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.bloated = false);
        self.set_alarm(None);
    }

    pub fn set_alarm(&mut self, alarm: Option<Alarm>) {
        self.append(|next| next.alarm = alarm);
    }

    /// Disarms the alarm, which takes a quorum. Returns whether it did.
    pub fn disarm(&mut self, host: usize) -> bool {
        let has_quorum = self.quorum_read(host).is_some();
        if has_quorum {
            self.set_alarm(None);
        }
        has_quorum
    }

    pub fn compare(&self, hash_check: &HashCheck) -> Comparison {
        let answer = |id: &MemberId| {
            let differs =
                self.host_running(*id)?.has(LocalFault::Diverged) && self.past.diverged == Some(*id);
            Some((*id, Fingerprint::Hash { compacted: 0, hash: differs.into() }))
        };
        let answers: Vec<_> = hash_check.members.iter().filter_map(answer).collect();
        Comparison::of(&answers, hash_check.voters)
    }

    /// Drops the maintenance steps and restarts that are pending under an alarm, as evidence is good only for
    /// seconds. Taking turns under an alarm relies on that, since the disruption slot cannot be written.
    pub fn outdate_evidence(&mut self) {
        let is_alarmed = self.is_alarmed();
        for host in self.hosts.iter_mut().filter(|_| is_alarmed) {
            if matches!(host.pending(), Some(Step::Maintenance(_) | Step::Launch(Launch::Restart))) {
                host.warden.iter_mut().for_each(|warden| warden.phase = Phase::Idle);
            }
        }
    }

    /// Checks promise 3, that the leader hands over where it can, and that no history goes with no snapshot.
    pub fn check_maintenance(&self, host: usize, world: &World, step: &Step) -> Checked {
        let is_full = world.cluster_view.current().and_then(View::alarm) == Some(Alarm::NoSpace);
        match step {
            Step::Maintenance(MaintenanceStep::Defragment(id)) => {
                self.check_defragmentation(host, world, *id)
            }
            Step::Maintenance(MaintenanceStep::Compact { snapshot_of, .. }) => {
                let is_saved = snapshot_of.is_some() || world.jobs.has_snapshot;
                require(is_saved, || "promise 5: the history is compacted with no snapshot".into())
            }
            Step::Maintenance(MaintenanceStep::BackUpLocally(_)) => {
                let has_room = world.jobs.backups.on_disk.is_some_and(|it| it.free > QUOTA);
                require(has_room, || "promise 9: a node's own backup takes the room that etcd needs".into())
            }
            Step::Maintenance(MaintenanceStep::Stream(order)) => {
                let is_stopping =
                    Cluster::current(world).is_some_and(|it| it.state.holds(order.source, Purpose::Restart));
                require(!is_stopping, || "promise 8: a watch holds up a member that is to restart".into())
            }
            Step::Launch(Launch::Restart) if is_full && plan(world).member.is_none() => {
                self.check_only_turn(host, world)
            }
            _ => Ok(()),
        }
    }

    fn check_defragmentation(&self, host: usize, world: &World, member: MemberId) -> Checked {
        let cluster = Cluster::current(world).ok_or("a defragmentation with no quorum in sight")?;
        let is_alarmed = cluster.view.alarm().is_some();
        require(is_alarmed || cluster.state.hold_on(member).is_some(), || {
            "promise 3: a member is defragmented without the slot".into()
        })?;
        self.check_only_turn(host, world)?;
        let is_drained = |id| cluster.state.holds(id, Purpose::Drain);
        let stays = |id| id != member && !cluster.state.is_leaving(id) && !is_drained(id);
        let has_heir =
            self.can_hand_over() && cluster.view.voters().any(|it| it.is_healthy() && stays(it.id));
        let may_stop = self.leader != Some(member) || (is_alarmed && !has_heir);
        require(may_stop, || "the leader is defragmented".into())
    }

    /// Checks that no other member is being defragmented. One that has long been silent, with no warden to
    /// say why, is exempt: it cannot be told from one that is down.
    fn check_only_turn(&self, host: usize, world: &World) -> Checked {
        let view = world.cluster_view.current().ok_or("a turn with no quorum in sight")?;
        let others = self.others(host).map(|(_, other)| other);
        for other in others.filter(|it| it.is_defragmenting() || it.pending().is_some_and(defragment)) {
            let Some(id) = other.data_id().filter(|id| view.member(*id).is_some()) else { continue };
            let is_told = self.hosts[host].reaches(other)
                && other.warden.as_ref().is_some_and(|warden| warden.jobs.defrag.is_running());
            let silent_for = world.jobs.silent.get(&id).copied().max(world.clocks.unreachable_for(id));
            let seems_down = self.is_alarmed() && !is_told && silent_for >= Some(PATIENCE);
            require_unless(false, Exemption::InherentPause.when(seems_down), || {
                "promise 3: two members are defragmented at once".into()
            })?;
        }
        Ok(())
    }

    /// Whether a rollout is due while a member fills its quota.
    /// Every change of the members is then refused, and `status` asks for a higher quota.
    pub fn lacks_room_for_rollout(&self) -> bool {
        let is_full = self.hosts.iter().any(|host| host.bloated && self.is_member(host));
        is_full && self.spec().quota() <= QUOTA && !self.is_rolled_out()
    }
}

/// An `apply` that doubles the quota.
pub fn raise_quota(cluster: Cluster) -> RequestDecision {
    let (name, quota) = (cluster.desired.name.as_str(), cluster.spec.quota().saturating_mul(2));
    let spec = Spec { pod: cluster.spec.pod.with_quota(quota), ..cluster.spec.clone() };
    let decision = request::apply(cluster, name, spec, true);
    maintenance::past_nospace_alarm(cluster, (name, quota), decision, &mut vec![])
}

pub fn is_periodic(step: &Step) -> bool {
    matches!(step, Step::Maintenance(step) if step.is_periodic())
}

pub fn defragment(step: &Step) -> bool {
    matches!(step, Step::Maintenance(MaintenanceStep::Defragment(_)))
}
