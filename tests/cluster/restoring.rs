//! `restore`: of a running cluster, on new hosts, from bad files, and cut short.

use std::fs;
use std::path::{Path, PathBuf};

use test_case::test_matrix;

use crate::harness::*;
use crate::support::api_server::{ApiServer, CONFIG_MAPS};

const CONFIRM: &str = "--confirm kube-etcd";

fn restore(snapshot: &Path, flags: &str) -> String {
    format!("restore {} {CONFIRM} {flags}", snapshot.display()).trim_end().into()
}

fn save_with_etcdctl(lab: &Lab, node: &Node, name: &str) -> Result<PathBuf> {
    etcdctl(lab, node, &format!("snapshot save {}", path_in(lab, name))).map(|_| lab.dir().join(name))
}

fn refuses_bad_snapshots(lab: &Lab, all: &[&Node], good: &Path) -> Result<()> {
    let (bytes, before, bad) = (fs::read(good)?, pids(all)?, lab.dir().join("bad.db"));
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;
    for (bytes, cause) in
        [(&[][..], "is empty"), (&bytes[..bytes.len() - 100], "truncated"), (&flipped, "damaged")]
    {
        fs::write(&bad, bytes)?;
        expect(all[0], &restore(&bad, ""), 1, &[cause, "fix:"])?;
    }
    // Only etcd's own tool can tell that this is no database.
    fs::write(&bad, [0x55; 40960])?;
    expect(all[0], &restore(&bad, "--skip-hash-check"), 1, &["nothing was restored", "failed"])?;
    expect(all[0], &restore(good, "--etcd-version 3.2.1"), 1, &["nothing was restored", "no etcd 3.2.1"])?;
    expect(all[0], &format!("restore {} --confirm etcd", good.display()), 1, &["this cluster is kube-etcd"])?;
    let says = ["loses every write", "master-3", "nothing was changed"];
    expect(all[0], &restore(good, "--dry-run"), 0, &says)?;
    ensure!(pids(all)? == before && all.iter().all(|node| retired(node) == 0), "live data was touched");
    Ok(())
}

#[test]
fn a_restore_replaces_a_running_cluster_and_the_node_that_was_off_rejoins() -> Result<()> {
    on_nodes("3.5", |lab, all @ [first, second, third]| {
        drop(found(lab, &all, 3, |_| {})?);
        // The records in the snapshot would hold up every change, and then shrink the cluster.
        third.command(&["drain"])?;
        first.command(&["pause"])?;
        first.command(&["scale", "1"])?;
        etcdctl(lab, first, "put kept yes")?;
        let snapshot = save_with_etcdctl(lab, first, "by-etcdctl.db")?;
        first.command(&["scale", "3"])?;
        first.command(&["resume"])?;
        third.command(&["undrain"])?;
        let old = first.await_ready(3)?;
        etcdctl(lab, first, "put lost yes")?;
        let reached = revision(lab, first)?;
        refuses_bad_snapshots(lab, &all, &snapshot)?;

        third.kill()?;
        expect(first, &restore(&snapshot, "--assume-down master-3"), 1, &["etcd is running on master-3"])?;
        power_off(&[third])?;
        expect(first, &restore(&snapshot, ""), 1, &["--assume-down master-3"])?;
        expect(first, &restore(&snapshot, "--assume-down master-3"), 0, &["restored", "epoch 1"])?;
        second.await_status("its new member", |status| status.quorum && member_on(status, second).is_ok())?;
        third.start()?;
        let new = await_epoch(&all, 1)?;
        ensure!(new.cluster_id != old.cluster_id && ids(&new).is_disjoint(&ids(&old)), "an ID was kept");
        ensure!(all.iter().all(|node| retired(node) == 1), "old data was not kept");
        ensure!(keys(lab, third, &["kept", "lost"])? == ["kept"], "it is not the snapshot's data");
        ensure!(revision(lab, third)? > reached, "the revision went back");
        let watch = etcdctl(lab, third, &format!("watch --rev {} kept", reached + 1));
        in_order(&format!("{watch:?}"), &["compacted"])?;
        expect(second, "history", 0, &["began epoch 1", "by-etcdctl.db"])?;

        // A restart restores nothing again, and a second restore begins above the first.
        etcdctl(lab, first, "put later yes")?;
        power_off(&all)?;
        start(&all)?;
        ensure!(ids(&first.await_ready(3)?) == ids(&new) && keys(lab, first, &["later"])?.len() == 1);
        let reached = revision(lab, first)?;
        expect(second, &restore(&snapshot, ""), 0, &["epoch 2"])?;
        ensure!(revision(lab, second)? > reached && keys(lab, second, &["kept", "later"])? == ["kept"]);
        Ok(())
    })
}

