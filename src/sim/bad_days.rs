//! Scripts for `restore` and `recover`: the traps of their guards, and the ways in which they are cut short.

use std::sync::Arc;

use super::Checked;
use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::random;
use super::rebuild::Deed;
use super::script::Script;
use super::settle::Fate;
use super::state::{Disk, Sim, WITH_LEARNERS};
use super::tls::TlsEvent;
use crate::plan::rebuild::RebuildStep;
use crate::plan::*;

fn three() -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, 3, 3)
}

fn person(deed: Deed, node: usize) -> Event {
    Event::Person(Command::Rebuild(deed), node)
}

fn commits(step: &Step) -> bool {
    let Step::Rebuild(RebuildStep::Advance { state, .. }) = step else { return false };
    matches!(&state.part, Some(Part::Entering(arrival)) if arrival.member.is_some())
}

fn enters(step: &Step) -> bool {
    matches!(step, Step::Rebuild(RebuildStep::Enter(_)))
}

fn epoch(sim: &Sim) -> u32 {
    sim.tip.as_ref().and_then(|tip| tip.ledger()).map_or(0, |ledger| ledger.epoch.number)
}

/// Node 0 has missed the last entries, node 1 has them, and the other three are gone.
fn two_of_five_survive() -> Checked<Script> {
    let behind = Script::cluster(WITH_LEARNERS, 5, 5)?.fault(Fault::PowerOff, 0)?.work()?;
    (2..5).try_fold(behind, |script, node| script.fault(Fault::Destroy, node))?.then(Event::Mend(0))?.work()
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::FenceBeforeEntering => three()?.then(person(Deed::Restore, 0))?.work(),
        Guard::WordForEachAbsentee => {
            three()?.fault(Fault::CutOff, 0)?.then(person(Deed::Recover, 0))?.work()
        }
        Guard::RecoverOnlyWithoutQuorum => three()?.then(person(Deed::Recover, 0))?.work(),
        Guard::NewestSurvivor => two_of_five_survive()?.then(person(Deed::Recover, 0))?.work(),
        Guard::OneRebuildAtATime => three()?
            .then(person(Deed::Restore, 0))?
            .then(person(Deed::Restore, 1))?
            .until(commits)?
            .until(commits),
        Guard::RestartCallsOff => {
            three()?.then(person(Deed::Restore, 0))?.fault(Fault::PowerOff, 0)?.work()?.then(Event::AgesPass)
        }
        Guard::FollowOnlyWithQuorum => {
            let entered =
                three()?.then(person(Deed::Restore, 0))?.until(enters)?.then(Event::Act(0, Ending::Clean))?;
            entered.then(Event::Turn(1, Ending::Clean))
        }
        Guard::FenceOutlastsSilence => {
            let entered =
                three()?.then(person(Deed::Restore, 0))?.until(enters)?.then(Event::Act(0, Ending::Clean))?;
            entered.fault(Fault::CutOff, 0)?.work()?.then(Event::AgesPass)?.work()
        }
        Guard::FollowOnlyDescendant => forked()?.fault(Fault::Reimage, 0),
        other => Err(format!("{other:?} guards no rebuild")),
    }
}

/// Node 0 and node 1 have each begun an epoch while the other was off.
fn forked() -> Checked<Script> {
    let alone = three()?.fault(Fault::PowerOff, 1)?.fault(Fault::PowerOff, 2)?.work()?;
    let first = alone.then(person(Deed::Recover, 0))?.work()?.fault(Fault::PowerOff, 0)?;
    let second = first.then(Event::Mend(1))?.work()?.then(person(Deed::RestoreUnaware, 1))?.work()?;
    second.then(Event::Mend(0))?.work()
}

#[test]
fn seeded_bad_days_keep_every_promise_and_all_end_in_one_cluster() {
    let schedules = std::env::var("SIM_SCHEDULES").map_or(100, |count| count.parse().expect("a number"));
    let rebuilt = (0..schedules).filter(|seed| {
        let (epochs, _) = random::play_bad_day(*seed, false);
        epochs.unwrap_or_else(|_| panic!("{}", random::play_bad_day(*seed, true).1)) > 0
    });
    let rebuilt = rebuilt.count() as u64;
    println!("{schedules} bad days: no promise broken; in {rebuilt} a new epoch began");
    assert!(rebuilt * 3 > schedules, "too few schedules get as far as a new epoch");
}

#[test]
fn a_recovery_goes_on_from_the_newest_survivor_wherever_it_is_asked_for() -> Checked {
    let recovered = two_of_five_survive()?.then(person(Deed::Recover, 0))?.until(enters)?;
    recovered.expect("node 1 to lead", |sim| sim.hosts[1].pending().is_some_and(enters)).end().map(drop)
}

#[test]
fn a_fork_is_reported_on_both_sides_and_a_restore_ends_it() -> Checked {
    let forked = forked()?;
    for node in [0, 1] {
        assert!(
            rebuild::warnings(&forked.world(node)).concat().contains("neither cluster"),
            "node {node} reports nothing"
        );
    }
    let joined =
        forked.then(person(Deed::Restore, 1))?.work()?.expect("a second epoch", |sim| epoch(sim) == 2);
    assert_eq!(joined.end()?, Fate::Converged);
    Ok(())
}

