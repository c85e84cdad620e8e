//! Members whose write-ahead log is on another file system than their data.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::*;

fn link(node: &Node) -> Result<PathBuf> {
    ensure!(!node.state_dir().join("data/member/wal").exists(), "{} has a log with its data", node.name);
    Ok(node.state_dir().join("data/member/wal-dir").read_link()?)
}

fn has_segments(log: &Path) -> bool {
    log.read_dir().into_iter().flatten().flatten().any(|file| file.path().extension() == Some("wal".as_ref()))
}

/// Runs `test` with a `--wal-dir` in memory for each node that it names.
fn with_wal_dirs<const N: usize>(
    version: &str,
    test: impl FnOnce(&Lab, [&Node; N], &Path) -> Result<()>,
) -> Result<()> {
    // A container's /dev/shm may be too small for them.
    let is_roomy = |dir: &&str| {
        nix::sys::statvfs::statvfs(*dir).is_ok_and(|it| it.blocks_available() * it.fragment_size() > 2 << 30)
    };
    let disks =
        tempfile::tempdir_in(["/dev/shm"].into_iter().find(is_roomy).unwrap_or(env!("CARGO_TARGET_TMPDIR")))?;
    on_nodes(version, |lab, all| {
        for node in all {
            add_flags(node, &["--wal-dir", &disks.path().join(&node.name).display().to_string()]);
        }
        test(lab, all, disks.path())
    })
}

#[test]
fn either_half_is_healed_and_a_log_never_meets_other_data() -> Result<()> {
    with_wal_dirs("3.6", |lab, all @ [first, second, third], disks| {
        lab.write_spec(|_| {})?;
        for (dir, cause) in
            [("", "holds the state directory"), ("data/member/log", "a warden moves or deletes")]
        {
            let mut run = lab.node(4).run_command();
            judge(run.arg("--wal-dir").arg(lab.node(4).state_dir().join(dir)).output()?, 2, &[cause])?;
        }
        let writer = found(lab, &all, 3, |_| {})?;
        for node in all {
            ensure!(link(node)?.starts_with(disks.join(&node.name)) && has_segments(&link(node)?));
        }
        let before = third.await_ready(3)?;
        let checks = String::from_utf8(third.try_command(&["doctor"])?.stdout)?;
        ensure!(
            checks.contains(&format!("at the median, in {}", disks.join(&third.name).display())),
            "{checks}"
        );

        // A forgotten flag is no lost disk.
        power_off(&[third])?;
        let flags = std::mem::take(&mut third.setup().flags);
        judge(third.run_command().output()?, 2, &["has its log in", "pass --wal-dir"])?;
        third.setup().flags = flags;
        third.start()?;
        ensure!(ids(&third.await_ready(3)?) == ids(&before), "it was taken for lost");

        let mut id = member_on(&before, third)?.id;
        for lost in ["the log", "the data", "the database"] {
            let (log, data) = (link(third)?, third.state_dir().join("data"));
            power_off(&[third])?;
            match lost {
                "the log" => fs::remove_dir_all(disks.join(&third.name))?,
                "the data" => fs::remove_dir_all(data)?,
                _ => fs::remove_dir_all(data.join("member/snap"))?,
            }
            let starts = || third.log().matches(" starting this node's member\n").count();
            let so_far = starts();
            third.start()?;
            id = member_on(&await_replacement(first, id, 3)?, third)?.id;
            ensure!(starts() == so_far, "it was started without {lost}");
            ensure!(
                link(third)? != log && has_segments(&link(third)?),
                "it has no new log after losing {lost}"
            );
        }

        // The data that is moved aside still names its log.
        let (old, log) = (member_on(&second.await_ready(3)?, second)?.id, link(second)?);
        until_ok("the request", || first.command(&["member", "replace", &old.to_string()]))?;
        await_replacement(first, old, 3)?;
        let aside =
            second.state_dir().join("data/retired").read_dir()?.next().context("nothing was kept")??;
        ensure!(aside.path().join("member/wal-dir").read_link()? == log && has_segments(&log));
        ensure!(link(second)? != log);
        writer.finish()?.check()
    })
}

#[test]
fn recover_reads_the_log_and_a_new_epoch_survives_a_death_at_each_move() -> Result<()> {
    with_wal_dirs("3.1", |lab, all @ [first, second], _| {
        let writer = found(lab, &all, 2, |_| {})?;
        let (log, snapshot) = (link(first)?, path_in(lab, "saved.db"));
        etcdctl(lab, first, "put saved yes")?;
        first.command(&["backup", "save", &snapshot])?;
        await_writes(&writer)?;
        // At a stroke, so that the last writes are in the log and not in the database.
        all.iter().try_for_each(|node| signal(node.member_pid()?, Signal::SIGSTOP))?;
        power_off(&all)?;
        first.start()?;
        await_words(first, &["etcd-warden recover"])?;
        let recover = "recover --confirm kube-etcd --assume-down master-2";
        expect(first, recover, 0, &["master-1: has the newest data", "recovered"])?;
        second.start()?;
        await_epoch(&all, 1)?;
        let Tally { lost, rewound, .. } = writer.finish()?;
        ensure!((lost, rewound) == (0, 0), "{lost} lost, {rewound} rewound");
        ensure!(link(first)? != log && has_segments(&log), "the old epoch's log was not kept");

        etcdctl(lab, first, "put later yes")?;
        first.kill()?;
        let points = ["after-move-log", "after-set-aside", "after-move-in"];
        let fired = arm(lab, first, &points.join("\n"))?.with_file_name("");
        first.start()?;
        first.await_ready(2)?;
        std::thread::scope(|scope| {
            // The command waits for the warden to return.
            scope.spawn(|| first.try_command(&["restore", &snapshot, "--confirm", "kube-etcd"]));
            points.into_iter().try_for_each(|point| {
                until(point, || Ok(fired.join(point).exists() && first.warden_pid().is_none()))?;
                first.start()
            })
        })?;
        await_epoch(&all, 2)?;
        ensure!(keys(lab, second, &["saved", "later"])? == ["saved"], "it is not the snapshot's data");
        ensure!(has_segments(&link(first)?) && has_segments(&link(second)?));
        Ok(())
    })
}
