//! A client of etcd deletes, forges or mirrors the records.

use std::sync::Arc;

use crate::etcd::kv::{self, Op};
use crate::model::*;
use crate::plan::*;
use crate::sim::Checked;
use crate::sim::event::{Event, Fault, Tampering};
use crate::sim::script::{Script, remove, restart};
use crate::sim::state::{Sim, WITH_LEARNERS};
use crate::store::keys::ALL;

fn records(sim: &Sim) -> &Records {
    sim.tip.as_ref().unwrap().records()
}

#[test]
fn whatever_a_client_does_to_the_records_they_come_back_as_they_were() -> Checked {
    for tampering in [Tampering::Delete, Tampering::Forge, Tampering::Mirror] {
        let script = Script::cluster(WITH_LEARNERS, 4, 3)?.drain(1)?.work()?;
        let before = records(script.sim()).clone();
        let is_back =
            |sim: &Sim| (&records(sim).desired, &records(sim).state) == (&before.desired, &before.state);
        let script =
            script.then(Event::Tamper(tampering))?.never(restart)?.expect("the same records", is_back);
        script.drain_refused(2)?.end()?;
    }
    Ok(())
}

#[test]
fn a_node_that_cannot_be_asked_has_the_slot_until_it_gives_it_back() -> Checked {
    let script = Script::cluster(WITH_LEARNERS, 3, 3)?.fault(Fault::KillWarden, 1)?;
    let script = script.then(Event::Tamper(Tampering::Delete))?.work()?.drain_refused(2)?;
    script.then(Event::Mend(1))?.work()?.drain(2)?.end()
}

#[test]
fn a_spare_leaves_it_to_the_members_nodes() -> Checked {
    let mut script = Script::cluster(WITH_LEARNERS, 2, 1)?.fault(Fault::KillWarden, 0)?;
    script = script.then(Event::Tamper(Tampering::Delete))?.work()?;
    assert!(
        matches!(plan(&script.world(1)).cluster, Some(Err(Wait::RecordsMissing { node, .. })) if node == "node-0")
    );
    script.end()
}

#[test]
fn a_reimaged_node_that_hears_no_warden_takes_no_image_from_unsigned_records() -> Checked {
    let mut script = Script::cluster(WITH_LEARNERS, 3, 3)?.then(Event::Tamper(Tampering::Forge))?;
    script = script.fault(Fault::KillWarden, 0)?.fault(Fault::KillWarden, 1)?.fault(Fault::Reimage, 2)?;
    script.then(Event::Mend(2))?.never(|step| matches!(step, Step::Open(_) | Step::Register(_)))?.end()
}

#[test]
fn recover_is_advised_only_when_a_majority_may_be_lost() -> Checked {
    let advises_recover = |world: &World| no_quorum(world).fix().unwrap().contains("recover");
    let script = Script::cluster(WITH_LEARNERS, 3, 3)?.then(Event::Tamper(Tampering::EnableAuth))?;
    assert!(matches!(plan(&script.world(0)).cluster, Some(Err(Wait::AccessDenied(_)))));
    assert!(!advises_recover(&script.world(0)));

    let script = script.then(Event::Mend(0))?.fault(Fault::PowerOff, 1)?.fault(Fault::PowerOff, 2)?;
    let lost = script.world(0);
    assert!(advises_recover(&lost));
    assert!(!advises_recover(&World { rejections: vec![Rejection::Certificate], ..lost.clone() }));
    let peer_statuses = vec![PeerStatus { has_quorum: true, ..lost.peer_status() }];
    assert!(!advises_recover(&World { peer_statuses, ..lost }));
    script.end()
}

#[test]
fn a_node_that_doubts_that_all_sign_asks_the_others_before_it_believes_a_client() -> Checked {
    let mut script = Script::cluster(WITH_LEARNERS, 3, 3)?.then(Event::Tamper(Tampering::Forge))?;
    script = script
        .with(|sim| sim.hosts[1].copy.0.iter_mut().for_each(|copy| Arc::make_mut(copy).all_sign = false));
    assert!(Cluster::current(&script.world(1)).is_none());
    script.end()
}

#[test]
fn a_copy_from_before_a_rollback_is_behind_what_the_node_remembers() -> Checked {
    let script = Script::cluster(WITH_LEARNERS, 4, 3)?;
    let copy = script.world(0).copy.unwrap();
    let is_behind = |script: &Script| copy.is_behind(script.world(0).node_state.cluster.as_ref().unwrap());
    assert!(!is_behind(&script));
    assert!(is_behind(&script.fault(Fault::Wipe, 1)?.work()?));
    assert!(is_behind(&Script::cluster(WITH_LEARNERS, 4, 3)?.scale(4)?.work()?));
    Ok(())
}

#[test]
fn lifting_an_alarm_signs_no_forged_spec() -> Checked {
    let script = Script::cluster(WITH_LEARNERS, 3, 3)?;
    let before = records(script.sim()).desired.clone();
    let mut script = script.then(Event::Tamper(Tampering::Forge))?.then(Event::FillUp)?;
    for _ in 0..10 {
        script = script.then(Event::AWhilePasses)?.work()?;
        script =
            script.with(|sim| sim.hosts.iter_mut().for_each(|host| _ = host.end_defragmentation(Ok(()))));
    }
    script
        .expect("writes, and the same spec", |sim| !sim.is_alarmed() && records(sim).desired == before)
        .end()
}

#[test]
fn a_warden_that_etcd_refuses_restarts_no_member_as_shut_out() -> Checked {
    let script = Script::cluster(WITH_LEARNERS, 3, 3)?.then(Event::Tamper(Tampering::EnableAuth))?;
    let mut world = script.world(0);
    world.node_state.reload = Some(Reload::ShutOut);
    assert!(matches!(plan(&world).member, Some(Err(Wait::AccessDenied(_)))));
    world.rejections.clear();
    assert_eq!(plan(&world).member, Some(Ok(Step::Launch(Launch::Restart))));
    script.end()
}

#[test]
fn a_spare_puts_them_back_if_no_member_with_a_warden_is_left() -> Checked {
    let pivoting = Script::unsettled(WITH_LEARNERS, 2, 3, 1).then(Event::Raft(0))?.alone(0)?;
    let script = pivoting.until(remove)?.with(|sim| {
        let mut next = sim.tip.as_ref().unwrap().next();
        next.edit_keys(|keys| keys.apply([Op::Delete(kv::below(ALL))]));
        sim.commit(next);
    });
    let destroyed = script.fault(Fault::Destroy, 0)?.work()?;
    destroyed.expect("records", |sim| records(sim).state.is_some()).end()
}
