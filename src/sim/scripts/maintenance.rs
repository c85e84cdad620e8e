//! Defragmentation, the NOSPACE alarm and the schedule of backups.

use std::time::Duration;

use crate::model::*;
use crate::plan::*;
use crate::sim::Checked;
use crate::sim::event::{Command, Event, Fault, LocalFault};
use crate::sim::exemption::Exemption;
use crate::sim::host::fresh_jobs;
use crate::sim::maintenance::defragment;
use crate::sim::script::{Script, restart};
use crate::sim::settle::Fate;
use crate::sim::state::{Sim, WITH_LEARNERS, WITHOUT_LEARNERS};
use crate::sim::tally::has_occurred;
use crate::spec::Spec;

fn defragmenting(sim: &Sim) -> Vec<usize> {
    sim.nodes().filter(|node| sim.hosts[*node].is_defragmenting()).collect()
}

fn asked(nodes: usize, size: usize) -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, nodes, size)?.ask(Command::Defrag, 0)
}

fn alarmed(size: usize) -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, size, size)?.then(Event::FillUp)?.then(Event::AWhilePasses)
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::MajorityDuringDefrag => asked(3, 3)?.fault(Fault::PowerOff, 2)?.work(),
        Guard::NospaceInTurns => {
            let full = Script::cluster(WITHOUT_LEARNERS, 3, 3)?.then(Event::FillUp)?;
            full.then(Event::AWhilePasses)?.until(defragment)?.never(defragment)
        }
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
    script.work()?.expect("nothing left", |sim| defragmenting(sim).is_empty()).end()
}

#[test]
fn a_long_defragmentation_costs_neither_the_member_nor_the_slot_even_with_a_new_warden() -> Checked {
    let at_it = asked(4, 3)?.work()?.then(Event::AgesPass)?.work()?;
    let inherited =
        at_it.fault(Fault::RestartWarden, 1)?.work()?.then(Event::AgesPass)?.work()?.drain_refused(2)?;
    inherited
        .expect("no replacement and no drain", |sim| {
            sim.hosts[3].node_state.member.is_none() && !sim.hosts[2].drained
        })
        .expect("the same member at it", |sim| defragmenting(sim) == [1])
        .end()
}

#[test]
fn an_alarm_is_lifted_at_any_size_by_wardens_that_could_never_register() -> Checked {
    for size in [1, 2, 3, 5] {
        let restarted =
            (0..size).try_fold(alarmed(size)?, |script, node| script.fault(Fault::RestartWarden, node))?;
        let turn = |script: Script, node| script.then(Event::AWhilePasses)?.work()?.then(Event::Mend(node));
        let lifted = (0..size).try_fold(restarted.work()?, turn)?.work()?;
        lifted
            .expect("no alarm", |sim| {
                !sim.is_alarmed() && sim.hosts.iter().all(|host| !host.bloated || host.is_boot)
            })
            .end()?;
    }
    Ok(())
}

#[test]
fn a_hold_that_cannot_be_given_back_does_not_block_lifting_nospace() -> Checked {
    let held = asked(3, 3)?.until(defragment)?.act(1)?.then(Event::FillUp)?;
    let waiting = held
        .then(Event::AWhilePasses)?
        .work()?
        .expect("only the holder at it", |sim| defragmenting(sim) == [1]);
    let next = waiting.then(Event::Mend(1))?.work()?;
    next.expect("the next at it", |sim| defragmenting(sim) == [0]).end()
}

/// The defragmentations on these nodes begin and end, in this order.
fn take_turns(script: Script, nodes: &[usize]) -> Checked<Script> {
    let turn = |script: Script, node: &usize| {
        script.work()?.expect("its turn", |sim| defragmenting(sim) == [*node]).then(Event::Mend(*node))
    };
    nodes.iter().try_fold(script, turn)?.work()
}

#[test]
fn writes_return_while_a_voter_is_down() -> Checked {
    for (size, pauses) in [(5, false), (3, true)] {
        let down = alarmed(size)?.fault(Fault::PowerOff, size - 1)?.work()?;
        let waited = down.then(Event::AWhilePasses)?.never(defragment)?.then(Event::AWhilePasses)?;
        let before = has_occurred(Exemption::InherentPause);
        let up: Vec<_> = (0..size - 1).collect();
        let lifted = take_turns(waited, &up)?.expect("writes", |sim| !sim.is_alarmed());
        assert_eq!(has_occurred(Exemption::InherentPause), before || pauses);
        lifted.end()?;
    }
    Ok(())
}

#[test]
fn a_long_defragmentation_is_not_taken_for_a_voter_that_is_down() -> Checked {
    let at_it = alarmed(3)?.work()?.then(Event::AgesPass)?.work()?;
    at_it.expect("only the first at it", |sim| defragmenting(sim) == [0]).end()
}

#[test]
fn a_drain_puts_off_lifting_nospace_for_a_minute() -> Checked {
    let drained = Script::cluster(WITH_LEARNERS, 3, 3)?.drain(2)?.then(Event::FillUp)?;
    let waited = drained.then(Event::AWhilePasses)?.never(defragment)?.then(Event::AWhilePasses)?;
    take_turns(waited, &[0, 1, 2])?.expect("writes", |sim| !sim.is_alarmed()).end()
}

