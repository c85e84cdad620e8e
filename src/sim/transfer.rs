//! `adopt` and `release` on the model, and a cluster in which only some members have a warden.

use std::sync::Arc;
use std::time::Duration;

use super::act::revisions;
use super::event::{Command, Event, Fault};
use super::script::Script;
use super::state::{Etcd, Sim, WITH_LEARNERS};
use super::{Checked, require};
use crate::plan::transfer::{self, Move, Phase, Side, Signs, Transfer};
use crate::plan::*;

const PATIENCE: Duration = Duration::from_mins(1);

fn id_on(sim: &Sim, host: usize) -> MemberId {
    sim.hosts[host].replica().unwrap().id
}

fn ledger(sim: &Sim) -> Option<&Ledger> {
    sim.tip.as_ref()?.ledger()
}

fn order(sim: &mut Sim, host: usize, to: Side) -> Transfer {
    if sim.hosts[host].warden.is_none() {
        sim.hosts[host].start_warden();
    }
    sim.apply(Event::Fault(Fault::Lapse, host)).unwrap();
    let world = sim.observe(host, None);
    match to {
        Side::Warden => {
            transfer::adoption(&world, id_on(sim, host), &sim.source.as_first_generation()).unwrap()
        }
        Side::Standalone => transfer::release(&world).unwrap(),
    }
}

/// Returns why it failed, if it did. `meddle` comes before each look, and is told which that is.
fn carry_out(
    sim: &mut Sim,
    host: usize,
    mut transfer: Transfer,
    mut meddle: impl FnMut(&mut Sim, usize, &mut Transfer, &mut Signs),
) -> Checked<Option<String>> {
    let fresh = Signs { patience: PATIENCE, has_seen: true, ..Signs::default() };
    let mut signs = fresh.clone();
    for look in 0..200 {
        meddle(sim, look, &mut transfer, &mut signs);
        sim.apply(Event::Raft(0))?;
        let (world, phase) = (sim.observe(host, None), transfer.phase.clone());
        signs.is_running = sim.hosts[host].process.is_some();
        signs.is_steady = signs.was_started && sim.has_quorum() && sim.is_in_sync(&sim.hosts[host]);
        match transfer::next(&world, &transfer, &signs) {
            Err(_) => signs.waited += Duration::from_secs(5),
            Ok(Move::Commit(commit)) => _ = sim.write(host, &Step::Commit(*commit), revisions(&world)),
            Ok(Move::Clear) => {
                let mut next = sim.tip.as_ref().unwrap().next();
                next.records = Records::default();
                sim.commit(next);
            }
            Ok(Move::HandOver(call)) => _ = sim.land(&call, true),
            Ok(Move::Stop) => {
                check_stop(sim, host)?;
                sim.end_process(host);
                transfer.phase = Phase::Starting;
            }
            Ok(Move::Revert(why)) => {
                sim.end_process(host);
                transfer.phase = Phase::Restoring(why);
            }
            Ok(Move::Start(_)) => {
                signs.was_started = true;
                sim.hosts[host].process.get_or_insert_with(Etcd::default);
            }
            Ok(Move::Enter(phase)) => transfer.phase = phase,
            Ok(Move::Conclude(memory)) => {
                let at = &mut sim.hosts[host];
                at.memory = *memory;
                at.warden.take_if(|_| at.memory.member.is_none());
                return Ok(if let Phase::Settling(why) = transfer.phase { why } else { None });
            }
        }
        if transfer.phase != phase {
            signs = fresh.clone();
        }
    }
    Err(format!("it never gets past {:?}", transfer.phase))
}

fn check_stop(sim: &Sim, host: usize) -> Checked {
    let (id, voters) = (id_on(sim, host), sim.tip.iter().flat_map(|tip| tip.voters()).count());
    if sim.hosts[host].process.is_none() {
        return Ok(());
    }
    require(sim.connected().len() - 1 > voters / 2, || "promise 1: a stop with no quorum to spare".into())?;
    require(sim.leader != Some(id), || "the leader is stopped without a handover".into())?;
    require(ledger(sim).is_some_and(|ledger| ledger.hold_on(id).is_some()), || {
        "a stop without the slot".into()
    })
}

