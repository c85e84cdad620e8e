//! Data that is damaged, foreign, or on a full disk.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::*;

fn first_log_segment(node: &Node) -> Result<PathBuf> {
    let files = node.state_dir().join("data/member/wal").read_dir()?.flatten().map(|file| file.path());
    files.filter(|file| file.extension().is_some_and(|kind| kind == "wal")).min().context("there is no log")
}

pub fn damage_log(node: &Node) -> Result<()> {
    Ok(File::options().write(true).open(first_log_segment(node)?)?.write_all_at(&[0x55; 64], 3000)?)
}

#[test]
fn one_damaged_member_of_three_rejoins_but_two_are_left_as_they_are() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second, third]| {
        let often = variable("ETCD_SNAPSHOT_COUNT", "100");
        let writer = found(lab, &all, 3, |spec| spec.pod.etcd_env.push(often))?;
        let damaged = member_on(&first.await_ready(3)?, third)?.id;

        // A database from before the last raft snapshot, as lost writes leave it.
        let (database, old) = (third.state_dir().join("data/member/snap/db"), lab.dir().join("old.db"));
        signal(third.member_pid()?, Signal::SIGSTOP)?;
        fs::copy(&database, &old)?;
        signal(third.member_pid()?, Signal::SIGCONT)?;
        (0..15).try_for_each(|_| await_writes(&writer))?;
        first.await_ready(3)?;
        power_off(&[third])?;
        fs::rename(old, database)?;
        third.start()?;
        let healed = await_replacement(first, damaged, 3)?;
        ensure!(retired(third) == 1, "the damaged data was not kept");

        power_off(&[second, third])?;
        let intact = fs::read(first_log_segment(second)?)?;
        [second, third].into_iter().try_for_each(damage_log)?;
        start(&[second, third])?;
        for node in [second, third] {
            await_words(node, &["no quorum", "its data is damaged"])?;
        }
        ensure!((retired(second), retired(third)) == (0, 1), "data was moved without a quorum");
        ensure!(ids(&first.status()?) == ids(&healed), "the membership changed");

        // A person mends one of the two, which is enough for the rest.
        power_off(&[second])?;
        fs::write(first_log_segment(second)?, intact)?;
        second.start()?;
        await_replacement(first, member_on(&healed, third)?.id, 3)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_damaged_database_is_replaced_on_its_own_node_whatever_etcd_says_of_it() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, _, third]| {
        let gate = Gate::before(lab, third)?;
        let writer = found(lab, &all, 3, |_| {})?;
        let truncated = member_on(&first.await_ready(3)?, third)?.id;
        third.await_ready(3)?;
        power_off(&[third])?;
        File::options().write(true).open(third.state_dir().join("data/member/snap/db"))?.set_len(3 << 12)?;
        third.start()?;
        let unexplained = member_on(&await_replacement(first, truncated, 3)?, third)?.id;
        lacks(&third.log(), ".go:")?;

        lab.write_spec(|spec| (spec.size, spec.healing.replace_after) = (3, Some(SHORT_PATIENCE * 2)))?;
        gate.fail_on_present_data(third)?;
        third.kill_member()?;
        await_replacement(first, unexplained, 3)?;
        ensure!(retired(third) == 2, "the damaged data was not kept");
        writer.finish()?.check()
    })
}

#[test]
fn a_member_whose_log_is_gone_never_starts_under_its_old_id() -> Result<()> {
    on_cluster("3.6", |_, [first, _, third], _| {
        let old = member_on(&third.await_ready(3)?, third)?.id;
        power_off(&[third])?;
        let log = third.state_dir().join("data/member/wal");
        fs::remove_dir_all(&log).and_then(|()| fs::create_dir(&log))?;
        // With the space, since its successor may be restarted as a learner.
        let starts = || third.log().matches(" starting this node's member\n").count();
        let before = starts();
        third.start()?;
        await_replacement(first, old, 3)?;
        ensure!((starts(), retired(third)) == (before, 1), "it was started, or its database was not kept");
        Ok(())
    })
}

#[test]
fn another_clusters_data_is_named_and_left_untouched() -> Result<()> {
    on_nodes("3.5", |lab, [first, confused, stranger]| {
        lab.write_spec(|_| {})?;
        start(&[stranger])?;
        stranger.command(&["init"])?;
        let foreign = stranger.await_ready(1)?.cluster_id.context("no ID")?.to_string();
        power_off(&[stranger])?;
        fs::create_dir(confused.state_dir())?;
        fs::rename(stranger.state_dir().join("data"), confused.state_dir().join("data"))?;
        let log = fs::read(first_log_segment(confused)?)?;

        let writer = found(lab, &[first], 1, |_| {})?;
        let ours = first.await_ready(1)?.cluster_id.context("no ID")?.to_string();
        join_through(lab, confused, first);
        start(&[confused])?;
        first.command(&["scale", "2"])?;
        let cause = format!("belongs to cluster {foreign}, not to {ours}");
        await_words(confused, &[&cause, "move that data away"])?;
        await_words(first, &[&confused.name, &foreign])?;
        ensure!(member_count(lab, &lab.client_url(first))? == 1, "a member was added");
        ensure!(fs::read(first_log_segment(confused)?)? == log, "the data was touched");
        writer.finish()?.check()
    })
}

