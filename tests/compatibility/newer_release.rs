//! Today's build on records that a later release has left.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;
use crate::records::*;
use crate::wardens::*;

const TOO_NEW: u32 = 99;
const DESTRUCTIVE: [&str; 7] = ["recover", "restore", "adopt", "init", "delete", "remove", "away"];

/// With a field `later` in the object at each of `places`.
fn with_later_fields(format: u32, frame: &Value, places: &[&str]) -> Result<String> {
    let mut record = frame["record"].clone();
    for place in places {
        record.pointer_mut(place).with_context(|| format!("there is no {place}"))?["later"] = json!(place);
    }
    Ok(seal(format, &record))
}

#[test]
fn unknown_fields_outlast_a_join_and_new_flags_but_not_a_whole_new_spec() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _]| {
        let writer = found(lab, &all, 1, |_| {})?;
        let assignment = format!("/seats/{}", first.await_ready(1)?.members[0].id);
        let pid = first.member_pid()?;
        let places: [(&str, &[&str]); 5] = [
            (STATE, &["", &assignment, "/upkeep/divergence"]),
            (SPEC, &["", "/spec", "/spec/TLS/static/member", "/spec/pod/tolerations/0"]),
            (HISTORY, &["/0"]),
            ("state.json", &["", "/cluster/members/0", "/member/settings/pod"]),
            ("flags.json", &[""]),
        ];
        let stored =
            || anyhow::Ok(in_etcd(lab, first)?.into_iter().chain(on_disk(first)?).collect::<Frames>());

        all.into_iter().try_for_each(stop)?;
        let before = stored()?;
        for (name, places) in places {
            let frame = with_later_fields(2, &before[name], places)?;
            match name.starts_with('/') {
                true => commit(lab, first, name, &frame)?,
                false => fs::write(first.state_dir().join(name), frame)?,
            }
        }
        let before = stored()?;
        add_flags(first, &["--label", "node-role.kubernetes.io/master=,rack=1"]);
        all.into_iter().try_for_each(|node| switch(node, None))?;
        first.command(&["scale", "2"])?;
        first.await_ready(2)?;

        let after = stored()?;
        for (name, places) in places {
            let (frame, record) = (&after[name], &after[name]["record"]);
            ensure!(*frame != before[name] && frame["format"] == 2, "{name} was not rewritten in its format");
            let is_kept = |place: &&str| record.pointer(place).is_some_and(|it| it["later"] == *place);
            let copies = record.to_string().matches("\"later\"").count();
            ensure!(places.iter().all(is_kept) && copies == places.len(), "{name} is now {record}");
        }

        // A spec that is given whole lacks the field on purpose.
        let whole = edited_spec(lab, |spec| (spec["size"], spec["paused"]) = (json!(2), json!(true)))?;
        first.command(&["apply", "-f", &whole])?;
        let applied = &in_etcd(lab, first)?[SPEC]["record"];
        ensure!(applied["later"] == "" && !applied["spec"].to_string().contains("later"), "it is {applied}");
        ensure!(first.member_pid()? == pid, "the member was restarted");
        writer.finish()?.check()
    })
}

#[test]
fn unknown_fields_of_the_spec_outlast_a_restore_and_a_recovery() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second]| {
        drop(found(lab, &all, 2, |_| {})?);
        let snapshot = path_in(lab, "snapshot.db");
        first.command(&["backup", "save", &snapshot])?;
        commit(lab, first, SPEC, &with_later_fields(2, &in_etcd(lab, first)?[SPEC], &["/spec"])?)?;
        let is_kept = || anyhow::Ok(in_etcd(lab, first)?[SPEC]["record"]["spec"]["later"] == "/spec");

        expect(first, &format!("restore {snapshot} --confirm kube-etcd"), 0, &["restored"])?;
        await_epoch(&all, 1)?;
        ensure!(is_kept()?, "the restore dropped the field");

        power_off(&[second])?;
        await_words(first, &["no quorum"])?;
        expect(first, "recover --confirm kube-etcd --assume-down master-2", 0, &["recovered"])?;
        ensure!(is_kept()?, "the recovery dropped the field");
        Ok(())
    })
}

