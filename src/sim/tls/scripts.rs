//! Rotations, written out.

use super::TlsEvent::{self, Confirm, Deliver, Issue, Secure, SwapCa};
use super::{only, set};
use crate::plan::*;
use crate::sim::Checked;
use crate::sim::act::Ending;
use crate::sim::event::{Event, Fault};
use crate::sim::script::{Script, first_start, restart};
use crate::sim::state::{Host, Sim, WITH_LEARNERS, WITHOUT_LEARNERS};

impl Script {
    /// The events, and then the wardens' work.
    fn tls(self, events: &[TlsEvent]) -> Checked<Self> {
        events.iter().try_fold(self, |script, event| script.then(Event::Tls(*event)))?.work()
    }

    fn at(self, stage: Option<Stage>) -> Self {
        let reached = |sim: &Sim| Some(sim.tip.as_ref()?.ledger()?.rotation.as_ref()?.stage);
        self.expect(&format!("the stage {stage:?}"), |sim| reached(sim) == stage)
    }

    /// Three members that all serve leaves from `ca`, and trust those `cas`.
    fn serving(self, ca: u64, cas: &[u64]) -> Self {
        let trust = cas.iter().fold(Trust::default(), |all, ca| all.union(&only(*ca)));
        self.expect(&format!("leaves from CA {ca} and trust in {cas:?}"), |sim| {
            let served: Vec<_> = sim.hosts.iter().filter_map(Host::serves).collect();
            sim.connected().len() == 3 && served.iter().all(|it| it.issuers == only(ca) && it.trust == trust)
        })
    }
}

fn three() -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, 3, 3)
}

/// The three members' nodes have the new secrets, and the spare has not.
fn at_the_first_gate_with_a_spare() -> Checked<Script> {
    Script::cluster(WITH_LEARNERS, 4, 3)?.tls(&[Secure, Issue(2), Deliver(0), Deliver(1), Deliver(2)])
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    match guard {
        Guard::JoinerKeepsUp => {
            // The new secrets are gone for a while, so the spare still reaches every member after the gate.
            let mislaid = [Issue(3), Deliver(0), Issue(4), Deliver(1), Deliver(2), Confirm(0)];
            at_the_first_gate_with_a_spare()?.tls(&mislaid)?.scale(4)?.work()?.tls(&[Issue(2), Deliver(0)])
        }
        Guard::DropOnlyUnusedCa => {
            let one_behind = three()?.tls(&[SwapCa])?.tls(&[Issue(1), Deliver(2), Issue(2), Confirm(0)])?;
            one_behind.tls(&[Confirm(0)])?.fault(Fault::KillMember, 1)?.work()
        }
        Guard::StageAwaitsRestarts => three()?.drain(1)?.tls(&[SwapCa])?.tls(&[Confirm(0)]),
        _ => three()?.tls(&[SwapCa]),
    }
}

#[test]
fn new_leaves_take_a_restart_only_where_etcd_does_not_reload_them() -> Checked {
    for (version, restarts) in [(WITH_LEARNERS, false), (WITHOUT_LEARNERS, true)] {
        let events = [Issue(1), Deliver(0), Deliver(1), Deliver(2)];
        let secured = Script::cluster(version, 3, 3)?.tls(&[Secure])?;
        let offered = events.into_iter().try_fold(secured, |script, event| script.then(Event::Tls(event)))?;
        let is_restarting = |sim: &Sim| sim.hosts.iter().any(|host| host.pending().is_some());
        offered.until(restart)?.expect("that", |sim| is_restarting(sim) == restarts).end()?;
    }
    Ok(())
}

#[test]
fn a_swap_of_the_ca_waits_for_every_node_and_at_both_gates() -> Checked {
    let partly = three()?.tls(&[Secure, Issue(2), Deliver(0), Deliver(2)])?.at(None).serving(1, &[1]);
    let pending = plan(&partly.world(1)).tls.unwrap().unwrap_err().to_string();
    assert!(
        pending.contains("on node-0, node-2 hold another CA") && pending.contains("on node-1 too"),
        "{pending}"
    );

    let first_gate = partly.tls(&[Deliver(1)])?.then(Event::AgesPass)?.work()?;
    let world = first_gate.world(0);
    assert!(trust::confirm(Scene::current(&world).unwrap(), Stage::ClientsReissued).is_err());
    let second_gate = first_gate.at(Some(Stage::ClientsTrust)).serving(1, &[1, 2]).tls(&[Confirm(1)])?;
    let world = second_gate.world(0);
    assert_eq!(trust::confirm(Scene::current(&world).unwrap(), Stage::ClientsTrust), Ok(None));
    let done = second_gate.at(Some(Stage::ClientsReissued)).serving(2, &[1, 2]).tls(&[Confirm(2)])?;
    done.at(None).serving(2, &[2]).end().map(drop)
}

#[test]
fn the_leader_takes_up_the_new_ca_last() -> Checked {
    three()?.then(Event::Tls(SwapCa))?.restart_leader_last().map(drop)
}

