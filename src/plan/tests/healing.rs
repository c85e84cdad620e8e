//! Which members the coordinator gives up, and when.

use super::case::{Case, id, site, state};
use crate::model::*;
use crate::plan::*;

const REPLACED: &str = "recording: began removing m3, because it has been unreachable for too long";

#[test]
fn a_healthy_cluster_is_left_alone() {
    Case::of(3).spare(4).after(3600).coordinator("nothing");
}

#[test]
fn an_unreachable_member_goes_after_replace_after_if_another_can_take_its_place() {
    let case = Case::of(3).gone(3).replace_after(60);
    case.clone().spare(4).after(59).coordinator("NotYetOverdue");
    case.clone().spare(4).after(60).coordinator(REPLACED);
    case.clone().after(60).coordinator("NoSpare");
    case.clone().size(2).after(60).coordinator(REPLACED);
    case.clone().spare(4).after(60).paused().coordinator("Paused");

    let unfit = case.spare(4).unlabelled(4).after(60).coordinator("NoSpare");
    assert!(unfit.unwrap().unwrap_err().to_string().ends_with("(n4: lacks the label master)"));
}

#[test]
fn a_member_that_gets_nowhere_is_replaced_on_its_own_node_if_that_is_fit() {
    let stuck = |case: Case| case.report(3, |report| report.replaceable = true).replace_after(60);
    let case = stuck(Case::of(3).down(3));
    case.clone().after(59).coordinator("NotYetOverdue");
    case.clone().after(60).coordinator(REPLACED);
    case.clone().unlabelled(3).after(60).coordinator("NoSpare");
    case.node(3, |node| _ = node.unreachable_peers.insert(id(2), String::new()))
        .after(60)
        .coordinator("NoSpare");
    Case::of(3).down(3).after(3600).coordinator("NoSpare");

    let follows_nobody = stuck(Case::of(3).cut_off(3)).after(60);
    follows_nobody.coordinator("Degraded");
    follows_nobody.condition(3, Condition::Down(String::new())).coordinator(REPLACED);
}

#[test]
fn a_start_is_over_once_it_makes_no_progress_unless_it_waits_for_something_else() {
    let report = |case: Case, stall| {
        let case = case.here(|it| (it.local.process, it.local.stall) = (Process::Starting, stall));
        let Some(Ok(Step::Register(it))) = plan(&case.silent(1).world()).presence else {
            panic!("no report")
        };
        it.member.as_ref().map(|it| (it.condition == Condition::Starting, it.replaceable)).unwrap()
    };
    let stalled = |is_host_fit| Some(Stall { is_host_fit });
    assert_eq!(report(Case::of(3), None), (true, false));
    assert_eq!(report(Case::of(3), stalled(true)), (false, true));
    assert_eq!(report(Case::of(3), stalled(false)), (false, false));
    let drained = Case::of(3).here(|world| world.node_state.drained = true);
    assert_eq!(report(drained, stalled(true)), (false, false));
    let joining = Case::of(3).joining(1, Role::Voter, JoinStage::CatchingUp(id(1)));
    let moving = Case::of(3).entry(1, |entry| entry.peer_urls = vec![site(7).peer_url()]);
    assert_eq!([joining, moving].map(|case| report(case, stalled(true))), [(true, false); 2]);
}

#[test]
fn a_drained_member_is_waited_for_and_a_restarting_one_is_not() {
    let case = Case::of(3).gone(3).spare(4).after(3600);
    case.clone().holds(3, Purpose::Drain).coordinator("SlotHeld");
    case.holds(3, Purpose::Restart).coordinator(REPLACED);
}

#[test]
fn only_a_member_that_wardens_own_or_pivot_from_is_replaced() {
    Case::of(2).stranger(3).size(3).silent(3).spare(4).after(3600).coordinator("Degraded");
    let boot = Case::of(2).boot(3).silent(3).spare(4).after(3600);
    boot.coordinator(REPLACED);
    boot.keeping_boot_members().coordinator("Degraded");
}

#[test]
fn a_member_that_has_lost_its_data_goes_at_once() {
    Case::of(3).down(3).lost_data(3).coordinator("recording: began removing m3, because its data is lost");
}