/// The warden says what is too new, wherever a person looks, and takes no command that would write.
fn await_refusal(node: &Node, record: &str) -> Result<()> {
    let said = format!("{record} has format {TOO_NEW}");
    let status =
        node.await_status(&said, |status| status.quorum && status.activity.message.contains(&said))?;
    ensure!(status.activity.reason == "FormatTooNew" && !status.ready, "{:?}", status.activity);
    let advice = words(&status).replace(&node.state_dir().display().to_string(), "");
    DESTRUCTIVE.iter().try_for_each(|word| lacks(&advice, word))?;
    until("a line in the log", || Ok(node.log().contains(&said)))
}

fn has_part(records: &Frames, node: &Node) -> bool {
    records.contains_key(&format!("/etcd-warden/live/nodes/{}", node.name))
        || records.get(COORDINATOR).is_some_and(|frame| frame["record"]["node"] == node.name)
}

#[test]
fn on_a_record_too_new_a_warden_keeps_its_member_running_and_resigns() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let writer = found(lab, &[node], 1, |_| {})?;
        let (members, snapshot) = (ids(&node.await_ready(1)?), path_in(lab, "newer.db"));
        for key in [STATE, SPEC, HISTORY, COORDINATOR, "/etcd-warden/live/nodes/master-2"] {
            until("a coordinator", || Ok(in_etcd(lab, node)?.contains_key(COORDINATOR)))?;
            let former = in_etcd(lab, node)?.remove(key);
            overwrite(lab, node, &[key, &seal(TOO_NEW, &json!({"of": "another shape"}))])?;
            await_refusal(node, key)?;
            until("the warden to resign", || Ok(!has_part(&in_etcd(lab, node)?, node)))?;
            let left = in_etcd(lab, node)?;
            if key == STATE {
                for command in ["pause", "recover --confirm kube-etcd", "doctor"] {
                    expect(node, command, 1, &["has format 99", "newer etcd-warden"])?;
                }
                await_restart(node)?;
                await_refusal(node, key)?;
            }
            if key == HISTORY {
                etcdctl(lab, node, &format!("snapshot save {snapshot}"))?;
            }
            await_writes(&writer)?;
            ensure!(in_etcd(lab, node)? == left, "the warden wrote beside {key}");

            match former {
                Some(frame) if key != COORDINATOR => {
                    overwrite(lab, node, &[key, &seal(1, &frame["record"])])?
                }
                _ => _ = etcdctl(lab, node, &format!("del {key}"))?,
            }
            ensure!(ids(&node.await_ready(1)?) == members, "the member has changed");
        }
        writer.finish()?.check()?;

        // What a newer release left in a backup is no obstacle to restoring it.
        expect(node, &format!("restore {snapshot} --confirm kube-etcd --wait"), 0, &["restored"])?;
        require_format_1(lab, &[node])
    })
}

#[test]
fn on_a_state_directory_too_new_a_warden_starts_only_a_member_that_it_knows_all_about() -> Result<()> {
    on_cluster("3.6", |lab, [node], writer| {
        stop(node)?;
        let (path, former, pid) = (node.state_dir().join("state.json"), on_disk(node)?, node.member_pid()?);
        let state = &former["state.json"];
        add_flags(node, &["--label", "node-role.kubernetes.io/master=,rack=1"]);

        let cases = [
            (seal(TOO_NEW, &json!(["of another shape"])), false),
            (with_later_fields(TOO_NEW, state, &["/member/settings"])?, false),
            (with_later_fields(TOO_NEW, state, &["", "/cluster"])?, true),
        ];
        for (index, (frame, may_start)) in cases.into_iter().enumerate() {
            fs::write(&path, frame)?;
            let left = on_disk(node)?;
            node.start()?;
            if index == 0 {
                await_refusal(node, "state.json")?;
                ensure!(node.member_pid()? == pid, "a running member was disturbed");
                node.kill_member()?;
            }
            if may_start {
                await_refusal(node, "state.json")?;
                await_restart(node)?;
                await_writes(writer)?;
                ensure!(!has_part(&in_etcd(lab, node)?, node), "it has registered");
                expect(node, "release", 1, &["has format 99", "newer etcd-warden"])?;
            } else {
                await_words(node, &["has format 99", "only a newer warden can tell whether it may start"])?;
                ensure!(node.member_pid()?.is_none(), "it started a member whose settings it cannot read");
            }
            stop(node)?;
            ensure!(on_disk(node)? == left, "a file was overwritten");
        }

        fs::write(&path, seal(1, &state["record"]))?;
        switch(node, None)
    })
}
