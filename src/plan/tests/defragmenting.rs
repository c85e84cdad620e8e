//! Keeping the database below its quota, and lifting a NOSPACE alarm, under which no registration can change.

use std::time::Duration;

use super::case::{Case, begins, ended, id, node_state};
use crate::model::*;
use crate::plan::*;
use crate::spec::{Spec, Version};

const QUOTA: u64 = Spec::DEFAULT_QUOTA;
const ALARM: &str = "NoSpace: etcd refuses writes under a NOSPACE alarm; to lift it, ";

/// `m1` fills its quota, and has been compacted.
fn full(voters: u8) -> Case {
    let full =
        Case::of(voters).probe(1, |probe| (probe.db_size, probe.alarms) = (QUOTA, vec!["NOSPACE".into()]));
    full.led_by(voters).here(|world| {
        world.jobs.alarm = Some((Alarm::NoSpace, Duration::from_secs(5)));
        world.jobs.healthy_for = Some(Duration::from_secs(5));
        world.jobs.quotas = (1..=voters).map(|n| (id(n), QUOTA)).collect();
        world.jobs.free_bytes = Some(u64::MAX);
        world.jobs.nospace = Some((1, false));
    })
}

#[track_caller]
fn next(case: &Case, expected: &str) -> Decision {
    begins(plan(&case.world()).maintenance[0].clone(), expected)
}

fn fix(decision: Decision) -> String {
    decision.unwrap().unwrap_err().fix().unwrap()
}

/// The warden on that node holds a spec with twice the quota.
fn proposed_by(case: Case, n: u8, cluster: Option<ClusterId>) -> Case {
    let own = case.world().peer_status();
    let (node, cluster) = (format!("n{n}"), cluster.or(own.cluster));
    case.here(|world| {
        world.peer_statuses = vec![PeerStatus { node, cluster, proposed_quota: Some(2 * QUOTA), ..own }]
    })
}

#[test]
fn a_member_is_defragmented_only_if_its_files_are_there_whatever_it_last_reported() {
    for voters in [1, 3] {
        next(&full(voters).lost_data(1), "defragmenting");
        next(&full(voters).holding(Data::Empty), &format!("{ALARM}waiting for m1"));
    }
}

#[test]
fn a_member_that_has_just_returned_lets_a_turn_that_passed_it_over_show() {
    next(&full(3).here(|world| world.jobs.healthy_for = Some(Duration::ZERO)), &format!("{ALARM}looking"));
}

#[test]
fn the_first_compaction_under_an_alarm_saves_a_snapshot_of_a_member_that_agrees() {
    let source = |case: Case| match next(&case.here(|world| world.jobs.nospace = None), "compacting") {
        Some(Ok(Step::Maintenance(MaintenanceStep::Compact { snapshot_of, .. }))) => snapshot_of,
        other => panic!("{other:?}"),
    };
    assert_eq!(source(full(3)), Some(id(1)));
    assert_eq!(source(full(3).outvoted(1)), Some(id(2)));
    assert_eq!(source(full(3).here(|world| world.jobs.has_snapshot = true)), None);
}

#[test]
fn a_disk_with_no_room_for_the_snapshot_leaves_the_higher_quota() {
    let failed = full(3).here(|world| world.jobs.compaction = ended(Err("no room".into())));
    assert!(fix(next(&failed, &format!("{ALARM}cannot compact m1: no room"))).contains("etcd-warden apply"));
    next(&proposed_by(failed, 2, None), "saving this node's state");
}

#[test]
fn an_etcd_whose_defragmentation_can_damage_data_is_not_defragmented_under_an_alarm() {
    let on = |minor, patch| full(3).probe(1, |probe| probe.version = Version::new(3, minor, patch));
    assert!(fix(next(&on(5, 5), &format!("{ALARM}m1 is not defragmented"))).contains("etcd-warden apply"));
    next(&on(5, 6), "defragmenting");
}

#[test]
fn only_a_warden_of_this_cluster_raises_the_quota_and_changes_nothing_else() {
    next(&proposed_by(full(3), 2, Some(ClusterId(0xbad))), "defragmenting");
    let case = proposed_by(full(3).spec(|spec| spec.image_tag = Some("next".into())), 2, None);
    let raised = node_state(next(&case, "saving")).member.unwrap().settings;
    let before = case.world().node_state.member.unwrap().settings;
    assert_eq!(*raised, Settings { pod: before.pod.with_quota(2 * QUOTA), ..Settings::clone(&before) });
}

