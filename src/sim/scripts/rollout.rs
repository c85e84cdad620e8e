//! Rollouts of versions and configurations.

use super::*;
use crate::plan::rollout;
use crate::sim::event::Command::{Pause, SetMinor, Tune};
use crate::sim::event::LocalFault;
use crate::sim::state::WITH_LENIENT_ADDS;

fn minors(sim: &Sim) -> Vec<u32> {
    let members = sim.hosts.iter().filter(|host| !host.is_boot && host.process.is_some());
    members.map(|host| sim.version_on(host).minor).collect()
}

fn enable(step: &Step) -> bool {
    matches!(step, Step::Call(Call::EnableDowngrade { .. }))
}

fn cancel(step: &Step) -> bool {
    matches!(step, Step::Call(Call::CancelDowngrade { .. }))
}

/// A cluster on 3.6 whose downgrade has just been enabled.
fn downgrading(nodes: usize, size: usize) -> Checked<Script> {
    Script::cluster(WITH_LENIENT_ADDS, nodes, size)?.ask(SetMinor(5), 0)?.until(enable)?.resume()
}

/// The first three nodes have only the etcd that they run, and have said that they can fetch others.
fn fetching(script: Script) -> Checked<Script> {
    (0..3)
        .try_fold(script, |script, node| script.then(Event::Local(LocalFault::EtcdToFetch, node))?.turn(node))
}

fn is_on(sim: &Sim, minor: u32) -> bool {
    let tip = sim.tip.as_ref().unwrap();
    minors(sim).iter().all(|it| *it == minor) && (sim.cluster_minor(tip), tip.downgrade) == (minor, None)
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::DownOnlyAsEtcdAllows => {
            let upgraded = Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?.ask(SetMinor(4), 0)?.work()?;
            upgraded.refused(Event::Person(SetMinor(3), 0))?.work()
        }
        Guard::StorageVersionFirst => Script::cluster(WITH_LENIENT_ADDS, 1, 1)?.ask(SetMinor(5), 0)?.alone(0),
        Guard::NoJoinDuringDowngrade => downgrading(4, 3)?.scale(4)?.work(),
        Guard::FetchBeforeStopping => {
            let slow = fetching(three()?)?.then(Event::Local(LocalFault::SlowDisk, 2))?;
            slow.ask(SetMinor(6), 0)?.work()
        }
        Guard::ClusterVersionFirst => {
            let asked = Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?.ask(SetMinor(5), 0)?;
            asked.until(restart)?.act(0)?.raft()?.alone(0)
        }
        Guard::FailureIsPutBack | Guard::FailureHaltsRollout => {
            cluster(2, 2)?.ask(Tune { is_fatal: true }, 0)?.work()
        }
        _ => three()?.ask(SetMinor(7), 0)?.work(),
    }
}

#[test]
fn one_edit_leads_from_the_oldest_version_to_the_newest() -> Checked {
    let asked = Script::cluster(WITHOUT_LEARNERS, 3, 3)?.ask(SetMinor(7), 0)?;
    let world = asked.world(0);
    let way = rollout::forecast(Cluster::current(&world).unwrap()).unwrap();
    assert_eq!(way.len(), 12, "{way:#?}");
    assert_eq!(way[0], "take a verified snapshot of etcd 3.1");
    assert!(way[11].starts_with("restart on etcd 3.7.4, one at a time: etcd-"), "{way:#?}");
    assert!(way[11].ends_with(&format!("etcd-000{}", asked.leading_node())), "{way:#?}");
    asked.end()
}

#[test]
fn the_leader_goes_last_and_hands_over_first() -> Checked {
    three()?.ask(Tune { is_fatal: false }, 0)?.restart_leader_last()
}

#[test]
fn the_old_version_can_be_put_back_while_members_are_mixed() -> Checked {
    let first = Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?.ask(SetMinor(4), 0)?.until(restart)?;
    let mixed = first.act(1)?.expect("one", |sim| minors(sim) == [3, 4, 3]);
    mixed.ask(SetMinor(3), 0)?.work()?.expect("all back", |sim| minors(sim) == [3; 3]).end()
}

#[test]
fn a_repair_goes_ahead_of_a_rollout_and_a_drain_holds_it_up() -> Checked {
    let short = Script::cluster(WITH_HANDOVER_ONLY, 4, 3)?.fault(Destroy, 2)?;
    let waiting = short.ask(SetMinor(4), 0)?.never(restart)?;
    let repaired = waiting.then(AgesPass)?.until(restart)?;
    repaired.expect("three voters first", |sim| sim.connected().len() == 3 && minors(sim) == [3; 3]).end()?;

    Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?.drain(1)?.ask(SetMinor(4), 0)?.never(restart)?.end()
}

#[test]
fn a_member_that_dies_slowly_goes_back_to_its_old_configuration_for_a_while() -> Checked {
    let tuned = three()?.ask(Tune { is_fatal: false }, 0)?.work()?;
    let relapse = |script: &Script| {
        let mut world = blind(script.world(1));
        world.local.rollout.relapsing = Some("etcd exited: signal: 9".into());
        plan(&world).member
    };
    let Some(Ok(Step::SaveState(node_state))) = relapse(&tuned) else { panic!("it is not put back") };
    assert!(node_state.member.unwrap().settings.pod.etcd_env.is_empty());
    assert!(node_state.probation.unwrap().failure.is_some());
    assert_eq!(relapse(&tuned.then(AgesPass)?.work()?), None);
    Ok(())
}

