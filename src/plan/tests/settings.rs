//! What may become the spec, and what of it may reach a member.

use std::sync::Arc;

use super::case::{Case, SAVING, begins, commit, id, node_state, state};
use crate::model::*;
use crate::plan::request::{self, RequestDecision};
use crate::plan::*;
use crate::spec::{self, EnvVar, Spec};

const CHANGED: &str = "recording: spec generation 2";
const QUOTA: &str = "ETCD_QUOTA_BACKEND_BYTES";

fn set(name: &str, value: &str) -> impl Fn(&mut Spec) + Clone + use<> {
    let variable = EnvVar { name: name.into(), value: value.into() };
    move |spec| spec.pod.etcd_env.push(variable.clone())
}

fn change(edit: impl Fn(&mut Spec)) -> impl Fn(Cluster) -> RequestDecision {
    move |cluster| {
        let mut spec = cluster.spec.clone();
        edit(&mut spec);
        request::change_spec(cluster, spec, true)
    }
}

/// Three members that run as the edited spec asks, whatever that is.
fn running_with(edit: impl Fn(&mut Spec)) -> Case {
    let put_on = |settings: &mut Arc<Settings>| {
        let mut spec = settings.as_spec();
        edit(&mut spec);
        Arc::make_mut(settings).pod = spec.pod;
    };
    let case = Case::of(3).spec(&edit).own(|own| put_on(&mut own.settings));
    (1..=3).fold(case, |case, n| case.report(n, |report| report.settings.iter_mut().for_each(put_on)))
}

fn with_db_size(case: Case, bytes: u64) -> Case {
    case.probe(2, |probe| probe.db_size = bytes)
}

/// What comes of this node's file changing from `old`, which is also the live spec, to `new`.
#[track_caller]
fn edit(old: &str, new: &str, expected: &str) -> Decision {
    let [old, new] = [old, new].map(|text| spec::read_form_of_bytes(text.as_bytes()).unwrap());
    let case = Case::of(3).spec(|spec| *spec = old.cluster.spec.clone()).here(|world| {
        world.node_state.baseline =
            Some(Baseline { spec: old.cluster.spec.clone().into(), conflicts: vec![] });
        let (spec, switched_off) = (new.cluster.spec.into(), new.switched_off);
        world.source = Some(Source { name: "etcd".into(), spec, authority: Authority::File, switched_off });
    });
    begins(plan(&case.world()).spec, expected)
}

/// The variables with which `n1` would start a member that it has been invited to run.
fn of_a_joiner(case: Case) -> Vec<String> {
    let invited = case.joining(1, Role::Learner, JoinStage::CatchingUp(id(1))).here(|world| {
        (world.node_state.member, world.node_state.invitation) = (None, Some("m1".into()));
        (world.local.data, world.local.process) = (Data::Empty, Process::Stopped(String::new()));
    });
    let own = node_state(invited.report(1, |report| report.settings = None).warden(SAVING)).member.unwrap();
    own.settings.pod.etcd_env.iter().map(|variable| variable.name.clone()).collect()
}

#[test]
fn a_quota_must_leave_room_for_the_database() {
    let case = with_db_size(Case::of(3), 6_000_000);
    let refusal = "refused: pod.etcdEnv: a quota of 2 MB leaves no room for the database, which takes 6 MB";
    case.answers(change(set(QUOTA, "2000000")), refusal);
    case.answers(change(set(QUOTA, "7000000")), "refused");
    case.answers(change(set(QUOTA, "8000000")), CHANGED);
    case.spec(set(QUOTA, "2000000")).coordinator(refusal);

    let full = with_db_size(running_with(set(QUOTA, "2000000")), 6_000_000);
    full.answers(change(|spec| spec.pod.etcd_env[0].value = "7000000".into()), CHANGED);
    full.answers(change(|spec| spec.size = 1), CHANGED);
}

#[test]
fn every_way_to_the_live_spec_has_the_same_check() {
    let refusal = "refused: pod.etcdEnv[0].name: ETCD_ENABLE_V2 was removed after etcd 3.5";
    Case::of(3).answers(change(set("ETCD_ENABLE_V2", "true")), refusal);
    edit("size: 3", "{size: 3, pod: {etcdEnv: [{name: ETCD_ENABLE_V2, value: true}]}}", refusal);
    let mut spec = Spec::of_size(3);
    set("ETCD_ENABLE_V2", "true")(&mut spec);
    let resource = Case::of(3).with_resource(spec, 1);
    begins(plan(&resource.world()).spec, refusal);
}

#[test]
fn an_upgrade_is_refused_for_a_setting_that_the_new_version_has_dropped() {
    running_with(set("ETCD_LOGGER", "capnslog")).on_minor(4).answers(
        change(|spec| spec.version = "3.5".parse().ok()),
        "refused: pod.etcdEnv[0].value: this is not a value for ETCD_LOGGER on etcd 3.5",
    );
}

