//! A join, stage by stage.

use super::case::{Case, TIP, call, id, site, state};
use crate::model::{Cause, Condition, JoinStage, Purpose, Role};

/// A join of `m4`, at a stage before the add.
fn joining(stage: JoinStage) -> Case {
    Case::of(3).size(4).spare(4).joining(4, Role::Learner, stage)
}

fn catching_up() -> Case {
    Case::of(3).size(4).learner(4).joining(4, Role::Learner, JoinStage::CatchingUp(id(4)))
}

#[test]
fn the_add_waits_for_the_node_to_confirm_and_for_every_voter() {
    joining(JoinStage::Checking).coordinator("WardenToAct");
    joining(JoinStage::Checking).inherited().coordinator("WardenToAct");
    joining(JoinStage::Adding).cut_off(3).coordinator("VoterUnhealthy");
    let add = joining(JoinStage::Adding).led_by(2).coordinator("adding m4 at http://h4:2380 as a learner");
    assert_eq!(call(add).via(), id(2));
}

#[test]
fn a_successor_takes_the_add_as_still_able_to_land() {
    let noted = state(joining(JoinStage::Adding).inherited().coordinator("recording: checking n4"));
    assert_eq!(noted.unanswered_adds, [(site(4).peer_url(), Role::Learner)].into());
    assert_eq!(noted.unanswered_adds_so_far, 1);
}

#[test]
fn the_state_keeps_64_unanswered_adds() {
    for (before, after) in [(63, 64), (64, 64)] {
        let case =
            (100..100 + before).fold(joining(JoinStage::Adding), |it, n| it.unanswered_add(n, Role::Learner));
        assert_eq!(state(case.inherited().coordinator("recording: checking")).unanswered_adds.len(), after);
    }
}

#[test]
fn a_member_at_the_joiners_address_is_the_joiner_only_once_the_add_was_due() {
    let added = state(joining(JoinStage::Adding).stranger(4).coordinator("recording: added m4 (4) on n4"));
    assert_eq!(added.join().unwrap().stage, JoinStage::CatchingUp(id(4)));
    assert!(added.assignments[&id(4)].node == "n4" && added.unanswered_adds.is_empty());
    joining(JoinStage::Checking).stranger(4).coordinator("recording: gave up on m4 on n4: an earlier add");
}

#[test]
fn a_join_is_given_up_before_the_add_for_any_reason_to_doubt_it() {
    let case = || joining(JoinStage::Checking);
    for (case, why) in [
        (case().without_warden(4), "its warden is gone"),
        (case().here(|world| world.caller.added = Some("m4".into())), "its add was undone"),
        (case().paused(), "the cluster is paused"),
        (case().size(3), "the cluster no longer needs it"),
        (case().host(4, |node| node.site = site(7)), "the node's address changed"),
        (case().down(3).lost_data(3), "a repair comes first"),
        (case().after(30), "it could not be added in time"),
        (case().unlabelled(4), "lacks the label"),
    ] {
        let decision = case.coordinator(&format!("recording: gave up on m4 on n4: {why}"));
        assert_eq!(state(decision).operation, None);
    }
    case().after(29).coordinator("WardenToAct");
}

#[test]
fn a_learner_is_promoted_once_it_has_the_state_a_leader_and_all_but_256_entries() {
    let behind = |entries: u32| catching_up().probe(4, |probe| probe.applied = (TIP - entries).into());
    behind(256).coordinator("recording: promoting m4");
    behind(257).coordinator("CatchingUp: waiting for m4 to catch up: 257 entries behind");
    catching_up().probe(4, |probe| probe.revision -= 1).coordinator("CatchingUp");
    catching_up().probe(4, |probe| probe.leader = None).coordinator("CatchingUp");
    catching_up().report(4, |report| report.may_restart = true).coordinator("CatchingUp");
    catching_up().down(3).holds(2, Purpose::Drain).coordinator("QuorumAtRisk");
}

#[test]
fn only_the_recorded_owner_calls_for_the_promotion() {
    let case = catching_up().joining(4, Role::Learner, JoinStage::Promoting(id(4)));
    case.coordinator("promoting member 4");
    let taken_over = state(case.inherited().coordinator("recording: promoting m4"));
    assert_eq!(taken_over.operation.unwrap().owner, catching_up().world().caller.owner);
}

#[test]
fn a_join_ends_with_a_healthy_voter() {
    let promoted = Case::of(4).joining(4, Role::Learner, JoinStage::Promoting(id(4)));
    assert_eq!(state(promoted.coordinator("recording: m4 on n4 is a healthy voter")).operation, None);
    promoted.clone().cut_off(4).coordinator("CatchingUp");
    promoted.unlisted(4).unassigned(4).coordinator("recording: gave up on m4");
    catching_up().probe(4, |probe| probe.quorum_read = Ok(())).coordinator("recording: promoting m4");
}

#[test]
fn a_learner_that_runs_gets_replace_after_and_one_that_does_not_gets_30_seconds() {
    let lagging = catching_up().probe(4, |probe| probe.revision = 0).without_warden(4);
    let starting = catching_up().silent(4).condition(4, Condition::Starting);
    for (case, replace_after, patience) in [
        (&lagging, 300, 300),
        (&starting, 300, 300),
        (&starting, 1, 30),
        (&catching_up().down(4), 300, 30),
        (&catching_up().down(4), 1, 10),
    ] {
        let case = case.clone().replace_after(replace_after);
        case.clone().after(patience - 1).coordinator("CatchingUp");
        case.after(patience).coordinator("recording: began withdrawing m4: it made no progress");
    }
}

#[test]
fn a_joiner_is_withdrawn_unless_it_has_run_as_a_voter() {
    let withdrawn =
        state(catching_up().lost_data(4).coordinator("recording: began withdrawing m4: its data"));
    assert_eq!(withdrawn.removals()[0].cause, Cause::FailedJoin);
    catching_up().condemned(4).coordinator("recording: began withdrawing m4: a person");

    let voter = Case::of(4).joining(4, Role::Voter, JoinStage::CatchingUp(id(4))).down(4).after(30);
    voter.coordinator("recording: m4 on n4 is a voter, but it made no progress");
    voter.unstarted(4).coordinator("recording: began withdrawing m4");
}
