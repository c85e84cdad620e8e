//! A new version or configuration reaches running members.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use test_case::test_case;

use crate::harness::*;
use crate::support::{self, proposal};
use crate::tls::trial::damaged_revocation_list;

/// Adds those minor versions of etcd to a folder of each node's own. `false` if one is missing.
pub fn install(lab: &Lab, nodes: &[&Node], minors: &[&str]) -> Result<bool> {
    for node in nodes {
        let dir = lab.dir().join(format!("etcd-of-{}", node.name));
        if fs::create_dir(&dir).is_ok() {
            add_flags(node, &["--etcd-dir", &dir.display().to_string()]);
        }
        for minor in minors {
            let Some(other) = support::lab(minor) else { return Ok(false) };
            symlink(other.etcd.parent().context("no folder")?, dir.join(minor))?;
        }
    }
    Ok(true)
}

pub fn setting(name: &str, value: &str) -> impl FnOnce(&mut Spec) {
    let variable = variable(name, value);
    |spec| spec.pod.etcd_env = vec![variable]
}

pub fn minors(status: &Status) -> Vec<u32> {
    status.members.iter().filter_map(|member| Some(member.version?.minor)).collect()
}

/// Runs `work`, and returns how many members' processes ended meanwhile.
/// It fails if one ends before each of the others has served a read through a quorum.
pub fn one_at_a_time(lab: &Lab, nodes: &[&Node], work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let (mut ended, mut last) = (0, pids(nodes)?);
    let mut proven: BTreeSet<_> = last.iter().flatten().copied().collect();
    let watch = || {
        let now = pids(nodes)?;
        if last.iter().flatten().any(|pid| !now.contains(&Some(*pid))) {
            ended += 1;
            let up = now.iter().flatten().filter(|pid| proven.contains(pid)).count();
            ensure!(up == nodes.len() - 1, "a member stopped and left only {up} up: {last:?} became {now:?}");
        }
        for (node, pid) in nodes.iter().zip(&now).filter_map(|(node, pid)| Some((node, (*pid)?))) {
            let serves =
                || lab.call(&lab.client_url(node), async |client| client.quorum_read().await).is_ok();
            if !proven.contains(&pid) && serves() {
                proven.insert(pid);
            }
        }
        last = now;
        Ok(())
    };
    alongside(Duration::from_millis(200), watch, work)?;
    Ok(ended)
}

#[test]
fn one_edit_takes_three_members_from_3_1_to_3_7_whichever_warden_dies() -> Result<()> {
    on_nodes("3.1", |lab, all @ [first, second, third]| {
        let has_most = install(lab, &all, &["3.1", "3.2", "3.3", "3.4", "3.6", "3.7"])?;
        if !has_most || !install(lab, &[first, second], &["3.5"])? {
            return Ok(());
        }
        let writer = found(lab, &all, 3, |_| {})?;
        let (before, untouched) = (first.await_ready(3)?, pids(&all)?);
        let file = proposal(lab, 3, "3.7", setting("ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME", "1h"))?;
        expect(first, &format!("apply -f {file}"), 1, &["on master-3: etcd 3.5.32 or a later 3.5", "fix:"])?;

        install(lab, &[third], &["3.5"])?;
        until_ok("a way", || first.command(&["plan", "-f", &file]))?;
        let way = [
            "1. take a verified snapshot of etcd 3.1",
            "2. restart on etcd 3.2.",
            "12. restart on etcd 3.7.",
        ];
        expect(first, &format!("plan -f {file}"), 0, &[&way[..], &["known data-loss bug"]].concat())?;
        ensure!(pids(&all)? == untouched, "a member was restarted before the spec changed");

        let restarts = one_at_a_time(lab, &all, || {
            first.command(&["apply", "-f", &file])?;
            for (minor, victim) in (2..=7).zip(all.iter().cycle()) {
                first.await_status(&format!("3.{minor}"), |status| {
                    minors(status).iter().any(|it| *it >= minor)
                })?;
                victim.kill()?;
                victim.start()?;
            }
            first.await_status("the end", |status| status.ready && minors(status) == [7; 3]).map(drop)
        })?;
        // 18 are needed, and each kill may add one.
        ensure!((18..=24).contains(&restarts), "{restarts} restarts");
        ensure!(ids(&first.await_ready(3)?) == ids(&before), "a member was replaced");
        in_order(&environment(first)?, &["ETCD_CORRUPT_CHECK_TIME=1h"])?;
        all.iter().try_for_each(|node| in_order(&command_line(node)?.join(" "), &["--max-learners=8"]))?;

        let back = proposal(lab, 3, "3.4", |_| {})?;
        let refusal = expect(
            first,
            &format!("apply -f {back}"),
            1,
            &["cannot go back from 3.5 to 3.4", "restore", "etcd-3.4.db on"],
        )?;
        let snapshot = refusal.split_whitespace().find(|word| word.ends_with(".db")).context("no path")?;
        expect(first, &format!("backup verify {snapshot}"), 0, &[])?;
        writer.finish()?.check()
    })
}

