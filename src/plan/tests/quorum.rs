//! What may be stopped, removed, added and promoted.

use super::case::{Case, id, member};
use crate::model::{Cause, Cluster, Member, Purpose, Role, Wait};
use crate::plan::quorum;

const YES: &str = "yes";
const AT_RISK: &str = "QuorumAtRisk";
const LATE_ADD: &str = "LooseAdd";

fn may(case: Case, rule: impl Fn(Cluster, &Member) -> Result<(), Wait>, n: u8) -> &'static str {
    let world = case.world();
    let cluster = Cluster::current(&world).unwrap();
    rule(cluster, member(cluster, n)).err().map_or(YES, |wait| wait.reason())
}

fn remove(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    quorum::may_remove(cluster, member, false)
}

fn repair(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    quorum::may_remove(cluster, member, true)
}

#[test]
fn a_voter_stops_only_if_the_others_are_a_majority() {
    for voters in 1..=7 {
        for down in 0..voters {
            let case = (2..2 + down).fold(Case::of(voters), Case::down);
            let expected = if 2 * (voters - down - 1) > voters { YES } else { AT_RISK };
            assert_eq!(may(case, quorum::may_stop, 1), expected, "{down} of {voters} are down");
        }
    }
}

#[test]
fn a_learner_counts_for_nothing() {
    assert_eq!(may(Case::of(1).learner(2), quorum::may_stop, 2), YES);
    assert_eq!(may(Case::of(2).learner(3), quorum::may_stop, 1), AT_RISK);
}

#[test]
fn a_voter_that_holds_the_slot_or_has_lost_its_files_counts_as_down() {
    assert_eq!(may(Case::of(3).holds(2, Purpose::Drain), quorum::may_stop, 1), AT_RISK);
    assert_eq!(may(Case::of(3).lost_data(2), quorum::may_stop, 1), AT_RISK);
    assert_eq!(may(Case::of(3).holds(1, Purpose::Drain), quorum::may_stop, 1), YES);
}

#[test]
fn a_recorded_removal_is_taken_to_land_only_if_that_is_worse() {
    assert_eq!(may(Case::of(3).removing(3, Cause::Surplus), quorum::may_stop, 1), AT_RISK);
    assert_eq!(may(Case::of(4).removing(4, Cause::Surplus), quorum::may_stop, 1), YES);
    assert_eq!(may(Case::of(4).down(4).removing(4, Cause::Unreachable), quorum::may_stop, 1), AT_RISK);
}

#[test]
fn one_voter_or_two_restart_if_the_other_is_well() {
    for voters in 1..=3 {
        assert_eq!(may(Case::of(voters), quorum::may_restart, 1), YES);
    }
    assert_eq!(may(Case::of(2).holds(1, Purpose::Restart), quorum::may_restart, 1), YES);
    assert_eq!(may(Case::of(2).cut_off(2), quorum::may_restart, 1), AT_RISK);
    assert_eq!(may(Case::of(3).removing(3, Cause::Surplus), quorum::may_restart, 1), AT_RISK);
    assert_eq!(may(Case::of(5).down(5), quorum::may_restart, 1), YES);
}

#[test]
fn a_removal_takes_a_majority_now_and_among_those_that_remain() {
    assert_eq!(may(Case::of(2), remove, 2), YES);
    assert_eq!(may(Case::of(1), remove, 1), AT_RISK);
    assert_eq!(may(Case::of(2).down(2), repair, 2), AT_RISK);
    assert_eq!(may(Case::of(3).down(3), repair, 3), YES);
    assert_eq!(may(Case::of(3).down(3), remove, 2), AT_RISK);
}

#[test]
fn the_holder_of_the_slot_counts_towards_its_own_removal_and_no_other() {
    assert_eq!(may(Case::of(2).holds(2, Purpose::Restart), remove, 2), YES);
    assert_eq!(may(Case::of(4).down(4).holds(2, Purpose::Restart), repair, 4), AT_RISK);
}

#[test]
fn a_sound_voter_is_not_given_up_for_one_that_has_lost_its_files() {
    assert_eq!(may(Case::of(3).lost_data(3), remove, 2), AT_RISK);
    assert_eq!(may(Case::of(3).lost_data(3).lost_data(2), repair, 2), YES);
    assert_eq!(may(Case::of(3).lost_data(3).down(2), repair, 2), YES);
}