fn transferred(script: Script, hosts: &[usize], to: Side) -> Script {
    script.with(|sim| {
        for host in hosts {
            let transfer = order(sim, *host, to);
            assert_eq!(carry_out(sim, *host, transfer, |_, _, _, _| {}), Ok(None));
        }
    })
}

/// Three members, of which node 0's alone has a warden. Node 3 is spare.
fn half_adopted() -> Checked<Script> {
    transferred(Script::cluster(WITH_LEARNERS, 4, 3)?, &[1, 2], Side::Standalone).work()
}

fn is_whole(sim: &Sim) -> bool {
    sim.tip.iter().flat_map(|tip| tip.voters()).eq((0..3).map(|host| id_on(sim, host)))
}

#[test]
fn the_last_to_leave_clears_the_records_and_the_first_to_adopt_opens_them() -> Checked {
    let two_gone = transferred(Script::cluster(WITH_LEARNERS, 3, 3)?, &[0, 1], Side::Standalone).work()?;
    let two_gone =
        two_gone.expect("one seat", |sim| ledger(sim).is_some_and(|ledger| ledger.seats.len() == 1));
    let all_gone =
        transferred(two_gone, &[2], Side::Standalone).expect("no records", |sim| ledger(sim).is_none());
    let one_back = transferred(all_gone, &[1], Side::Warden).work()?.then(Event::AgesPass)?.work()?;
    let one_back = one_back.expect("no boot member, and no change", |sim| {
        is_whole(sim)
            && sim.size() == 3
            && ledger(sim).is_some_and(|it| it.boot_members.is_empty() && it.seats.len() == 1)
    });
    transferred(one_back, &[0, 2], Side::Warden).work()?.expect("the same members", is_whole).end().map(drop)
}

#[test]
fn no_transfer_stops_a_member_without_quorum_to_spare() -> Checked {
    let (mut done, mut refused) = (0, 0);
    for (host, to) in [(0, Side::Standalone), (1, Side::Warden), (2, Side::Warden)] {
        for (moment, is_cut_short) in (0..8).flat_map(|moment| [(moment, false), (moment, true)]) {
            half_adopted()?.with(|sim| {
                let (transfer, other) = (order(sim, host, to), (host + 1) % 3);
                let outcome = carry_out(sim, host, transfer, |sim, look, transfer, signs| {
                    if look == moment {
                        sim.end_process(other);
                        // As after a command that died just before its stop.
                        if is_cut_short && transfer.phase == Phase::Queueing {
                            (transfer.phase, signs.was_started) = (Phase::Stopping, false);
                        }
                    }
                });
                match outcome.unwrap() {
                    None => done += 1,
                    Some(_) => refused += 1,
                }
                assert!(sim.has_quorum() && ledger(sim).is_some_and(|ledger| ledger.slot.is_none()));
            });
        }
    }
    assert!(done > 0 && refused > 0, "{done} went through, and {refused} were refused");
    Ok(())
}

#[test]
fn a_member_that_does_not_return_is_put_back_and_the_slot_with_it() -> Checked {
    half_adopted()?.with(|sim| {
        let (before, transfer) = (ledger(sim).cloned(), order(sim, 1, Side::Warden));
        let outcome = carry_out(sim, 1, transfer, |sim, _, transfer, _| {
            if transfer.phase == Phase::Starting {
                sim.end_process(1);
            }
        });
        assert!(outcome.unwrap().is_some_and(|why| why.contains("not healthy after 1m")));
        assert_eq!((ledger(sim).cloned(), sim.connected().len()), (before, 3));
        assert_eq!(sim.hosts[1].memory, Memory::default());
    });
    Ok(())
}

#[test]
fn members_that_no_warden_owns_stay_whatever_the_spec_says_or_befalls_them() -> Checked {
    let tuned =
        half_adopted()?.then(Event::Person(Command::Tune { is_fatal: false }, 0))?.scale(1)?.work()?;
    let tuned = tuned.expect("no restart of theirs, and no removal", |sim| {
        is_whole(sim)
            && sim.hosts[1..3]
                .iter()
                .all(|host| host.process.as_ref().is_some_and(|it| it.settings.is_none()))
    });
    let dead = tuned.scale(3)?.fault(Fault::PowerOff, 2)?.work()?.then(Event::AgesPass)?.work()?;
    let dead = dead.expect("no replacement, though a node is spare", is_whole);
    dead.drain(0)?.expect("that they count towards quorum", |sim| !sim.hosts[0].drained);
    Ok(())
}