#[test]
fn putting_the_old_secrets_back_leads_back() -> Checked {
    let switched = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?.serving(2, &[1, 2]);
    let reverted = switched.tls(&[Issue(1), Deliver(0), Deliver(1), Deliver(2)])?;
    let done = reverted.at(Some(Stage::ClientsReissued)).serving(1, &[1, 2]).tls(&[Confirm(0)])?;
    done.at(None).serving(1, &[1]).end().map(drop)
}

#[test]
fn a_node_that_is_reimaged_with_only_the_new_secrets_rejoins_unaided() -> Checked {
    let before = three()?.tls(&[Secure])?.then(Event::Tls(Issue(2)))?;
    let unstaged = (0..3).try_fold(before, |script, node| script.then(Event::Tls(Deliver(node))))?;
    let first_gate = three()?.tls(&[SwapCa])?;
    let second_gate = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    for script in [unstaged, first_gate, second_gate] {
        let back = script.fault(Fault::Reimage, 2)?.then(Event::Mend(2))?.work()?;
        // The removal waits for the links to a silent member to time out.
        let back = back.then(Event::AWhilePasses)?.work()?.work()?;
        back.expect("three again", |sim| sim.connected().len() == 3 && sim.hosts[2].process.is_some())
            .end()?;
    }
    Ok(())
}

#[test]
fn a_node_that_was_off_throughout_finds_its_way_back() -> Checked {
    let off = Script::cluster(WITH_LEARNERS, 4, 3)?.fault(Fault::PowerOff, 3)?;
    let done = off.tls(&[SwapCa])?.tls(&[Confirm(0)])?.tls(&[Confirm(0)])?.at(None);
    let grown = done.then(Event::Mend(3))?.scale(4)?.work()?;
    grown.expect("four", |sim| sim.connected().len() == 4).end().map(drop)
}

#[test]
fn expired_certificates_are_replaced_without_quorum_and_only_then_restart_without_the_slot() -> Checked {
    let mut world = three()?.tls(&[Secure])?.world(0);
    (world.sight, world.local.tls.offered) = (Sight::Blind, Some(Credentials::clone(&set(2, 1))));
    assert_eq!(plan(&world).tls, None);

    world.local.tls.expired = true;
    let Some(Ok(Step::Install(install))) = plan(&world).tls else { panic!("nothing is installed") };
    assert_eq!((install.leaves, install.trust), (Thumbprint(1), only(1).union(&only(2))));

    for (reload, restarts) in [(Some(Reload::InTurn), false), (install.reload, true)] {
        world.memory.reload = reload;
        assert_eq!(plan(&world).member == Some(Ok(Step::Launch(Launch::Restart))), restarts);
    }
    Ok(())
}

#[test]
fn secrets_that_change_twice_do_not_wait_for_a_ca_that_nobody_has() -> Checked {
    let swap = |script: Script, ca| {
        [Issue(ca), Deliver(0), Deliver(1), Deliver(2)]
            .into_iter()
            .try_fold(script, |it, event| it.then(Event::Tls(event)))
    };
    let begins = |step: &Step| matches!(step, Step::Commit(_));
    let about_to_begin = swap(three()?.tls(&[Secure])?, 2)?.until(begins)?;
    let begun =
        (0..3).try_fold(swap(about_to_begin, 3)?, |it, node| it.then(Event::Act(node, Ending::Clean)))?;
    begun.at(Some(Stage::TrustBoth)).work()?.at(Some(Stage::ClientsTrust)).serving(1, &[1, 3]).end().map(drop)
}

#[test]
fn one_of_two_that_is_reimaged_learns_of_the_old_ca_before_it_is_refilled() -> Checked {
    let second_gate = Script::cluster(WITH_LEARNERS, 2, 2)?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    let reimaged = second_gate.fault(Fault::Reimage, 1)?.then(Event::Mend(1))?;
    let trusts_both =
        |sim: &Sim| sim.hosts[1].installed().is_some_and(|it| it.trust == only(1).union(&only(2)));
    reimaged.until(first_start)?.expect("trust in both", trusts_both).end().map(drop)
}

#[test]
fn a_node_keeps_leaves_from_the_ca_that_a_rotation_is_bound_for() -> Checked {
    let switched = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    let reverted = switched.tls(&[Issue(1), Deliver(0), Deliver(1), Deliver(2)])?;
    let mut world = reverted.tls(&[Issue(2)])?.then(Event::Tls(Deliver(1)))?.world(1);
    let Sight::Current(View { records: Ok(records), .. }) = &mut world.sight else { panic!("no quorum") };
    std::sync::Arc::make_mut(records.ledger.as_mut().unwrap()).rotation.as_mut().unwrap().stage =
        Stage::TrustBoth;
    assert!(!matches!(plan(&world).tls, Some(Ok(Step::Install(_)))));
    Ok(())
}
