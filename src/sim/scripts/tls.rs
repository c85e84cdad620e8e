//! Rotations, written out.

use super::*;
use crate::plan::tls;
use crate::sim::event::TlsEvent::{Confirm, Deliver, Issue, Refuse, Relent, Secure, SwapCa};
use crate::sim::tls::{only, set};

impl Script {
    #[track_caller]
    fn supply(self, events: &[TlsEvent]) -> Checked<Self> {
        events.iter().try_fold(self, |script, event| script.then(Event::Tls(*event)))
    }

    /// The events, and then the wardens' work.
    #[track_caller]
    fn tls(self, events: &[TlsEvent]) -> Checked<Self> {
        self.supply(events)?.work()
    }

    fn at(self, stage: Option<Stage>) -> Self {
        let reached = |sim: &Sim| Some(sim.state()?.rotation.as_ref()?.stage);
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

/// New secrets from this CA reach three nodes.
fn secrets_from(ca: u64) -> [TlsEvent; 4] {
    [Issue(ca), Deliver(0), Deliver(1), Deliver(2)]
}

/// The three members' nodes have the new secrets, and the spare has not.
fn at_the_first_gate_with_a_spare() -> Checked<Script> {
    cluster(4, 3)?.tls(&[Secure, Issue(2), Deliver(0), Deliver(1), Deliver(2)])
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
            one_behind.refused(Event::Tls(Confirm(0)))?.work()?.fault(KillMember, 1)?.work()
        }
        Guard::StageAwaitsRestarts => {
            three()?.drain(1)?.tls(&[SwapCa])?.refused(Event::Tls(Confirm(0)))?.work()
        }
        _ => three()?.tls(&[SwapCa]),
    }
}

#[test_matrix([WITH_LEARNERS, WITHOUT_LEARNERS])]
fn new_leaves_take_a_restart_only_where_etcd_does_not_reload_them(version: Version) -> Checked {
    let offered = renewed_everywhere(Script::cluster(version, 3, 3)?)?;
    if version == WITHOUT_LEARNERS { offered.until(restart) } else { offered.never(restart) }?.end()
}

fn installs(purpose: fn(&InstallFor) -> bool) -> impl Fn(&Step) -> bool {
    move |step| matches!(step, Step::Install(order) if purpose(&order.purpose))
}

fn with_new_leaves(sim: &Sim) -> usize {
    sim.hosts.iter().filter_map(Host::installed).filter(|it| it.leaves != Thumbprint(0)).count()
}

fn renewed_everywhere(script: Script) -> Checked<Script> {
    script.tls(&[Secure])?.supply(&secrets_from(1))
}

#[test_matrix([WITH_LEARNERS, WITHOUT_LEARNERS])]
fn new_leaves_are_tried_on_one_member_before_the_next_gets_them(version: Version) -> Checked {
    let mut script = renewed_everywhere(Script::cluster(version, 3, 3)?)?;
    for tried in 1..=3 {
        let passing = script.until(installs(|it| *it == InstallFor::Keeping))?;
        script = passing.expect("one more on new leaves", |sim| with_new_leaves(sim) == tried).resume()?;
    }
    script.end()
}

#[test]
fn leaves_that_fail_go_back_without_quorum_and_reach_no_other_member() -> Checked {
    let refused = renewed_everywhere(three()?)?.supply(&[Refuse(0), Refuse(1), Refuse(2)])?;
    let failing = refused.until(installs(|it| matches!(it, InstallFor::GoingBack(_))))?;
    let step = plan(&blind(failing.world(failing.paused_node()))).tls;
    assert!(matches!(step, Some(Ok(Step::Install(back))) if back.leaves == Thumbprint(0)));

    let halted = failing.resume()?.never(installs(|_| true))?;
    for node in 0..3 {
        let wait = plan(&halted.world(node)).tls;
        assert!(matches!(wait, Some(Err(Wait::Tls(TlsWait::CertificatesPutBack { .. })))), "{wait:?}");
    }
    let halted = halted.expect("old leaves", |sim| with_new_leaves(sim) == 0);
    let retried = halted.tls(&[Relent(0), Relent(1), Relent(2)])?;
    retried.expect("new leaves", |sim| with_new_leaves(sim) == 3).end()
}

