//! Growing, shrinking, and the pivot from boot members.

use super::case::{Case, id, state};
use crate::model::{Cluster, Purpose, Role};
use crate::plan::shortage;

#[test]
fn a_new_member_takes_the_next_name_and_is_a_learner_from_3_4_on() {
    for (minor, role) in [(3, Role::Voter), (4, Role::Learner)] {
        let begun =
            state(Case::of(3).size(4).spare(4).on_minor(minor).coordinator("recording: began checking n4"));
        let join = begun.join().unwrap();
        assert_eq!((join.name.as_str(), join.role, begun.next_ordinal), ("etcd-0009", role, 10));
    }
    Case::of(3).size(4).spare(4).cut_off(3).coordinator("VoterUnhealthy");
}

#[test]
fn a_second_voter_is_added_only_while_the_first_has_a_warden_to_undo_that() {
    let unwatched = |voters| Case::of(voters).size(3).spare(4).without_warden(1);
    unwatched(1).on_minor(3).coordinator("WardenToAct");
    let beside = |case: Case| case.size(2).spare(4).on_minor(3);
    beside(Case::of(0).stranger(1))
        .coordinator("WardenToAct: waiting for the warden on the host of m1 to adopt it");
    beside(Case::of(0).boot(1)).coordinator("recording: began checking n4");
    for case in [unwatched(1), unwatched(2).on_minor(3), Case::of(1).size(2).spare(4).on_minor(3)] {
        case.coordinator("recording: began checking n4");
    }
}

#[test]
fn a_new_member_goes_to_the_emptiest_zone_and_last_to_a_cordoned_node() {
    let case = Case::of(3).size(4).spare(4).spare(5).in_zone(1, "a").in_zone(2, "a").in_zone(3, "b");
    case.coordinator("recording: began checking n4");
    case.clone().in_zone(4, "a").in_zone(5, "b").coordinator("recording: began checking n5");
    case.cordoned(4).coordinator("recording: began checking n5");
}

#[test]
fn a_node_takes_a_member_only_if_it_is_free_and_fit() {
    let case = || Case::of(3).size(4).spare(4);
    case().unlabelled(4).coordinator("NotEnoughNodes");
    case().size(5).stranger(4).coordinator("NotEnoughNodes");
    case().voter(5).size(5).without_warden(4).unlisted(5).unassigned(5).coordinator("NotEnoughNodes");
    case().without_warden(3).assignment(3, |it| it.node = "n4".into()).coordinator("NotEnoughNodes");
    case().node(4, |node| node.obstacle = Some("full".into())).coordinator("NodeNotReady");

    let blind = case().node(4, |node| _ = node.unreachable_peers.insert(id(3), "it cannot reach m3".into()));
    blind.coordinator("NodeNotReady: waiting to add a member on n4: it cannot reach m3");
    blind.size(3).gone(3).after(3600).coordinator("recording: began removing m3");
}

#[test]
fn a_shortage_counts_the_members_and_the_free_nodes_that_fit() {
    let shortage = |case: Case| shortage(Cluster::current(&case.world()).unwrap());
    let case = Case::of(3).unlabelled(3).spare(4).spare(5).spare(6).spare(7).unlabelled(7).boot(8);
    assert_eq!(shortage(case.clone().size(5)), None);
    let said =
        "a size of 6 takes 6 eligible nodes, and the cluster has 5; n3 lacks the label master; n7 lacks";
    assert!(shortage(case.size(6)).unwrap().starts_with(said));
}

#[test]
fn the_surplus_is_the_condemned_then_the_unhealthy_the_misplaced_and_one_of_the_fullest_zone() {
    let case = || Case::of(5).size(4);
    let loses = |case: Case, who: &str| case.coordinator(&format!("recording: began removing {who}"));
    loses(case(), "m5, because the cluster has more members");
    loses(case().led_by(5), "m4");
    let zoned = case().in_zone(4, "a").in_zone(5, "b");
    loses(zoned.clone(), "m3");
    loses(zoned.clone().unlabelled(5), "m5");
    loses(zoned.clone().unlabelled(5).cut_off(4), "m4");
    loses(zoned.cut_off(4).condemned(2), "m2, because a person");
    Case::of(3).stranger(4).coordinator("nothing");
}

