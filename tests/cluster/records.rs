//! What a client of etcd can do to the wardens' records, with nothing but a client certificate.

use std::time::{Duration, Instant};

use etcd_client::GetOptions;
use serde_json::{Value, json};

use crate::harness::*;

const SIGNATURE: &str = "/etcd-warden/live/signature";

fn record(lab: &Lab, node: &Node, key: &str) -> Result<Value> {
    let frame: Value = serde_json::from_str(&etcdctl(lab, node, &format!("get {key} --print-value-only"))?)?;
    Ok(frame["record"].clone())
}

/// Until the history says `why` for the `nth` time.
fn await_put_back(node: &Node, why: &str, nth: usize) -> Result<()> {
    until(why, || Ok(node.command(&["history"])?.matches(&format!("the records {why}")).count() >= nth))
}

/// Spoils the cluster state `times` times, each as soon as the records are back.
fn spoil_in_a_row(lab: &Lab, node: &Node, times: usize) -> Result<()> {
    let (began, limit) = (Instant::now(), Duration::from_mins(2));
    lab.call(&lab.client_url(node), async |client| {
        for _ in 0..times {
            let (_, revision) = client.put(STATE, limit).await?;
            let newer = || GetOptions::new().with_min_mod_revision(revision + 1);
            while client.get(STATE, newer(), Consistency::Local).await?.kvs().is_empty()
                && began.elapsed() < limit
            {}
        }
        Ok(())
    })
}

#[test]
fn records_that_a_client_forges_cuts_or_deletes_are_put_back() -> Result<()> {
    on_cluster("3.6", |lab, all @ [first, second, third], _| {
        for copy in all.map(|node| node.state_dir().join("records.json")) {
            let all_sign = || Ok(std::fs::read_to_string(&copy)?.contains(r#""allSign":true"#));
            until("word that all sign", all_sign)?;
        }
        let (spec, members, before) = (record(lab, first, SPEC)?, first.await_ready(3)?, pids(&all)?);

        let mut forged = spec.clone();
        (forged["generation"], forged["spec"]["size"]) = (json!(9), json!(1));
        forged["spec"]["pod"]["etcdEnv"] = json!([{"name": "ETCD_SNAPSHOT_COUNT", "value": "5000"}]);
        overwrite(lab, first, &[SPEC, &seal(1, &forged)])?;
        await_put_back(first, "were not signed", 1)?;
        ensure!(record(lab, first, "/etcd-warden/set-aside/spec")? == forged, "the forgery is not kept");

        let mut state = record(lab, first, STATE)?;
        state["condemned"] = json!([member_on(&members, third)?.id]);
        overwrite(lab, first, &[STATE, &seal(1, &state)])?;
        await_put_back(first, "were not signed", 2)?;

        overwrite(lab, first, &[STATE, &seal(1, &state)[..40]])?;
        await_put_back(first, "were damaged", 1)?;

        // A node's name, a member's ID and the words "its data is lost" are all that a removal takes.
        let key = format!("/etcd-warden/live/nodes/{}", third.name);
        let mut registration = record(lab, first, &key)?;
        registration["member"]["condition"] = json!({"dataLost": "a client says so"});
        third.kill()?;
        let granted = etcdctl(lab, first, "lease grant 600")?;
        let lease = granted.split(' ').nth(1).context("no lease")?;
        overwrite(lab, first, &[&key, &seal(1, &registration), "--lease", lease])?;
        first.await_status("the registration to be passed over", |status| {
            status.ready && status.nodes.len() == 2
        })?;
        third.start()?;
        first.await_status("the real one", |status| status.ready && status.nodes.len() == 3)?;

        expect(second, "drain", 0, &[])?;
        etcdctl(lab, first, "del --prefix /etcd-warden/")?;
        await_put_back(first, "were deleted", 1)?;
        expect(third, "drain --timeout 2s", 1, &["master-2 holds the disruption slot"])?;
        // Records that a warden did sign are not good a second time.
        let saved = [SIGNATURE, SPEC, STATE]
            .map(|key| (key, etcdctl(lab, first, &format!("get {key} --print-value-only"))));
        expect(first, "history", 0, &["is a healthy voter", "were not signed", "took the disruption slot"])?;
        expect(second, "undrain", 0, &[])?;
        await_all_ready(&all, 3)?;
        kill_wardens(&all)?;
        etcdctl(lab, first, &format!("del {SIGNATURE}"))?;
        saved.into_iter().try_for_each(|(key, value)| overwrite(lab, first, &[key, value?.trim_end()]))?;
        let impostor = seal(1, &json!({"node": "nobody", "run": "1"}));
        overwrite(lab, first, &[COORDINATOR, &impostor, "--lease", lease])?;
        start(&all)?;
        await_put_back(first, "were not signed", 3)?;
        first.await_status("a coordinator", |status| {
            status.coordinator.as_ref().is_some_and(|it| it != "nobody")
        })?;

        ensure!(record(lab, first, SPEC)? == spec, "the spec has changed");
        ensure!(ids(&first.await_ready(3)?) == ids(&members), "a member was replaced");
        ensure!(pids(&all)? == before, "a member was restarted");
        Ok(())
    })
}

#[test]
fn another_clusters_records_are_set_aside_and_a_refusal_is_not_lost_quorum() -> Result<()> {
    on_nodes("3.5", |lab, [ours, spare, theirs]| {
        drop(found(lab, &[theirs], 1, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE * 9))?);
        let listed = etcdctl(lab, theirs, "get --prefix /etcd-warden/")?;
        power_off(&[theirs])?;
        let writer = found(lab, &[ours, spare], 1, |_| {})?;
        let spec = record(lab, ours, SPEC)?;

        spoil_in_a_row(lab, ours, 5)?;
        let history = ours.command(&["history"])?;
        ensure!(history.matches("were damaged").count() == 5, "an event is lost: {history}");

        // As `etcdctl make-mirror` does: one by one, and with no lease.
        let lines: Vec<_> = listed.lines().collect();
        lines.as_chunks().0.iter().try_for_each(|[key, value]| overwrite(lab, ours, &[key, value]))?;
        await_put_back(ours, "were those of cluster", 1)?;
        until("our spec", || Ok(record(lab, ours, SPEC)? == spec))?;
        until_ok("a change of size", || ours.command(&["scale", "2"]))?;
        ensure!(ours.await_ready(2)?.nodes.len() == 2, "the other cluster's node is listed");
        lacks(&ours.command(&["history"])?, &theirs.name)?;

        let nowhere = lab.peer_url(theirs);
        let add = format!("member add stray --learner --peer-urls {nowhere}");
        until_ok("etcd to admit a member", || etcdctl(lab, ours, &add))?;
        await_words(ours, &[&format!("its peer URL is {nowhere}")])?;
        writer.finish()?.check()?;

        for line in ["user add root:secret", "role add root", "user grant-role root root", "auth enable"] {
            etcdctl(lab, ours, line)?;
        }
        ours.await_status("the refusal", |status| status.activity.reason == "AccessDenied")?;
        let said = expect(
            ours,
            "status",
            1,
            &["etcd refuses this warden's requests", "grant-role etcd-warden root"],
        )?;
        ["NO QUORUM", "recover"].iter().try_for_each(|word| lacks(&said, word))?;
        expect(ours, "recover --confirm kube-etcd", 1, &["etcd refuses this warden's requests"]).map(drop)
    })
}
