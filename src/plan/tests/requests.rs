//! An operator's commands.

use super::case::{Case, SAVING, commit, id, member, node_state, source, state};
use crate::model::*;
use crate::plan::plan;
use crate::plan::request::{self, RequestDecision, move_leader, remove, replace};
use crate::spec::Spec;

/// The command for the member `n`.
fn on(command: fn(Cluster, &Member) -> RequestDecision, n: u8) -> impl Fn(Cluster) -> RequestDecision {
    move |cluster| command(cluster, member(cluster, n))
}

fn undrain(node: Option<&str>) -> impl Fn(Cluster) -> RequestDecision {
    move |cluster| request::undrain(cluster, node)
}

fn drained(case: Case) -> Case {
    case.here(|world| world.node_state.drained = true)
}

#[test]
fn replace_is_refused_if_the_member_would_have_to_go_first_and_cannot() {
    let asked = state(Case::of(3).answers(on(replace, 3), "recording: asked to replace m3"));
    assert!(asked.condemned.contains(&id(3)));
    Case::of(3).condemned(3).answers(on(replace, 3), "nothing");
    Case::of(3).paused().answers(on(replace, 3), "Paused");
    Case::of(1).spare(2).answers(on(replace, 1), "recording: asked to replace m1");
    Case::of(1).answers(on(replace, 1), "QuorumAtRisk");
    Case::of(2).cut_off(2).spare(3).answers(on(replace, 2), "QuorumAtRisk");
}

#[test]
fn replace_ends_the_members_hold_only_if_its_node_shows_no_sign_of_life() {
    let slot = |case: Case, n| state(case.answers(on(replace, n), "recording: asked")).slot;
    let held = |n| Case::of(5).holds(n, Purpose::Drain);
    assert!(slot(held(3).gone(3), 3).is_none());
    assert!(slot(held(3).down(3), 3).is_some());
    assert!(slot(held(3).without_warden(3), 3).is_some());
    assert!(slot(held(1).gone(1), 1).is_some());
    assert!(slot(held(3).gone(3).gone(4), 4).is_some());
}

#[test]
fn remove_lowers_the_size_to_the_members_that_stay() {
    let size = |case: Case, n| {
        commit(case.answers(on(remove, n), "recording: asked")).desired.map(|it| it.spec.size)
    };
    assert_eq!(size(Case::of(3), 3), Some(2));
    assert_eq!(size(Case::of(3).condemned(3), 3), Some(2));
    assert_eq!(size(Case::of(4).condemned(4).boot(7), 3), Some(2));
    assert_eq!(size(Case::of(4).size(3), 3), None);
    assert_eq!(size(Case::of(2).size(3).boot(7), 7), None);
    Case::of(3).answers(on(remove, 3), "recording: asked to remove m3, and lowered the size to 2");
    Case::of(3).size(2).condemned(3).answers(on(remove, 3), "nothing");
    Case::of(3).down(2).answers(on(remove, 3), "QuorumAtRisk");
    Case::of(1).boot(7).answers(on(remove, 1), "refused: no member would be left");
}

#[test]
fn leadership_moves_only_to_a_healthy_voter_that_stays() {
    Case::of(3).answers(on(move_leader, 2), "handing leadership to member 2");
    Case::of(3).answers(on(move_leader, 1), "nothing");
    Case::of(3).on_minor(2).answers(on(move_leader, 2), "refused: leadership can be moved only");
    Case::of(3).learner(4).answers(on(move_leader, 4), "refused: m4 is a learner");
    Case::of(3).cut_off(2).answers(on(move_leader, 2), "refused: m2 is not healthy");
    Case::of(3).removing(2, Cause::Surplus).answers(on(move_leader, 2), "refused: m2 is about to stop");
    Case::of(3).holds(2, Purpose::Drain).answers(on(move_leader, 2), "refused: m2 is about to stop");
}

#[test]
fn drain_takes_the_slot_hands_over_and_only_then_lets_the_node_go() {
    Case::of(3).answers(request::drain, "recording: n1 took the disruption slot for a drain");
    let held = Case::of(3).holds(1, Purpose::Drain);
    held.answers(request::drain, "handing leadership");
    assert!(node_state(held.clone().led_by(2).answers(request::drain, SAVING)).drained);
    held.clone().on_minor(2).answers(request::drain, SAVING);
    drained(held.clone().led_by(2)).answers(request::drain, "nothing");
    drained(held.led_by(2)).down(3).answers(request::drain, "QuorumAtRisk");
}

#[test]
fn drain_waits_for_whatever_else_is_under_way() {
    Case::of(2).answers(request::drain, "QuorumAtRisk");
    Case::of(5).holds(1, Purpose::Restart).answers(request::drain, "SlotHeld");
    Case::of(5).holds(2, Purpose::Drain).answers(request::drain, "SlotHeld");
    Case::of(5).removing(1, Cause::Surplus).answers(request::drain, "Busy");
}

