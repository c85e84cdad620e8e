//! A removal that is recorded.

use super::case::{Case, SAVING, call, id, node_state, state};
use crate::model::{Call, Cause, Data, JoinStage, Lifecycle, Purpose, Role};

#[test]
fn the_call_goes_to_the_leader_and_the_record_ends_with_the_member() {
    let case = Case::of(4).led_by(2).removing(4, Cause::Surplus);
    assert_eq!(call(case.coordinator("removing member 4")).via(), id(2));
    case.clone().inherited().coordinator("recording: removing m4");
    case.clone().leaderless().coordinator("NoLeader");

    let done = case.unlisted(4).unassigned(4);
    assert_eq!(state(done.coordinator("recording: removed m4")).operation, None);
    let left = state(done.removing(3, Cause::DataLost).coordinator("recording: removed m4"));
    assert!(left.is_leaving(id(3)) && !left.is_leaving(id(4)));
}

#[test]
fn a_leader_hands_over_to_the_voter_that_is_likeliest_to_stay() {
    let heir = |case: Case| call(case.removing(1, Cause::Surplus).coordinator("handing leadership"));
    let to = |n| Call::MoveLeader { via: id(1), to: id(n) };
    assert_eq!(heir(Case::of(5)), to(2));
    assert_eq!(heir(Case::of(5).cut_off(2)), to(3));
    assert_eq!(heir(Case::of(5).condemned(2)), to(3));
    assert_eq!(heir(Case::of(5).outvoted(2)), to(3));
    assert_eq!(heir(Case::of(1).boot(2).voter(3)), to(3));
    assert_eq!(heir(Case::of(5).removing(1, Cause::Surplus).removing(2, Cause::DataLost)), to(3));
}

#[test]
fn before_3_3_a_leader_is_restarted_first_if_its_warden_can_do_that_safely() {
    let removing_leader = |case: Case| case.on_minor(1).removing(1, Cause::Surplus);
    removing_leader(Case::of(3)).coordinator("WardenToAct");
    for case in [Case::of(2), Case::of(3).without_warden(1), Case::of(3).lost_data(1)] {
        assert_ne!(call(removing_leader(case).coordinator("removing member 1")).via(), id(1));
    }
}

#[test]
fn a_voter_that_fell_silent_goes_once_its_links_have_timed_out() {
    let removing = |case: Case| case.removing(3, Cause::Requested);
    removing(Case::of(3).gone(3)).after(5).coordinator("LinksClosing");
    removing(Case::of(3).gone(3)).after(6).coordinator("removing member 3");
    let never_linked = [Case::of(3).down(3), Case::of(3).unstarted(3), Case::of(2).learner(3).gone(3)];
    for case in never_linked {
        removing(case).coordinator("removing member 3");
    }
}

#[test]
fn a_healthy_voter_goes_only_once_any_that_was_cut_off_has_been_back_for_as_long() {
    let removing = Case::of(3).removing(3, Cause::Surplus);
    let after = |earlier: Case| removing.clone().here(|world| world.clocks = earlier.world().clocks);
    let all = || Case::of(3);
    for earlier in [all().cut_off(2), all().gone(2), all().silent(3), all().without_quorum(1)] {
        after(earlier.clone()).after(5).coordinator("LinksClosing");
        after(earlier).after(6).coordinator("removing member 3");
    }
    let joining = all().joining(2, Role::Learner, JoinStage::Promoting(id(2))).cut_off(2);
    for earlier in [all().down(2), all().unstarted(2), joining, Case::of(1).without_quorum(1)] {
        after(earlier).coordinator("removing member 3");
    }
}

#[test]
fn that_wait_comes_before_the_record_at_which_gateways_begin_their_one_pause() {
    let after = |case: Case| case.here(|world| world.clocks = Case::of(4).cut_off(2).world().clocks);
    after(Case::of(4).size(3)).after(5).coordinator("LinksClosing");
    after(Case::of(4).size(3)).after(6).coordinator("recording: began removing");
    after(Case::of(4).down(3).lost_data(3)).coordinator("recording: began removing m3");
}

#[test]
fn a_repair_overtakes_a_removal_that_it_would_unblock() {
    let blocked = Case::of(3).removing(2, Cause::Surplus).down(3);
    blocked.coordinator("QuorumAtRisk");

    let blocked = blocked.lost_data(3);
    let both = state(blocked.coordinator("recording: began removing m3 ahead of a blocked removal"));
    assert!(both.is_leaving(id(2)) && both.is_leaving(id(3)));
    blocked.paused().coordinator("QuorumAtRisk");
}

#[test]
fn only_a_repair_begins_while_the_slot_is_held() {
    let held = || Case::of(5).holds(2, Purpose::Drain);
    held().size(4).coordinator("SlotHeld");
    held().size(4).condemned(5).coordinator("SlotHeld");
    held().size(4).cut_off(5).coordinator("SlotHeld");
    held().condemned(5).cut_off(5).coordinator("recording: began removing m5");
    held().lost_data(5).coordinator("recording: began removing m5");
}

#[test]
fn the_evidence_is_weighed_again_before_the_call() {
    Case::of(2).removing(2, Cause::Surplus).unanswered_add(9, Role::Voter).coordinator("LooseAdd");
}

#[test]
fn a_removed_members_warden_leaves_the_data_of_a_successor_that_kubeadm_has_joined() {
    let removed = Case::of(3).stranger(4).unlisted(1).led_by(2).own(|own| own.lifecycle = Lifecycle::Removed);
    let cluster = removed.world().cluster_id().unwrap();
    let holding = |n| removed.clone().holding(Data::Holds { cluster, member: id(n) });
    holding(1).warden("retiring m1 and moving its data aside");
    assert_eq!(node_state(holding(4).warden(SAVING)).member, None);
}
