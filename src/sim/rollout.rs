//! Versions and configurations: what etcd makes of them, and what a rollout promises.

use std::sync::{Arc, LazyLock};

use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::machine::Machine;
use super::script::{Script, restart};
use super::state::{Host, Sim, WITH_HANDOVER_ONLY, WITH_LEARNERS, WITHOUT_LEARNERS};
use super::{Checked, require};
use crate::plan::*;
use crate::spec::{EnvVar, Spec, Version, VersionReq};

const INSTALLED: [(u32, u32); 8] = [(1, 16), (2, 21), (3, 15), (4, 16), (5, 16), (5, 37), (6, 11), (7, 4)];
/// Leaving 3.5 from below this brings removed members back.
const FLOOR: Version = Version::new(3, 5, 32);
const FATAL: &str = "FATAL";

fn installed() -> impl DoubleEndedIterator<Item = Version> {
    INSTALLED.into_iter().map(|(minor, patch)| Version::new(3, minor, patch))
}

pub fn on_minor(spec: &Spec, minor: u32) -> Spec {
    Spec { version: Some(VersionReq::any_patch_of(Version::new(3, minor.min(7), 0))), ..spec.clone() }
}

pub fn tuned(spec: &Spec, is_fatal: bool) -> Spec {
    let mut spec = spec.clone();
    spec.pod.etcd_env =
        vec![EnvVar { name: if is_fatal { FATAL } else { "GOGC" }.into(), value: String::new() }];
    spec
}

impl Sim {
    pub fn version_on(&self, host: &Host) -> Version {
        host.process.as_ref().and_then(|it| Some(it.settings.as_ref()?.version)).unwrap_or(self.version)
    }

    fn cluster_minor(&self, machine: &Machine) -> u32 {
        machine.cluster_minor.max(self.version.minor)
    }

    pub fn outfit(&self, at: &Host) -> Outfit {
        static STOCK: LazyLock<Arc<Stock>> =
            LazyLock::new(|| Arc::new(Stock::Programs(installed().collect())));
        let own = at.memory.member.as_ref().map(|own| &own.settings);
        let warden = at.warden.as_ref();
        let has_failed =
            warden.is_some_and(|it| it.failed_on.as_ref() == own) && own.is_some() && at.process.is_none();
        Outfit {
            stock: Some(STOCK.clone()),
            failing: has_failed.then(|| "etcd exited: a fatal setting, or an invalid downgrade".into()),
            relapsing: None,
            is_steady: at.process.as_ref().is_some_and(|process| process.serving),
            cluster_minor: at.replica().and_then(|it| Some(self.cluster_minor(it.applied.as_ref()?))),
            snapshot: warden
                .and_then(|it| it.snapshot)
                .map(|order| (order, SnapshotState::Saved(String::new()))),
        }
    }

    pub fn etcd_to_join(&self, world: &World) -> Version {
        let wanted = version_to_join(world).filter(|wanted| !wanted.accepts(self.version));
        wanted
            .and_then(|wanted| installed().rfind(|version| wanted.accepts(*version)))
            .unwrap_or(self.version)
    }

    /// A fatal setting spares a joiner, whose failure the joins' own scenarios cover.
    pub fn exits_at_once(&self, at: &Host, settings: &Settings) -> bool {
        let is_tried = at.memory.probation.as_ref().is_some_and(|probation| probation.failure.is_none());
        let applied = at.replica().and_then(|replica| replica.applied.as_ref());
        (is_tried && settings.pod.etcd_env.iter().any(|variable| variable.name == FATAL))
            || applied.is_some_and(|applied| settings.version.minor < self.cluster_minor(applied))
    }

    /// The leader moves the cluster up once every member says that it runs a later minor. Any that does not, dies.
    pub fn follow_versions(&mut self) {
        let Some(tip) = self.tip.clone().filter(|_| self.has_quorum()) else { return };
        let minor_of =
            |id| self.host_running(id).filter(|it| self.is_in_sync(it)).map(|it| self.version_on(it).minor);
        let lowest = tip.members.iter().map(|member| minor_of(member.id)).min().flatten();
        if let Some(minor) = lowest.filter(|minor| *minor > self.cluster_minor(&tip)) {
            let mut next = tip.next();
            next.cluster_minor = minor;
            self.commit(next);
        }
        for host in self.nodes() {
            let at = &self.hosts[host];
            if self.is_in_sync(at) && self.version_on(at).minor < self.cluster_minor(&tip) {
                self.end_process(host);
            }
        }
    }

    /// Checked as a warden chooses new settings for its member.
    pub fn check_switch(&self, world: &World, step: &Step) -> Checked {
        let (Some(tip), Some(old), Step::Remember(Memory { member: Some(new), probation: Some(_), .. })) =
            (&self.tip, world.memory.member.as_ref().filter(|_| world.memory.probation.is_none()), step)
        else {
            return Ok(());
        };
        let (from, to, cluster) = (old.settings.version, new.settings.version, self.cluster_minor(tip));
        require(to.minor >= cluster || to == from, || {
            format!("{to} cannot start in a cluster on 3.{cluster}")
        })?;
        if to.minor <= from.minor {
            return Ok(());
        }
        require(to.minor <= cluster + 1, || format!("{to} is started in a cluster on 3.{cluster}"))?;
        require(self.past.snapshots.contains(&from.minor), || {
            format!("3.{} is left with no snapshot", from.minor)
        })?;
        let mut others =
            tip.members.iter().filter_map(|it| self.host_running(it.id)).map(|it| self.version_on(it));
        require(from.minor != FLOOR.minor || others.all(|it| it >= FLOOR), || {
            "3.5 is left below its floor".into()
        })
    }

