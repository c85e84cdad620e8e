//! Backups: on a schedule, by hand, to S3, and all that can go wrong on the way.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::harness::*;

fn every(seconds: u64, most: usize, destination: impl AsRef<Path>) -> Backup {
    let (backup_interval_in_second, max_backups) = (Some(seconds), Some(most));
    let destination = destination.as_ref().display().to_string();
    Backup { destination, backup_interval_in_second, max_backups, ..Backup::default() }
}

fn files(dir: &Path) -> Vec<String> {
    let entries = dir.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}

fn count(names: &[String], ending: &str) -> usize {
    names.iter().filter(|name| name.ends_with(ending)).count()
}

fn serial(status: &Status) -> u64 {
    status.maintenance.last_backup.as_ref().map_or(0, |last| last.serial)
}

fn await_backups(node: &Node, more: u64) -> Result<Status> {
    let so_far = serial(&node.status()?);
    node.await_status("more backups", |status| {
        serial(status) >= so_far + more && !status.maintenance.backup_failing
    })
}

/// Five at once must be five backups.
fn save_together(lab: &Lab, node: &Node, folder: &str) -> Result<()> {
    let mut save = warden(lab, node, &format!("backup save {folder}"));
    save.stdout(Stdio::piped()).stderr(Stdio::piped());
    for save in (0..5).map(|_| save.spawn()).collect::<Vec<_>>() {
        judge(save?.wait_with_output()?, 0, &["saved"])?;
    }
    let listing = judge(warden(lab, node, &format!("backup list {folder}")).output()?, 0, &[])?;
    ensure!(listing.matches("-manual.db").count() == 5, "{listing}");
    Ok(())
}

#[test]
fn the_schedule_outlives_its_coordinator_and_prunes_only_its_own() -> Result<()> {
    on_nodes::<3>("3.5", |lab, all| {
        let folder = lab.dir().join("back ups.d");
        fs::create_dir(&folder)?;
        fs::write(folder.join("kube-etcd-000000-mine.db"), "not ours")?;
        let writer = found(lab, &all, 3, |spec| spec.backup = Some(every(1, 3, &folder)))?;
        let before = await_backups(all[0], 4)?;
        expect(all[1], "backup save", 0, &["saved", "-manual.db", "from kube-etcd-"])?;

        let coordinator = lab.node_named(before.coordinator.as_deref().context("no coordinator")?)?;
        let witness = all.into_iter().find(|node| node.name != coordinator.name).context("no other node")?;
        let follower = before.members.iter().find(|member| !member.leader).context("no follower")?;
        witness.command(&["member", "move-leader", &follower.name])?;
        coordinator.kill()?;
        let last = await_backups(witness, 6)?.maintenance.last_backup.context("no backup")?;
        ensure!(last.node != coordinator.name && last.serial >= 10, "{last:?}");

        lab.write_spec(|spec| (spec.size, spec.backup) = (3, Some(every(3600, 3, &folder))))?;
        until("the last backup to end", || {
            let (status, names) = (witness.status()?, files(&folder));
            ensure!(count(&names, "-auto.db") == 3 && count(&names, "-manual.db") == 1, "{names:?}");
            ensure!(names.len() == 5, "{names:?}");
            Ok(status.generation > before.generation
                && names[4].contains(&format!("-{:06}-", serial(&status))))
        })?;
        expect(witness, "backup list", 0, &["SERIAL", "manual", "scheduled"])?;
        expect(witness, "status", 0, &["Last backup"])?;
        let newest = folder.join(&files(&folder)[4]);
        expect(witness, "backup verify", 0, &["verified", &newest.display().to_string()])?;
        let mut restore = Command::new(lab.etcd.with_file_name("etcdutl"));
        restore.args(["snapshot", "restore"]).arg(newest).arg("--data-dir").arg(lab.dir().join("restored"));
        judge(restore.output()?, 0, &["restored snapshot"])?;
        writer.finish()?.check()
    })
}

