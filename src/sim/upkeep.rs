//! Defragmentation and the NOSPACE alarm in the model. A member that is being defragmented answers nobody, and
//! counts as down until `Mend` ends that. Backups and hashes take no member away, and are left out.

use std::time::Duration;

use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::run::Run;
use super::script::Script;
use super::state::{Host, Phase, Sim, WITH_HANDOVER_ONLY, WITH_LEARNERS, Warden};
use super::{Checked, require};
use crate::plan::upkeep::Chore;
use crate::plan::*;

const QUOTA: u64 = 1 << 30;

pub fn fresh_chores() -> Chores {
    let mut chores = Chores::default();
    (chores.room, chores.comparison) = (Some(u64::MAX), Job::Running);
    chores
}

fn ended(outcome: Result<(), String>) -> Job<Result<(), String>> {
    Job::Ended { outcome, took: Duration::ZERO, ago: Duration::ZERO }
}

impl Warden {
    pub fn keep_time(&mut self, world: &World) {
        (self.clocks, self.chores) = (world.clocks.clone(), world.chores.clone());
        self.chores.quotas.clear();
    }
}

impl Host {
    pub fn db_size(&self) -> u64 {
        if self.bloated { QUOTA } else { 0 }
    }

    pub fn is_defragmenting(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.defragmenting)
    }

    /// Only the run of the warden that made the call hears of its end.
    pub fn end_defragmentation(&mut self, outcome: Result<(), String>) -> bool {
        let was_at_it =
            self.process.as_mut().is_some_and(|process| std::mem::take(&mut process.defragmenting));
        self.bloated &= !(was_at_it && outcome.is_ok());
        if let Some(warden) = self.warden.as_mut().filter(|warden| warden.chores.defrag.is_running()) {
            warden.chores.defrag = ended(outcome);
        }
        was_at_it
    }
}

impl Sim {
    pub fn is_alarmed(&self) -> bool {
        self.tip.as_ref().is_some_and(|tip| tip.alarm)
    }

    pub fn chores_of(&self, warden: &Warden) -> Chores {
        let mut chores = warden.chores.clone();
        chores.quotas = self
            .tip
            .iter()
            .filter(|tip| tip.alarm)
            .flat_map(|tip| tip.voters())
            .map(|id| (id, QUOTA))
            .collect();
        chores
    }

    pub fn fill_up(&mut self) -> bool {
        let has_records = self.tip.as_ref().is_some_and(|tip| tip.ledger().is_some());
        let is_possible = has_records && self.has_quorum() && !self.is_alarmed();
        if is_possible {
            self.hosts.iter_mut().for_each(|host| host.bloated = host.replica().is_some());
            self.set_alarm(true);
        }
        is_possible
    }

    pub fn shrink_and_disarm(&mut self) {
        self.hosts.iter_mut().for_each(|host| host.bloated = false);
        self.set_alarm(false);
    }

    fn set_alarm(&mut self, alarm: bool) {
        let mut next = self.tip.as_ref().expect("a cluster").next();
        next.alarm = alarm;
        self.commit(next);
    }

