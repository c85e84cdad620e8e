//! The upkeep of the database in the model. A member that is being defragmented answers nobody, and counts as
//! down until `Mend` ends that. Backups and hashes are there for when they are taken, and from whom.

use std::time::Duration;

use super::exemption::{Exemption, require_unless};
use super::local_faults::LocalFault;
use super::script::restart;
use super::state::{Host, Phase, Sim, Warden};
use super::{Checked, require};
use crate::plan::request::{self, Decision};
use crate::plan::upkeep::{BackupOrder, Chore, Panel};
use crate::plan::*;
use crate::spec::{Spec, Version};

const QUOTA: u64 = Spec::DEFAULT_QUOTA;
/// For how long a silent voter is waited for under an alarm, as the manual gives it.
const PATIENCE: Duration = Duration::from_mins(1);

pub fn fresh_chores() -> Chores {
    let mut chores = Chores::default();
    chores.room = Some(u64::MAX);
    chores
}

fn ended<T>(outcome: T) -> Job<T> {
    Job::Ended { outcome, took: Duration::ZERO, ago: Duration::ZERO }
}

impl Warden {
    pub fn keep_time(&mut self, world: &World) {
        (self.clocks, self.chores) = (world.clocks.clone(), world.chores.clone());
        self.chores.quotas.clear();
        self.chores.room = Some(u64::MAX);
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

    pub fn finish_slow_jobs(&mut self) {
        for warden in self.warden.iter_mut().filter(|warden| warden.chores.compaction.is_running()) {
            warden.chores.compaction = ended(Ok(true));
        }
    }

    pub fn quota(&self) -> u64 {
        let settings = self.process.as_ref().and_then(|process| process.settings.as_ref());
        settings.map_or(QUOTA, |settings| settings.as_spec().quota())
    }

    /// Whether its member is silent for a defragmentation, or its warden has decided to silence it.
    fn is_at_its_turn(&self) -> bool {
        self.is_defragmenting() || self.pending().is_some_and(|step| defragment(step) || restart(step))
    }

    pub fn is_defragmenting(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.defragmenting)
    }