#[test]
fn an_unanswered_add_of_a_voter_counts_as_one_that_is_down() {
    let unanswered = |voters| Case::of(voters).unanswered_add(9, Role::Voter);
    assert_eq!(may(unanswered(3), quorum::may_stop, 1), LATE_ADD);
    assert_eq!(may(unanswered(4), quorum::may_stop, 1), YES);
    assert_eq!(may(unanswered(5), quorum::may_stop, 1), YES);
    assert_eq!(may(unanswered(1), quorum::may_restart, 1), LATE_ADD);
    assert_eq!(may(unanswered(2), remove, 2), LATE_ADD);
    assert_eq!(may(unanswered(2).lost_data(2), repair, 2), LATE_ADD);
    assert_eq!(may(unanswered(4).down(4).cut_off(3).stranger(5), repair, 4), YES);
    assert_eq!(may(unanswered(4).down(4).cut_off(3).stranger(5), remove, 4), YES);
    assert_eq!(may(unanswered(5).down(4).down(5).learner(6), repair, 6), YES);
    assert_eq!(may(unanswered(5).down(4).down(5).learner(6), remove, 6), LATE_ADD);
}

#[test]
fn an_unanswered_add_is_harmless_if_it_is_old_or_a_learners_or_its_url_stays_taken() {
    let unanswered = |n, role| Case::of(3).unanswered_add(n, role).replace_after(60);
    assert_eq!(may(unanswered(9, Role::Voter).after(59), quorum::may_stop, 1), LATE_ADD);
    assert_eq!(may(unanswered(9, Role::Voter).after(60), quorum::may_stop, 1), YES);
    assert_eq!(may(unanswered(9, Role::Learner), quorum::may_stop, 1), YES);
    assert_eq!(may(unanswered(2, Role::Voter), quorum::may_stop, 1), YES);
    assert_eq!(may(Case::of(2).unanswered_add(2, Role::Voter), quorum::may_restart, 1), YES);
    assert_eq!(may(Case::of(2).unanswered_add(2, Role::Voter), remove, 1), YES);
    assert_eq!(may(Case::of(2).unanswered_add(2, Role::Voter), remove, 2), LATE_ADD);
}

#[test]
fn an_add_takes_every_voter() {
    let add = |cluster: Cluster, _: &Member| quorum::may_add(cluster);
    assert_eq!(may(Case::of(5), add, 1), YES);
    assert_eq!(may(Case::of(5).cut_off(5), add, 1), "VoterUnhealthy");
    assert_eq!(may(Case::of(5).holds(5, Purpose::Drain), add, 1), "SlotHeld");
}

#[test]
fn a_promotion_takes_a_majority_of_the_voters_after_it() {
    assert_eq!(may(Case::of(1).learner(9), quorum::may_promote, 9), YES);
    assert_eq!(may(Case::of(3).down(3).learner(9), quorum::may_promote, 9), YES);
    assert_eq!(may(Case::of(3).down(3).holds(2, Purpose::Drain).learner(9), quorum::may_promote, 9), AT_RISK);
}

#[test]
fn nothing_is_disrupted_beside_another_disruption() {
    assert_eq!(may(Case::of(5).holds(2, Purpose::Defrag), quorum::may_disrupt, 1), "SlotHeld");
    assert_eq!(may(Case::of(5).holds(1, Purpose::Defrag), quorum::may_disrupt, 1), YES);
    assert_eq!(may(Case::of(5).cordoned(2), quorum::may_disrupt, 1), "Cordoned");
    assert_eq!(may(Case::of(5).cordoned(2).cordoned(1), quorum::may_disrupt, 1), YES);
}

#[test]
fn only_the_newest_member_is_disrupted_while_clients_have_yet_to_find_it() {
    let case = Case::of(3).node(2, |node| node.unconnected = Some(id(3)));
    assert_eq!(may(case.clone(), quorum::may_disrupt, 1), "ClientsConnecting");
    assert_eq!(may(case.clone(), quorum::may_disrupt, 3), YES);
    let behind_gateway = case.node(2, |node| node.gateway = Some(Default::default()));
    assert_eq!(may(behind_gateway, quorum::may_disrupt, 1), YES);
}

#[test]
fn the_failure_tolerance_is_the_dependable_voters_beyond_a_majority() {
    let tolerance = |case: Case| quorum::failure_tolerance(Cluster::current(&case.world()).unwrap());
    assert_eq!([1, 2, 3, 4, 5].map(Case::of).map(tolerance), [0, 0, 1, 1, 2]);
    assert_eq!(tolerance(Case::of(5).lost_data(5)), 1);
}
