//! Continuous backup: through failures, encrypted, for a deleted namespace, and from files that are not right.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::*;
use crate::support::chains::{await_saved, continuous, entries, pairs};

const SECRET: &str = "correct-horse-battery";

fn require_each_revision_once(folder: &Path) -> Result<()> {
    let deltas = entries(folder, "delta");
    ensure!(deltas.array_windows().all(|[one, next]| one.1 + 1 == next.0), "{deltas:#?}");
    ensure!(entries(folder, "gap").is_empty(), "there is a gap");
    Ok(())
}

#[test]
fn every_change_is_saved_once_across_a_failover_and_outlasts_every_node() -> Result<()> {
    on_nodes::<3>("3.5", |lab, all| {
        let Some((key, recipient)) = age_key(lab, "key.txt")? else { return Ok(()) };
        let folder = lab.dir().join("backups");
        let writer = found(lab, &all, 3, |spec| spec.backup = Some(packed(continuous(&folder), &recipient)))?;
        put(lab, all[0], "/secret", SECRET)?;
        await_saved(lab, all[0])?;

        // So many writes at once make the warden take the changes in batches.
        lab.call(&lab.client_url(all[0]), async |client| {
            let write = async |writer: u32| {
                for _ in 0..20 {
                    client.put(&format!("/written/burst/{writer}"), SHORT_PATIENCE * 5).await?;
                }
                Ok(())
            };
            futures::future::try_join_all((0..200).map(write)).await
        })?;

        // One blow takes the coordinator, the leader and the member that is watched.
        let status = all[0].await_ready(3)?;
        let victim = lab.node_named(status.coordinator.as_deref().context("no coordinator")?)?;
        let witness = all.into_iter().find(|node| node.name != victim.name).context("no other node")?;
        witness.command(&["member", "move-leader", &member_on(&status, victim)?.name])?;
        power_off(&[victim])?;
        await_writes(&writer)?;
        await_saved(lab, witness)?;
        victim.start()?;
        await_all_ready(&all, 3)?;
        writer.finish()?.check()?;

        victim
            .await_status("the lag", |status| status.maintenance.unsaved_seconds.is_some_and(|it| it <= 5))?;
        await_saved(lab, witness)?;
        let (_, written) = pairs(lab, witness, "/written/")?;
        require_each_revision_once(&folder)?;
        until("a rest", || {
            let before = (await_saved(lab, witness)?, entries(&folder, "").len());
            throughout(Duration::from_secs(3), || {
                ensure!(
                    (revision(lab, witness)?, entries(&folder, "").len()) == before,
                    "something was written"
                );
                Ok(())
            })
            .map(|()| true)
        })?;
        judge(Command::new("grep").args(["-rl", SECRET]).arg(&folder).output()?, 1, &[])?;

        all.iter().try_for_each(|node| reimage(node))?;
        start(&all)?;
        let restore = format!("restore {} --confirm kube-etcd", folder.display());
        expect(victim, &restore, 1, &["it is encrypted", "--identity"])?;
        expect(
            victim,
            &format!("{restore} --identity {key}"),
            0,
            &["and its deltas up to revision", "restored"],
        )?;
        await_epoch(&all, 1)?;
        ensure!(pairs(lab, witness, "/written/")?.1 == written, "it is not the last state");
        Ok(())
    })
}

fn puts_a_namespace_back(lab: &Lab, node: &Node, key: &str) -> Result<()> {
    let lease = lab.call(&lab.client_url(node), async |client| client.grant_lease(900).await)?;
    for line in
        ["/cm/shop/a 1", "/cm/shop/b 2", "/cm/shopping/c 3", &format!("/ev/shop/d 4 --lease={lease:x}")]
    {
        etcdctl(lab, node, &format!("put {line}"))?;
    }
    let before = await_saved(lab, node)?;
    for line in ["del --prefix /cm/shop", &format!("lease revoke {lease:x}"), "put /cm/shop/b later"] {
        etcdctl(lab, node, line)?;
    }
    await_saved(lab, node)?;
    let extract = format!(
        "backup extract --identity {key} --prefix /cm/shop/ --prefix /ev/shop/ --to-revision {before}"
    );
    ensure!(expect(node, &extract, 0, &[])? == "/cm/shop/a\n1\n/cm/shop/b\n2\n/ev/shop/d\n4\n");
    expect(node, &format!("{extract} --put"), 2, &["--confirm"])?;
    expect(node, &format!("{extract} --put --confirm other"), 1, &["this cluster is kube-etcd"])?;
    let put = format!("{extract} --prefix /etcd-warden/ --put --confirm kube-etcd");
    expect(node, &put, 0, &["put /cm/shop/a", "put /ev/shop/d", "2 put back, and 1 left"])?;
    ensure!(etcdctl(lab, node, "get --prefix /cm/")?.trim() == "/cm/shop/a\n1\n/cm/shop/b\nlater");
    in_order(
        &etcdctl(lab, node, &format!("lease timetolive --keys {lease:x}"))?,
        &["TTL(900s)", "/ev/shop/d"],
    )?;
    expect(node, &format!("{put} --overwrite"), 0, &["put /cm/shop/b", "1 put back, and 2 left"])?;
    ensure!(etcdctl(lab, node, "get /cm/shop/b")?.trim() == "/cm/shop/b\n2");
    Ok(())
}