    /// Only the run of the warden that made the call hears of its end.
    pub fn end_defragmentation(&mut self, outcome: Result<(), String>) -> bool {
        let was_at_it =
            self.process.as_mut().is_some_and(|process| std::mem::take(&mut process.defragmenting));
        if was_at_it && outcome.is_ok() {
            self.bloated &= self.has(LocalFault::TooManyKeys);
            self.faults.remove(&LocalFault::Fragmented);
        }
        if let Some(warden) = self.warden.as_mut().filter(|warden| warden.chores.defrag.is_running()) {
            warden.chores.defrag = ended(outcome);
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

    pub fn chores_of(&self, warden: &Warden) -> Chores {
        let mut chores = warden.chores.clone();
        chores.quotas = self
            .tip
            .iter()
            .filter(|tip| tip.alarm == Some(Alarm::NoSpace))
            .flat_map(|tip| tip.voters())
            .map(|id| (id, self.host_running(id).map_or(QUOTA, Host::quota)))
            .collect();
        chores
    }

    /// What a warden learns besides under a NOSPACE alarm.
    pub fn hear_under_alarm(&self, host: usize, world: &mut World) {
        let Sight::Current(view) = &mut world.sight else { return };
        if view.alarm() != Some(Alarm::NoSpace) {
            return;
        }
        for member in &mut view.members {
            let is_risky = self.host_running(member.id).is_some_and(|it| it.has(LocalFault::RiskyDefrag));
            for probe in member.probe.iter_mut().filter(|probe| is_risky && probe.version.minor == 5) {
                probe.version = Version::new(3, 5, 5);
            }
        }
        let answers = |other: &usize| {
            let at = &self.hosts[*other];
            *other != host && at.warden.is_some() && at.cut_off == self.hosts[host].cut_off
        };
        let testify =
            |other| World { sight: self.sight(other, None), ..self.observe_locally(other) }.testimony();
        world.testimonies = self.nodes().filter(answers).map(testify).collect();
    }

    /// Whether a NOSPACE alarm stands for want of a warden, which the manual leaves to a person.
    pub fn is_full_without_warden(&self) -> bool {
        let is_unkept = |id| self.host_running(id).is_some_and(|host| host.bloated && !host.has_own_warden());
        let is_unattended = self.hosts.iter().all(|host| host.warden.is_none());
        self.alarm() == Some(Alarm::NoSpace)
            && self.has_quorum()
            && (is_unattended || self.tip.iter().flat_map(|tip| tip.voters()).any(is_unkept))
    }

    /// Whether a turn under a NOSPACE alarm is why quorum is at stake, and has been put off for long enough.
    pub fn is_relief_pausing(&self, host: usize, stops: bool) -> bool {
        let has_waited = |at: &Host| {
            let alarm = at.warden.as_ref().and_then(|warden| warden.chores.alarm);
            alarm.is_some_and(|(_, lasted)| lasted >= PATIENCE)
        };
        let is_pausing = |at: &Host| at.is_defragmenting() || (at.is_at_its_turn() && has_waited(at));
        self.alarm() == Some(Alarm::NoSpace)
            && ((stops && has_waited(&self.hosts[host])) || self.hosts.iter().any(is_pausing))
    }

    /// The places in the member list that a person may name while no majority agrees, the likeliest first.
    pub fn suspects(&self) -> Vec<usize> {
        let Some((tip, ledger)) = self.tip.as_ref().and_then(|tip| Some((tip, tip.ledger()?))) else {
            return vec![];
        };
        let is_boot = |place: &usize| ledger.boot_members.contains(&tip.members[*place].id);
        let has_surplus = tip.members.len() > self.size();
        let places = (0..tip.members.len()).filter(|_| ledger.upkeep.divergence.split);
        let mut places: Vec<_> = places.filter(|place| has_surplus || is_boot(place)).collect();
        places.sort_by_key(|place| (self.host_running(tip.members[*place].id).is_some(), !is_boot(place)));
        places
    }

    pub fn fill_up(&mut self) -> bool {
        let has_records = self.tip.as_ref().is_some_and(|tip| tip.ledger().is_some());
        let is_possible = has_records && self.has_quorum() && !self.is_alarmed();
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
        let mut next = self.tip.as_ref().expect("a cluster").next();
        next.alarm = alarm;
        self.commit(next);
    }

    pub fn do_chore(&mut self, host: usize, chore: &Chore, seen: Revisions) -> bool {
        if matches!(chore, Chore::Disarm { .. }) && self.quorum_read(host).is_none() {
            return false;
        }
        let found =
            if let Chore::Compare(panel) = chore { self.compare(panel) } else { Comparison::default() };
        let at = &mut self.hosts[host];
        let (is_slow, node) = (at.has(LocalFault::SlowDisk), at.node.name.clone());
        let written =
            if at.has(LocalFault::FullDisk) { Err("no space left on device".into()) } else { Ok(()) };
        let chores = &mut at.warden.as_mut().expect("only a warden acts").chores;
        chores.begin(chore);
        match (chore, &mut at.process) {
            (Chore::Compact { .. }, _) if is_slow => {}
            (Chore::Compact { snapshot_of, .. }, _) => {
                chores.compaction = ended(written.map(|()| snapshot_of.is_some()))
            }
            (Chore::HoldBack(_), _) => {}
            (Chore::Defragment(_), Some(process)) => process.defragmenting = true,
            (Chore::Defragment(_), None) => chores.defrag = ended(Err("connection refused".into())),
            (Chore::Disarm { then, .. }, _) => {
                self.set_alarm(None);
                self.write(host, &Step::Commit(Commit::clone(then)), seen);
            }
            (Chore::Compare(_), _) => chores.comparison = ended(found),
            (Chore::BackUp(order), _) => chores.backup = ended(written.map(|()| backup(order, node))),
        }
        true
    }

    fn compare(&self, panel: &Panel) -> Comparison {
        let answer = |id: &MemberId| {
            let differs =
                self.host_running(*id)?.has(LocalFault::Diverged) && self.past.diverged == Some(*id);
            Some((*id, Fingerprint::Hash { compacted: 0, hash: differs.into() }))
        };
        Comparison::of(&panel.members.iter().filter_map(answer).collect::<Vec<_>>(), panel.voters)
    }

    /// Evidence is good for seconds. The turns under an alarm rely on that, as they have no slot to rely on.
    pub fn outdate_evidence(&mut self) {
        let is_alarmed = self.is_alarmed();
        for host in self.hosts.iter_mut().filter(|_| is_alarmed) {
            if matches!(host.pending(), Some(Step::Chore(_) | Step::Launch(Launch::Restart))) {
                host.warden.iter_mut().for_each(|warden| warden.phase = Phase::Idle);
            }
        }
    }

    /// Promise 3, that the leader hands over where it can, and that no history goes without a snapshot.
    pub fn check_upkeep(&self, host: usize, world: &World, step: &Step) -> Checked {
        let is_full = world.sight.current().and_then(View::alarm) == Some(Alarm::NoSpace);
        match step {
            Step::Chore(Chore::Defragment(member)) => self.check_defragmentation(host, world, *member),
            Step::Chore(Chore::Compact { snapshot_of, .. }) => {
                require(snapshot_of.is_some() || world.chores.has_snapshot, || {
                    "promise 5: the history is compacted with no snapshot".into()
                })
            }
            Step::Launch(Launch::Restart) if is_full && plan(world).member.is_none() => {
                self.check_only_turn(host, world)
            }
            _ => Ok(()),
        }
    }

    fn check_defragmentation(&self, host: usize, world: &World, member: MemberId) -> Checked {
        let scene = Scene::current(world).ok_or("a defragmentation with no quorum in sight")?;
        let is_alarmed = scene.view.alarm().is_some();
        require(is_alarmed || scene.ledger.hold_on(member).is_some(), || {
            "promise 3: a member is defragmented without the slot".into()
        })?;
        self.check_only_turn(host, world)?;
        let is_drained = |id| scene.ledger.hold_on(id).is_some_and(|hold| hold.purpose == Purpose::Drain);
        let stays = |id| id != member && !scene.ledger.is_leaving(id) && !is_drained(id);
        let has_heir = self.can_hand_over() && scene.view.voters().any(|it| it.is_healthy() && stays(it.id));
        require(self.leader != Some(member) || (is_alarmed && !has_heir), || {
            "the leader is defragmented".into()
        })
    }

    /// A member that has long been silent, with no warden to say why, cannot be told from one that is down.
    fn check_only_turn(&self, host: usize, world: &World) -> Checked {
        let view = world.sight.current().ok_or("a turn with no quorum in sight")?;
        let others = self.nodes().filter(|other| *other != host).map(|other| &self.hosts[other]);
        for other in others.filter(|it| it.is_defragmenting() || it.pending().is_some_and(defragment)) {
            let Some(id) = other.replica().map(|it| it.id).filter(|id| view.member(*id).is_some()) else {
                continue;
            };
            let is_told = other.cut_off == self.hosts[host].cut_off
                && other.warden.as_ref().is_some_and(|warden| warden.chores.defrag.is_running());
            let silent_for = world.chores.silent.get(&id).copied().max(world.clocks.unreachable_for(id));
            let seems_down = self.is_alarmed() && !is_told && silent_for >= Some(PATIENCE);
            require_unless(false, Exemption::InherentPause.when(seems_down), || {
                "promise 3: two members are defragmented at once".into()
            })?;
        }
        Ok(())
    }
}

impl Sim {
    /// Every change of the members is then refused, and `status` asks for a higher quota.
    pub fn lacks_room_for_rollout(&self) -> bool {
        let is_full = self.hosts.iter().any(|host| host.bloated && self.is_member(host));
        is_full && self.spec().quota() <= QUOTA && !self.is_rolled_out()
    }
}

/// An `apply` that doubles the quota.
pub fn raise_quota(scene: Scene) -> Decision {
    let (name, quota) = (scene.desired.name.as_str(), scene.spec.quota().saturating_mul(2));
    let spec = Spec { pod: scene.spec.pod.with_quota(quota), ..scene.spec.clone() };
    upkeep::past_nospace_alarm(scene, (name, quota), request::apply(scene, name, spec, true), &mut vec![])
}

fn backup(order: &BackupOrder, node: String) -> BackupRecord {
    BackupRecord {
        serial: order.after + 1,
        time: jiff::Timestamp::UNIX_EPOCH,
        node,
        destination: "/backups".into(),
        location: "/backups".into(),
        size: 0,
        unpruned: None,
    }
}

pub fn is_periodic(step: &Step) -> bool {
    matches!(step, Step::Chore(Chore::Compare(_) | Chore::BackUp(_)))
}

pub fn defragment(step: &Step) -> bool {
    matches!(step, Step::Chore(Chore::Defragment(_)))
}
