//! A database that is hollow, full, or not the same on every member.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::harness::*;

fn are_small(status: &Status) -> bool {
    status.members.iter().all(|member| member.db_size.is_some_and(|size| size < 5 * MEGABYTE as u64))
}

#[test]
fn members_are_defragmented_in_turn_by_command_and_by_threshold() -> Result<()> {
    on_cluster("3.6", |lab, all @ [first, _, _], _| {
        let hollow_out = || {
            add_ballast(lab, first, 12)?;
            delete_ballast(lab, first)?;
            compact(lab, first)
        };
        hollow_out()?;
        let (before, processes) = (first.await_ready(3)?, pids(&all)?);
        let leader = before.members.iter().find(|member| member.leader).context("no leader")?;
        expect(first, "defrag", 0, &["kube-etcd-0000: ", " MB -> ", "kube-etcd-0002: ", " MB -> "])?;
        ensure!(are_small(&first.status()?), "{:?}", first.status()?.members);
        let turns = ["took the disruption slot", "defragmented"].repeat(3);
        let story = [&["asked to defragment"], &turns[..], &[&leader.name]].concat();
        in_order(&first.command(&["history"])?, &story)?;
        in_order(&lab.node_of(leader)?.log(), &["handing leadership", "defragmenting this node's member"])?;

        // New wardens have no rest to sit out. One dies as soon as it has made its call.
        let died = arm(lab, all[1], "after-defragment")?;
        kill_wardens(&all)?;
        start(&all)?;
        hollow_out()?;
        let thresholds = Defrag { threshold_percent: Some(50), threshold_mb: Some(8) };
        lab.write_spec(|spec| (spec.size, spec.defrag) = (3, Some(thresholds)))?;
        until("the warden's death", || Ok(died.exists() && all[1].warden_pid().is_none()))?;
        ensure!(first.status()?.slot.is_some_and(|hold| hold.node == all[1].name), "the slot was given back");
        all[1].start()?;
        first.await_status("small members", |status| status.ready && are_small(status))?;
        ensure!(pids(&all)? == processes, "a member was restarted");
        Ok(())
    })
}

#[test]
fn a_lone_member_is_defragmented_only_if_a_pause_is_allowed() -> Result<()> {
    on_nodes("3.1", |lab, [node]| {
        let writer = found(lab, &[node], 1, |spec| spec.defrag = Some(Defrag::default()))?;
        await_words(node, &["defrag: has no effect"])?;
        expect(node, "defrag", 1, &["would pause the cluster", "--allow-pause"])?;
        expect(node, "defrag --allow-pause", 0, &["kube-etcd-0000: ", " -> "])?;
        writer.finish()?.check()
    })
}

/// Writes until etcd refuses. With one key it is the history that fills the quota, and with new ones the live data.
fn fill(lab: &Lab, node: &Node, mut numbers: impl Iterator<Item = usize>) -> Result<()> {
    until("the alarm", || {
        let written = put(lab, node, &format!("/ballast/{:?}", numbers.next()), vec![b'x'; MEGABYTE]);
        Ok(written.is_err_and(|error| error.to_string().contains("space exceeded")))
    })
}

const QUOTA: u64 = 16 << 20;

fn quota(bytes: u64) -> Vec<EnvVar> {
    vec![variable("ETCD_QUOTA_BACKEND_BYTES", bytes)]
}

fn found_small(lab: &Lab, all: &[&Node]) -> Result<Writer> {
    found(lab, all, all.len(), |spec| spec.pod.etcd_env = quota(QUOTA))
}

fn database(node: &Node) -> PathBuf {
    node.state_dir().join("data/member/snap/db")
}

fn require_snapshot(all: &[&Node]) -> Result<()> {
    let mut snapshots = all.iter().map(|node| node.state_dir().join("compaction/before.db"));
    let snapshot =
        snapshots.find(|path| path.exists()).context("no snapshot was saved before the compaction")?;
    all[0].command(&["backup", "verify", &snapshot.display().to_string()]).map(drop)
}

/// A NOSPACE recovery that frees a little lets more in.
fn fill_with_live_data(lab: &Lab, node: &Node) -> Result<()> {
    let mut numbers = 0..;
    until("live data that fills the quota", || {
        fill(lab, node, &mut numbers)?;
        Ok(node.status()?.activity.reason == "QuotaExceeded")
    })
}

