//! Rollouts of versions and configurations.

use crate::model::*;
use crate::plan::*;
use crate::sim::Checked;
use crate::sim::event::{Command, Event, Fault};
use crate::sim::host::Host;
use crate::sim::script::{Script, restart};
use crate::sim::state::{Sim, WITH_HANDOVER_ONLY, WITH_LEARNERS, WITHOUT_LEARNERS};

fn ask(script: Script, command: Command) -> Checked<Script> {
    script.then(Event::Person(command, 0))
}

fn minors(sim: &Sim) -> Vec<u32> {
    sim.hosts
        .iter()
        .filter(|host| !host.is_boot && host.process.is_some())
        .map(|it| sim.version_on(it).minor)
        .collect()
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    let three = |version| Script::cluster(version, 3, 3);
    match guard {
        Guard::DownOnlyWhileMixed => {
            let upgraded = ask(three(WITH_HANDOVER_ONLY)?, Command::SetMinor(4))?.work()?;
            upgraded.refused(Event::Person(Command::SetMinor(3), 0))?.work()
        }
        Guard::ClusterVersionFirst => {
            let restarted =
                ask(Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?, Command::SetMinor(5))?.until(restart)?;
            let serving = restarted.act(0)?.then(Event::Raft(0))?;
            serving.alone(0)
        }
        Guard::FailureIsPutBack | Guard::FailureHaltsRollout => {
            ask(Script::cluster(WITH_LEARNERS, 2, 2)?, Command::Tune { is_fatal: true })?.work()
        }
        _ => ask(three(WITH_LEARNERS)?, Command::SetMinor(7))?.work(),
    }
}

#[test]
fn one_edit_leads_from_the_oldest_version_to_the_newest() -> Checked {
    let asked = ask(Script::cluster(WITHOUT_LEARNERS, 3, 3)?, Command::SetMinor(7))?;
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
    ask(Script::cluster(WITH_LEARNERS, 3, 3)?, Command::Tune { is_fatal: false })?.restart_leader_last()
}

#[test]
fn the_old_version_can_be_put_back_while_members_are_mixed() -> Checked {
    let first = ask(Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?, Command::SetMinor(4))?.until(restart)?;
    let mixed = first.act(1)?.expect("one", |sim| minors(sim) == [3, 4, 3]);
    ask(mixed, Command::SetMinor(3))?.work()?.expect("all back", |sim| minors(sim) == [3; 3]).end()
}

#[test]
fn a_repair_goes_ahead_of_a_rollout_and_a_drain_holds_it_up() -> Checked {
    let short = Script::cluster(WITH_HANDOVER_ONLY, 4, 3)?.fault(Fault::Destroy, 2)?;
    let waiting = ask(short, Command::SetMinor(4))?.never(restart)?;
    let repaired = waiting.then(Event::AgesPass)?.until(restart)?;
    repaired.expect("three voters first", |sim| sim.connected().len() == 3 && minors(sim) == [3; 3]).end()?;

    let drained = ask(Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?.drain(1)?, Command::SetMinor(4))?;
    drained.never(restart)?.end()
}

#[test]
fn a_member_that_dies_slowly_goes_back_to_its_old_configuration_for_a_while() -> Checked {
    let tuned = ask(Script::cluster(WITH_LEARNERS, 3, 3)?, Command::Tune { is_fatal: false })?.work()?;
    let relapse = |script: &Script| {
        let mut world = World { cluster_view: ClusterView::Unreachable, ..script.world(1) };
        world.local.rollout.relapsing = Some("etcd exited: signal: 9".into());
        plan(&world).member
    };
    let Some(Ok(Step::SaveState(node_state))) = relapse(&tuned) else { panic!("it is not put back") };
    assert!(
        node_state.member.unwrap().settings.pod.etcd_env.is_empty()
            && node_state.probation.unwrap().failure.is_some()
    );
    assert_eq!(relapse(&tuned.then(Event::AgesPass)?.work()?), None);
    Ok(())
}

#[test]
fn a_member_that_can_no_longer_go_back_takes_the_new_version_with_the_old_configuration() -> Checked {
    let asked = ask(Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?, Command::Pause(true))?;
    let asked = ask(ask(asked, Command::SetMinor(4))?, Command::Tune { is_fatal: true })?;
    let mut world = ask(asked, Command::Pause(false))?.until(restart)?.world(0);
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
    let halted = ask(Script::cluster(WITH_LEARNERS, 3, 3)?, Command::Tune { is_fatal: true })?.work()?;
    let is_plain =
        |host: &Host| host.node_state.member.as_ref().is_some_and(|own| own.settings.pod.etcd_env.is_empty());
    let repaired = halted.fault(Fault::Wipe, 2)?.work()?;
    repaired.expect("the old settings", |sim| sim.connected().len() == 3 && is_plain(&sim.hosts[2])).end()
}