/// Each of two nodes is killed at its points in turn. `rolls_back` are those from before the data may move.
fn interrupted(lab: &Lab, all @ [first, _]: [&Node; 2], points: &[(usize, &str, bool)]) -> Result<()> {
    drop(found(lab, &all, 2, |_| {})?);
    let snapshot = save_with_etcdctl(lab, first, "snapshot.db")?;
    for &(victim, point, rolls_back) in points {
        let victim = all[victim];
        victim.kill()?;
        let fired = arm(lab, victim, point)?;
        victim.start()?;
        let before = victim.await_ready(2)?;
        etcdctl(lab, first, "put newer yes")?;
        let rollback = ["nothing was restored", "its warden was restarted"];
        let (code, says) = if rolls_back { (1, &rollback[..]) } else { (0, &["restored"][..]) };
        std::thread::scope(|scope| {
            let command = scope.spawn(|| expect(first, &restore(&snapshot, ""), code, says));
            until(point, || Ok(fired.exists() && victim.warden_pid().is_none()))?;
            victim.start()?;
            command.join().ok().context("the command's thread panicked")?
        })
        .context(point.to_owned())?;
        let after = await_epoch(&all, before.epoch + u32::from(!rolls_back))?;
        ensure!((ids(&after) == ids(&before)) == rolls_back, "{point}: the members are {:?}", after.members);
        ensure!(keys(lab, first, &["newer"])?.is_empty() != rolls_back, "{point}: it has the wrong data");
        until("the work to be cleared away", || Ok(!first.state_dir().join("data/rebuild").exists()))?;
    }
    Ok(())
}

#[test]
fn a_restore_survives_the_death_of_either_warden_at_every_step() -> Result<()> {
    let of_leader =
        ["after-draft", "after-save-fenced", "after-call-to-stop", "after-halt", "before-save-entering"]
            .map(|it| (0, it, true));
    let of_both =
        ["after-save-entering", "after-set-aside", "after-move-in", "after-enter"].map(|it| (0, it));
    let of_peer =
        ["after-save-fenced", "after-halt", "after-save-entering", "after-set-aside"].map(|it| (1, it));
    let resumed = of_both.into_iter().chain(of_peer).map(|(victim, point)| (victim, point, false));
    let points: Vec<_> = of_leader.into_iter().chain(resumed).collect();
    on_nodes("3.6", |lab, all| interrupted(lab, all, &points))
}

#[test]
fn a_restore_goes_back_to_the_etcd_from_before_an_upgrade() -> Result<()> {
    on_nodes("3.4", |lab, [node]| {
        add_flags(node, &["--etcd-dir", &crate::support::etcd_dir().display().to_string()]);
        drop(found(lab, &[node], 1, |_| {})?);
        etcdctl(lab, node, "put kept yes")?;
        let snapshot = lab.dir().join("of-3.4.db");
        node.command(&["backup", "save", &snapshot.display().to_string()])?;
        let runs = |minor| {
            let has_it = move |member: &MemberStatus| member.version.is_some_and(|it| it.minor == minor);
            move |status: &Status| status.ready && status.members.iter().all(has_it)
        };
        lab.write_spec(|spec| spec.version = "3.5".parse().ok())?;
        node.await_status("the upgrade", runs(5))?;

        // First as the spec file asks, and then by the flag, against the file.
        lab.write_spec(|_| {})?;
        await_words(node, &["not in force", "restore"])?;
        expect(node, &restore(&snapshot, ""), 0, &["restored"])?;
        lacks(&words(&node.await_status("the old version", runs(4))?), "not in force")?;
        expect(node, &restore(&snapshot, "--etcd-version 3.5"), 0, &["restored"])?;
        node.await_status("the version of the flag", runs(5))?;
        ensure!(keys(lab, node, &["kept"])?.len() == 1, "the data is gone");

        // However many restores follow, nothing else holds what the first one replaced.
        expect(node, &restore(&snapshot, ""), 0, &["epoch 3"])?;
        ensure!(retired(node) == 3, "the data of an earlier epoch was pruned");
        let before_upgrade = node.state_dir().join("upgrades/etcd-3.4.epoch-0.db");
        ensure!(before_upgrade.exists(), "the next upgrade would overwrite the first one's snapshot");
        Ok(())
    })
}