#[test]
fn a_member_that_fails_on_new_cas_goes_back_and_the_stage_waits() -> Checked {
    let events = [Secure, Refuse(1), Issue(2), Deliver(0), Deliver(1), Deliver(2)];
    let stuck = three()?.tls(&events)?.at(Some(Stage::TrustBoth));
    let stuck = stuck.expect("the old CA", |sim| sim.hosts[1].serves().is_some_and(|it| it.trust == only(1)));
    stuck.tls(&[Relent(1)])?.at(Some(Stage::ClientsTrust)).end()
}

#[test]
fn a_restart_for_a_new_ca_is_told_as_a_stage_and_not_as_a_rollout() -> Checked {
    let restarting = three()?.then(Event::Tls(SwapCa))?.until(restart)?;
    for node in 0..3 {
        let told = plan(&restarting.world(node)).cluster.unwrap().unwrap_err().to_string();
        assert!(told.starts_with("changing the CA, at the stage trust-both"), "{told}");
    }
    restarting.resume()?.end()
}

#[test]
fn a_swap_of_the_ca_waits_for_every_node_and_at_both_gates() -> Checked {
    let partly = three()?.tls(&[Secure, Issue(2), Deliver(0), Deliver(2)])?.at(None).serving(1, &[1]);
    let pending = plan(&partly.world(1)).tls.unwrap().unwrap_err().to_string();
    for words in ["on node-0, node-2 hold another CA", "on node-1 too"] {
        assert!(pending.contains(words), "{pending}");
    }

    let first_gate = partly.tls(&[Deliver(1)])?.then(AgesPass)?.work()?;
    let world = first_gate.world(0);
    assert!(tls::confirm(Cluster::current(&world).unwrap(), Stage::ClientsReissued).is_err());
    let second_gate = first_gate.at(Some(Stage::ClientsTrust)).serving(1, &[1, 2]).tls(&[Confirm(1)])?;
    let world = second_gate.world(0);
    assert_eq!(tls::confirm(Cluster::current(&world).unwrap(), Stage::ClientsTrust), Ok(None));
    let done = second_gate.at(Some(Stage::ClientsReissued)).serving(2, &[1, 2]).tls(&[Confirm(2)])?;
    done.at(None).serving(2, &[2]).end()
}

#[test]
fn the_leader_takes_up_the_new_ca_last() -> Checked {
    three()?.then(Event::Tls(SwapCa))?.restart_leader_last()
}

#[test]
fn putting_the_old_secrets_back_leads_back() -> Checked {
    let switched = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?.serving(2, &[1, 2]);
    let reverted = switched.tls(&secrets_from(1))?;
    let done = reverted.at(Some(Stage::ClientsReissued)).serving(1, &[1, 2]).tls(&[Confirm(0)])?;
    done.at(None).serving(1, &[1]).end()
}

#[test]
fn a_node_that_is_reimaged_with_only_the_new_secrets_rejoins_unaided() -> Checked {
    let unstaged = three()?.tls(&[Secure])?.supply(&secrets_from(2))?;
    let first_gate = three()?.tls(&[SwapCa])?;
    let second_gate = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    for script in [unstaged, first_gate, second_gate] {
        let back = script.fault(Reimage, 2)?.mend(2)?.work()?;
        // The removal waits for the links to a silent member to time out.
        let back = back.then(AWhilePasses)?.work()?;
        let is_whole = |sim: &Sim| sim.connected().len() == 3 && sim.hosts[2].process.is_some();
        back.expect("three again", is_whole).end()?;
    }
    Ok(())
}

#[test]
fn a_node_that_was_off_throughout_finds_its_way_back() -> Checked {
    let off = cluster(4, 3)?.fault(PowerOff, 3)?;
    let done = off.tls(&[SwapCa])?.tls(&[Confirm(0)])?.tls(&[Confirm(0)])?.at(None);
    let grown = done.mend(3)?.scale(4)?.work()?;
    grown.expect("four", |sim| sim.connected().len() == 4).end()
}