#[test]
fn a_member_on_a_node_that_no_longer_fits_gets_its_successor_first() {
    Case::of(3).unlabelled(3).coordinator("NotEnoughNodes");
    Case::of(3).unlabelled(3).spare(4).coordinator("recording: began checking n4");
}

#[test]
fn a_healthy_member_is_replaced_in_place_only_if_its_successor_is_likely_to_come() {
    let case = || Case::of(3).condemned(3);
    case().coordinator("recording: began removing m3, because a person");
    let unadopted = Case::of(2).stranger(3).size(3).condemned(3);
    for case in
        [case().size(4), case().size(4).boot(8).keeping_boot_members(), case().unlabelled(3), unadopted]
    {
        case.coordinator("NeedsSpare");
    }
    case().with_new_setting().coordinator("RollingOut");
    Case::of(5).condemned(5).spare(6).cut_off(2).coordinator("VoterUnhealthy");
    case().size(4).spare(4).node(4, |node| node.obstacle = Some("full".into())).coordinator("NodeNotReady");

    Case::of(3).stranger(4).condemned(4).coordinator("recording: began removing m4");
    let kept = Case::of(2).size(4).boot(3).keeping_boot_members();
    kept.condemned(3).coordinator("recording: began removing m3");
}

#[test]
fn each_boot_member_leaves_for_one_successor_up_to_the_size() {
    let pivot = "recording: began removing m7, because it is a boot member";
    let one_has_left = |case: Case| case.boot(7).state(|state| _ = state.boot_members.insert(id(8)));
    Case::of(1).boot(7).coordinator(pivot);
    Case::of(1).size(3).boot(7).coordinator(pivot);
    Case::of(1).boot(7).keeping_boot_members().coordinator("nothing");
    one_has_left(Case::of(1)).coordinator(pivot);
    one_has_left(Case::of(2).size(3)).coordinator(pivot);
    one_has_left(Case::of(1).size(2)).coordinator("NotEnoughNodes");
    Case::of(1).boot(7).boot(8).boot(9).cut_off(1).led_by(9).coordinator("NoSuccessor");
}

#[test]
fn an_unhealthy_boot_member_leaves_first_and_one_that_leads_last() {
    let case = || Case::of(1).size(3).boot(7).boot(8).boot(9);
    case().led_by(7).coordinator("recording: began removing m8");
    case().cut_off(9).coordinator("recording: began removing m9");
}

#[test]
fn a_pivot_to_an_older_etcd_does_not_begin_but_a_later_join_does() {
    let older = |case: Case| case.spare(4).size(4).spec(|spec| spec.version = "3.5".parse().ok());
    older(Case::of(0).boot(1)).coordinator("VersionMismatch");
    older(Case::of(3)).coordinator("recording: began checking n4");
}

#[test]
fn status_tells_of_a_rollout_that_moves_and_otherwise_of_the_task_that_is_blocked() {
    let rolling = Case::of(3).size(4).with_new_setting();
    rolling.coordinator("RollingOut");
    rolling.clone().cut_off(3).coordinator("NotEnoughNodes");
    rolling.size(3).holds(2, Purpose::Drain).coordinator("SlotHeld");
}

#[test]
fn a_member_that_has_diverged_is_the_surplus_before_any_that_no_person_has_named() {
    let outvoted = || Case::of(5).size(4).outvoted(2);
    for case in [outvoted(), outvoted().led_by(2), outvoted().unlabelled(5), outvoted().cut_off(4)] {
        case.coordinator("recording: began removing m2");
    }
    outvoted().condemned(3).coordinator("recording: began removing m3");
}

#[test]
fn while_the_members_differ_with_no_majority_only_a_person_chooses_who_goes() {
    let split = |case: Case| case.size(1).state(|it| it.maintenance.divergence.split = true);
    split(Case::of(2)).coordinator("NoMajorityAgrees: m2 is not removed");
    split(Case::of(1).boot(2)).coordinator("NoMajorityAgrees: m2 is not removed");
    split(Case::of(2)).condemned(2).coordinator("recording: began removing m2");
}