#[test]
fn a_clock_that_is_an_hour_ahead_prunes_no_backup() -> Result<()> {
    on_nodes("3.1", |lab, [node]| {
        let Some(ahead) = wrong_clock(&lab.dir().join("clock"), "+1h")? else { return Ok(()) };
        let folder = lab.dir().join("backups");
        let writer = found(lab, &[node], 1, |spec| spec.backup = Some(every(1800, 1, &folder)))?;
        until("the first backup", || Ok(node.command(&["history"])?.contains("backed up to")))?;
        let first = files(&folder);
        node.kill()?;
        node.setup().env.extend(ahead);
        node.start()?;
        node.await_status("the early backup", |status| serial(status) == 2)?;
        ensure!(files(&folder).len() == 2 && files(&folder)[..1] == first, "{:?}", files(&folder));
        writer.finish()?.check()
    })
}

/// Freezes a `backup save` in the middle of its stream, does the harm, and returns how it ended.
fn save_despite(lab: &Lab, node: &Node, harm: impl Fn(u32) -> Result<()>) -> Result<std::process::Output> {
    let folder = lab.dir().join("cut");
    for _ in 0..10 {
        let mut save =
            warden(lab, node, "backup save cut/").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let draft =
            || folder.join(files(&folder).into_iter().find(|name| name.ends_with(".part"))?).metadata().ok();
        while draft().is_none_or(|draft| draft.len() == 0) && save.try_wait()?.is_none() {
            std::thread::yield_now();
        }
        signal(save.id(), Signal::SIGSTOP).ok();
        let is_early = draft().is_some_and(|draft| draft.len() < 10 * MEGABYTE as u64);
        if is_early {
            harm(save.id())?;
        }
        signal(save.id(), Signal::SIGCONT).ok();
        let output = save.wait_with_output()?;
        if is_early {
            ensure!(files(&folder).is_empty(), "{:?} is left", files(&folder));
            return Ok(output);
        }
        fs::remove_dir_all(&folder)?;
    }
    bail!("every save ended before it could be caught")
}

#[test]
fn a_bad_snapshot_a_full_disk_and_a_cut_stream_publish_nothing() -> Result<()> {
    on_cluster("3.6", |lab, [node], _| {
        let run = |line: &str, code, parts: &[&str]| judge(warden(lab, node, line).output()?, code, parts);
        run("backup save", 2, &["no backup.destination"])?;
        run("backup save s3:/typo", 2, &["s3://BUCKET/PREFIX"])?;
        run("backup save good.db", 0, &["saved"])?;
        run("backup save spec/cluster.json", 1, &["is not a snapshot, so it is left alone"])?;
        let good = fs::read(lab.dir().join("good.db"))?;
        let mut flipped = good.clone();
        flipped[good.len() / 2] ^= 1;
        for (bytes, why) in
            [(&good[..0], "is empty"), (&good[..good.len() - 32], "truncated"), (&flipped, "does not match")]
        {
            fs::write(lab.dir().join("bad.db"), bytes)?;
            run("backup verify bad.db", 1, &["bad.db", why])?;
        }
        run("backup verify spec/cluster.json", 1, &["not an etcd snapshot"])?;

        add_ballast(lab, node, 40)?;
        let run_script = |shell: &mut Command, script: &str| {
            shell.args(["-c", script]).arg(lab.warden_program()).current_dir(lab.dir());
            shell.env("ETCD_WARDEN_STATE_DIR", node.state_dir()).output()
        };
        let small =
            "mkdir small && mount -t tmpfs -o size=8m none small && \"$0\" backup save small; ls -A small";
        let output = run_script(Command::new("unshare").args(["--map-root-user", "--mount", "sh"]), small)?;
        ensure!(output.stdout.is_empty(), "{output:?}");
        judge(output, 0, &["nothing was saved", "free, and the snapshot needs", "make room"])?;
        // A disk that fills only once the stream has begun.
        let capped = "trap '' XFSZ; ulimit -f 4096; exec \"$0\" backup save good.db";
        judge(run_script(&mut Command::new("sh"), capped)?, 1, &["nothing was saved", "cannot write to"])?;
        ensure!(fs::read(lab.dir().join("good.db"))? == good, "the earlier backup has changed");
        ensure!(count(&files(lab.dir()), ".part") == 0, "a draft is left");

        judge(save_despite(lab, node, |save| signal(save, Signal::SIGINT))?, 1, &["interrupted"])?;
        judge(save_despite(lab, node, |_| node.kill_member())?, 1, &["nothing was saved", "broke off"])
    })
}