#[test]
fn a_live_spec_that_is_refused_restarts_and_mends_no_member() {
    let preloading = Case::of(3).led_by(2).spec(set("LD_PRELOAD", "/tmp/x.so"));
    preloading.warden("nothing");
    let tuned_too = preloading.spec(set("GOGC", "50"));
    tuned_too.warden("nothing");
    tuned_too.coordinator("refused: pod.etcdEnv[0].name: LD_PRELOAD may not be set");
    let exiting =
        |case: Case| case.down(1).here(|world| world.local.rollout.failing = Some("it exited".into()));
    exiting(tuned_too.clone()).warden("nothing");
    exiting(Case::of(3).spec(set("GOGC", "50"))).warden(SAVING);
    tuned_too.spare(4).size(4).coordinator("recording: began checking n4");
}

#[test]
fn a_new_member_gets_no_refused_setting_from_the_spec_or_from_another_node() {
    let both =
        |spec: &mut Spec| [set("LD_PRELOAD", "/tmp/x.so"), set("GOGC", "50")].iter().for_each(|it| it(spec));
    assert_eq!(of_a_joiner(running_with(both)), ["GOGC"]);
    assert_eq!(of_a_joiner(Case::of(3).spec(both)), [""; 0]);
    let halt = Halt { generation: 1, name: "m2".into(), why: String::new() };
    let halted = running_with(both).spec(|spec| spec.pod.etcd_env.clear()).state(|it| it.halt = Some(halt));
    assert_eq!(of_a_joiner(halted), ["GOGC"]);
}

#[test]
fn a_cluster_that_runs_with_a_refused_setting_can_be_scaled_paused_and_rid_of_it() {
    let case = running_with(set("ETCD_UNSAFE_NO_FSYNC", "true"));
    case.coordinator("nothing");
    case.answers(change(|spec| spec.size = 5), CHANGED);
    case.answers(change(|spec| spec.paused = true), CHANGED);
    case.answers(change(|spec| spec.size = 0), "refused: size");
    case.answers(change(set("GOGC", "50")), "refused: pod.etcdEnv[0].name");
    case.answers(change(|spec| spec.pod.etcd_env.clear()), CHANGED);
    case.spec(|spec| spec.pod.etcd_env.clear()).coordinator("RollingOut");
}

#[test]
fn the_history_names_a_variable_and_not_its_value() {
    let note = commit(Case::of(3).answers(change(set("ETCD_AUTH_TOKEN", "hunter2")), CHANGED)).note;
    assert_eq!(note.unwrap(), "spec generation 2: pod.etcdEnv: changed ETCD_AUTH_TOKEN");
}

#[test]
fn a_file_that_is_cut_short_at_any_line_takes_nothing_away() {
    let whole = "size: 3\nbackup:\n  destination: /b\n  maxBackups: 9\npod:\n  etcdEnv:\n  - name: GOGC\n    value: 50\n  \
                 - name: TZ\n    value: UTC\n";
    for (end, _) in whole.trim_end().match_indices('\n') {
        edit(whole, &whole[..end], "refused: the file has lost ");
    }
    edit(whole, "size: 5", "refused: the file has lost backup.destination, backup.maxBackups, pod.etcdEnv,");
    edit(whole, &whole.replace("50", "60"), CHANGED);
    edit(
        "{size: 3, upgrade: {ignorePatchFloors: true}}",
        "{size: 3, upgrade: {ignorePatchFloors: no}}",
        CHANGED,
    );
}

#[test]
fn only_a_file_that_says_so_lifts_a_pause() {
    let paused = "{size: 3, paused: true}";
    edit(paused, "size: 3", "nothing");
    assert!(commit(edit(paused, "size: 1", CHANGED)).desired.unwrap().spec.paused);
    edit(paused, "{size: 3, paused: false}", "recording: spec generation 2: paused");

    let world = Case::of(3).paused().world();
    let applied = |resumes| request::as_applied(world.spec().unwrap(), Spec::of_size(3), resumes);
    assert_eq!([applied(false).paused, applied(true).paused], [true, false]);
}

#[test]
fn only_a_taint_that_evicts_moves_a_member() {
    let tainted = |effect: &str| {
        let taint = format!("retired:{effect}").parse().unwrap();
        Case::of(3).host(3, |node| node.taints = vec![taint])
    };
    tainted("NoSchedule").spare(4).coordinator("nothing");
    tainted("NoSchedule").condemned(3).coordinator("NeedsSpare");
    let evicted = state(tainted("NoExecute").spare(4).coordinator("updating the records"));
    assert!(evicted.assignments[&id(3)].misplaced);
}