#[test]
fn expired_certificates_are_replaced_without_quorum_and_only_then_restart_without_the_slot() -> Checked {
    let mut world = blind(three()?.tls(&[Secure])?.world(0));
    world.local.tls.offered = Some(Credentials::clone(&set(2, 1)));
    assert_eq!(plan(&world).tls, None);

    world.local.tls.expired = true;
    let Some(Ok(Step::Install(install))) = plan(&world).tls else { panic!("nothing is installed") };
    assert_eq!((install.leaves, install.trust), (Thumbprint(1), only(1).union(&only(2))));

    for (reload, restarts) in [(Some(Reload::InTurn), false), (install.reload, true)] {
        world.node_state.reload = reload;
        assert_eq!(plan(&world).member == Some(Ok(Step::Launch(Launch::Restart))), restarts);
    }
    Ok(())
}

#[test]
fn secrets_that_change_twice_do_not_wait_for_a_ca_that_nobody_has() -> Checked {
    let begins = |step: &Step| matches!(step, Step::Commit(_));
    let about_to_begin = three()?.tls(&[Secure])?.supply(&secrets_from(2))?.until(begins)?;
    let begun = about_to_begin.supply(&secrets_from(3))?.resume()?;
    begun.at(Some(Stage::TrustBoth)).work()?.at(Some(Stage::ClientsTrust)).serving(1, &[1, 3]).end()
}

#[test]
fn one_of_two_that_is_reimaged_learns_of_the_old_ca_before_it_is_refilled() -> Checked {
    let second_gate = cluster(2, 2)?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    let reimaged = second_gate.fault(Reimage, 1)?.mend(1)?;
    let trusts_both =
        |sim: &Sim| sim.hosts[1].installed().is_some_and(|it| it.trust == only(1).union(&only(2)));
    reimaged.until(first_start)?.expect("trust in both", trusts_both).end()
}

#[test]
fn a_node_keeps_leaves_from_the_ca_that_a_rotation_is_bound_for() -> Checked {
    let switched = three()?.tls(&[SwapCa])?.tls(&[Confirm(0)])?;
    let reverted = switched.tls(&secrets_from(1))?;
    let mut world = reverted.tls(&[Issue(2)])?.then(Event::Tls(Deliver(1)))?.world(1);
    state_in(&mut world).rotation.as_mut().unwrap().stage = Stage::TrustBoth;
    world.node_state = node_state(plan(&world).presence);
    assert!(!matches!(plan(&world).tls, Some(Ok(Step::Install(_)))));
    Ok(())
}

/// The CA is changing, and one member alone has restarted to trust the new one. Node 3 is spare.
fn one_trusts_both() -> Checked<Script> {
    let swapped = Script::cluster(WITHOUT_LEARNERS, 4, 3)?.then(Event::Tls(SwapCa))?;
    swapped.until(restart)?.resume()?.raft()
}

#[test]
fn a_joiner_that_is_reimaged_after_its_check_is_checked_again() -> Checked {
    let checked = one_trusts_both()?.scale(4)?.until(add)?;
    let reimaged = checked.fault(Reimage, 3)?.mend(3)?.alone(3)?;
    reimaged.expect("no acceptance", |sim| sim.hosts[3].node_state.invitation.is_none()).resume()?.end()
}

#[test]
fn a_node_with_no_data_goes_back_to_the_old_leaves_that_it_is_given() -> Checked {
    let has_leaves = |ca| move |sim: &Sim| sim.hosts[3].installed().is_some_and(|it| it.issuers == only(ca));
    let reimaged = one_trusts_both()?.fault(Reimage, 3)?.mend(3)?.alone(3)?;
    let lent = reimaged.expect("new leaves", has_leaves(2)).then(Event::Tls(TlsEvent::Lend(3)))?.alone(3)?;
    lent.expect("old leaves", has_leaves(1)).end()
}