    /// With every member healthy and the wardens' own, only a halt or a version left behind may stand in the way.
    pub fn is_rolled_out(&self, tip: &Machine) -> bool {
        let (Some(Desired { spec, generation, .. }), Some(ledger)) = (&tip.records.desired, tip.ledger())
        else {
            return true;
        };
        let is_halted = ledger.halt_of(*generation).is_some();
        let is_too_late = spec.version.is_some_and(|wanted| wanted.minor() < self.cluster_minor(tip));
        let mut running = self.hosts.iter().filter_map(|host| host.process.as_ref()?.settings.as_ref());
        is_halted
            || is_too_late
            || tip.members.iter().any(|member| ledger.boot_members.contains(&member.id))
            || running.all(|it| {
                it.has_configuration_of(spec) && spec.version.is_none_or(|to| to.accepts(it.version))
            })
    }
}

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
            ask(ask(three(WITH_HANDOVER_ONLY)?, Command::SetMinor(4))?.work()?, Command::SetMinor(3))?.work()
        }
        Guard::ClusterVersionFirst => {
            let restarted =
                ask(Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?, Command::SetMinor(5))?.until(restart)?;
            let serving = restarted.then(Event::Act(0, Ending::Clean))?.then(Event::Raft(0))?;
            (0..12).try_fold(serving, |script, _| script.then(Event::Turn(0, Ending::Clean)))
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
    let way = rollout::outlook(Scene::current(&world).unwrap()).unwrap();
    assert_eq!(way.len(), 12, "{way:#?}");
    assert_eq!(way[0], "take a verified snapshot of etcd 3.1");
    assert!(way[11].starts_with("restart on etcd 3.7.4, one at a time: etcd-"), "{way:#?}");
    assert!(way[11].ends_with(&format!("etcd-000{}", asked.leading_node())), "{way:#?}");
    asked.end().map(drop)
}

#[test]
fn the_leader_goes_last_and_hands_over_first() -> Checked {
    ask(Script::cluster(WITH_LEARNERS, 3, 3)?, Command::Tune { is_fatal: false })?
        .restart_leader_last()
        .map(drop)
}

#[test]
fn the_old_version_can_be_put_back_while_members_are_mixed() -> Checked {
    let first = ask(Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?, Command::SetMinor(4))?.until(restart)?;
    let mixed = first.then(Event::Act(1, Ending::Clean))?.expect("one", |sim| minors(sim) == [3, 4, 3]);
    ask(mixed, Command::SetMinor(3))?.work()?.expect("all back", |sim| minors(sim) == [3; 3]).end().map(drop)
}

#[test]
fn a_repair_goes_ahead_of_a_rollout_and_a_drain_holds_it_up() -> Checked {
    let short = Script::cluster(WITH_HANDOVER_ONLY, 4, 3)?.fault(Fault::Destroy, 2)?;
    let waiting = ask(short, Command::SetMinor(4))?.work()?.expect("no restart", |sim| minors(sim) == [3; 2]);
    let repaired = waiting.then(Event::AgesPass)?.until(restart)?;
    repaired.expect("three voters first", |sim| sim.connected().len() == 3 && minors(sim) == [3; 3]).end()?;

    let drained = ask(Script::cluster(WITH_HANDOVER_ONLY, 3, 3)?.drain(1)?, Command::SetMinor(4))?;
    drained.work()?.expect("no restart", |sim| minors(sim) == [3; 3]).end().map(drop)
}

#[test]
fn a_member_that_dies_slowly_goes_back_to_its_old_configuration_for_a_while() -> Checked {
    let tuned = ask(Script::cluster(WITH_LEARNERS, 3, 3)?, Command::Tune { is_fatal: false })?.work()?;
    let relapse = |script: &Script| {
        let mut world = World { sight: Sight::Blind, ..script.world(1) };
        world.local.outfit.relapsing = Some("etcd exited: signal: 9".into());
        plan(&world).member
    };
    let Some(Ok(Step::Remember(memory))) = relapse(&tuned) else { panic!("it is not put back") };
    assert!(
        memory.member.unwrap().settings.pod.etcd_env.is_empty()
            && memory.probation.unwrap().failure.is_some()
    );
    assert_eq!(relapse(&tuned.then(Event::AgesPass)?.work()?), None);
    Ok(())
}

#[test]
fn a_member_that_can_no_longer_go_back_takes_the_new_version_with_the_old_configuration() -> Checked {
    let asked = ask(Script::cluster(WITH_HANDOVER_ONLY, 1, 1)?, Command::Pause(true))?;
    let asked = ask(ask(asked, Command::SetMinor(4))?, Command::Tune { is_fatal: true })?;
    let mut world = ask(asked, Command::Pause(false))?.until(restart)?.world(0);
    (world.sight, world.local.process) = (Sight::Blind, Process::Stopped(String::new()));
    let mut after = |exit: &str| {
        world.local.outfit.failing = Some(exit.into());
        if let Some(Ok(Step::Remember(memory))) = plan(&world).member {
            world.memory = memory;
        }
        let settings = &world.memory.member.as_ref().unwrap().settings;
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
        |host: &Host| host.memory.member.as_ref().is_some_and(|own| own.settings.pod.etcd_env.is_empty());
    let repaired = halted.fault(Fault::Wipe, 2)?.work()?;
    repaired
        .expect("the old settings", |sim| sim.connected().len() == 3 && is_plain(&sim.hosts[2]))
        .end()
        .map(drop)
}
