//! Scripts for `restore` and `recover`: the traps of their guards, and the ways in which they are cut short.

use super::*;
use crate::sim::event::RecoveryKind::{Recover, Restore, RestoreUnaware};
use crate::sim::host::Disk;

fn person(kind: RecoveryKind, node: usize) -> Event {
    Event::Person(Command::Recovery(kind), node)
}

fn commits(step: &Step) -> bool {
    let Step::Recovery(RecoveryStep::Advance { state, .. }) = step else { return false };
    matches!(&state.part, Some(RecoveryPhase::Entering(new_epoch)) if new_epoch.member.is_some())
}

fn enters(step: &Step) -> bool {
    matches!(step, Step::Recovery(RecoveryStep::Enter(_)))
}

fn epoch(sim: &Sim) -> u32 {
    sim.state().map_or(0, |state| state.epoch.number)
}

fn order_on_node_0(script: &Script) -> &Order {
    let part = &script.sim().hosts[0].node_state.recovery.part;
    let Some(RecoveryPhase::Leading { order, .. }) = part else { panic!("it is refused") };
    order
}

/// Node 0 has missed the last entries, node 1 has them, and the other three are gone.
fn two_of_five_survive() -> Checked<Script> {
    let behind = cluster(5, 5)?.fault(PowerOff, 0)?.work()?;
    behind.faults(Destroy, 2..5)?.mend(0)?.work()
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    let restoring = || three()?.then(person(Restore, 0));
    match guard {
        Guard::FenceBeforeEntering => restoring()?.work(),
        Guard::AssumeDownForEachAbsentNode => three()?.fault(CutOff, 0)?.refused(person(Recover, 0))?.work(),
        Guard::RecoverOnlyWithoutQuorum => three()?.refused(person(Recover, 0))?.work(),
        Guard::NewestSurvivor => two_of_five_survive()?.then(person(Recover, 0))?.work(),
        Guard::OneRecoveryAtATime => restoring()?.refused(person(Restore, 1))?.until(commits)?.never(commits),
        Guard::RestartCallsOff => restoring()?.fault(PowerOff, 0)?.work()?.then(AgesPass),
        Guard::FollowOnlyWithQuorum => {
            restoring()?.until(enters)?.act(0)?.refused(Event::Turn(1, Ending::Clean))
        }
        Guard::FenceOutlastsSilence => {
            let entered = restoring()?.until(enters)?.act(0)?;
            entered.fault(CutOff, 0)?.work()?.then(AgesPass)?.work()
        }
        Guard::FollowOnlyDescendant => forked()?.fault(Reimage, 0),
        other => panic!("{other:?} guards no recovery"),
    }
}

/// Node 0 and node 1 have each begun an epoch while the other was off.
fn forked() -> Checked<Script> {
    let alone = three()?.faults(PowerOff, [1, 2])?.work()?;
    let first = alone.then(person(Recover, 0))?.work()?.fault(PowerOff, 0)?;
    let second = first.mend(1)?.work()?.then(person(RestoreUnaware, 1))?.work()?;
    second.mend(0)?.work()
}

#[test]
fn a_recovery_goes_on_from_the_newest_survivor_wherever_it_is_asked_for() -> Checked {
    let recovered = two_of_five_survive()?.then(person(Recover, 0))?.until(enters)?;
    recovered.expect("node 1 to lead", |sim| sim.hosts[1].pending().is_some_and(enters)).end()
}

#[test]
fn a_fork_is_reported_on_both_sides_and_a_restore_ends_it() -> Checked {
    let forked = forked()?;
    for node in [0, 1] {
        let warnings = recovery::warnings(&forked.world(node)).concat();
        assert!(warnings.contains("neither cluster"), "node {node} reports nothing");
    }
    forked.then(person(Restore, 1))?.work()?.expect("a second epoch", |sim| epoch(sim) == 2).end()
}

#[test]
fn a_restore_on_new_hosts_replaces_the_old_cluster_on_the_node_that_was_off() -> Checked {
    let new_hosts = three()?.faults(PowerOff, [2, 0, 1])?.with(|sim| {
        for host in &mut sim.hosts[..2] {
            (host.disk, host.node_state) = (Disk::Empty, NodeState::default());
        }
    });
    let back = new_hosts.mend(0)?.mend(1)?.then(person(RestoreUnaware, 0))?.work()?.mend(2)?.work()?;
    back.expect("three in the new epoch", |sim| epoch(sim) == 1 && sim.connected().len() == 3).end()
}

#[test]
fn a_drill_on_a_former_node_takes_no_member_from_the_cluster_that_it_copies() -> Checked {
    let mut world = three()?.world(0);
    let ours = world.node_state.cluster.clone().unwrap();
    let epoch = Epoch { number: 1, id: EpochId(7), sources: [ours.id].into(), ..Epoch::default() };
    let copy = KnownCluster { id: ClusterId(7), epoch: epoch.into(), ..KnownCluster::clone(&ours) };
    let drill = RecoveryStatus { known: Some(copy.into()), ..recovery::recovery_status(&three()?.world(1)) };
    world.recovery_view.peers = vec![drill.into()];
    assert_eq!(recovery::take_over(&world), None);
    assert!(recovery::warnings(&world).concat().contains("neither cluster"));
    Ok(())
}