/// `m1` has been restarted on a setting, in generation 0 of the spec.
fn on_probation(case: Case) -> Case {
    case.led_by(2).holds(1, Purpose::Restart).on_probation(0)
}

fn turning_away(case: Case, rejections: u32) -> Case {
    case.here(|world| {
        world.local.rollout.failed_dial = Some(FailedDial { why: "TLS fails".into(), rejections })
    })
}

#[track_caller]
fn is_put_back(case: Case, why: &str) {
    let node_state = node_state(case.warden(SAVING));
    assert_eq!(node_state.member.unwrap().settings.pod.etcd_env, []);
    assert_eq!(node_state.probation.unwrap().failure.unwrap(), why);
}

#[test]
fn a_spec_that_is_put_back_ends_the_probation_at_once() {
    let silent = turning_away(on_probation(running_with(set("GOGC", "50"))).silent(1), 1);
    silent.warden("nothing");
    let reverted = silent.spec(|spec| spec.pod.etcd_env.clear());
    is_put_back(reverted, "the spec changed again before it was healthy: TLS fails");

    let raising = on_probation(running_with(set(QUOTA, "8000000000"))).silent(1);
    raising.spec(set("GOGC", "50")).warden("nothing");
}

#[test]
fn a_member_passes_only_once_it_takes_new_connections() {
    let healthy = on_probation(running_with(set("GOGC", "50")));
    healthy.warden("recording: restarted m1");
    turning_away(healthy.clone(), 7).warden("nothing");
    is_put_back(turning_away(healthy.clone(), 8), "it turns new connections away: TLS fails");
    is_put_back(turning_away(healthy.clone(), 0).after(300), "it was not healthy after 5m: TLS fails");
    is_put_back(turning_away(healthy.without_quorum(2), 8), "it turns new connections away: TLS fails");
}

#[test]
fn going_back_needs_no_quorum() {
    let put_back = on_probation(Case::of(2)).own(|own| own.outdated = true).here(|world| {
        world.node_state.probation.as_mut().unwrap().failure = Some("TLS fails".into());
    });
    put_back.cut_off(1).cut_off(2).without_quorum(1).warden("restarting this node's member");
}

#[test]
fn a_generation_that_changes_no_field_says_so() {
    let same = |cluster: Cluster| Ok(Some(Step::Commit(cluster.edit_spec(cluster.spec.clone()))));
    Case::of(3).answers(same, "recording: spec generation 2: no field changed");
}

#[test]
fn a_resource_from_an_earlier_adoption_does_not_shrink_the_cluster() {
    let adopted = Case::of(5).under_kubeadm();
    let submit = |size| {
        let mut spec = Spec { size, ..adopted.world().spec().unwrap().clone() };
        spec.pod
            .tolerations
            .push(spec::Toleration { operator: spec::TolerationOperator::Exists, ..Default::default() });
        plan(&adopted.clone().with_resource(spec, 1).world()).spec.unwrap()
    };
    assert!(matches!(submit(3), Err(Wait::SpecRefused(why)) if why.message.contains("size")));
    assert!(matches!(submit(5), Ok(Step::Commit(_))));
}

#[test]
fn a_lower_snapshot_count_waits_until_no_snapshot_of_the_replay_can_precede_a_change() {
    let advances = |count, holds_slot: bool, (snapshot, last_change, applied)| {
        let case = Case::of(3).led_by(2).spec(set("ETCD_SNAPSHOT_COUNT", count));
        let case = (1..=3).fold(case, |case, n| case.probe(n, |probe| probe.applied = applied));
        let replay = Replay { snapshot, last_change, last_version_set: last_change };
        let case = case.here(|world| world.local.rollout.replay = Some(replay));
        let case = if holds_slot { case.holds(1, Purpose::Restart) } else { case };
        matches!(plan(&case.world()).member.unwrap().unwrap(), Step::Call(Call::AdvanceLog { .. }))
    };
    for holds_slot in [false, true] {
        let logs = [(50, 151, 251), (50, 151, 252), (51, 151, 151)];
        assert_eq!(logs.map(|log| advances("100", holds_slot, log)), [true, false, false]);
        assert!(!advances("20000", holds_slot, (0, 20_001, 20_001)));
    }
}

#[test]
fn advancing_the_log_for_a_restart_holds_no_repair_up() {
    let advance = Step::Call(Call::AdvanceLog { via: id(1) });
    let repair = Step::Call(Call::Remove { member: id(3), via: id(1) });
    let [member, cluster] = [&advance, &repair].map(|step| Some(Ok(step.clone())));
    let plan = Plan { member, cluster, coordinating: true, ..Plan::default() };
    assert_eq!(plan.steps().collect::<Vec<_>>(), [&repair, &advance]);
}