    pub fn do_chore(&mut self, host: usize, chore: &Chore, seen: Revisions) -> bool {
        if matches!(chore, Chore::Disarm { .. }) && self.quorum_read(host).is_none() {
            return false;
        }
        let at = &mut self.hosts[host];
        let chores = &mut at.warden.as_mut().expect("only a warden acts").chores;
        chores.begin(chore);
        match (chore, &mut at.process) {
            (Chore::Compact { .. }, _) => chores.compaction = ended(Ok(())),
            (Chore::Defragment(_), Some(process)) => process.defragmenting = true,
            (Chore::Defragment(_), None) => chores.defrag = ended(Err("connection refused".into())),
            (Chore::Disarm { then, .. }, _) => {
                self.set_alarm(false);
                self.write(host, &Step::Commit(Commit::clone(then)), seen);
            }
            (Chore::Compare(_) | Chore::BackUp(_), _) => panic!("{chore} is not modelled"),
        }
        true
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

    /// Promise 3, and the leader's exemption.
    pub fn check_defragmentation(&self, host: usize, world: &World, member: MemberId) -> Checked {
        let scene = Scene::current(world).ok_or("a defragmentation with no quorum in sight")?;
        let is_alarmed = scene.view.alarm().is_some();
        require(is_alarmed || scene.ledger.hold_on(member).is_some(), || {
            "promise 3: a member is defragmented without the slot".into()
        })?;
        let is_at_it = |other: &Host| {
            let is_member = other.replica().is_some_and(|replica| scene.view.member(replica.id).is_some());
            is_member && (other.is_defragmenting() || other.pending().is_some_and(defragment))
        };
        require(self.nodes().all(|other| other == host || !is_at_it(&self.hosts[other])), || {
            "promise 3: two members are defragmented at once".into()
        })?;
        let must_lead = is_alarmed && (self.version < WITH_HANDOVER_ONLY || scene.view.voters().count() == 1);
        require(self.leader != Some(member) || must_lead, || "the leader is defragmented".into())
    }
}

impl Run {
    /// With etcdctl, and only in a state that the documentation leaves to a person.
    pub fn relieve_by_hand(&mut self) -> Checked<bool> {
        let sim = &self.sim;
        let Some(tip) = sim.tip.as_ref().filter(|tip| tip.alarm && sim.has_quorum()) else {
            return Ok(false);
        };
        let ledger = tip.ledger().ok_or("no records")?;
        let is_beyond =
            |id| sim.host_running(id).is_none_or(|host| host.is_boot || !ledger.seats.contains_key(&id));
        let is_drained = ledger.slot.as_ref().is_some_and(|hold| hold.purpose == Purpose::Drain);
        require(
            tip.voters().any(is_beyond)
                || is_drained
                || ledger.operation.is_some()
                || !ledger.loose_adds.is_empty(),
            || "no convergence: the NOSPACE alarm is left raised".into(),
        )?;
        self.apply(Event::ByHand)
    }
}

fn defragment(step: &Step) -> bool {
    matches!(step, Step::Chore(Chore::Defragment(_)))
}

fn defragmenting(sim: &Sim) -> Vec<usize> {
    sim.nodes().filter(|node| sim.hosts[*node].is_defragmenting()).collect()
}

fn asked(nodes: usize, size: usize) -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, nodes, size)?.then(Event::Person(Command::Defrag, 0))
}

fn alarmed(size: usize) -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, size, size)?.then(Event::FillUp)?.then(Event::AWhilePasses)
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::MajorityDuringDefrag => asked(3, 3)?.fault(Fault::PowerOff, 2)?.work(),
        Guard::ReliefInTurns => alarmed(3)?.until(defragment)?.until(defragment),
        _ => asked(3, 3),
    }
}

#[test]
fn followers_go_first_one_at_a_time_and_the_leader_hands_over() -> Checked {
    let mut script = asked(3, 3)?;
    for node in [1, 2, 0] {
        let at_it = script.work()?.expect("one member at it", |sim| defragmenting(sim) == [node]);
        assert_ne!(at_it.leading_node(), node);
        script = at_it.then(Event::Mend(node))?;
    }
    script.work()?.expect("nothing left", |sim| defragmenting(sim).is_empty()).end().map(drop)
}

#[test]
fn a_long_defragmentation_costs_neither_the_member_nor_the_slot_even_with_a_new_warden() -> Checked {
    let at_it = asked(4, 3)?.work()?.then(Event::AgesPass)?.work()?;
    let inherited = at_it.fault(Fault::RestartWarden, 1)?.work()?.then(Event::AgesPass)?.work()?.drain(2)?;
    inherited
        .expect("no replacement and no drain", |sim| {
            sim.hosts[3].memory.member.is_none() && !sim.hosts[2].drained
        })
        .expect("the same member at it", |sim| defragmenting(sim) == [1])
        .end()
        .map(drop)
}

#[test]
fn an_alarm_is_lifted_at_any_size_by_wardens_that_could_never_register() -> Checked {
    for size in [1, 2, 3, 5] {
        let restarted =
            (0..size).try_fold(alarmed(size)?, |script, node| script.fault(Fault::RestartWarden, node))?;
        let turn = |script: Script, node| script.then(Event::AWhilePasses)?.work()?.then(Event::Mend(node));
        let relieved = (0..size).try_fold(restarted.work()?, turn)?.work()?;
        relieved
            .expect("no alarm", |sim| {
                !sim.is_alarmed() && sim.hosts.iter().all(|host| !host.bloated || host.is_boot)
            })
            .end()?;
    }
    Ok(())
}