#[test]
fn the_warden_that_holds_the_spec_disarms_the_alarm_and_records_it() {
    let shrunk = || full(3).probe(1, |probe| probe.db_size = 0);
    next(&proposed_by(shrunk(), 2, None), &format!("{ALARM}waiting for the warden on n2 to record"));

    let live = shrunk().world().spec().unwrap().clone();
    let spec = Spec { pod: live.pod.with_quota(2 * QUOTA), size: 1, ..live };
    let holder = shrunk().with_resource(spec.clone(), 2);
    assert_eq!(holder.world().peer_status().proposed_quota, Some(2 * QUOTA));
    let Some(Ok(Step::Maintenance(MaintenanceStep::Disarm { then, .. }))) = next(&holder, "disarming") else {
        panic!()
    };
    assert_eq!(*then.desired.unwrap().spec, spec);
}

#[test]
fn a_full_learner_is_promoted_with_the_one_write_that_each_disarming_allows() {
    let shrunk = || full(3).probe(1, |probe| probe.db_size = 0).size(4);
    let joining =
        |stage| shrunk().learner(4).probe(4, |it| it.db_size = QUOTA).joining(4, Role::Learner, stage);
    let disarming = next(&joining(JoinStage::CatchingUp(id(4))), "disarming");
    let Some(Ok(Step::Maintenance(MaintenanceStep::Disarm { then, .. }))) = disarming else { panic!() };
    assert_eq!(then.state.unwrap().join().unwrap().stage, JoinStage::Promoting(id(4)));
    next(&joining(JoinStage::Promoting(id(4))), "promoting");
}

#[test]
fn apply_gives_only_the_quota_where_the_resource_is_the_source() {
    let live = full(3).world().spec().unwrap().clone();
    let raised = Spec { pod: live.pod.with_quota(2 * QUOTA), ..live.clone() };
    let case = full(3).with_resource(live, 1);
    let apply = |cluster: Cluster, name: &str| {
        let ordinary = request::apply(cluster, name, Spec { size: 1, ..raised.clone() }, true);
        maintenance::past_nospace_alarm(cluster, (name, raised.quota()), ordinary, &mut vec![])
    };
    case.answers(|cluster| apply(cluster, "another"), "refused: the file is for cluster another");
    let held = case.answers(|cluster| apply(cluster, "etcd"), "holding back");
    let Some(Ok(Step::Maintenance(MaintenanceStep::HoldBack(commit)))) = held else { panic!() };
    assert_eq!(*commit.desired.unwrap().spec, raised);
}

/// The coordinator observes once for each `(revision, percent of the quota, minutes since the last time)`.
/// Returns the revisions that it compacts to.
fn compactions(case: &Case, tells_use: bool, looks: &[(i64, u64, u64)]) -> Vec<i64> {
    let (mut jobs, mut compacted) = (Jobs::default(), vec![]);
    for &(revision, percent, minutes) in looks {
        let used = QUOTA / 100 * percent;
        let seen = case.clone().probe(1, |probe| {
            (probe.revision, probe.db_size, probe.db_in_use) = (revision, used, tells_use.then_some(used));
        });
        let mut world = World { jobs, ..seen.world() };
        world.jobs = Jobs::advanced(&world, Duration::from_mins(minutes));
        if let Some(Ok(Step::Maintenance(step @ MaintenanceStep::Compact { revision, .. }))) =
            &plan(&world).maintenance[0]
        {
            compacted.push(*revision);
            world.jobs.begin(step);
            world.jobs.compaction = ended(Ok(true));
        }
        jobs = world.jobs;
    }
    compacted
}

#[test]
fn a_history_that_has_taken_half_the_room_left_is_compacted_up_to_where_that_began() {
    let growing =
        [(1, 10, 0), (2, 30, 0), (3, 60, 0), (4, 70, 0), (5, 70, 0), (6, 40, 0), (7, 65, 0), (8, 75, 0)];
    assert_eq!(compactions(&Case::of(1), true, &growing), [2, 5]);
    assert_eq!(compactions(&Case::of(1).paused(), true, &growing), [0; 0]);
}

#[test]
fn a_database_that_is_large_and_does_not_grow_is_left_to_the_api_server() {
    let steady = [(1, 80, 0), (2, 85, 60), (3, 80, 60), (4, 85, 60)];
    assert_eq!(compactions(&Case::of(1), true, &steady), [0; 0]);
}

#[test]
fn members_that_run_with_a_higher_quota_than_the_spec_has_are_not_compacted() {
    assert_eq!(compactions(&Case::of(1), true, &[(1, 150, 0), (2, 150, 0), (3, 150, 60)]), [0; 0]);
}

#[test]
fn where_only_the_size_of_the_file_is_known_a_large_one_is_compacted_by_the_clock_unless_it_is_idle() {
    let written = [(1, 60, 0), (2, 60, 20), (3, 60, 20), (3, 60, 0), (3, 60, 600)];
    assert_eq!(compactions(&Case::of(1), false, &written), [1]);
    assert_eq!(compactions(&Case::of(1), false, &[(1, 20, 0), (2, 20, 600)]), [0; 0]);
}
