//! Members that stop, start slowly, or come back late.

use std::time::Duration;

use crate::harness::*;

#[test]
fn a_member_removed_while_it_was_down_sets_its_data_aside_and_joins_anew() -> Result<()> {
    on_cluster("3.6", |lab, [first, _, absent], _| {
        let old = member_on(&first.await_ready(3)?, absent)?.id;
        power_off(&[absent])?;
        let url = lab.client_url(first);
        until("the removal by hand", || {
            lab.call(&url, async |client| client.remove_member(old.0).await).ok();
            Ok(member_count(lab, &url)? == 2)
        })?;

        absent.start()?;
        member_on(&await_replacement(first, old, 3)?, absent)?;
        ensure!(retired(absent) == 1, "the old data was not kept");
        Ok(())
    })
}

#[test]
fn a_slow_start_is_neither_killed_nor_replaced_and_a_wedged_member_is() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, slow, spare]| {
        let gate = Gate::before(lab, slow)?;
        let writer = found(lab, &all, 3, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE))?;
        let before = first.await_ready(3)?;

        gate.hold()?;
        slow.kill_member()?;
        await_words(first, &["starting"])?;
        let is_left_alone = || {
            ensure!(gate.starts().len() == 2, "it was started {} times", gate.starts().len());
            ensure!(ids(&first.status()?) == ids(&before), "it was replaced");
            ensure!(spare.member_pid()?.is_none(), "the spare runs a member");
            Ok(())
        };
        throughout(SHORT_PATIENCE, is_left_alone)?;
        // Nor does a new warden take it for dead.
        slow.kill()?;
        slow.start()?;
        throughout(SHORT_PATIENCE * 2, is_left_alone)?;

        gate.release()?;
        first.await_ready(3)?;
        is_left_alone()?;

        // With no spare, and under a warden that has never seen it answer.
        spare.kill()?;
        let wedged = slow.member_pid()?;
        slow.kill()?;
        signal(wedged, Signal::SIGSTOP)?;
        slow.start()?;
        let gone = member_on(&before, slow)?.id;
        first.await_status("the removal", |status| status.quorum && !ids(status).contains(&gone))?;
        // Its warden would wait half a minute before it kills it.
        signal(wedged, Signal::SIGKILL).ok();
        member_on(&await_replacement(first, gone, 3)?, slow)?;
        writer.finish()?.check()
    })
}

#[test]
fn lost_quorum_is_reported_and_a_staggered_power_cycle_evicts_nobody() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second, third, spare]| {
        let writer = found(lab, &all, 3, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE * 2))?;
        let before = first.await_ready(3)?;

        let survivor = first.member_pid()?;
        power_off(&[second, third])?;
        let status = first.await_status("the loss of quorum", |status| !status.quorum)?;
        ensure!(!status.ready && status.observed_at > before.observed_at, "the status is an old one");
        expect(first, "status", 1, &["NO QUORUM", "connection refused", "fix:"])?;
        expect(spare, "status -o json", 1, &["\"observedAt\"", "\"quorum\": false"])?;
        expect(first, "member list", 1, &["kube-etcd-0002", "may be out of date"])?;
        expect(first, "history", 0, &["is a healthy voter"])?;
        expect(first, "scale 1", 1, &["no quorum"])?;
        ensure!(first.member_pid()? == survivor, "a member was restarted for having no leader");

        power_off(&all)?;
        start(&[spare, third])?;
        let alone = third.member_pid()?;
        throughout(SHORT_PATIENCE * 2 + Duration::from_secs(1), || {
            ensure!(!spare.status()?.quorum && third.member_pid()? == alone, "it did not just wait");
            Ok(())
        })?;
        let known = ["master-1", "not serving", "as this node last knew them", " ago)", "it is running"];
        let said = expect(third, "status", 1, &[])?;
        known.iter().try_for_each(|part| in_order(&said, &[part]))?;
        expect(third, "history", 0, &["is a healthy voter", "as this node last knew them"])?;
        second.start()?;
        await_words(spare, &["kube-etcd-0000 is unreachable", "will be replaced after"])?;
        first.start()?;
        let after = spare.await_ready(3)?;
        ensure!((after.cluster_id, ids(&after)) == (before.cluster_id, ids(&before)), "somebody was evicted");
        writer.finish()?.check()
    })
}

#[test]
fn a_clock_that_jumps_an_hour_evicts_nobody() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, absent, spare]| {
        let clock = lab.dir().join("clock");
        let Some(variables) = wrong_clock(&clock, "+0")? else { return Ok(()) };
        first.setup().env.extend(variables);
        let writer = found(lab, &all, 3, |_| {})?;
        let before = first.await_ready(3)?;
        ensure!(before.coordinator.as_ref() == Some(&first.name), "another warden coordinates");
        power_off(&[absent])?;
        await_words(first, &["is unreachable", "will be replaced after 5m"])?;
        std::fs::write(clock, "+1h")?;
        first.await_status("the jump", |status| {
            status.observed_at > before.observed_at + Duration::from_hours(1)
        })?;
        throughout(SHORT_PATIENCE * 2, || {
            ensure!(ids(&spare.status()?) == ids(&before), "it was evicted");
            Ok(())
        })?;
        absent.start()?;
        ensure!(ids(&first.await_ready(3)?) == ids(&before), "it was evicted");
        writer.finish()?.check()
    })
}
