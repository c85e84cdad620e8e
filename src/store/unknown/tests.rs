//! Each test stores a record with fields called `later`, edits what is known of it, and sees where they go.

use serde_json::json;

use super::*;
use crate::model::*;
use crate::spec::Spec;
use crate::store::{Event, envelope};

trait Record: Serialize + DeserializeOwned + PartialEq {}
impl<T: Serialize + DeserializeOwned + PartialEq> Record for T {}

/// The path of each object that has the field.
fn places(path: &str, value: &Value) -> Vec<String> {
    let fields = value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(at, inner)| (at.to_string(), inner));
    let below = fields.chain(items).flat_map(|(key, inner)| places(&format!("{path}/{key}"), inner));
    let mut found: Vec<_> = value.get("later").map(|_| path.to_owned()).into_iter().chain(below).collect();
    found.sort();
    found
}

fn rewritten<T: Record>(stored: &Value, edit: impl FnOnce(&mut T)) -> Value {
    let sealed = envelope::seal(stored).unwrap();
    let mut record: T = envelope::open(&sealed).unwrap();
    edit(&mut record);
    let resealed = envelope::reseal(&sealed, &record).unwrap();
    assert!(envelope::open::<T>(&resealed).unwrap() == record, "the unknown fields changed a known one");
    envelope::open(&resealed).unwrap()
}

/// The places that have lost the field.
fn lost<T: Record>(stored: &Value, edit: impl FnOnce(&mut T)) -> Vec<String> {
    let (before, after) = (places("", stored), places("", &rewritten(stored, edit)));
    assert!(after.iter().all(|place| before.contains(place)), "{after:?}");
    before.into_iter().filter(|place| !after.contains(place)).collect()
}

fn state(task: Value) -> Value {
    json!({
        "later": {"deep": [1, {"er": null}]}, "nextOrdinal": 2, "bootMembers": [], "condemned": [], "looseAdds": {},
        "seats": {"a": {"node": "one", "later": 1}, "b": {"node": "two", "later": 2}},
        "operation": {"owner": {"run": "1", "serial": 0}, "task": task, "later": 3},
        "slot": {"node": "one", "member": "a", "purpose": "drain", "since": "2026-01-01T00:00:00Z", "later": 4},
        "upkeep": {"later": 5, "defrag": {"a": {"asked": {"allowPause": false, "later": 6}}}},
    })
}

fn joining() -> Value {
    let join = json!({"name": "c-2", "node": "three", "peerUrl": "u", "role": "learner", "stage": "adding", "later": 7});
    state(json!({"join": join}))
}

fn task(state: &mut ClusterState) -> &mut Task {
    &mut state.operation.as_mut().unwrap().task
}

fn join(state: &mut ClusterState) -> &mut Join {
    let Task::Join(join) = task(state) else { panic!("no join") };
    join
}

#[test]
fn they_stay_at_every_depth_while_their_objects_change() {
    let edit = |state: &mut ClusterState| {
        state.next_ordinal += 1;
        state.assignments.values_mut().for_each(|assignment| assignment.misplaced = true);
        state.maintenance.defrag.insert(MemberId(0xa), DefragRequest::Asked { allow_pause: true });
        state.operation.as_mut().unwrap().owner.run = RunId(2);
        join(state).stage = JoinStage::Promoting(MemberId(0xc));
    };
    assert_eq!(lost(&joining(), edit), [""; 0]);
    assert_eq!(rewritten(&joining(), edit)["later"], joining()["later"]);
}

#[test]
fn they_go_with_their_objects_and_never_pass_to_a_successor() {
    let lost_by = |edit: fn(&mut ClusterState)| lost(&joining(), edit);
    let of_join = ["/operation", "/operation/task/join"];
    assert_eq!(lost_by(|it| it.operation = None), of_join);
    assert_eq!(lost_by(|it| join(it).name = "c-3".into()), of_join);
    assert_eq!(lost_by(|it| *task(it) = Task::Remove(vec![])), of_join);
    assert_eq!(lost_by(|it| _ = it.assignments.remove(&MemberId(0xa))), ["/seats/a"]);
    assert_eq!(lost_by(|it| it.slot.as_mut().unwrap().member = MemberId(0xb)), ["/slot"]);
    let of_request =
        lost_by(|it| _ = it.maintenance.defrag.insert(MemberId(0xa), DefragRequest::Failed("no".into())));
    assert_eq!(of_request, ["/upkeep/defrag/a/asked"]);
}