#[test]
fn a_joiner_needs_the_cas_and_the_leaves_that_the_first_stage_goes_on_with() -> Checked {
    let mut world = one_trusts_both()?.world(3);
    // The CA of the spare's leaves, those that it trusts, and whether it may join.
    for (ca, trust, is_fit) in [(1, only(1), true), (2, only(2), false), (9, only(1).union(&only(9)), false)]
    {
        world.local.tls.installed = Some(Credentials { trust, ..Credentials::clone(&set(ca, 1)) });
        assert_eq!(tls::obstacle(&world).is_none(), is_fit, "with leaves from CA {ca}");
    }
    Ok(())
}

#[test]
fn a_reimaged_node_prefers_the_word_of_a_warden_that_knows_of_its_secrets() -> Checked {
    let off = three()?.tls(&[SwapCa])?.fault(PowerOff, 2)?.scale(2)?.work()?;
    let two = off.then(AWhilePasses)?.work()?;
    let changed_again = two.tls(&secrets_from(3))?;
    let reimaged = changed_again.fault(Reimage, 0)?.mend(0)?.mend(2)?;
    reimaged.work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_rotation_begins_anew_when_no_node_has_one_of_its_cas_any_more() -> Checked {
    let lacking = one_trusts_both()?.with_state(|state| {
        state.rotation.iter_mut().for_each(|rotation| rotation.both = rotation.both.union(&only(9)))
    });
    lacking.work()?.at(Some(Stage::ClientsTrust)).serving(1, &[1, 2]).end()
}

#[test]
fn a_recovery_just_after_a_rotation_began_still_waits_for_the_clients() -> Checked {
    let swapped = cluster(2, 2)?.then(Event::Tls(SwapCa))?;
    let installing = swapped.until(|step| matches!(step, Step::Install(_)))?;
    let node = installing.paused_node();
    let alone = installing.act(node)?.fault(Destroy, 1 - node)?.raft()?;
    alone.ask(Command::Recovery(RecoveryKind::Recover), node)?.work()?.at(Some(Stage::ClientsTrust)).end()
}

#[test]
fn a_coordinator_that_some_members_turn_away_does_not_hold_up_its_own_repair() -> Checked {
    let swapped = three()?.then(Event::Tls(SwapCa))?.until(restart)?.resume()?.raft()?.alone(1)?;
    let reimaged = swapped.fault(Reimage, 0)?.raft()?.mend(0)?.alone(0)?;
    let old = reimaged.world(0).node_state.member.unwrap().id;
    let is_gone = |sim: &Sim| sim.members().all(|member| member.id != old);
    reimaged.work()?.expect("its removal", is_gone).end()
}

#[test]
fn a_node_whose_member_has_lost_its_data_takes_new_leaves_with_no_trial() -> Checked {
    let wiped = three()?.tls(&[Secure])?.fault(Wipe, 1)?;
    let offered = wiped.supply(&[Issue(1), Deliver(1)])?.alone(1)?;
    offered.expect("new leaves", |sim| with_new_leaves(sim) == 1).end()
}

#[test]
fn no_joiner_brings_leaves_from_a_ca_that_a_member_may_yet_give_up() -> Checked {
    let mut world = one_trusts_both()?.world(3);
    let both = Credentials { trust: only(1).union(&only(2)), ..Credentials::clone(&set(2, 1)) };
    world.local.tls.installed = Some(both.clone());
    assert!(tls::obstacle(&world).is_some());

    let all_restarted = at_the_first_gate_with_a_spare()?
        .with_state(|state| state.rotation.iter_mut().for_each(|rotation| rotation.stage = Stage::TrustBoth));
    let mut world = all_restarted.world(3);
    world.local.tls.installed = Some(both);
    assert_eq!(tls::obstacle(&world), None);

    records_in(&mut world).nodes.remove(0);
    assert!(tls::obstacle(&world).is_some(), "a member with no warden is not known to keep the CA");
    Ok(())
}
