//! Going back a minor version, through etcd's downgrade protocol.

use std::fs;

use crate::harness::*;
use crate::rollout::{install, minors, one_at_a_time, setting};
use crate::support::proposal;

/// Each member's storage version, and the target of the downgrade that it knows of.
fn protocol_state(lab: &Lab, nodes: &[&Node]) -> Result<Vec<(Option<u32>, Option<u32>)>> {
    let of = |node: &&Node| lab.call(&lab.client_url(node), async |client| client.status().await);
    nodes.iter().map(|node| of(node).map(|it| (it.storage_minor, it.downgrade_minor))).collect()
}

/// Applies `file`, and returns the node whose warden has died at `point`, and another.
fn apply_until<'a>(lab: &Lab, all: &[&'a Node], file: &str, point: &str) -> Result<(&'a Node, &'a Node)> {
    let fired = all.iter().map(|node| arm(lab, node, point)).collect::<Result<Vec<_>>>()?;
    fired.iter().for_each(|file| _ = fs::remove_file(file));
    kill_wardens(all)?;
    start(all)?;
    until_ok("the edit", || all[0].command(&["apply", "-f", file]))?;
    until(point, || Ok(fired.iter().any(|file| file.exists())))?;
    let (dead, alive): (Vec<_>, Vec<_>) = all.iter().zip(&fired).partition(|(_, file)| file.exists());
    fired.iter().try_for_each(|file| fs::write(file, ""))?;
    Ok((dead[0].0, alive[0].0))
}

#[test]
fn a_downgrade_is_taken_back_half_way_and_then_goes_from_3_7_to_3_5_through_a_repair() -> Result<()> {
    on_nodes("3.7", |lab, all @ [first, _, _]| {
        if !install(lab, &all, &["3.5", "3.6", "3.7"])? {
            return Ok(());
        }
        let writer = found(lab, &all, 3, |_| {})?;
        let members = ids(&first.await_ready(3)?);
        let plan = |version, name, value, code, says: &[&str]| {
            expect(
                first,
                &format!("plan -f {}", proposal(lab, 3, version, setting(name, value))?),
                code,
                says,
            )
        };
        plan("3.4", "GOGC", "90", 1, &["cannot go back from 3.5 to 3.4", "\"3.5\" or later", "restore"])?;
        plan("3.6", "ETCD_FEATURE_GATES", "PriorityRequest=true", 2, &["on etcd 3.6", "fix:"])?;
        plan("3.5", "ETCD_CORRUPT_CHECK_TIME", "1h", 2, &["write ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME"])?;
        let way = [
            "1. take a verified snapshot of etcd 3.7",
            "2. validate and enable the downgrade to 3.6",
            "3. restart on etcd 3.6.",
            "4. take a verified snapshot of etcd 3.6",
            "6. restart on etcd 3.5.",
        ];
        plan("3.5", "GOGC", "90", 0, &way)?;

        // The first warden to restart its member dies, and so the cluster stays mixed.
        let (dead, alive) = apply_until(lab, &all, &proposal(lab, 3, "3.6", |_| {})?, "after-restart")?;
        until("a downgrade half-way", || Ok(protocol_state(lab, &all)? == [(Some(6), Some(6)); 3]))?;
        alive.await_status("a mixed cluster", |status| minors(status).contains(&6))?;
        alive.command(&["apply", "-f", &proposal(lab, 3, "3.7", |_| {})?])?;
        dead.start()?;
        until("the cancellation", || Ok(protocol_state(lab, &all)? == [(Some(7), None); 3]))?;
        let back = alive.await_status("3.7 again", |status| status.ready && minors(status) == [7; 3])?;
        ensure!(ids(&back) == members, "a member was replaced");

        // etcd lets nobody join while a downgrade is enabled.
        let file = proposal(lab, 3, "3.5", setting("ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME", "1h"))?;
        let (dead, alive) = apply_until(lab, &all, &file, "after-enable-downgrade")?;
        reimage(dead)?;
        let lost = member_on(&back, dead)?.id;
        dead.start()?;
        alive.await_status("the repair, and a member on 3.6", |status| {
            !ids(status).contains(&lost) && minors(status).len() == 3 && minors(status).contains(&6)
        })?;
        alive.await_status("3.6 everywhere", |status| {
            minors(status).len() == 3 && !minors(status).contains(&7)
        })?;
        lacks(
            &fs::read_to_string(dead.state_dir().join("etcd.log"))?,
            "incompatible with current running cluster",
        )?;
        let restarts = one_at_a_time(lab, &all, || {
            alive.await_status("3.5", |status| status.ready && minors(status) == [5; 3]).map(drop)
        })?;
        ensure!((1..=3).contains(&restarts), "{restarts} restarts");
        in_order(&environment(dead)?, &["ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=1h"])?;
        let history = expect(alive, "history", 0, &[])?;
        in_order(&history, &["snapshot of etcd 3.7", "on etcd 3.6", "snapshot of etcd 3.6", "on etcd 3.5"])?;
        let snapshot =
            history.split_whitespace().find(|word| word.ends_with("etcd-3.6.db")).context("no path")?;
        expect(alive, &format!("backup verify {snapshot}"), 0, &[])?;
        writer.finish()?.check()
    })
}