#[test]
fn a_snapshot_is_restored_only_if_its_live_data_fits_the_quota() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        drop(found(lab, &[node], 1, |_| {})?);
        add_ballast(lab, node, 15)?;
        let full = save_with_etcdctl(lab, node, "full.db")?;
        delete_ballast(lab, node)?;
        let hollow = save_with_etcdctl(lab, node, "hollow.db")?;
        reimage(node)?;
        let quota = variable("ETCD_QUOTA_BACKEND_BYTES", "8000000");
        drop(found(lab, &[node], 1, |spec| spec.pod.etcd_env.push(quota))?);

        let before = pids(&[node])?;
        let dry_run = node.try_command(&restore(&full, "--dry-run").split(' ').collect::<Vec<_>>())?;
        in_order(&String::from_utf8(dry_run.stderr)?, &["the snapshot takes", "the quota is 8 MB"])?;
        expect(node, &restore(&full, ""), 1, &["nothing was restored", "15 MB", "8 MB", "--quota"])?;
        ensure!(pids(&[node])? == before, "the member was stopped");
        for (snapshot, flags) in [(&hollow, "--wait"), (&full, "--wait --quota-backend-bytes 40000000")] {
            expect(node, &restore(snapshot, flags), 0, &["restored", "ready"])?;
            etcdctl(lab, node, "put room yes")?;
        }
        Ok(())
    })
}

#[test_matrix(["3.1", "3.2", "3.3", "3.4", "3.5", "3.6", "3.7"])]
fn a_restore_needs_no_program_but_etcd(version: &str) -> Result<()> {
    on_nodes(version, |lab, all @ [first, second]| {
        let gate = Gate::before(lab, first)?;
        drop(found(lab, &all, 2, |_| {})?);
        etcdctl(lab, first, "put kept yes")?;
        let snapshot = save_with_etcdctl(lab, first, "snapshot.db")?;
        etcdctl(lab, first, "put lost yes")?;
        let (old, reached) = (first.await_ready(2)?, revision(lab, first)?);
        expect(first, &restore(&snapshot, ""), 0, &["restored"])?;
        let is_founding = |line: &String| line.contains("--data-dir=draft") && line.contains("state=new");
        ensure!(gate.starts().iter().any(is_founding), "a tool was found");

        // From here on the members go by what their databases say.
        await_epoch(&all, 1)?;
        power_off(&all)?;
        start(&all)?;
        let new = await_epoch(&all, 1)?;
        ensure!(new.cluster_id != old.cluster_id && ids(&new).is_disjoint(&ids(&old)), "an ID was kept");
        ensure!(keys(lab, second, &["kept", "lost"])? == ["kept"], "it is not the snapshot's data");
        ensure!(revision(lab, second)? > reached, "the revision went back");
        Ok(())
    })
}

