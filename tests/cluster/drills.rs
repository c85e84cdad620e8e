//! The backups that every node keeps unasked, and the drills that prove a backup.

use std::fs;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::harness::*;
use crate::support::chains::{await_saved, continuous, entries};

fn snapshots(folder: &Path) -> Vec<PathBuf> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> = files.filter(|path| path.to_string_lossy().contains("-auto.db")).collect();
    files.sort();
    files
}

/// Changes a value in a snapshot and mends its checksum, as a member with bad memory would have sent it.
fn falsify(snapshot: &Path, value: &[u8]) -> Result<()> {
    let mut bytes = fs::read(snapshot)?;
    bytes.truncate(bytes.len() - 32);
    while let Some(at) = bytes.windows(value.len()).position(|it| it == value) {
        bytes[at] ^= 1;
    }
    Ok(fs::write(snapshot, [&bytes, digest(&SHA256, &bytes).as_ref()].concat())?)
}

#[test]
fn with_no_word_of_backups_each_node_keeps_its_own_and_they_restore() -> Result<()> {
    on_nodes("3.6", |lab, all @ [first, second]| {
        drop(found(lab, &all, 2, |spec| spec.local_backups = Some(false))?);
        put(lab, first, "/kept", "a-value-to-find")?;
        expect(first, "status", 0, &["everything would be lost. No backup is known to be off the masters"])?;
        expect(first, "backup drill", 1, &["there is no backup yet"])?;
        lab.write_spec(|spec| (spec.size, spec.local_backups) = (2, Some(true)))?;
        let folder = |node: &Node| node.state_dir().join("snapshots");
        for node in all {
            node.await_status("its own backup", |status| status.maintenance.last_local_backup.is_some())?;
            expect(node, "backup list", 0, &["scheduled", &folder(node).display().to_string()])?;
            expect(
                node,
                "status",
                0,
                &["of writes would be lost. No backup is known to be off the masters"],
            )?;
        }
        expect(first, "backup drill", 0, &["passed: restored", "keys are as the cluster had them"])?;
        expect(first, "status", 0, &["Last drill", "passed"])?;

        put(lab, first, "/later", "1").and_then(|()| put(lab, first, "/later", "2"))?;
        compact(lab, first)?;
        expect(
            first,
            "backup drill",
            0,
            &["has compacted that revision", "keys that it has not changed since agree"],
        )?;
        falsify(&snapshots(&folder(first))[0], b"a-value-to-find")?;
        lacks(&expect(first, "backup drill", 1, &["failed", "the key /kept differs"])?, "value-to-find")?;
        until("a new backup", || Ok(snapshots(&folder(first)).len() == 2))?;
        first.kill()?;
        first.start()?;
        await_words(first, &["the last drill, on master-1, failed"])?;
        expect(first, "backup drill", 0, &["passed"])?;
        ensure!(!first.state_dir().join("drill").exists(), "the scratch data is left");

        power_off(&all)?;
        all.iter().try_for_each(|node| fs::remove_dir_all(node.state_dir().join("data/member")))?;
        start(&all)?;
        expect(
            second,
            &format!("restore {} --confirm kube-etcd", folder(second).display()),
            0,
            &["restored"],
        )?;
        ensure!(keys(lab, second, &["/kept", "/later"])? == ["/kept"], "it is not the backup's data");
        Ok(())
    })
}

#[test]
fn a_drill_says_what_it_proves_without_a_key_and_a_failed_one_begins_a_new_chain() -> Result<()> {
    on_nodes("3.5", |lab, all @ [node, spare]| {
        let Some((key, recipient)) = age_key(lab, "key.txt")? else { return Ok(()) };
        let folder = lab.dir().join("backups");
        let mut backup = Backup { max_backups: Some(1), ..packed(continuous(&folder), &recipient) };
        drop(found(lab, &all, 1, |spec| spec.backup = Some(backup.clone()))?);
        await_saved(lab, node)?;
        expect(node, &format!("backup save {}", folder.display()), 0, &["-manual.db.zst.age"])?;
        put(lab, node, "/in/a/delta", "1")?;
        await_saved(lab, node)?;
        expect(
            node,
            "backup drill",
            0,
            &["intact", "as they were written", "nothing shows that they can be decrypted"],
        )?;
        expect(
            node,
            &format!("backup drill --identity {key}"),
            0,
            &["passed", "keys are as the cluster had them"],
        )?;
        expect(spare, "backup drill", 1, &["this node has no healthy member"])?;

        let (.., delta) = entries(&folder, "delta").pop().context("no delta")?;
        fs::write(&delta, "rot")?;
        expect(
            node,
            "backup drill",
            1,
            &["failed", &delta.display().to_string(), "checksum does not match"],
        )?;
        await_words(spare, &["the last drill, on master-1, failed"])?;
        until("a new chain beside the old", || Ok(snapshots(&folder).len() == 2))?;

        fs::create_dir(lab.dir().join("secrets/age"))?;
        fs::copy(&key, lab.dir().join("secrets/age/identity"))?;
        (backup.encryption.identity_secret, backup.drill_interval_in_second) = (Some("age".into()), Some(2));
        lab.write_spec(|spec| (spec.size, spec.backup) = (1, Some(backup)))?;
        let has_passed =
            |status: &Status| status.maintenance.drills.iter().any(|it| it.restore_milliseconds.is_some());
        ensure!(spare.await_status("a drill on the schedule", has_passed)?.warnings.is_empty());
        lacks(&node.log(), "AGE-SECRET-KEY")
    })
}