#[test]
fn a_warden_that_dies_at_any_step_leaves_the_old_cluster_or_the_new() -> Checked {
    let mut outcomes = std::collections::BTreeSet::new();
    for (victim, steps) in (0..3).flat_map(|victim| (0..9).map(move |steps| (victim, steps))) {
        let left = std::cell::Cell::new(steps);
        let is_last =
            |step: &Step| matches!(step, Step::Recovery(_)) && left.replace(left.get().max(1) - 1) == 0;
        let paused = three()?.then(person(Restore, 0))?.until(is_last)?;
        let actor = paused.paused_node();
        let back = match actor == victim {
            true => paused.then(Event::Act(victim, Ending::Crash))?,
            false => paused.fault(KillWarden, victim)?.act(actor)?,
        };
        let back = back.mend(victim)?.work()?;
        outcomes.insert(back.world(0).epoch().map(|epoch| epoch.number));
        back.end()?;
    }
    assert_eq!(outcomes, [Some(0), Some(1)].into());
    Ok(())
}

#[test]
fn a_recovery_does_not_start_from_settings_that_stopped_a_rollout() -> Checked {
    let halted = three()?.ask(Command::Tune { is_fatal: true }, 0)?.work()?;
    let alone = halted.faults(Destroy, [1, 2])?.work()?;
    let is_plain = |sim: &Sim| sim.hosts[0].own().is_none_or(|own| own.settings.pod.etcd_env.is_empty());
    let recovered = alone.then(person(Recover, 0))?.work()?;
    recovered.expect("a new epoch on the old settings", |sim| epoch(sim) == 1 && is_plain(sim)).end()
}

#[test]
fn a_member_that_was_outvoted_is_no_survivor_even_with_no_state_to_read() -> Checked {
    let three = three()?;
    let id = id_on(three.sim(), 1);
    let outvoted = three.with_state(|state| _ = state.maintenance.divergence.outvoted.insert(id));
    let outvoted = outvoted.turn(1)?.turn(2)?;
    let data_status = |node| recovery::recovery_status(&blind(outvoted.world(node))).data_status;
    assert!(matches!([1, 2].map(data_status), [DataStatus::Unusable(_), DataStatus::Log(_)]));
    Ok(())
}

#[test]
fn a_new_epoch_goes_on_from_the_stage_of_a_rotation_that_the_newest_survivor_saw() -> Checked {
    let first_gate = cluster(5, 5)?.then(Event::Tls(TlsEvent::SwapCa))?.work()?;
    let confirmed = first_gate.fault(PowerOff, 0)?.work()?.then(Event::Tls(TlsEvent::Confirm(1)))?.work()?;
    let asked = confirmed.faults(Destroy, 2..5)?.mend(0)?.work()?.then(person(Recover, 0))?;
    let rotation = order_on_node_0(&asked).rotation.clone();
    assert!(rotation.as_ref().is_some_and(|rotation| rotation.confirmed), "{rotation:?}");
    asked.end()
}

#[test]
fn a_recovery_does_not_overlook_the_epoch_that_a_spare_has_begun() -> Checked {
    let restoring = cluster(2, 1)?.then(person(Restore, 1))?.until(enters)?;
    let started = restoring.act(1)?.turn(1)?;
    let asked = started.then(person(Recover, 0))?.fault(KillWarden, 1)?.work()?;
    asked.expect("the restore's epoch", |sim| epoch(sim) == 1).end()
}

#[test]
fn a_recovery_is_refused_beside_the_epoch_of_a_leading_node_whose_warden_has_died() -> Checked {
    let restoring = cluster(2, 1)?.then(person(Restore, 1))?.until(enters)?;
    let serving = restoring.act(1)?.turn(1)?.raft()?;
    serving.fault(KillWarden, 1)?.refused(person(Recover, 0))?.end()
}

#[test]
fn a_restore_is_called_off_when_the_warden_of_a_cluster_that_it_replaces_dies() -> Checked {
    let off = cluster(2, 1)?.fault(PowerOff, 0)?;
    let elsewhere = off.then(person(Restore, 1))?.work()?.mend(0)?;
    elsewhere.then(person(Restore, 0))?.fault(KillWarden, 1)?.never(commits)?.end()
}

#[test]
fn a_recovery_prefers_a_later_term_to_a_longer_log() -> Checked {
    // Node 0 led and was cut off. Node 1 has what was acknowledged since, and the rest are gone.
    let two_left = cluster(5, 5)?.fault(CutOff, 0)?.work()?.faults(Destroy, 2..5)?.mend(0)?;
    let log = |sim: &Sim, node: usize| sim.hosts[node].replica().unwrap().log;
    let deposed = two_left.expect("a longer log", |sim| log(sim, 0).index > log(sim, 1).index);
    let entering = deposed.then(person(Recover, 0))?.until(enters)?;
    assert_eq!(entering.paused_node(), 1);
    entering.end()
}