/// How many snapshots the member has sent to their end.
fn snapshots_sent(lab: &Lab, node: &Node) -> Result<String> {
    let mut curl = Command::new("curl");
    curl.current_dir(lab.dir().join("secrets/etcd-client-tls")).args(["-sS", "--noproxy", "*"]);
    curl.args(["--cacert", "etcd-client-ca.crt", "--cert", "etcd-client.crt", "--key", "etcd-client.key"]);
    let metrics = judge(curl.arg(format!("{}/metrics", lab.client_url(node))).output()?, 0, &[])?;
    let sent = r#"grpc_server_handled_total{grpc_code="OK",grpc_method="Snapshot""#;
    Ok(metrics.lines().find(|line| line.starts_with(sent)).unwrap_or_default().into())
}

#[test]
fn no_destination_loses_a_backup_or_holds_etcds_stream() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let endpoint = mock_s3()?;
        drop(found(lab, &[node], 1, |_| {})?);
        let save_to =
            |bucket| with_s3(warden(lab, node, &format!("backup save s3://{bucket}/prod/")), &endpoint);
        save_together(lab, node, "together/")?;
        judge(save_to("locked").output()?, 0, &["saved s3://locked/"])?;
        judge(save_to("plain").output()?, 0, &["saved s3://plain/"])?;

        // More than an upload and the sockets on its way hold.
        add_ballast(lab, node, 48)?;
        let (before, mut save) = (snapshots_sent(lab, node)?, save_to("stalled").spawn()?);
        let sent = until("the end of etcd's stream", || Ok(snapshots_sent(lab, node)? != before));
        save.kill()?;
        save.wait()?;
        sent
    })
}

#[test]
fn a_rehearsal_shares_the_folder_and_is_never_taken_for_production() -> Result<()> {
    on_nodes("3.6", |lab, [production, rehearsal, new_host]| {
        let folder = lab.dir().join("backups");
        drop(found(lab, &[production], 1, |spec| spec.backup = Some(every(3600, 1, &folder)))?);
        production.await_status("the first backup", |status| serial(status) > 0)?;
        etcdctl(lab, production, "put real yes")?;
        expect(production, "backup save", 0, &["-000002-"])?;
        let restore = format!("restore {} --confirm kube-etcd --wait", folder.display());

        start(&[rehearsal, new_host])?;
        expect(rehearsal, &restore, 0, &["-000002-", "restored"])?;
        rehearsal.await_status("the rehearsal's backup", |status| serial(status) > 0)?;
        etcdctl(lab, rehearsal, "put rehearsal yes")?;
        expect(rehearsal, "backup save", 0, &["saved"])?;

        expect(production, &restore, 0, &["-000002-", "restored", "passed over"])?;
        ensure!(keys(lab, production, &["real", "rehearsal"])? == ["real"], "it has the rehearsal's data");
        let after = production.await_status("a backup of the new epoch", |status| serial(status) > 0)?;
        let refusal = expect(new_host, &restore, 1, &["more than one cluster", "fix: name"])?;
        ensure!(
            refusal.matches(".db").count() == 2,
            "only production's newest and the rehearsal's: {refusal}"
        );
        ensure!(refusal.contains(&format!("-{}-", serial(&after))), "{refusal}");
        ensure!(count(&files(&folder), "-auto.db") == 3, "a cluster pruned another's: {:?}", files(&folder));
        Ok(())
    })
}

#[test]
fn a_packed_snapshot_is_restored_and_serials_go_on_from_there() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        drop(found(lab, &[node], 1, |spec| spec.backup = Some(every(3600, 1, lab.dir().join("last.db"))))?);
        let before = serial(&node.await_status("the first backup", |status| serial(status) > 0)?);
        let first = fs::read(lab.dir().join("last.db"))?;
        etcdctl(lab, node, "put kept yes")?;
        let packed = lab.dir().join("snapshot.db");
        node.command(&["backup", "save", &packed.display().to_string()])?;
        etcdctl(lab, node, "put lost yes")?;
        judge(Command::new("gzip").arg(&packed).output()?, 0, &[])?;
        expect(node, &format!("restore {}.gz --confirm kube-etcd", packed.display()), 0, &["restored"])?;
        ensure!(keys(lab, node, &["kept", "lost"])? == ["kept"], "it is not the snapshot's data");

        let after = node.await_status("the next backup", |status| status.epoch == 1 && serial(status) > 0)?;
        ensure!(serial(&after) > before, "the serial went from {before} to {}", serial(&after));
        let kept = files(lab.dir()).into_iter().find(|name| name.starts_with("last.db.before-"));
        ensure!(fs::read(lab.dir().join(kept.context("the old cluster's only backup is gone")?))? == first);
        Ok(())
    })
}

