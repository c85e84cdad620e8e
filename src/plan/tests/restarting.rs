//! A warden's restart of its own running member.

use std::sync::Arc;

use super::case::{Case, SAVING, begins, blind, node_state, site, state};
use crate::model::{Cause, Purpose, Reload};
use crate::plan::plan;

const TAKES_SLOT: &str = "recording: n1 took the disruption slot for a restart";
const RESTARTS: &str = "restarting this node's member";

/// Its process runs on settings that have been replaced, which does not wait for a rollout.
fn outdated(case: Case) -> Case {
    case.own(|own| own.outdated = true)
}

fn moved(case: Case) -> Case {
    case.here(|world| Arc::make_mut(&mut world.node).site = site(7))
}

#[test]
fn a_restart_takes_the_slot_hands_over_and_gives_the_slot_back() {
    Case::of(3).warden("nothing");
    assert_eq!(state(outdated(Case::of(3)).warden(TAKES_SLOT)).slot.unwrap().purpose, Purpose::Restart);
    let held = Case::of(3).holds(1, Purpose::Restart);
    outdated(held.clone()).warden("handing leadership to member 2");
    outdated(held.clone()).on_minor(2).warden(RESTARTS);
    outdated(held.clone()).led_by(2).warden(RESTARTS);
    held.clone().cut_off(1).warden("nothing");
    held.clone().here(|world| world.local.rollout.is_steady = false).warden("nothing");
    assert_eq!(state(held.warden("recording: m1 is healthy after its turn")).slot, None);
}

#[test]
fn a_restart_that_has_become_unsafe_gives_the_slot_back() {
    outdated(Case::of(3).holds(1, Purpose::Restart)).down(3).warden("recording: put off the restart of m1");
}

#[test]
fn a_restart_waits_for_whatever_else_is_under_way() {
    outdated(Case::of(3)).down(3).warden("QuorumAtRisk");
    outdated(Case::of(5)).holds(2, Purpose::Restart).warden("SlotHeld");
    outdated(Case::of(5)).removing(2, Cause::Surplus).warden("Busy");
    outdated(Case::of(3)).paused().warden("Paused");
}

#[test]
fn a_leader_of_three_stops_only_once_any_voter_that_was_cut_off_has_been_back_for_six_seconds() {
    let after = |earlier: Case, now| outdated(now).here(|world| world.clocks = earlier.world().clocks);
    let all = || Case::of(3);
    after(all().cut_off(3), all()).after(5).warden("LinksClosing");
    after(all().cut_off(3), all()).after(6).warden(TAKES_SLOT);
    after(all().cut_off(3), all().led_by(2)).warden(TAKES_SLOT);
    after(all().silent(3).holds(3, Purpose::Restart), all()).warden(TAKES_SLOT);
    after(Case::of(2).cut_off(2), Case::of(2)).warden(TAKES_SLOT);
}

#[test]
fn one_member_or_two_grow_first_if_they_are_to() {
    outdated(Case::of(2)).warden(TAKES_SLOT);
    outdated(Case::of(2)).spare(4).warden(TAKES_SLOT);
    outdated(Case::of(2)).size(3).warden(TAKES_SLOT);
    let growing = outdated(Case::of(2)).size(3).spare(4);
    growing.warden("Busy: waiting for the operation in flight: adding a member");
    outdated(Case::of(3)).size(4).spare(4).warden(TAKES_SLOT);
}

#[test]
fn a_drained_member_stays_out_of_the_lead_and_is_not_restarted() {
    let drained = outdated(Case::of(3).holds(1, Purpose::Drain));
    drained.warden("handing leadership");
    drained.led_by(2).warden("nothing");
}

#[test]
fn a_rollout_takes_the_leader_last_and_queues_quietly() {
    Case::of(3).with_new_setting().warden("nothing");
    let follower = Case::of(3).with_new_setting().led_by(2);
    follower.warden(TAKES_SLOT);
    follower.clone().holds(3, Purpose::Restart).warden("nothing");
    follower.clone().holds(3, Purpose::Drain).warden("SlotHeld");
    assert!(node_state(follower.holds(1, Purpose::Restart).warden(SAVING)).probation.is_some());
}

#[test]
fn new_certificates_take_a_turn_too() {
    Case::of(3).here(|world| world.node_state.reload = Some(Reload::InTurn)).warden(TAKES_SLOT);
}

#[test]
fn probation_ends_once_the_member_is_well() {
    let case = Case::of(3).led_by(2).holds(1, Purpose::Restart).on_probation(1);
    case.warden("recording: restarted m1");
    case.clone().cut_off(1).warden("nothing");
    outdated(case.with_new_setting()).warden(RESTARTS);
}

#[test]
fn before_3_3_a_leader_that_is_to_be_removed_restarts_to_hand_over() {
    let leaving = |voters| Case::of(voters).on_minor(2).removing(1, Cause::Surplus);
    leaving(3).warden(TAKES_SLOT);
    leaving(3).paused().warden(TAKES_SLOT);
    for case in [leaving(2), leaving(3).led_by(2), leaving(3).on_minor(3), Case::of(3).on_minor(2)] {
        case.warden("nothing");
    }
}

#[test]
fn a_member_follows_its_node_to_a_new_address_if_it_could_run_there() {
    moved(Case::of(3)).warden(TAKES_SLOT);
    let own = node_state(moved(Case::of(3).holds(1, Purpose::Restart)).warden(SAVING)).member.unwrap();
    assert!(own.outdated && own.settings.site == site(7));
    let blocked = |case: Case| case.here(|world| world.local.obstacle = Some("the port is taken".into()));
    blocked(moved(Case::of(3))).warden("LocalObstacle");
    blocked(Case::of(3)).warden("nothing");
}

#[test]
fn while_no_member_answers_only_the_only_voter_restarts() {
    let unanswered = |case: Case, expected| begins(plan(&blind(case.world())).member, expected);
    unanswered(Case::of(1), "nothing");
    unanswered(moved(Case::of(1)), SAVING);
    unanswered(outdated(Case::of(1)), RESTARTS);
    unanswered(outdated(Case::of(3)), "nothing");
    unanswered(moved(Case::of(3)), "AddressChanged: this node's address has changed from http://h1:2380 to");
}