#[test]
fn a_change_on_another_node_while_a_restore_is_prepared_is_carried_over() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, spare]| {
        let gate = Gate::before(lab, first)?;
        drop(found(lab, &all, 1, |_| {})?);
        let snapshot = save_with_etcdctl(lab, first, "snapshot.db")?;
        gate.hold()?;
        std::thread::scope(|scope| {
            let command = scope.spawn(|| expect(first, &restore(&snapshot, ""), 0, &["restored"]));
            let is_drafting = || Ok(gate.starts().iter().any(|line| line.contains("--data-dir=draft")));
            let paused = until("the draft", is_drafting)
                .and_then(|()| until_ok("the pause", || spare.command(&["pause"])).map(drop));
            gate.release()?;
            command.join().ok().context("the command's thread panicked")?.and(paused)
        })?;
        let status = first.await_status("the new epoch", |status| status.epoch == 1 && status.quorum)?;
        ensure!(status.paused, "the pause is gone");
        Ok(())
    })
}

#[test]
fn a_new_host_restores_the_newest_backup_in_a_bucket() -> Result<()> {
    on_nodes("3.6", |lab, [node]| {
        let Some(server) = SeaweedFs::start(lab)? else { return Ok(()) };
        drop(found(lab, &[node], 1, |_| {})?);
        let run = |line: &str, code, parts: &[&str]| {
            judge(with_s3(warden(lab, node, line), &server.url).output()?, code, parts)
        };
        for key in ["older", "newer"] {
            etcdctl(lab, node, &format!("put {key} yes"))?;
            run("backup save s3://etcd/prod/", 0, &["saved"])?;
        }
        etcdctl(lab, node, "put lost yes")?;
        reimage(node)?;
        start(&[node])?;
        run(&format!("restore s3://etcd/none.db {CONFIRM}"), 1, &["NoSuchKey"])?;
        run(&format!("restore s3://etcd/prod {CONFIRM} --wait"), 0, &["restored", "epoch 1"])?;
        ensure!(keys(lab, node, &["older", "newer", "lost"])? == ["older", "newer"], "it is other data");
        Ok(())
    })
}

fn version_of_list(api: &ApiServer) -> Result<u64> {
    let response = api.request("GET", CONFIG_MAPS, "")?;
    let list: serde_json::Value =
        serde_json::from_str(response.split_once("\r\n\r\n").context("no body")?.1)?;
    Ok(list["metadata"]["resourceVersion"].as_str().context("no version")?.parse()?)
}

/// The worst day of a real kube-apiserver: every node of its etcd is destroyed.
#[test]
fn the_objects_are_back_on_new_hosts_and_an_old_watch_is_told_to_relist() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second, _]| {
        let Some(mut api) = ApiServer::beside(lab)? else { return Ok(()) };
        drop(found(lab, &all, 3, |_| {})?);
        api.watch_cache = true;
        api.restart(&all.map(|node| lab.client_url(node)), &lab.dir().join("secrets/etcd-client-tls"))?;
        let kept = (0..20).map(|_| api.create()).collect::<Result<Vec<_>>>()?;
        let backups = format!("{}/backups/", lab.dir().display());
        first.command(&["backup", "save", &backups])?;
        let lost = (0..20).map(|_| api.create()).collect::<Result<Vec<_>>>()?;
        let seen = version_of_list(&api)?;

        all.into_iter().try_for_each(reimage)?;
        start(&all)?;
        await_words(first, &["no cluster has been founded"])?;
        expect(second, &restore(backups.as_ref(), "--wait"), 0, &["verified", "restored", "ready"])?;
        await_epoch(&all, 1)?;

        // The API server has run throughout, with the lost objects in its cache.
        let watch = format!("{CONFIG_MAPS}?watch=true&timeoutSeconds=1&resourceVersion={seen}");
        until_ok("the old watch to be told to relist", || {
            in_order(&api.request("GET", &watch, "")?, &[r#""type":"ERROR""#, r#""code":410"#])
        })?;
        let cached =
            until_ok("a list", || api.request("GET", &format!("{CONFIG_MAPS}?resourceVersion=0"), ""))?;
        ensure!(kept.iter().all(|name| cached.contains(name)), "an object of the snapshot is missing");
        ensure!(!lost.iter().any(|name| cached.contains(name)), "the cache has an object that etcd has not");
        until_ok("a new object", || api.create())?;
        ensure!(version_of_list(&api)? > seen, "resource versions went back");
        Ok(())
    })
}
