//! Two voters without quorum: a second that has not started, and one that has lost its data.

use super::case::{Case, SAVING, begins, id, node_state, site};
use crate::model::*;
use crate::plan::plan;

const REFILLS: &str = "starting this node's member with no data";

/// `m2` was added as a voter, as `m1`'s warden sees it.
fn stranded() -> Case {
    let added = Case::of(1).stranger(2).unstarted(2).spare(2).joining(2, Role::Voter, JoinStage::Adding);
    added.without_quorum(1)
}

fn peers(case: Case, change: impl FnOnce(&mut PeerStatus)) -> Case {
    case.here(|world| {
        let mut peer_status = world.peer_status();
        change(&mut peer_status);
        world.peer_statuses.push(peer_status);
    })
}

fn ready_at(case: Case, n: u8) -> Case {
    peers(case, |peer| peer.ready_at = Some(site(n).peer_url()))
}

fn decided(case: Case, pair_decision: PairDecision) -> Case {
    case.here(|world| world.node_state.pair_decision = Some(pair_decision))
}

fn emptied(case: Case) -> Case {
    case.holding(Data::Empty).here(|world| world.local.process = Process::Stopped("exit".into()))
}

#[test]
fn a_second_voter_is_cleared_once_its_warden_is_heard_and_is_undone_after_15_seconds() {
    let pair_decision = |case: Case| node_state(case.warden(SAVING)).pair_decision;
    assert_eq!(pair_decision(ready_at(stranded(), 2)), Some(PairDecision::Cleared(id(2))));
    ready_at(stranded(), 3).after(14).warden("SecondVoter");
    assert_eq!(pair_decision(stranded().after(15)), Some(PairDecision::Undoing(id(2))));
    decided(stranded(), PairDecision::Undoing(id(2))).warden("undoing the add");
}

#[test]
fn a_second_voter_is_never_both_cleared_and_undone() {
    ready_at(decided(stranded(), PairDecision::Cleared(id(2))), 2).after(3600).warden("SecondVoter");
    ready_at(decided(stranded().holding(Data::Empty), PairDecision::Undoing(id(2))), 2).warden("SecondVoter");
    stranded().holding(Data::Empty).after(3600).warden("SecondVoter");
}

#[test]
fn only_an_add_that_a_warden_made_is_undone_and_only_on_the_members_own_account() {
    let by_hand = || stranded().state(|state| state.operation = None).after(3600);
    by_hand().warden("SecondVoter");
    by_hand().joining(3, Role::Voter, JoinStage::Adding).warden("SecondVoter");
    by_hand().unanswered_add(2, Role::Voter).warden(SAVING);
    stranded().without_quorum(2).after(3600).warden("nothing");
    Case::of(2).down(2).without_quorum(1).after(3600).warden("nothing");

    for (case, expected) in [(by_hand(), SAVING), (by_hand().without_warden(2).spare(3), "SecondVoter")] {
        let mut world = case.world();
        let ClusterView::Stale(view) = &mut world.cluster_view else { panic!("it has quorum") };
        view.records = Err("no member serves clients".into());
        begins(plan(&world).member, expected);
    }
}

/// `m1` was added as a voter beside `m2`, as its own warden sees it.
fn second(case: Case) -> Case {
    emptied(case.stranger(1).unstarted(1).spare(1).without_quorum(2)).without_own_member()
}

#[test]
fn a_second_voter_starts_once_it_is_cleared_or_if_the_first_is_a_boot_member() {
    let case = || second(Case::of(0).voter(2));
    let cleared = |case, n| peers(case, |peer| peer.cleared = Some(id(n)));
    cleared(case(), 3).warden("SecondVoter");
    assert_eq!(node_state(cleared(case(), 1).warden(SAVING)).member.unwrap().lifecycle, Lifecycle::Unborn);
    second(Case::of(0).boot(2)).warden(SAVING);
    cleared(case(), 1).without_quorum(3).warden("nothing");
    cleared(case(), 1).entry(1, |entry| entry.name = "m1".into()).warden("nothing");
}

#[test]
fn a_member_that_was_removed_for_its_lost_data_makes_way_for_a_late_add() {
    let late = Case::of(0).voter(2).stranger(5).unstarted(5).without_quorum(2);
    let late = late.entry(5, |entry| entry.peer_urls = vec![site(1).peer_url()]);
    emptied(late.clone()).warden("retiring this node's member");
    late.warden("nothing");
    emptied(late.clone()).own(|own| own.lifecycle = Lifecycle::Unborn).warden("nothing");
    emptied(late.clone()).voter(3).warden("DataLost");
    emptied(late).entry(5, |entry| entry.name = "m5".into()).warden("DataLost");
}

/// `m1` has lost its data, and `m2` has stepped down.
fn wiped(voters: u8) -> Case {
    emptied(Case::of(voters).leaderless().down(1).without_quorum(2))
}

#[test]
fn one_of_exactly_two_is_refilled_once_the_other_has_stepped_down() {
    wiped(2).warden(REFILLS);
    wiped(2).paused().warden(REFILLS);
    wiped(2).led_by(2).warden("AwaitingRefill");
    wiped(2).silent(2).warden("AwaitingRefill");
    wiped(2).silent(2).unstarted(1).warden(REFILLS);
    wiped(3).warden("DataLost");
    wiped(2).without_quorum(1).warden("DataLost");
    wiped(2).here(|world| world.local.process = Process::Running).warden("DataLost");
    wiped(2).holding(Data::Remnant).warden("DataLost");
}

#[test]
fn no_refill_while_the_voters_may_have_changed() {
    let promoting = |n| JoinStage::Promoting(id(n));
    let readdress = Task::Readdress(Readdress { member: id(2), peer_url: site(7).peer_url() });
    for (case, expected) in [
        (wiped(2).learner(3).leaderless().joining(3, Role::Learner, promoting(3)), "AwaitingRefill"),
        (wiped(2).joining(3, Role::Voter, JoinStage::Adding), "AwaitingRefill"),
        (wiped(2).removing(2, Cause::Surplus), "AwaitingRefill"),
        (wiped(2).joining(2, Role::Learner, promoting(2)), REFILLS),
        (wiped(2).joining(3, Role::Learner, JoinStage::Adding), REFILLS),
        (wiped(2).removing(3, Cause::Surplus), REFILLS),
        (wiped(2).doing(readdress), REFILLS),
    ] {
        case.warden(expected);
    }
}