#[test]
fn a_full_member_that_no_warden_has_takes_a_person() -> Checked {
    let released = Script::cluster(WITH_LEARNERS, 3, 3)?.ask(Command::Release, 2)?.work()?;
    let released = released.then(Event::AWhilePasses)?.work()?.then(Event::AWhilePasses)?.work()?;
    let full = released.then(Event::FillUp)?.then(Event::AWhilePasses)?;
    let left = take_turns(full, &[0, 1])?;
    let Some(Err(wait)) = &plan(&left.world(0)).maintenance[0] else { panic!("it does not wait") };
    assert!(wait.explained().ends_with("etcdctl --endpoints http://10.0.0.2:1 defrag"), "{wait}");
    left.end_as(Fate::Rescued(Exemption::AlarmLeft))
}

fn is_raised(sim: &Sim) -> bool {
    let mut quotas = sim.nodes().map(|node| sim.hosts[node].quota()).chain([sim.spec().quota()]);
    !sim.is_alarmed() && quotas.all(|quota| quota == 2 * Spec::DEFAULT_QUOTA)
}

#[test]
fn a_quota_that_is_raised_under_the_alarm_reaches_every_member_and_then_the_spec() -> Checked {
    for size in [1, 2, 3, 5] {
        let raised = alarmed(size)?.ask(Command::RaiseQuota, size - 1)?.never(defragment)?;
        let go_on = |script: Script, _| script.then(Event::AWhilePasses)?.never(defragment);
        (0..=size).try_fold(raised, go_on)?.expect("the higher quota everywhere", is_raised).end()?;
    }
    Ok(())
}

#[test]
fn a_raise_outlasts_the_warden_that_was_given_it() -> Checked {
    let begun = alarmed(3)?.ask(Command::RaiseQuota, 2)?.until(restart)?.act(0)?;
    let forgotten = begun.fault(Fault::RestartWarden, 2)?.never(defragment)?.then(Event::AWhilePasses)?;
    forgotten.never(defragment)?.expect("the higher quota everywhere", is_raised).end()
}

#[test]
fn a_member_whose_etcd_may_damage_data_is_not_defragmented_and_takes_a_higher_quota() -> Checked {
    let risky = alarmed(1)?.then(Event::Local(LocalFault::RiskyDefrag, 0))?.never(defragment)?;
    let raised = risky.ask(Command::RaiseQuota, 0)?.never(defragment)?.then(Event::AWhilePasses)?;
    raised.never(defragment)?.expect("the higher quota", is_raised).end()
}

#[test]
fn a_backup_is_timed_by_every_warden_and_a_wrong_clock_prunes_nothing() -> Checked {
    use crate::spec::Backup;
    let hour = Duration::from_hours(1);
    let mut world = Script::cluster(WITH_LEARNERS, 3, 3)?.world(0);
    let ClusterView::Current(View { records: Ok(records), .. }) = &mut world.cluster_view else {
        panic!("no quorum")
    };
    let (destination, time) = ("/backups".to_owned(), world.now + hour * 24);
    let spec = std::sync::Arc::make_mut(&mut records.desired.as_mut().unwrap().spec);
    spec.backup =
        Some(Backup { destination: destination.clone(), max_backups: Some(3), ..Backup::default() });
    std::sync::Arc::make_mut(records.state.as_mut().unwrap()).maintenance.last_backup = Some(BackupRecord {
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
            world.jobs = Jobs::advanced(&world, elapsed);
        }
        let Some(Ok(Step::Maintenance(MaintenanceStep::BackUp(order)))) = &plan(&world).maintenance[2] else {
            return None;
        };
        assert_eq!(
            (order.after, order.sources.last().map(|(id, _)| *id)),
            (7, world.cluster_view.current()?.leader())
        );
        order.keep
    };
    let restarted = World { jobs: fresh_jobs(), ..world.clone() };
    for now in [time - hour * 9, time, time + hour * 9] {
        assert_eq!([due(&world, now, hour / 2), due(&world, now, hour)], [None, Some(3)]);
    }
    assert_eq!(
        [hour / 4, hour / 2].map(|watched| due(&restarted, time + hour / 2, watched)),
        [None, Some(4)]
    );
    assert_eq!([time - hour, time + hour].map(|now| due(&restarted, now, Duration::ZERO)), [Some(4); 2]);

    // The old backups may be the only ones from before the members came to differ.
    let ClusterView::Current(View { records: Ok(records), .. }) = &mut world.cluster_view else {
        panic!("no quorum")
    };
    std::sync::Arc::make_mut(records.state.as_mut().unwrap()).maintenance.divergence.split = true;
    world.jobs = fresh_jobs();
    world.jobs = Jobs::advanced(&World { now: time + hour, ..world.clone() }, Duration::ZERO);
    let Some(Ok(Step::Maintenance(MaintenanceStep::BackUp(order)))) = &plan(&world).maintenance[2] else {
        panic!("none is due")
    };
    assert_eq!(order.keep, None);
    Ok(())
}

#[test]
fn under_an_alarm_a_member_restarts_only_if_its_certificates_shut_it_out() -> Checked {
    let mut world = alarmed(3)?.world(1);
    let ClusterView::Current(view) = &mut world.cluster_view else { panic!("no quorum") };
    view.members[1].probe = Err("bad certificate".into());
    for (reload, expected) in
        [(Reload::InTurn, None), (Reload::ShutOut, Some(Ok(Step::Launch(Launch::Restart))))]
    {
        world.node_state.reload = Some(reload);
        assert_eq!(plan(&world).member, expected);
    }
    Ok(())
}

#[test]
fn a_report_that_cannot_be_taken_back_does_not_block_lifting_nospace() -> Checked {
    let reported = Script::cluster(WITH_LEARNERS, 2, 2)?.fault(Fault::WipeUnderRunningMember, 1)?.alone(1)?;
    let refilled = reported.then(Event::FillUp)?.fault(Fault::KillMember, 1)?.work()?;
    refilled.expect("quorum", Sim::has_quorum).end()
}