#[test]
fn they_follow_an_item_that_moves_in_its_list() {
    let stored = state(json!({"remove": [{"member": "a", "name": "c-0", "cause": "surplus", "later": 7}]}));
    let repair = Removal { member: MemberId(0xb), name: "c-1".into(), cause: Cause::DataLost };
    let overtaken = rewritten(&stored, |it: &mut ClusterState| {
        *task(it) = Task::Remove([std::slice::from_ref(&repair), it.removals()].concat())
    });
    assert_eq!(places("", &overtaken["operation"]), ["", "/task/remove/1"]);
    let replaced = lost(&stored, |it| *task(it) = Task::Remove(vec![repair]));
    assert_eq!(replaced, ["/operation", "/operation/task/remove/0"]);

    let event = |message| json!({"time": "2026-01-01T00:00:00Z", "node": "one", "message": message});
    let mut history = json!([event("first"), event("second"), event("third")]);
    history[1]["later"] = json!(true);
    let events: Vec<Event> =
        serde_json::from_value(json!([event("second"), event("third"), event("new")])).unwrap();
    assert_eq!(places("", &keep_unknown(&history, &events).unwrap()), ["/0"]);
}

#[test]
fn they_stay_in_a_part_of_the_spec_that_is_left_out_as_a_default_but_not_in_one_that_is_removed() {
    let stored = json!({
        "size": 3, "later": 1, "healing": {"replaceAfter": "1m", "later": 2}, "pod": {"resources": {"later": 3}},
        "backup": {"destination": "/b", "later": 4}, "TLS": {"caSecret": "ca"},
    });
    assert_eq!(lost(&stored, |it: &mut Spec| it.healing.replace_after = None), [""; 0]);
    assert_eq!(lost(&stored, |it: &mut Spec| _ = it.pod.labels.insert("a".into(), "b".into())), [""; 0]);
    assert_eq!(lost(&stored, |it: &mut Spec| *it = Spec::of_size(5)), ["/backup"]);
}

#[test]
fn a_member_does_not_inherit_those_of_the_nodes_last_member() {
    let site = json!({"host": "a", "ip": "127.0.0.1", "tls": false, "clientPort": 1, "peerPort": 2,
        "metricsPort": 3, "wardenPort": 4});
    let settings = json!({"site": site, "version": "3.5.0", "pod": {}, "later": 1});
    let member = json!({"id": "a", "name": "c-0", "settings": settings, "life": "unborn", "outdated": false, "later": 2});
    let stored = json!({"founding": false, "member": member, "later": 3});
    assert_eq!(lost(&stored, |it: &mut NodeState| *it = it.sealed()), [""; 0]);
    let succeed = |it: &mut NodeState| *it = it.with_member(|own| own.id = MemberId(0xb));
    assert_eq!(lost(&stored, succeed), ["/member", "/member/settings"]);
}

#[test]
fn a_record_keeps_its_format_for_as_long_as_it_keeps_such_a_field() {
    let stored = json!({"size": 3, "backup": {"destination": "/b", "later": 1}});
    let spec: Spec = serde_json::from_value(stored.clone()).unwrap();
    let format_after = |format, spec: &Spec| {
        let resealed = envelope::reseal(&envelope::seal_as(Format(format), &stored).unwrap(), spec).ok()?;
        Some(envelope::format_of(&resealed).unwrap().0)
    };
    assert_eq!([1, 2].map(|format| format_after(format, &spec)), [Some(1), Some(2)]);
    assert_eq!(format_after(2, &Spec::of_size(3)), Some(1));
    assert_eq!(format_after(Format::NEWEST.0 + 1, &spec), None);
}