fn await_doubled_quota(node: &Node) -> Result<Status> {
    node.await_status("the higher quota", |status| {
        status.ready && status.maintenance.quota_bytes == Some(2 * QUOTA)
    })
}

/// The alarm is raised while no warden runs, so that they all start without a write.
fn recover_from_nospace(lab: &Lab, all: &[&Node], writer: &Writer) -> Result<()> {
    let (before, processes) = (all[0].await_ready(all.len())?, pids(all)?);
    kill_wardens(all)?;
    fill(lab, all[0], std::iter::repeat(0))?;
    start(all)?;
    await_words(all[0], &["NOSPACE"])?;
    let after =
        all[0].await_status("the recovery", |status| status.ready && status.nodes.len() == all.len())?;
    ensure!(ids(&after) == ids(&before) && pids(all)? == processes, "a member was restarted or replaced");
    await_writes(writer)
}

#[test]
fn a_full_database_is_relieved_unless_its_live_data_fills_it() -> Result<()> {
    on_nodes::<3>("3.5", |lab, all| {
        let writer = found_small(lab, &all)?;
        recover_from_nospace(lab, &all, &writer)?;
        require_snapshot(&all)?;
        all[0].await_status("every member's turn", |status| status.ready && are_small(status))?;
        expect(all[0], "history", 0, &["disarmed the NOSPACE alarm"])?;
        fill_with_live_data(lab, all[0])?;
        for node in all {
            await_words(node, &["the live data itself fills the quota", "delete keys"])?;
        }
        expect(all[1], "defrag", 1, &["NOSPACE alarm is raised"])?;
        all[1].command(&["backup", "save", &path_in(lab, "full.db")])?;
        delete_ballast(lab, all[0])?;
        all[0].await_status("the second recovery", |status| status.ready && are_small(status))?;
        writer.finish()?.check()
    })
}

#[test]
fn a_quota_is_raised_under_the_alarm_by_apply_on_one_node() -> Result<()> {
    on_nodes::<3>("3.6", |lab, all| {
        let writer = found_small(lab, &all)?;
        let before = all[0].await_ready(3)?;
        fill_with_live_data(lab, all[0])?;
        let file = edited_spec(lab, |spec| spec["pod"]["etcdEnv"] = serde_json::json!(quota(2 * QUOTA)))?;
        all[2].command(&["apply", "-f", &file, "--wait", "--timeout", "2m"])?;
        ensure!(ids(&await_doubled_quota(all[0])?) == ids(&before), "a member was replaced");
        await_writes(&writer)?;
        writer.finish()?.check()
    })
}

#[test]
fn writes_return_while_a_voter_is_frozen() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, frozen]| {
        let writer = found(lab, &all, 3, |spec| {
            spec.pod.etcd_env = quota(QUOTA);
            spec.healing.replace_after = Some(SHORT_PATIENCE);
        })?;
        kill_wardens(&all)?;
        fill(lab, first, std::iter::repeat(0))?;
        signal(frozen.member_pid()?, Signal::SIGSTOP)?;
        start(&[first, second])?;
        until_ok("a write", || put(lab, first, "/small", "value"))?;
        signal(frozen.member_pid()?, Signal::SIGCONT)?;
        frozen.start()?;
        first.await_ready(3)?;
        writer.finish()?.check()
    })
}

#[test]
fn on_3_1_an_interrupted_defragmentation_brings_no_deleted_key_back() -> Result<()> {
    on_nodes::<3>("3.1", |lab, all| {
        let writer = found_small(lab, &all)?;
        until_ok("a write", || put(lab, all[0], "/ballast/deleted", FALSE))?;
        let copy = lab.dir().join("copy.db");
        all[0].command(&["backup", "save", &copy.display().to_string()])?;
        delete_ballast(lab, all[0])?;
        for node in all {
            fs::copy(&copy, database(node).with_extension("tmp"))?;
        }
        recover_from_nospace(lab, &all, &writer)?;
        let status = all[0].await_ready(3)?;
        for node in all {
            let is_defragmented = member_on(&status, node)?.db_size.is_some_and(|size| size < QUOTA / 2);
            let is_back = is_defragmented && holds(&fs::read(database(node))?, FALSE);
            ensure!(!is_back, "the deleted key is back");
        }
        writer.finish()?.check()
    })
}