fn refuses_bad_chains(lab: &Lab, node: &Node, key: &str) -> Result<()> {
    let (copy, saved, before) = (lab.dir().join("copy"), await_saved(lab, node)?, pids(&[node])?);
    output(Command::new("cp").arg("-a").arg(lab.dir().join("backups")).arg(&copy))?;
    let restore = |flags: &str, parts: &[&str]| {
        expect(node, &format!("restore {} --confirm kube-etcd {flags}", copy.display()), 1, parts).map(drop)
    };
    let (with_key, deltas) = (format!("--identity {key}"), entries(&copy, "delta"));
    let [.., (first, last, one), (_, _, next)] = &deltas[..] else { bail!("there are too few deltas") };
    let (good, name) = (fs::read(one)?, one.display().to_string());
    let way_out = format!("--to-revision {}", first - 1);
    for bad in [&good[..good.len() - 1], &fs::read(next)?] {
        fs::write(one, bad)?;
        restore(&with_key, &[&name, "its checksum does not match", &way_out])?;
    }
    fs::remove_file(one)?;
    restore(&with_key, &[&format!("the delta with revisions {first} to {last} is missing"), &way_out])?;
    expect(
        node,
        &format!("restore {} --confirm kube-etcd {with_key} {way_out} --dry-run", copy.display()),
        0,
        &["nothing was changed"],
    )?;
    fs::write(one, good)?;

    restore(&format!("{with_key} --to-revision {}", saved + 99), &["the deltas end at revision"])?;
    restore(&format!("{with_key} --to-revision 1"), &["no backup in", "reaches revision 1"])?;
    restore(&format!("{with_key} --to-time 2001-01-01T00:00:00Z"), &["no backup in", "backup list"])?;
    let (wrong, _) = age_key(lab, "wrong.txt")?.context("no key")?;
    restore(&format!("--identity {wrong}"), &["it is encrypted to another key"])?;
    restore(&format!("--identity {}", path_in(lab, "spec/cluster.json")), &["is no private key of age"])?;
    for time in ["2999-01-01T00:00:00Z", "2026-01-01T00:00:00", "yesterday"] {
        expect(node, &format!("backup extract --prefix / --to-time {time}"), 2, &["zone"])?;
    }
    // As Notepad saves it.
    fs::write(&wrong, format!("\u{feff}{}", fs::read_to_string(key)?.replace('\n', " \r\n")))?;
    expect(node, &format!("backup verify {} --identity {wrong}", copy.display()), 0, &["and its deltas"])?;

    let small = "mkdir small && mount -t tmpfs -o size=16k none small && TMPDIR=small exec \"$@\"";
    let mut full = Command::new("unshare");
    full.args(["--map-root-user", "--mount", "sh", "-c", small, "sh"])
        .arg(lab.warden_program())
        .current_dir(lab.dir());
    judge(
        full.args(["backup", "extract", "copy", "--prefix=/", "--identity", key]).output()?,
        1,
        &["make room"],
    )?;
    ensure!(pids(&[node])? == before && retired(node) == 0, "the member was stopped");
    Ok(())
}

/// The manual's own commands.
fn restores_with_stock_tools(lab: &Lab, node: &Node) -> Result<()> {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/backups.md"))?;
    let script =
        manual.split("```sh\n").find(|block| block.starts_with("age ")).and_then(|it| it.split("```").next());
    expect(node, &format!("backup save {}", path_in(lab, "backup.db.zst.age")), 0, &["saved"])?;
    let path = std::env::join_paths([lab.etcd.parent().context("no folder")?, "/usr/bin".as_ref()])?;
    output(
        Command::new("bash")
            .args(["-euo", "pipefail", "-c", script.context("no script")?])
            .env("PATH", path)
            .current_dir(lab.dir()),
    )?;
    judge(
        Command::new("grep")
            .args(["-q", "/cm/shop/a", "etcd-data/member/snap/db"])
            .current_dir(lab.dir())
            .output()?,
        0,
        &[],
    )?;
    expect(node, &format!("backup save {}", path_in(lab, "plain.db")), 0, &["is not encrypted"]).map(drop)
}