#[test]
fn a_member_that_can_no_longer_go_back_takes_the_new_version_with_the_old_configuration() -> Checked {
    let paused = Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?.ask(Pause(true), 0)?;
    let asked = paused.ask(SetMinor(4), 0)?.ask(Tune { is_fatal: true }, 0)?;
    let mut world = asked.ask(Pause(false), 0)?.until(restart)?.world(0);
    (world.cluster_view, world.local.process) = (ClusterView::Unreachable, Process::Stopped(String::new()));
    let mut after = |exit: &str| {
        world.local.rollout.failing = Some(exit.into());
        if let Some(Ok(Step::SaveState(node_state))) = plan(&world).member {
            world.node_state = node_state;
        }
        let settings = &world.node_state.member.as_ref().unwrap().settings;
        (settings.version.minor, settings.pod.etcd_env.len())
    };
    assert_eq!(after("a fatal setting"), (3, 0));
    assert_eq!(after("no space left on device"), (3, 0));
    assert_eq!(after("cluster cannot be downgraded"), (4, 0));
    assert_eq!(after("cluster cannot be downgraded"), (4, 0));
    Ok(())
}

#[test]
fn a_repair_during_a_halt_does_not_use_the_settings_that_failed() -> Checked {
    let halted = three()?.ask(Tune { is_fatal: true }, 0)?.work()?;
    let is_plain = |host: &Host| host.own().is_some_and(|own| own.settings.pod.etcd_env.is_empty());
    let repaired = halted.fault(Wipe, 2)?.work()?;
    repaired.expect("the old settings", |sim| sim.connected().len() == 3 && is_plain(&sim.hosts[2])).end()
}

#[test]
fn one_edit_leads_down_two_minor_versions_and_no_further() -> Checked {
    let newest = Script::cluster(WITH_LENIENT_ADDS, 3, 3)?.ask(SetMinor(7), 0)?.work()?;
    let asked = newest.refused(Event::Person(SetMinor(4), 0))?.ask(SetMinor(5), 0)?;
    let way = rollout::forecast(Cluster::current(&asked.world(0)).unwrap()).unwrap();
    let expected = ["snapshot of etcd 3.7", "downgrade to 3.6", "on etcd 3.6.11"];
    let expected = expected.into_iter().chain(["snapshot of etcd 3.6", "downgrade to 3.5", "on etcd 3.5.37"]);
    assert!(way.len() == 6 && way.iter().zip(expected).all(|(line, part)| line.contains(part)), "{way:#?}");
    asked.work()?.expect("3.5", |sim| is_on(sim, 5)).end()
}

#[test]
fn a_downgrade_is_cancelled_when_the_spec_goes_back_at_once_or_half_way() -> Checked {
    let half_way = downgrading(3, 3)?.until(restart)?.resume()?.expect("one", |sim| minors(sim).contains(&5));
    for script in [downgrading(3, 3)?, half_way] {
        script
            .ask(SetMinor(6), 0)?
            .until(cancel)?
            .resume()?
            .work()?
            .expect("3.6", |sim| is_on(sim, 6))
            .end()?;
    }
    Ok(())
}

#[test]
fn a_repair_cancels_a_downgrade_which_then_goes_on() -> Checked {
    let half_way = downgrading(3, 3)?.until(restart)?.resume()?.raft()?;
    for script in [downgrading(3, 3)?, half_way] {
        let repaired = script.fault(Wipe, 2)?.until(cancel)?.resume()?.work()?;
        repaired.expect("3.5", |sim| is_on(sim, 5) && sim.connected().len() == 3).end()?;
    }
    Ok(())
}

#[test]
fn no_downgrade_begins_beside_a_member_without_a_warden_or_a_warden_of_the_first_release() -> Checked {
    let cluster = || Script::cluster(WITH_LENIENT_ADDS, 3, 3);
    let released = cluster()?.ask(Command::Release, 2)?.work()?.ask(SetMinor(5), 0)?.never(enable)?;
    assert!(matches!(plan(&released.world(0)).cluster, Some(Err(Wait::NotOurs { .. }))));
    released.end()?;

    let older =
        cluster()?.then(Event::Local(LocalFault::OlderRelease, 2))?.then(Event::Expire(2))?.turn(2)?;
    older.refused(Event::Person(SetMinor(5), 0))?.end()
}

#[test]
fn each_node_fetches_the_whole_way_before_the_first_restart() -> Checked {
    let fetched = fetching(three()?)?.ask(SetMinor(7), 0)?;
    let way = rollout::forecast(Cluster::current(&fetched.world(0)).unwrap()).unwrap();
    assert!(way[0].starts_with("fetch and check"), "{way:#?}");
    let has_all = |sim: &Sim| sim.hosts[..3].iter().all(|host| host.programs.len() == 4);
    fetched.until(restart)?.expect("3.5.16, the floor, 3.6 and 3.7", has_all).end()
}