#[test]
fn a_bad_setting_is_put_back_a_good_one_rolls_out_and_a_mixed_cluster_returns() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, _]| {
        if !install(lab, &all, &["3.5", "3.6"])? {
            return Ok(());
        }
        let writer = found(lab, &all, 3, |_| {})?;
        let (members, before) = (ids(&first.await_ready(3)?), pids(&all)?);

        // It passes every check, and etcd exits on it.
        let fatal = setting("ETCD_AUTH_TOKEN", "jwt,sign-method=RS256,priv-key=/no/such/key");
        let bad = proposal(lab, 3, "3.5", fatal)?;
        let says = ["the rollout has stopped", "back on the old ones", "invalid auth options", "fix:"];
        expect(first, &format!("apply -f {bad} --wait --timeout 2m"), 1, &says)?;
        let after = pids(&all)?;
        let restarted = before.iter().zip(&after).filter(|(old, new)| old != new).count();
        ensure!(restarted == 1, "{before:?}, {after:?}");

        // The member is healthy on this one, since it dials its peers. They cannot dial it.
        let deaf = proposal(lab, 3, "3.5", setting("ETCD_PEER_CRL_FILE", &damaged_revocation_list(lab)?))?;
        let says = ["the rollout has stopped", "turns new connections away", "TLS fails at https://"];
        expect(first, &format!("apply -f {deaf} --wait --timeout 2m"), 1, &says)?;

        let good = proposal(lab, 3, "3.5", setting("ETCD_SNAPSHOT_COUNT", "4321"))?;
        let apply =
            || expect(first, &format!("apply -f {good} --wait --timeout 2m"), 0, &["ready", "restarting"]);
        ensure!(one_at_a_time(lab, &all, || apply().map(drop))? == 3, "not each member restarted once");
        all.iter().try_for_each(|node| in_order(&environment(node)?, &["ETCD_SNAPSHOT_COUNT=4321"]))?;

        // The first warden to restart its member dies, and so the cluster stays mixed for as long as it takes.
        let fired = all.iter().map(|node| arm(lab, node, "after-restart")).collect::<Result<Vec<_>>>()?;
        kill_wardens(&all)?;
        start(&all)?;
        let newer = proposal(lab, 3, "3.6", setting("ETCD_SNAPSHOT_COUNT", "4321"))?;
        until_ok("the edit", || first.command(&["apply", "-f", &newer]))?;
        until("a warden to die", || Ok(fired.iter().any(|file| file.exists())))?;
        let (dead, alive): (Vec<_>, Vec<_>) = all.iter().zip(&fired).partition(|(_, file)| file.exists());
        let (dead, alive) = (dead[0].0, alive[0].0);
        fired.iter().try_for_each(|file| fs::write(file, ""))?;
        alive.await_status("a mixed cluster", |status| minors(status).contains(&6))?;
        alive.command(&["apply", "-f", &proposal(lab, 3, "3.5", setting("ETCD_SNAPSHOT_COUNT", "4321"))?])?;
        dead.start()?;
        let end = alive.await_status("3.5 again", |status| status.ready && minors(status) == [5; 3])?;
        ensure!(ids(&end) == members, "a member was replaced");
        writer.finish()?.check()
    })
}