#[test]
fn a_hold_that_cannot_be_given_back_does_not_block_the_relief() -> Checked {
    let held = asked(3, 3)?.until(defragment)?.then(Event::Act(1, Ending::Clean))?.then(Event::FillUp)?;
    let waiting = held
        .then(Event::AWhilePasses)?
        .work()?
        .expect("only the holder at it", |sim| defragmenting(sim) == [1]);
    let next = waiting.then(Event::Mend(1))?.work()?;
    next.expect("the next at it", |sim| defragmenting(sim) == [0]).end().map(drop)
}

#[test]
fn a_backup_is_timed_by_every_warden_and_a_wrong_clock_prunes_nothing() -> Checked {
    use crate::spec::Backup;
    let hour = Duration::from_hours(1);
    let mut world = Script::cluster(WITH_LEARNERS, 3, 3)?.world(0);
    let Sight::Current(View { records: Ok(records), .. }) = &mut world.sight else { panic!("no quorum") };
    let (destination, time) = ("/backups".to_owned(), world.now + hour * 24);
    let spec = std::sync::Arc::make_mut(&mut records.desired.as_mut().unwrap().spec);
    spec.backup =
        Some(Backup { destination: destination.clone(), max_backups: Some(3), ..Backup::default() });
    std::sync::Arc::make_mut(records.ledger.as_mut().unwrap()).upkeep.last_backup = Some(BackupRecord {
        serial: 7,
        time,
        node: "another".into(),
        destination,
        location: String::new(),
        size: 0,
        unpruned: None,
    });

    // How many it would keep, if one is due after it has watched for so long.
    let due = |world: &World, now, watched| {
        let mut world = World { now, ..world.clone() };
        for elapsed in [Duration::ZERO, watched] {
            world.chores = Chores::advanced(&world, elapsed);
        }
        let Some(Ok(Step::Chore(Chore::BackUp(order)))) = &plan(&world).upkeep[2] else { return None };
        assert_eq!(
            (order.after, order.sources.last().map(|(id, _)| *id)),
            (7, world.sight.current()?.leader())
        );
        order.keep
    };
    let restarted = World { chores: fresh_chores(), ..world.clone() };
    for now in [time - hour * 9, time, time + hour * 9] {
        assert_eq!([due(&world, now, hour / 2), due(&world, now, hour)], [None, Some(3)]);
    }
    assert_eq!(
        [hour / 4, hour / 2].map(|watched| due(&restarted, time + hour / 2, watched)),
        [None, Some(4)]
    );
    assert_eq!([time - hour, time + hour].map(|now| due(&restarted, now, Duration::ZERO)), [Some(4); 2]);

    // The old backups may be the only ones from before the members came to differ.
    let Sight::Current(View { records: Ok(records), .. }) = &mut world.sight else { panic!("no quorum") };
    std::sync::Arc::make_mut(records.ledger.as_mut().unwrap()).upkeep.divergence.split = true;
    world.chores = fresh_chores();
    world.chores = Chores::advanced(&World { now: time + hour, ..world.clone() }, Duration::ZERO);
    let Some(Ok(Step::Chore(Chore::BackUp(order)))) = &plan(&world).upkeep[2] else { panic!("none is due") };
    assert_eq!(order.keep, None);
    Ok(())
}

#[test]
fn under_an_alarm_a_member_restarts_only_if_its_certificates_shut_it_out() -> Checked {
    let mut world = alarmed(3)?.world(1);
    let Sight::Current(view) = &mut world.sight else { panic!("no quorum") };
    view.members[1].probe = Err("bad certificate".into());
    for (reload, expected) in
        [(Reload::InTurn, None), (Reload::ShutOut, Some(Ok(Step::Launch(Launch::Restart))))]
    {
        world.memory.reload = Some(reload);
        assert_eq!(plan(&world).member, expected);
    }
    Ok(())
}