#[test]
fn a_restore_on_new_hosts_replaces_the_old_cluster_on_the_node_that_was_off() -> Checked {
    let off = three()?.fault(Fault::PowerOff, 2)?;
    let new_hosts = off.fault(Fault::PowerOff, 0)?.fault(Fault::PowerOff, 1)?.with(|sim| {
        sim.hosts[..2]
            .iter_mut()
            .for_each(|host| (host.disk, host.memory) = (Disk::Empty, Memory::default()));
    });
    let restored = new_hosts.then(Event::Mend(0))?.then(Event::Mend(1))?;
    let back = restored.then(person(Deed::RestoreUnaware, 0))?.work()?.then(Event::Mend(2))?.work()?;
    back.expect("three in the new epoch", |sim| epoch(sim) == 1 && sim.connected().len() == 3).end().map(drop)
}

#[test]
fn a_drill_on_a_former_node_takes_no_member_from_the_cluster_that_it_copies() -> Checked {
    let mut world = three()?.world(0);
    let ours = world.memory.cluster.clone().unwrap();
    let epoch = Epoch { number: 1, id: EpochId(7), sources: [ours.id].into(), ..Epoch::default() };
    let copy = KnownCluster { id: ClusterId(7), epoch: epoch.into(), ..KnownCluster::clone(&ours) };
    world.outlook.peers =
        vec![Standing { known: Some(copy.into()), ..rebuild::standing(&three()?.world(1)) }.into()];
    assert_eq!(rebuild::take_over(&world), None);
    assert!(rebuild::warnings(&world).concat().contains("neither cluster"));
    Ok(())
}

#[test]
fn a_warden_that_dies_at_any_step_leaves_the_old_cluster_or_the_new() -> Checked {
    let mut outcomes = std::collections::BTreeSet::new();
    for (victim, steps) in (0..3).flat_map(|victim| (0..9).map(move |steps| (victim, steps))) {
        let left = std::cell::Cell::new(steps);
        let is_last =
            |step: &Step| matches!(step, Step::Rebuild(_)) && left.replace(left.get().max(1) - 1) == 0;
        let paused = three()?.then(person(Deed::Restore, 0))?.until(is_last)?;
        let died =
            paused.then(Event::Act(victim, Ending::Crash))?.then(Event::Fault(Fault::KillWarden, victim))?;
        let back = (0..3).try_fold(died, |script, node| script.then(Event::Act(node, Ending::Clean)))?;
        let back = back.then(Event::Mend(victim))?.work()?.work()?;
        outcomes.insert(back.world(0).epoch().map(|epoch| epoch.number));
        assert_eq!(back.end()?, Fate::Converged);
    }
    assert_eq!(outcomes, [Some(0), Some(1)].into());
    Ok(())
}

#[test]
fn a_recovery_does_not_start_from_settings_that_stopped_a_rollout() -> Checked {
    let halted = three()?.then(Event::Person(Command::Tune { is_fatal: true }, 0))?.work()?;
    let alone = halted.fault(Fault::Destroy, 1)?.fault(Fault::Destroy, 2)?.work()?;
    let is_plain =
        |sim: &Sim| sim.hosts[0].memory.member.iter().all(|own| own.settings.pod.etcd_env.is_empty());
    let recovered = alone.then(person(Deed::Recover, 0))?.work()?;
    recovered
        .expect("a new epoch on the old settings", |sim| epoch(sim) == 1 && is_plain(sim))
        .end()
        .map(drop)
}

#[test]
fn a_member_that_was_outvoted_is_no_survivor_even_with_no_ledger_to_read() -> Checked {
    let outvoted = three()?.with(|sim| {
        let mut next = sim.tip.as_ref().unwrap().next();
        let ledger = Arc::make_mut(next.records.ledger.as_mut().unwrap());
        ledger.upkeep.divergence.outvoted.insert(next.members[1].id);
        sim.commit(next);
    });
    let outvoted = outvoted.then(Event::Turn(1, Ending::Clean))?.then(Event::Turn(2, Ending::Clean))?;
    let holding = |node| rebuild::standing(&World { sight: Sight::Blind, ..outvoted.world(node) }).holding;
    assert!(matches!([1, 2].map(holding), [Holding::Unusable(_), Holding::Log(_)]));
    Ok(())
}

#[test]
fn a_new_epoch_goes_on_from_the_stage_of_a_rotation_that_the_newest_survivor_saw() -> Checked {
    let first_gate =
        Script::cluster(WITH_LEARNERS, 5, 5)?.then(Event::Tls(TlsEvent::SwapCa))?.work()?.work()?;
    let confirmed =
        first_gate.fault(Fault::PowerOff, 0)?.work()?.then(Event::Tls(TlsEvent::Confirm(1)))?.work()?;
    let two_left = (2..5).try_fold(confirmed, |script, node| script.fault(Fault::Destroy, node))?;
    let asked = two_left.then(Event::Mend(0))?.work()?.then(person(Deed::Recover, 0))?;
    let Some(Part::Leading { order, .. }) = asked.world(0).memory.rebuild.part else {
        panic!("it is refused")
    };
    assert!(order.rotation.as_ref().is_some_and(|rotation| rotation.confirmed), "{:?}", order.rotation);
    Ok(())
}

#[test]
fn a_recovery_does_not_overlook_the_epoch_that_a_spare_has_begun() -> Checked {
    let restoring = Script::cluster(WITH_LEARNERS, 2, 1)?.then(person(Deed::Restore, 1))?.until(enters)?;
    let started = restoring.then(Event::Act(1, Ending::Clean))?.then(Event::Turn(1, Ending::Clean))?;
    let asked = started.then(person(Deed::Recover, 0))?.fault(Fault::KillWarden, 1)?.work()?;
    asked.expect("the restore's epoch", |sim| epoch(sim) == 1).end().map(drop)
}