/// Runs what follows with a small file system of its own at `dir`.
fn with_small_disk(dir: &Path, megabytes: u32) -> Vec<String> {
    let script =
        &format!(r#"mkdir -p "$0" && mount -t tmpfs -o size={megabytes}m,mode=700 tmpfs "$0" && exec "$@""#);
    let words = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, &dir.display().to_string()];
    words.map(String::from).into()
}

/// Runs what follows with `disk` mounted at `dir`.
fn with_disk(disk: &Path, dir: &Path) -> Vec<String> {
    let script = r#"mkdir -p -m 700 "$0" "$1" && mount --bind "$0" "$1" && shift && exec "$@""#;
    let [disk, dir] = [disk, dir].map(|path| path.display().to_string());
    ["unshare", "--map-root-user", "--mount", "sh", "-c", script, &disk, &dir].map(String::from).into()
}

fn can_run(wrapper: &[String]) -> bool {
    let works =
        Command::new(&wrapper[0]).args(&wrapper[1..]).arg("true").status().is_ok_and(|it| it.success());
    if !works {
        crate::support::missing("unshare, and leave to make a user namespace");
    }
    works
}

#[test]
fn a_missing_mount_is_waited_for_and_a_blank_disk_is_not() -> Result<()> {
    on("3.6", |lab| {
        let (all @ [first, _, third], disk) = (nodes(lab), lab.dir().join("disk"));
        let mounted = with_disk(&disk, &third.state_dir().join("data"));
        if !can_run(&mounted) {
            return Ok(());
        }
        let boot = |wrapper: &[String]| {
            third.setup().wrapper = wrapper.into();
            third.start()
        };
        third.setup().wrapper = mounted.clone();
        let writer = found(lab, &all, 3, |_| {})?;
        let before = third.await_ready(3)?;

        // As an earlier release leaves it: the place is learned from the running member.
        let (record, member) = (third.state_dir().join("provenance.json"), third.member_pid()?);
        third.kill()?;
        fs::remove_file(&record).ok();
        boot(&mounted)?;
        until("the place to be learned", || Ok(record.exists()))?;
        third.await_ready(3)?;
        ensure!(third.member_pid()? == member, "the member was restarted");

        power_off(&[third])?;
        boot(&[])?;
        await_words(third, &["is not mounted", "etcd-warden member claim"])?;
        await_words(first, &["is not mounted"])?;
        power_off(&[third])?;
        boot(&mounted)?;
        ensure!(ids(&third.await_ready(3)?) == ids(&before), "it was taken for lost");

        power_off(&[third])?;
        fs::remove_dir_all(&disk)?;
        boot(&mounted)?;
        let on_new_disk = member_on(&await_replacement(third, member_on(&before, third)?.id, 3)?, third)?.id;

        power_off(&[third])?;
        boot(&[])?;
        await_words(third, &["is not mounted"])?;
        third.command(&["member", "claim"])?;
        await_replacement(first, on_new_disk, 3)?;
        writer.finish()?.check()
    })
}

#[test]
fn a_node_with_no_room_for_a_log_gets_no_member() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let dir = path_in(lab, "wal");
        let wrapper = with_small_disk(dir.as_ref(), 100);
        if !can_run(&wrapper) {
            return Ok(());
        }
        node.setup().wrapper = wrapper;
        add_flags(node, &["--wal-dir", &dir]);
        lab.write_spec(|_| {})?;
        start(&[node])?;
        expect(node, "init", 1, &[&format!("the disk of {dir} has less than 128 MiB free")]).map(drop)
    })
}

#[test]
fn a_member_on_a_full_disk_is_reported_keeps_its_place_and_returns_once_there_is_room() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, _, cramped]| {
        let wrapper = with_small_disk(&cramped.state_dir().join("data"), 200);
        if !can_run(&wrapper) {
            return Ok(());
        }
        cramped.setup().wrapper = wrapper;
        let writer = found(lab, &all, 3, |spec| spec.healing.replace_after = Some(SHORT_PATIENCE))?;
        let before = first.await_ready(3)?;

        let warden = cramped.warden_pid().context("no warden")?;
        let filler = format!("/proc/{warden}/root{}/data/filler", cramped.state_dir().display());
        let (url, value) = (lab.client_url(first), "x".repeat(100_000));
        // Again and again: as etcd restarts, it may give up the log segment that it had allocated in advance.
        until("the member to be down for want of room", || {
            let mut file = File::options().append(true).create(true).open(&filler)?;
            while file.write_all(&[1; 1 << 16]).is_ok() {}
            let status = first.status()?;
            if member_on(&status, cramped)?.healthy {
                lab.call(&url, async |client| client.put(&value, SHORT_PATIENCE).await)?;
            }
            Ok(["make room on it", "no spare node is ready"].iter().all(|part| words(&status).contains(part)))
        })?;
        await_writes(&writer)?;

        fs::remove_file(filler)?;
        ensure!(ids(&first.await_ready(3)?) == ids(&before), "it was replaced onto the same disk");
        ensure!(cramped.warden_pid() == Some(warden), "the full disk ended the warden");
        writer.finish()?.check()
    })
}
