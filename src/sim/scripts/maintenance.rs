//! Defragmentation, the NOSPACE alarm and the schedule of backups.

use super::*;
use crate::sim::maintenance::defragment;
use crate::spec::Backup;

fn defragmenting(sim: &Sim) -> Vec<usize> {
    sim.nodes().filter(|node| sim.hosts[*node].is_defragmenting()).collect()
}

fn asked(nodes: usize, size: usize) -> Checked<Script> {
    cluster(nodes, size)?.ask(Command::Defrag, 0)
}

fn alarmed(size: usize) -> Checked<Script> {
    cluster(size, size)?.then(Event::FillUp)?.then(AWhilePasses)
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::MajorityDuringDefrag => asked(3, 3)?.fault(PowerOff, 2)?.work(),
        Guard::NospaceInTurns => {
            let full = Script::cluster(WITHOUT_LEARNERS, 3, 3)?.then(Event::FillUp)?;
            full.then(AWhilePasses)?.until(defragment)?.never(defragment)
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
        script = at_it.mend(node)?;
    }
    script.work()?.expect("nothing left", |sim| defragmenting(sim).is_empty()).end()
}

#[test]
fn a_long_defragmentation_costs_neither_the_member_nor_the_slot_even_with_a_new_warden() -> Checked {
    let at_it = asked(4, 3)?.work()?.then(AgesPass)?.work()?;
    let inherited = at_it.fault(RestartWarden, 1)?.work()?.then(AgesPass)?.work()?.drain_refused(2)?;
    let is_undisturbed = |sim: &Sim| sim.hosts[3].own().is_none() && !sim.hosts[2].drained;
    let undisturbed = inherited.expect("no replacement and no drain", is_undisturbed);
    undisturbed.expect("the same member at it", |sim| defragmenting(sim) == [1]).end()
}

#[test_matrix([1, 2, 3, 5])]
fn an_alarm_is_lifted_at_any_size_by_wardens_that_could_never_register(size: usize) -> Checked {
    let restarted = alarmed(size)?.faults(RestartWarden, 0..size)?;
    let turn = |script: Script, node| script.then(AWhilePasses)?.work()?.mend(node);
    let lifted = (0..size).try_fold(restarted.work()?, turn)?.work()?;
    let has_room = |sim: &Sim| sim.hosts.iter().all(|host| !host.bloated || host.is_boot);
    lifted.expect("no alarm", |sim| !sim.is_alarmed() && has_room(sim)).end()
}

#[test]
fn a_hold_that_cannot_be_given_back_does_not_block_lifting_nospace() -> Checked {
    let held = asked(3, 3)?.until(defragment)?.act(1)?.then(Event::FillUp)?.then(AWhilePasses)?;
    let waiting = held.work()?.expect("only the holder at it", |sim| defragmenting(sim) == [1]);
    let next = waiting.mend(1)?.work()?;
    next.expect("the next at it", |sim| defragmenting(sim) == [0]).end()
}

/// The defragmentations on these nodes begin and end, in this order.
fn take_turns(script: Script, nodes: &[usize]) -> Checked<Script> {
    let turn = |script: Script, node: &usize| {
        script.work()?.expect("its turn", |sim| defragmenting(sim) == [*node]).mend(*node)
    };
    nodes.iter().try_fold(script, turn)?.work()
}

#[test_matrix([5, 3])]
fn writes_return_while_a_voter_is_down(size: usize) -> Checked {
    let down = alarmed(size)?.fault(PowerOff, size - 1)?.work()?;
    let waited = down.then(AWhilePasses)?.never(defragment)?.then(AWhilePasses)?;
    let before = has_occurred(Exemption::InherentPause);
    let up: Vec<_> = (0..size - 1).collect();
    let lifted = take_turns(waited, &up)?.expect("writes", |sim| !sim.is_alarmed());
    assert_eq!(has_occurred(Exemption::InherentPause), before || size == 3);
    lifted.end()
}

#[test]
fn a_long_defragmentation_is_not_taken_for_a_voter_that_is_down() -> Checked {
    let at_it = alarmed(3)?.work()?.then(AgesPass)?.work()?;
    at_it.expect("only the first at it", |sim| defragmenting(sim) == [0]).end()
}

#[test]
fn a_drain_puts_off_lifting_nospace_for_a_minute() -> Checked {
    let drained = three()?.drain(2)?.then(Event::FillUp)?;
    let waited = drained.then(AWhilePasses)?.never(defragment)?.then(AWhilePasses)?;
    take_turns(waited, &[0, 1, 2])?.expect("writes", |sim| !sim.is_alarmed()).end()
}

#[test]
fn a_full_member_that_no_warden_has_takes_a_person() -> Checked {
    let released = three()?.ask(Command::Release, 2)?.work()?;
    let released = released.then(AWhilePasses)?.work()?.then(AWhilePasses)?.work()?;
    let full = released.then(Event::FillUp)?.then(AWhilePasses)?;
    let left = take_turns(full, &[0, 1])?;
    let Some(Err(wait)) = &plan(&left.world(0)).maintenance[0] else { panic!("it does not wait") };
    assert!(wait.explained().ends_with("etcdctl --endpoints http://10.0.0.2:1 defrag"), "{wait}");
    left.end_as(Rescued(Exemption::AlarmLeft))
}