#[test]
fn a_repair_that_is_blocked_holds_up_no_other() {
    Case::of(5).gone(2).down(3).lost_data(3).coordinator("recording: began removing m3");
    Case::of(5).gone(2).gone(3).coordinator("NotYetOverdue: m2");
}

#[test]
fn what_a_join_left_behind_goes() {
    Case::of(3).learner(4).coordinator("recording: began removing m4, because it failed to join");
    let late = Case::of(3).stranger(4).unanswered_add(4, Role::Voter);
    late.coordinator("nothing");
    late.unstarted(4).coordinator("recording: began removing 4, because it failed to join");
    // An operator may have added these.
    Case::of(3).stranger(4).unstarted(4).coordinator("Degraded");
    Case::of(3).stranger(4).entry(4, |it| it.role = Role::Learner).coordinator("nothing");
}

#[test]
fn a_condemned_member_goes_before_its_successor_only_if_it_is_unhealthy_or_outvoted() {
    let (case, requested) =
        (Case::of(3).spare(4).condemned(3), "recording: began removing m3, because a person");
    case.coordinator("recording: began checking n4");
    case.clone().cut_off(3).coordinator(requested);
    case.outvoted(3).coordinator(requested);
    Case::of(3).cut_off(3).coordinator("Degraded");
}

#[test]
fn the_state_forgets_members_that_have_left() {
    let without_m3 = |case: Case| state(case.unlisted(3).coordinator("updating the records"));
    let tidied = without_m3(Case::of(3).condemned(3).holds(3, Purpose::Drain));
    assert!(tidied.assignments.keys().eq(&[id(1), id(2)]));
    assert!(tidied.condemned.is_empty() && tidied.slot.is_none());
    assert!(without_m3(Case::of(3).holds(2, Purpose::Drain)).slot.is_some());
}

#[test]
fn a_member_belongs_to_the_node_that_reports_it() {
    let case = Case::of(3).unassigned(3);
    assert_eq!(state(case.coordinator("updating the records")).assignments[&id(3)].node, "n3");
}

#[test]
fn a_voter_is_readdressed_once_it_listens_at_a_free_address() {
    let moved_to = |n| Case::of(3).report(3, |report| report.site = site(n));
    moved_to(7).coordinator("recording: began moving member 3 to http://h7:2380");
    moved_to(7).condition(3, Condition::Down("it is about to restart".into())).coordinator("nothing");
    moved_to(2).coordinator("nothing");

    let task = Task::Readdress(Readdress { member: id(3), peer_url: site(7).peer_url() });
    moved_to(7).doing(task.clone()).coordinator("moving member 3 to http://h7:2380");
    moved_to(8).doing(task.clone()).coordinator("recording: gave up moving member 3");
    let done = moved_to(7).doing(task).entry(3, |entry| entry.peer_urls = vec![site(7).peer_url()]);
    assert_eq!(state(done.coordinator("recording: moved m3")).operation, None);
}

#[test]
fn a_joiner_is_no_case_for_repair() {
    let world =
        Case::of(3).size(4).learner(4).joining(4, Role::Learner, JoinStage::CatchingUp(id(4))).world();
    assert_eq!(membership::next_task(Cluster::current(&world).unwrap()), None);
}

#[test]
fn a_node_that_kubeadm_may_be_resetting_gets_no_member_for_a_minute() {
    let assignment = MemberAssignment { node: "n3".into(), zone: None, misplaced: false };
    let vanished =
        Case::of(2).size(3).spare(3).state(|state| _ = state.assignments.insert(id(3), assignment));
    let keeps_assignment = |case: Case| match plan(&case.world()).cluster {
        Some(Ok(Step::Commit(commit))) => commit.state.unwrap().is_assigned(id(3)),
        _ => true,
    };
    assert!(!keeps_assignment(vanished.clone()));

    let reset = vanished.under_kubeadm();
    reset.clone().after(59).coordinator("NodeNotReady");
    reset.clone().spare(4).coordinator("recording: began checking n4");
    assert!(keeps_assignment(reset.clone().holds(3, Purpose::Restart)));
    assert!(!keeps_assignment(reset.clone().removing(3, Cause::Requested)));
    assert!(!keeps_assignment(reset.after(60)));
}