#[test]
fn a_pivot_joins_at_the_boot_members_version_and_a_lone_member_survives_a_bad_setting() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        if !install(lab, &[node], &["3.6"])? {
            return Ok(());
        }
        lab.start_boot(&["boot-etcd"])?;
        let writer = lab.start_writer()?;
        lab.write_spec(|spec| (spec.size, spec.version) = (1, "3.6".parse().ok()))?;
        node.start()?;
        await_words(node, &["no etcd 3.5 is installed"])?;
        ensure!(member_count(lab, &lab.client_urls()[0])? == 1, "a member was added all the same");

        install(lab, &[node], &["3.5"])?;
        node.await_status("the upgrade", |status| status.ready && minors(status) == [6])?;
        let story = ["removed boot-etcd", "snapshot of etcd 3.5", "restarted kube-etcd-0000 on etcd 3.6"];
        expect(node, "history", 0, &story)?;

        add_ballast(lab, node, 6)?;
        let tight = proposal(lab, 1, "3.6", setting("ETCD_QUOTA_BACKEND_BYTES", "2000000"))?;
        let says = ["a quota of 2 MB", "the database, which takes", "fix:"];
        expect(node, &format!("apply -f {tight}"), 1, &says)?;

        // The member runs on this one, and no client gets in, so no command could undo it.
        let shut = proposal(lab, 1, "3.6", setting("ETCD_CLIENT_CRL_FILE", &damaged_revocation_list(lab)?))?;
        let says = ["pause: a cluster of one", "has stopped", "TLS fails at"];
        expect(node, &format!("apply -f {shut} --wait --timeout 2m"), 1, &says)?;
        writer.finish()?.check()
    })
}

/// As it replays, etcd 3.6 takes a snapshot every 10,000 entries, and at one that sets a lower cluster version.
#[test_case(82; "in a long log")]
#[test_case(0; "in a log that still sets the first version")]
fn a_member_that_joined_just_before_the_upgrade_to_3_6_is_still_a_voter_after_power_cuts(
    batches: usize,
) -> Result<()> {
    on_nodes("3.5", |lab, both @ [first, second]| {
        if !install(lab, &both, &["3.5", "3.6"])? {
            return Ok(());
        }
        let writer = found(lab, &both, 1, |_| {})?;
        for _ in 0..batches {
            lab.call(&lab.client_url(first), async |client| {
                futures::future::try_join_all((0..128).map(|_| client.put("/old", Duration::from_mins(1))))
                    .await
            })?;
        }
        // The log is replayed a megabyte at a time, and a snapshot comes only between two of those.
        add_ballast(lab, first, 3)?;
        first.command(&["scale", "2", "--wait"])?;
        first.command(&["apply", "-f", &proposal(lab, 2, "3.6", |_| {})?, "--wait"])?;

        let log = |node: &Node| fs::read_to_string(node.state_dir().join("etcd.log"));
        until("the cluster's new version", || Ok(log(first)?.contains(r#""to":"3.6""#)))?;
        await_writes(&writer)?;
        // One start takes the snapshot, and the next begins at it.
        for _ in 0..2 {
            power_off(&both)?;
            start(&both)?;
            await_writes(&writer)?;
        }
        for node in both {
            lacks(&log(node)?, "configuration change failed")?;
        }
        second.await_ready(2)?;
        writer.finish()?.check()
    })
}