#[test]
fn a_recovery_is_called_off_when_the_newest_data_becomes_unreadable() -> Checked {
    let asked = two_of_five_survive()?.then(person(Recover, 0))?.fault(Unreadable, 1)?;
    let called_off =
        asked.never(commits)?.expect("no fence", |sim| !sim.hosts[0].node_state.recovery.is_under_way());
    called_off.mend(1)?.then(person(Recover, 0))?.until(enters)?.end()
}

#[test]
fn a_recovery_goes_on_from_a_voter_whose_warden_missed_its_promotion() -> Checked {
    let promoted = cluster(2, 1)?.scale(2)?.until(promote)?.resume()?;
    let alone = promoted.fault(Destroy, 0)?.work()?;
    alone.then(person(Recover, 1))?.until(enters)?.end()
}

#[test]
fn a_recovery_goes_on_from_a_voter_that_is_down_and_was_never_seen_to_be_one() -> Checked {
    let promoting = cluster(4, 3)?.scale(4)?.until(promote)?;
    let promoted = promoting.fault(PowerOff, 2)?.resume()?.fault(KillMember, 3)?;
    let two_left = promoted.faults(Destroy, [0, 1])?.mend(2)?;
    let entering = two_left.then(person(Recover, 2))?.until(commits)?;
    assert_eq!(entering.paused_node(), 3);
    entering.end()
}

#[test]
fn old_members_do_not_start_within_reach_of_a_later_epoch_even_before_it_has_quorum() -> Checked {
    let alone = three()?.faults(PowerOff, [1, 2])?.work()?;
    let recovered = alone.then(person(Recover, 0))?.until(enters)?.act(0)?;
    let back = recovered.mend(1)?.mend(2)?.alone(1)?.alone(2)?;
    back.expect("no old member", |sim| sim.hosts[1..3].iter().all(|at| at.process.is_none())).end()
}

#[test]
fn a_restore_carries_over_what_another_node_changes_before_it_is_fenced() -> Checked {
    let drafted = three()?.then(person(Restore, 0))?.turn(0)?;
    let changed = drafted.ask(Command::Pause(true), 1)?.ask(Command::Scale(2), 2)?.alone(0)?;
    let restored = changed.refused(Event::Person(Command::Pause(false), 1))?.work()?;
    restored.expect("both changes", |sim| epoch(sim) == 1 && sim.spec().paused && sim.size() == 2).end()
}

#[test]
fn a_restore_takes_no_word_for_a_removed_member_that_a_warden_still_remembers() -> Checked {
    let behind = three()?.with(|sim| {
        let known = Arc::make_mut(sim.hosts[1].node_state.cluster.as_mut().unwrap());
        let (peer_urls, client_urls) = (vec!["http://boot:2".into()], vec!["http://boot:1".into()]);
        let boot = Entry { id: MemberId(7), name: "boot".into(), role: Role::Voter, peer_urls, client_urls };
        known.members.push(boot.into());
    });
    let restored = behind.then(person(Restore, 0))?.alone(0)?.work()?;
    restored.expect("a new epoch", |sim| epoch(sim) == 1).end()
}

/// As node 0 would send it for a restore.
fn fence_with_no_order() -> Checked<Arc<Fence>> {
    Ok(order_on_node_0(&three()?.then(person(Restore, 0))?).fence.clone())
}

#[test]
fn a_call_to_stop_is_refused_unless_a_warden_says_that_it_leads_that_epoch() -> Checked {
    let asked = three()?.with(|sim| sim.past.epochs.commands = 1);
    let refusal = recovery::request::stop(&asked.world(1), fence_with_no_order()?).unwrap_err();
    assert!(format!("{refusal:?}").contains("node-0"), "{refusal:?}");
    Ok(())
}

#[test]
fn a_fence_lifts_once_its_node_answers_that_it_leads_nothing_and_not_while_it_is_silent() -> Checked {
    let fence = fence_with_no_order()?;
    let fenced = three()?.fault(KillWarden, 0)?.with(|sim| {
        sim.past.epochs.commands = 1;
        sim.hosts[1..3].iter_mut().for_each(|at| at.node_state.recovery.fences.push(fence.clone()));
    });
    let silent = fenced.work()?.then(AgesPass)?.work()?.expect("no quorum", |sim| !sim.has_quorum());
    silent.mend(0)?.work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_recovery_that_is_being_handed_over_is_not_begun_again() -> Checked {
    let hands_over = |step: &Step| {
        let Step::Recovery(RecoveryStep::Advance { state, .. }) = step else { return false };
        matches!(state.part, Some(RecoveryPhase::HandedOver { .. }))
    };
    let handed = two_of_five_survive()?.then(person(Recover, 0))?.until(hands_over)?.resume()?;
    handed.refused(person(Recover, 0))?.end()
}