#[test]
fn backups_go_to_s3_and_its_death_is_reported() -> Result<()> {
    on_nodes("3.5", |lab, [node]| {
        let Some(server) = SeaweedFs::start(lab)? else { return Ok(()) };
        let secret = lab.dir().join("secrets/etcd-backup-s3");
        let mut backup = every(2, 2, "s3://etcd/prod");
        backup.s3.aws_secret = Some("etcd-backup-s3".into());
        backup.s3.endpoint = Some(server.tls_url.clone());
        let writer = found(lab, &[node], 1, |spec| spec.backup = Some(backup))?;
        await_words(node, &["scheduled backup failed", "no credentials for S3"])?;
        fs::create_dir(&secret)?;
        fs::write(secret.join("AWS_SECRET_ACCESS_KEY"), format!("{SECRET_KEY}\r\n"))?;
        fs::write(secret.join("AWS_ACCESS_KEY_ID"), format!("{KEY_ID}\n"))?;
        await_words(node, &["certificate", "ca.crt"])?;
        // Three parts.
        add_ballast(lab, node, 11)?;
        fs::copy(lab.dir().join("secrets/etcd-server-tls/server-ca.crt"), secret.join("ca.crt"))?;
        await_backups(node, 3)?;
        until_ok("two backups beside the notes", || {
            let keys = server.keys()?;
            ensure!(count(&keys, "-auto.db") == 2 && count(&keys, "notes.txt") == 1, "{keys:?}");
            ensure!(keys.len() == 3, "{keys:?}");
            Ok(())
        })?;
        expect(node, "backup save s3://etcd/one.db", 0, &["saved s3://etcd/one.db", " MB"])?;
        expect(node, "backup list", 0, &["s3://etcd/prod/kube-etcd-"])?;

        // As on a fresh host: no warden, and only the variables.
        let fresh = |line: &str, secret_key: &str, code, parts: &[&str]| {
            let mut command = warden(lab, lab.node(2), line);
            command.env("AWS_ENDPOINT_URL", &server.url);
            if !secret_key.is_empty() {
                command.env("AWS_ACCESS_KEY_ID", format!("{KEY_ID}\n"));
                command.env("AWS_SECRET_ACCESS_KEY", secret_key);
            }
            judge(command.output()?, code, parts)
        };
        fresh("backup verify s3://etcd/prod", SECRET_KEY, 0, &["verified s3://etcd/prod/kube-etcd-"])?;
        fresh("backup verify s3://etcd/one.db", "", 1, &["no credentials for S3"])?;
        let refusal = ["SignatureDoesNotMatch", "check the credentials"];
        lacks(&fresh("backup list s3://etcd", "wrong-key", 1, &refusal)?, "wrong-key")?;
        fresh("backup verify s3://etcd/none.db", SECRET_KEY, 1, &["NoSuchKey"])?;
        fresh("backup verify s3://etcd/prod/notes.txt", SECRET_KEY, 1, &["truncated"])?;
        fs::write(lab.dir().join("fetched.db"), server.curl(&[], "/one.db")?)?;
        fresh("backup verify fetched.db", "", 0, &["verified"])?;
        server.curl(&["-T", &path_in(lab, "fetched.db")], "/plain")?;
        fresh("backup verify s3://etcd/plain", SECRET_KEY, 0, &["verified s3://etcd/plain:"])?;

        save_together(lab, node, "s3://etcd/together/")?;
        expect(node, "backup save s3://etcd/prod/notes.txt", 1, &["is not a snapshot, so it is left alone"])?;
        judge(Command::new("gzip").arg("-1").arg(lab.dir().join("fetched.db")).output()?, 0, &[])?;
        server.curl(&["-T", &path_in(lab, "fetched.db.gz")], "/one.db.gz")?;
        fresh("backup verify s3://etcd/one.db.gz", SECRET_KEY, 0, &["verified", " MB"])?;

        drop(server);
        expect(node, "backup save", 1, &["the bucket etcd", "refused", "that the server is up"])?;
        ensure!(await_words(node, &["scheduled backup failed", "refused"])?.ready, "it is not ready");
        lacks(&node.log(), SECRET_KEY)?;
        writer.finish()?.check()
    })
}