fn goes_on_after_a_gap(lab: &Lab, node: &Node, key: &str) -> Result<()> {
    let (folder, aside) = (lab.dir().join("backups"), lab.dir().join("aside"));
    // The destination is down, and nothing can take its place.
    await_saved(lab, node)?;
    node.kill()?;
    fs::rename(&folder, &aside).and_then(|()| fs::write(&folder, ""))?;
    node.start()?;
    put(lab, node, "/in/the/gap", "1")?;
    let lost = revision(lab, node)?;
    let status = await_words(node, &["continuous backup lacks the changes since", "Not a directory"])?;
    ensure!(status.maintenance.continuous_behind && status.maintenance.unsaved_seconds >= Some(5));
    put(lab, node, "/in/the/gap", "2")?;
    compact(lab, node)?;
    node.kill()?;
    fs::remove_file(&folder).and_then(|()| fs::rename(&aside, &folder))?;
    node.start()?;

    until("a new chain", || Ok(entries(&folder, "snapshot").len() == 2))?;
    put(lab, node, "/in/the/next", "3")?;
    await_saved(lab, node)?;
    expect(
        node,
        "backup list",
        0,
        &["REVISIONS", "later ones were compacted before they were saved", " to "],
    )?;
    let extract = format!("backup extract --identity {key} --prefix /in/");
    expect(
        node,
        &format!("{extract} --to-revision {lost}"),
        1,
        &["were compacted before they could be saved"],
    )?;
    expect(node, &extract, 0, &["/in/the/gap\n2\n/in/the/next\n3"])?;
    node.await_status("no warning", |status| status.warnings.is_empty()).map(drop)
}

#[test]
fn a_chain_gives_back_a_namespace_and_is_refused_if_any_part_is_wrong() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let Some((key, recipient)) = age_key(lab, "key.txt")? else { return Ok(()) };
        let backup = packed(continuous(&lab.dir().join("backups")), &recipient);
        drop(found(lab, &[node], 1, |spec| spec.backup = Some(backup))?);
        await_saved(lab, node)?;
        puts_a_namespace_back(lab, node, &key)?;
        refuses_bad_chains(lab, node, &key)?;
        restores_with_stock_tools(lab, node)?;
        goes_on_after_a_gap(lab, node, &key)
    })
}

#[test]
fn an_interrupted_extract_leaves_no_copy_of_the_secrets() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        // A snapshot that never ends.
        let (pipe, scratch) = (lab.dir().join("pipe.db"), lab.dir().join("scratch"));
        fs::create_dir(&scratch)?;
        output(Command::new("mkfifo").arg(&pipe))?;
        let mut extract = warden(lab, node, "backup extract pipe.db --prefix /");
        let mut child = extract.env("TMPDIR", &scratch).spawn()?;
        let mut feed = fs::File::options().write(true).open(&pipe)?;
        feed.write_all(&vec![0; 2 << 20])?;
        ensure!(scratch.read_dir()?.count() == 1, "it has no copy");
        signal(child.id(), Signal::SIGINT)?;
        ensure!(child.wait()?.code() == Some(1) && scratch.read_dir()?.count() == 0, "a copy is left");
        Ok(())
    })
}

#[test]
fn pruning_takes_the_deltas_that_no_kept_snapshot_needs() -> Result<()> {
    on_nodes("3.4", |lab, [node]| {
        let folder = lab.dir().join("backups");
        let every = |seconds| {
            Some(Backup {
                backup_interval_in_second: Some(seconds),
                max_backups: Some(2),
                ..continuous(&folder)
            })
        };
        let writer = found(lab, &[node], 1, |spec| spec.backup = every(2))?;
        node.await_status("five backups", |status| {
            status.maintenance.last_backup.as_ref().is_some_and(|it| it.serial >= 5)
        })?;
        lab.write_spec(|spec| (spec.size, spec.backup) = (1, every(3600)))?;
        writer.finish()?.check()?;
        until("the last pruning", || {
            await_saved(lab, node)?;
            let ([(oldest, ..), _], [(first, last, _), ..]) =
                (&entries(&folder, "snapshot")[..], &entries(&folder, "delta")[..])
            else {
                bail!("the folder has {:#?}", entries(&folder, ""))
            };
            Ok((*first..=*last).contains(&(oldest + 1)))
        })?;
        require_each_revision_once(&folder)
    })
}