#[test]
fn a_warden_beside_a_standalone_member_leaves_it_alone() -> Checked {
    let script =
        half_adopted()?.fault(Fault::KillMember, 1)?.with(|sim| sim.hosts[1].start_warden()).work()?;
    assert!(matches!(plan(&script.world(1)).member, Some(Err(Wait::NotAdopted { .. }))));

    // With a data directory of its own, it tells the others that it has no member at that address.
    let mut world = script.world(0);
    world.local.tls.vacancies = vec![script.world(1).node.site.peer_url()];
    assert!(matches!(plan(&world).cluster, Some(Err(Wait::Degraded { .. }))));
    Ok(())
}

#[test]
fn a_standalone_member_is_replaced_only_once_it_has_a_successor() -> Checked {
    let script = transferred(Script::cluster(WITH_LEARNERS, 3, 3)?, &[2], Side::Standalone).work()?;
    let world = script.world(0);
    let asked = script.with(|sim| {
        let scene = Scene::current(&world).unwrap();
        let step = request::replace(scene, scene.view.member(id_on(sim, 2)).unwrap()).unwrap().unwrap();
        assert!(sim.write(0, &step, revisions(&world)));
    });
    asked.work()?.expect("no removal", is_whole);
    Ok(())
}

#[test]
fn an_adoption_waits_for_another_nodes_turn() -> Checked {
    half_adopted()?.drain(0)?.with(|sim| {
        let transfer = order(sim, 1, Side::Warden);
        let tip = sim.tip.clone().unwrap();
        let why = carry_out(sim, 1, transfer, |_, _, _, _| {}).unwrap();
        assert!(why.is_some_and(|why| why.contains("node-0 holds the disruption slot")));
        assert!(Arc::ptr_eq(&tip, sim.tip.as_ref().unwrap()), "something was written");
    });
    Ok(())
}

#[test]
fn an_adoption_that_would_make_a_member_surplus_is_refused() -> Checked {
    half_adopted()?.scale(1)?.with(|sim| {
        let transfer = order(sim, 1, Side::Warden);
        let why = carry_out(sim, 1, transfer, |_, _, _, _| {}).unwrap();
        assert!(why.is_some_and(|why| why.contains("raise the size to 3")));
    });
    Ok(())
}

#[test]
fn a_resumed_adoption_stops_nothing_blindly_and_gives_way_to_a_person() -> Checked {
    half_adopted()?.with(|sim| {
        let transfer = Transfer { phase: Phase::Starting, ..order(sim, 1, Side::Warden) };
        let blind = World { sight: Sight::Blind, ..sim.observe(1, None) };
        let overdue = Signs { was_started: true, is_running: true, ..Signs::default() };
        assert!(transfer::next(&blind, &transfer, &overdue).is_err());
        let unparked = Signs { is_unparked: true, is_steady: true, ..overdue };
        assert!(matches!(transfer::next(&sim.observe(1, None), &transfer, &unparked), Ok(Move::Revert(_))));
    });
    Ok(())
}

#[test]
fn a_standalone_member_is_not_taken_up_when_the_records_are_gone() -> Checked {
    let mut world =
        half_adopted()?.with(|sim| sim.hosts[1].start_warden()).fault(Fault::KillMember, 1)?.work()?.world(1);
    let Sight::Current(view) = &mut world.sight else { panic!("no quorum") };
    view.records = Ok(Records::default());
    assert!(matches!(plan(&world).member, Some(Err(Wait::NotAdopted { .. }))));
    Ok(())
}

#[test]
fn a_restore_does_not_count_on_a_warden_to_stop_a_standalone_member() -> Checked {
    let beside = half_adopted()?.with(|sim| (1..3).for_each(|host| sim.hosts[host].start_warden()));
    let asked = beside.then(Event::Person(Command::Rebuild(super::rebuild::Deed::Restore), 0))?;
    let mut world = asked.expect("a refusal", |sim| !sim.hosts[0].memory.rebuild.is_under_way()).world(3);
    // Nor, if that member serves nobody, is its node said to have stopped.
    world.outlook.halted = true;
    for is_occupied in [true, false] {
        world.local.is_occupied = is_occupied;
        assert_eq!(rebuild::standing(&world).halted, !is_occupied);
    }
    Ok(())
}