fn is_raised(sim: &Sim) -> bool {
    let mut quotas = sim.nodes().map(|node| sim.hosts[node].quota()).chain([sim.spec().quota()]);
    !sim.is_alarmed() && quotas.all(|quota| quota == 2 * Spec::DEFAULT_QUOTA)
}

#[test_matrix([1, 2, 3, 5])]
fn a_quota_that_is_raised_under_the_alarm_reaches_every_member_and_then_the_spec(size: usize) -> Checked {
    let raised = alarmed(size)?.ask(Command::RaiseQuota, size - 1)?.never(defragment)?;
    let go_on = |script: Script, _| script.then(AWhilePasses)?.never(defragment);
    (0..=size).try_fold(raised, go_on)?.expect("the higher quota everywhere", is_raised).end()
}

#[test]
fn a_raise_outlasts_the_warden_that_was_given_it() -> Checked {
    let begun = alarmed(3)?.ask(Command::RaiseQuota, 2)?.until(restart)?.act(0)?;
    let forgotten = begun.fault(RestartWarden, 2)?.never(defragment)?.then(AWhilePasses)?;
    forgotten.never(defragment)?.expect("the higher quota everywhere", is_raised).end()
}

#[test]
fn a_member_whose_etcd_may_damage_data_is_not_defragmented_and_takes_a_higher_quota() -> Checked {
    let risky = alarmed(1)?.then(Event::Local(LocalFault::RiskyDefrag, 0))?.never(defragment)?;
    let raised = risky.ask(Command::RaiseQuota, 0)?.never(defragment)?.then(AWhilePasses)?;
    raised.never(defragment)?.expect("the higher quota", is_raised).end()
}

fn due_backup(world: &World) -> Option<BackupOrder> {
    let Plan { maintenance: [_, _, backup, ..], .. } = plan(world);
    if let Step::Maintenance(MaintenanceStep::BackUp(order)) = backup?.ok()? { Some(order) } else { None }
}

#[test]
fn a_backup_is_timed_by_every_warden_and_a_wrong_clock_prunes_nothing() -> Checked {
    let hour = Duration::from_hours(1);
    let mut world = three()?.world(0);
    let (destination, time) = ("/backups".to_owned(), world.now + hour * 24);
    let spec = Arc::make_mut(&mut records_in(&mut world).desired.as_mut().unwrap().spec);
    spec.backup =
        Some(Backup { destination: destination.clone(), max_backups: Some(3), ..Backup::default() });
    let last = BackupRecord { serial: 7, time, node: "another".into(), destination, ..Default::default() };
    state_in(&mut world).maintenance.last_backup = Some(last);

    // How many it would keep, if one is due after it has watched for so long.
    let due = |world: &World, now, watched| {
        let mut world = World { now, ..world.clone() };
        for elapsed in [Duration::ZERO, watched] {
            world.jobs = Jobs::advanced(&world, elapsed);
        }
        let order = due_backup(&world)?;
        let last_source = order.sources.last().map(|(id, _)| *id);
        assert_eq!((order.after, last_source), (7, world.cluster_view.current()?.leader()));
        order.keep
    };
    let restarted = World { jobs: Jobs::default(), ..world.clone() };
    for now in [time - hour * 9, time, time + hour * 9] {
        assert_eq!([due(&world, now, hour / 2), due(&world, now, hour)], [None, Some(3)]);
    }
    let halfway = |watched| due(&restarted, time + hour / 2, watched);
    assert_eq!([hour / 4, hour / 2].map(halfway), [None, Some(4)]);
    assert_eq!([time - hour, time + hour].map(|now| due(&restarted, now, Duration::ZERO)), [Some(4); 2]);

    // The old backups may be the only ones from before the members came to differ.
    state_in(&mut world).maintenance.divergence.split = true;
    world.jobs = Jobs::default();
    world.jobs = Jobs::advanced(&World { now: time + hour, ..world.clone() }, Duration::ZERO);
    assert_eq!(due_backup(&world).expect("a backup is due").keep, None);
    Ok(())
}

#[test]
fn under_an_alarm_a_member_restarts_only_if_its_certificates_shut_it_out() -> Checked {
    let mut world = alarmed(3)?.world(1);
    view_in(&mut world).members[1].probe = Err("bad certificate".into());
    let restarts = Some(Ok(Step::Launch(Launch::Restart)));
    for (reload, expected) in [(Reload::InTurn, None), (Reload::ShutOut, restarts)] {
        world.node_state.reload = Some(reload);
        assert_eq!(plan(&world).member, expected);
    }
    Ok(())
}

#[test]
fn a_report_that_cannot_be_taken_back_does_not_block_lifting_nospace() -> Checked {
    let reported = cluster(2, 2)?.fault(WipeUnderRunningMember, 1)?.alone(1)?;
    let refilled = reported.then(Event::FillUp)?.fault(KillMember, 1)?.work()?;
    refilled.expect("quorum", Sim::has_quorum).end()
}
