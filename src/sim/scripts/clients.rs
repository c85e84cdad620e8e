//! A client of etcd deletes, forges or mirrors the records.

use super::*;
use crate::etcd::kv::{self, Op};
use crate::sim::event::Event::Tamper;
use crate::sim::event::Tampering::{self, Delete, EnableAuth, Forge, Mirror};
use crate::store::keys::ALL;

fn records(sim: &Sim) -> &Records {
    sim.tip.as_ref().unwrap().records()
}

#[test_matrix([Delete, Forge, Mirror])]
fn whatever_a_client_does_to_the_records_they_come_back_as_they_were(tampering: Tampering) -> Checked {
    let script = cluster(4, 3)?.drain(1)?.work()?;
    let before = records(script.sim()).clone();
    let is_back =
        |sim: &Sim| (&records(sim).desired, &records(sim).state) == (&before.desired, &before.state);
    let script = script.then(Tamper(tampering))?.never(restart)?.expect("the same records", is_back);
    script.drain_refused(2)?.end()
}

#[test]
fn a_node_that_cannot_be_asked_has_the_slot_until_it_gives_it_back() -> Checked {
    let script = three()?.fault(KillWarden, 1)?.then(Tamper(Delete))?.work()?.drain_refused(2)?;
    script.mend(1)?.work()?.drain(2)?.end()
}

#[test]
fn a_spare_leaves_it_to_the_members_nodes() -> Checked {
    let script = cluster(2, 1)?.fault(KillWarden, 0)?.then(Tamper(Delete))?.work()?;
    let wait = plan(&script.world(1)).cluster;
    assert!(matches!(wait, Some(Err(Wait::RecordsMissing { node, .. })) if node == "node-0"));
    script.end()
}

#[test]
fn a_reimaged_node_that_hears_no_warden_takes_no_image_from_unsigned_records() -> Checked {
    let script = three()?.then(Tamper(Forge))?.faults(KillWarden, [0, 1])?.fault(Reimage, 2)?;
    script.mend(2)?.never(|step| matches!(step, Step::Open(_) | Step::Register(_)))?.end()
}

#[test]
fn recover_is_advised_only_when_a_majority_may_be_lost() -> Checked {
    let advises_recover = |world: &World| no_quorum(world).fix().unwrap().contains("recover");
    let script = three()?.then(Tamper(EnableAuth))?;
    assert!(matches!(plan(&script.world(0)).cluster, Some(Err(Wait::AccessDenied(_)))));
    assert!(!advises_recover(&script.world(0)));

    let script = script.mend(0)?.faults(PowerOff, [1, 2])?;
    let lost = script.world(0);
    assert!(advises_recover(&lost));
    assert!(!advises_recover(&World { rejections: vec![Rejection::Certificate], ..lost.clone() }));
    let peer_statuses = vec![PeerStatus { has_quorum: true, ..lost.peer_status() }];
    assert!(!advises_recover(&World { peer_statuses, ..lost }));
    script.end()
}

#[test]
fn a_node_that_doubts_that_all_sign_asks_the_others_before_it_believes_a_client() -> Checked {
    let doubt = |sim: &mut Sim| Arc::make_mut(sim.hosts[1].copy.0.as_mut().unwrap()).all_sign = false;
    let script = three()?.then(Tamper(Forge))?.with(doubt);
    assert!(Cluster::current(&script.world(1)).is_none());
    script.end()
}

#[test]
fn a_copy_from_before_a_rollback_is_behind_what_the_node_remembers() -> Checked {
    let script = cluster(4, 3)?;
    let copy = script.world(0).copy.unwrap();
    let is_behind = |script: &Script| copy.is_behind(script.world(0).node_state.cluster.as_ref().unwrap());
    assert!(!is_behind(&script));
    assert!(is_behind(&script.fault(Wipe, 1)?.work()?));
    assert!(is_behind(&cluster(4, 3)?.scale(4)?.work()?));
    Ok(())
}

#[test]
fn lifting_an_alarm_signs_no_forged_spec() -> Checked {
    let script = three()?;
    let before = records(script.sim()).desired.clone();
    let mut script = script.then(Tamper(Forge))?.then(Event::FillUp)?;
    for _ in 0..10 {
        script = script.then(AWhilePasses)?.work()?;
        script = script.with(|sim| sim.hosts.iter_mut().for_each(|at| _ = at.end_defragmentation(Ok(()))));
    }
    let is_lifted = |sim: &Sim| !sim.is_alarmed() && records(sim).desired == before;
    script.expect("writes, and the same spec", is_lifted).end()
}

#[test]
fn a_warden_that_etcd_refuses_restarts_no_member_as_shut_out() -> Checked {
    let script = three()?.then(Tamper(EnableAuth))?;
    let mut world = script.world(0);
    world.node_state.reload = Some(Reload::ShutOut);
    assert!(matches!(plan(&world).member, Some(Err(Wait::AccessDenied(_)))));
    world.rejections.clear();
    assert_eq!(plan(&world).member, Some(Ok(Step::Launch(Launch::Restart))));
    script.end()
}

#[test]
fn a_spare_puts_them_back_if_no_member_with_a_warden_is_left() -> Checked {
    let pivoting = Script::unsettled(WITH_LEARNERS, 2, 3, 1).raft()?.alone(0)?;
    let delete =
        |sim: &mut Sim| sim.append(|next| next.edit_keys(|keys| keys.apply([Op::Delete(kv::below(ALL))])));
    let script = pivoting.until(remove)?.with(delete);
    let destroyed = script.fault(Destroy, 0)?.work()?;
    destroyed.expect("records", |sim| records(sim).state.is_some()).end()
}

#[test]
fn a_wrong_password_on_one_node_costs_no_member_however_long_it_lasts() -> Checked {
    let script = cluster(4, 3)?.then(Event::Local(LocalFault::WrongPassword, 0))?.fault(Lapse, 0)?;
    let disturbs = |step: &Step| remove(step) || restart(step);
    let script = script.never(disturbs)?.then(AgesPass)?.never(disturbs)?;
    assert!(matches!(plan(&script.world(0)).cluster, Some(Err(Wait::AccessDenied(_)))));
    script.end()
}

#[test]
fn a_member_that_refuses_its_warden_does_not_fail_its_probation() -> Checked {
    let script = three()?.ask(Command::Tune { is_fatal: false }, 0)?.until(restart)?;
    let node = script.paused_node();
    let script = script.resume()?.raft()?.then(Event::Local(LocalFault::WrongPassword, node))?;
    // A process counts as starting until it has answered.
    let mut world = script.world(node);
    world.local.process = Process::Starting;
    let is_put_back = |mut world: World| {
        for _ in 0..2 {
            world.clocks = Clocks::advanced(&world, Duration::from_hours(1));
        }
        matches!(plan(&world).member, Some(Ok(Step::SaveState(_))))
    };
    assert!(!is_put_back(world.clone()));
    assert!(is_put_back(World { rejections: vec![], ..world }));
    script.end()
}