#[test]
fn a_lone_member_is_compacted_in_time_and_relieved_and_takes_a_higher_quota_from_its_file() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let writer = found_small(lab, &[node])?;
        let has_room =
            |status: &Status| status.members[0].db_size_in_use.is_some_and(|it| it < QUOTA / 4 * 3);
        let write = || put(lab, node, "/ballast/one", vec![b'x'; MEGABYTE / 10]);
        for _ in 0..50 {
            (0..5).try_for_each(|_| until_ok("a write", write))?;
            node.await_status("a compaction", has_room)?;
        }
        lacks(&node.log(), "NOSPACE")?;
        require_snapshot(&[node])?;

        recover_from_nospace(lab, &[node], &writer)?;
        fill_with_live_data(lab, node)?;
        lab.write_spec(|spec| (spec.size, spec.pod.etcd_env) = (1, quota(2 * QUOTA)))?;
        await_doubled_quota(node)?;
        await_writes(&writer)?;
        writer.finish()?.check()
    })
}

const TRUE: &[u8] = b"the value that was written";
const FALSE: &[u8] = b"a value nobody ever wrote!";

fn holds(bytes: &[u8], value: &[u8]) -> bool {
    bytes.windows(value.len()).any(|window| window == value)
}

/// Changes one value in the member's database, and leaves it and its warden stopped.
fn falsify(lab: &Lab, node: &Node) -> Result<MemberStatus> {
    let (member, file) = (member_on(&node.await_ready(3)?, node)?.clone(), database(node));
    put(lab, node, "/precious", TRUE)?;
    node.kill()?;
    signal(node.member_pid()?, Signal::SIGTERM)?;
    until("the member to stop", || Ok(node.member_pid()?.is_none()))?;
    let mut bytes = fs::read(&file)?;
    ensure!(holds(&bytes, TRUE), "the value is not in the file");
    while let Some(at) = bytes.windows(TRUE.len()).position(|window| window == TRUE) {
        bytes[at..at + TRUE.len()].copy_from_slice(FALSE);
    }
    fs::write(file, bytes)?;
    Ok(member)
}

fn require_true_backup(lab: &Lab, node: &Node) -> Result<()> {
    let file = lab.dir().join("backup.db");
    until_ok("a backup", || node.command(&["backup", "save", &file.display().to_string()]))?;
    let bytes = fs::read(file)?;
    ensure!(holds(&bytes, TRUE) && !holds(&bytes, FALSE), "the backup holds the false value");
    Ok(())
}

#[test]
fn an_outvoted_member_is_named_and_gives_no_backup_even_if_it_leads() -> Result<()> {
    on_cluster("3.6", |lab, [first, _, victim], _| {
        let member = falsify(lab, victim)?;
        victim.start()?;
        victim.await_ready(3)?;
        // Its own node would choose it first, and the coordinator may not have looked yet.
        require_true_backup(lab, victim)?;
        first.command(&["member", "move-leader", &member.name])?;
        let cause = format!("the data of {} differs", member.name);
        await_words(first, &[&cause, &format!("member replace {}", member.name)])?;
        first.await_status("another leader", |status| {
            status.members.iter().any(|it| it.leader && it.id != member.id)
        })?;
        require_true_backup(lab, victim)?;
        first.command(&["member", "replace", &member.name])?;
        ensure!(!await_replacement(first, member.id, 3)?.maintenance.diverged, "it is still called diverged");
        Ok(())
    })
}

#[test]
fn under_a_corrupt_alarm_only_the_outvoted_member_can_be_replaced() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, victim]| {
        let writer =
            found(lab, &all, 3, |spec| spec.pod.etcd_env = vec![variable("ETCD_CORRUPT_CHECK_TIME", "3s")])?;
        let member = falsify(lab, victim)?;
        victim.start()?;
        let alarmed = await_words(first, &["CORRUPT alarm", &format!("member replace {}", member.name)])?;
        require_true_backup(lab, first)?;
        let replace = format!("member replace {}", member_on(&alarmed, first)?.name);
        expect(first, &replace, 1, &["CORRUPT alarm", &member.name])?;
        throughout(Duration::from_secs(1), || {
            first.status()?.maintenance.alarm.context("it was disarmed").map(drop)
        })?;
        first.command(&["member", "replace", &member.name])?;
        await_replacement(first, member.id, 3)?;
        writer.finish()?.check()
    })
}