#[test]
fn a_node_with_no_member_is_drained_unless_one_is_on_its_way() {
    let case = || Case::of(3).without_own_member();
    let elsewhere = case().joining(4, Role::Voter, JoinStage::Adding).unanswered_add(4, Role::Voter);
    elsewhere.answers(request::drain, SAVING);
    case().joining(1, Role::Voter, JoinStage::Adding).answers(request::drain, "Busy");
    case().unanswered_add(1, Role::Voter).answers(request::drain, "LooseAdd");
}

#[test]
fn undrain_gives_the_slot_back_once_the_member_is_healthy() {
    let held = Case::of(3).holds(1, Purpose::Drain);
    drained(held.clone()).cut_off(1).answers(undrain(None), "CatchingUp");
    assert!(!node_state(drained(held.clone()).answers(undrain(None), SAVING)).drained);
    assert_eq!(state(held.answers(undrain(None), "recording: the hold of n1")).slot, None);
    Case::of(3).holds(1, Purpose::Restart).answers(undrain(None), "nothing");
}

#[test]
fn undrain_of_a_named_node_clears_that_nodes_hold_alone() {
    let case = Case::of(3).spare(4).holds(2, Purpose::Restart).gone(2).gone(3);
    case.answers(undrain(Some("n2")), "recording: the hold of n2");
    case.answers(undrain(Some("n3")), "nothing");
    drained(case.clone()).answers(undrain(Some("n4")), "nothing");
    drained(case.clone()).answers(undrain(Some("n1")), SAVING);
    case.answers(undrain(Some("n9")), "refused: no node is called");
}

#[test]
fn the_size_is_raised_beyond_the_nodes_only_if_that_is_allowed() {
    let scale = |size, pending| {
        move |cluster: Cluster| request::change_spec(cluster, Spec { size, ..cluster.spec.clone() }, pending)
    };
    let changed = "recording: spec generation 2";
    Case::of(3).answers(scale(3, false), "nothing");
    Case::of(3).answers(scale(4, false), "SizeTooLarge");
    assert!(!commit(Case::of(3).answers(scale(4, true), changed)).replaces_spec);
    Case::of(3).spare(4).answers(scale(4, false), changed);
    Case::of(3).size(5).answers(scale(4, false), changed);
    let pause = |cluster: Cluster| {
        request::change_spec(cluster, Spec { paused: true, ..cluster.spec.clone() }, false)
    };
    Case::of(3).size(5).answers(pause, changed);
}

#[test]
fn a_spec_is_applied_only_to_the_cluster_that_it_names() {
    let apply = |name| move |cluster: Cluster| request::apply(cluster, name, Spec::of_size(1), false);
    assert!(commit(Case::of(3).answers(apply("etcd"), "recording: spec generation 2")).replaces_spec);
    Case::of(3).answers(apply("events"), "refused: the file is for cluster events");
}

#[test]
fn a_kubernetes_resource_gives_the_whole_spec_and_no_command_changes_it() {
    let case = Case::of(3).with_resource(Spec::of_size(3), 1);
    case.answers(on(remove, 3), "refused: the Kubernetes resource is the source");
    assert!(commit(plan(&case.world()).spec).replaces_spec);
}

#[test]
fn a_member_is_found_by_its_name_its_id_or_its_node_and_one_that_has_left_is_no_error() {
    let (world, former) =
        (Case::of(3).spare(4).stranger(26).unstarted(26).world(), ["old".into(), "ff".into()].into());
    let find = |wanted| {
        request::find_member(request::cluster(&world).unwrap(), wanted, &former)
            .ok()
            .map(|it| it.map(|it| it.id))
    };
    assert_eq!(["m2", "1a", "0x1a", "n3"].map(find), [2, 26, 26, 3].map(|n| Some(Some(id(n)))));
    assert_eq!(["old", "0xFF", "etcd-0008", "n4"].map(find), [Some(None); 4]);
    assert_eq!(["m9", "", "fe", "etcd-0009", "etcd-8", "n5"].map(find), [None; 6]);
}

#[test]
fn init_founds_only_on_a_node_that_knows_no_cluster_and_only_once() {
    let mut world = Case::of(1).world();
    (world.source, world.local.data) = (Some(source(Spec::of_size(3), Authority::File)), Data::Empty);
    assert_eq!(request::init(&world), Ok(None));
    (world.node_state, world.cluster_view) = (NodeState::default(), ClusterView::Unreachable);
    world.node_state = node_state(request::init(&world).unwrap().map(Ok));
    assert!(world.node_state.founding);
    assert_eq!(request::init(&world), Ok(None));
}

#[test]
fn a_node_is_not_drained_while_it_has_a_member_that_is_not_adopted() {
    let unadopted = || Case::of(0).stranger(1).voter(2).voter(3).without_own_member();
    let occupied = |case: Case| case.here(|world| world.local.is_occupied = true);
    unadopted().answers(request::drain, "NotAdopted");
    occupied(unadopted().holding(Data::Empty)).answers(request::drain, "NotAdopted");
    unadopted().holding(Data::Empty).answers(request::drain, SAVING);
    let foreign = Data::Holds { cluster: ClusterId(7), member: id(1) };
    unadopted().holding(foreign).answers(request::drain, SAVING);
}
