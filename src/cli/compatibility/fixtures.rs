//! Tests that everything 0.1.0 stored can be read in full, and would be written back as it was.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format_1;
use crate::adopt::{self, installed_certificates};
use crate::agent::start::{Flags, Stored, is_migrating};
use crate::backup::{self, Access, BackupStore};
use crate::block_on::block_on;
use crate::cli::manual::{files_below, in_backticks, read, table};
use crate::kube::{self, Cache, CacheFile};
use crate::model::*;
use crate::pki::{self, InitOptions, TlsSet};
use crate::spec::{Location, SecretNames};
use crate::store::{Event, envelope};

fn open<T: DeserializeOwned>(path: &Path) -> T {
    envelope::open(read(path).as_bytes()).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn json(path: &Path) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}

/// Reads a stored record, and returns the envelope that this release would write back.
fn rewritten<T: Serialize + DeserializeOwned>(path: &Path) -> Value {
    serde_json::from_slice(&envelope::seal(&open::<T>(path)).unwrap()).unwrap()
}

#[test]
fn each_record_opens_with_nothing_dropped_and_is_written_back_in_format_1() {
    let is_record = |path: &PathBuf| {
        let is_in =
            |folder| path.strip_prefix(format_1("")).unwrap().iter().nth(1).is_some_and(|it| it == folder);
        path.extension().is_some_and(|kind| kind == "json") && (is_in("state") || is_in("etcd"))
    };
    let records: Vec<_> = files_below(&format_1("")).into_iter().filter(is_record).collect();
    assert!(!records.is_empty());
    for path in records {
        let (stored, is_registration) = (json(&path), path.parent().unwrap().ends_with("nodes"));
        let again = match path.file_stem().unwrap().to_str().unwrap() {
            _ if is_registration => {
                let mut again = rewritten::<Registration>(&path);
                let release = again["record"].as_object_mut().unwrap().remove("release");
                assert_eq!(release.unwrap(), serde_json::json!({"version": "0.1.0", "formats": [1]}));
                again
            }
            "spec" => rewritten::<Desired>(&path),
            "ledger" => rewritten::<ClusterState>(&path),
            "coordinator" => rewritten::<Coordinator>(&path),
            "history" => rewritten::<Vec<Event>>(&path),
            "state" => rewritten::<NodeState>(&path),
            "flags" | "adopted" => rewritten::<Flags>(&path),
            "transfer" => rewritten::<adopt::Record>(&path),
            "released" => rewritten::<Vec<String>>(&path),
            "kube" => serde_json::to_value(CacheFile::deserialize(&stored).unwrap()).unwrap(),
            other => panic!("no test opens {other}"),
        };
        for part in ["format", "record", "target", "cache"] {
            assert_eq!(again[part], stored[part], "{}", path.display());
        }
    }
}

#[test]
fn each_moment_reads_as_what_was_under_way() {
    let node_state = |moment: &str| Stored::read(&format_1(moment).join("state")).unwrap().node_state;
    let state = |moment: &str| open::<ClusterState>(&format_1(moment).join("etcd/live/ledger.json"));

    let joiner = node_state("join").member.unwrap();
    assert_eq!(joiner.lifecycle, Lifecycle::Unborn);
    assert_eq!(state("join").join().unwrap().stage, JoinStage::CatchingUp(joiner.id));
    assert!(node_state("drained").drained && state("drained").slot.unwrap().purpose == Purpose::Drain);
    assert!(state("drained").upgrade_snapshots.contains_key(&5));
    assert!(state("drained").maintenance.last_backup.is_some());
    assert_eq!(node_state("ca-change").reload, Some(Reload::InTurn));
    assert_eq!(state("ca-change").rotation.unwrap().stage, Stage::TrustBoth);
    let fenced = node_state("recovery-fenced").recovery;
    assert!(matches!(fenced.part, Some(RecoveryPhase::Leading { .. })) && fenced.fences.len() == 1);
    assert!(matches!(node_state("recovery-entering").recovery.part, Some(RecoveryPhase::Entering(_))));
    assert!(state("recovered").epoch.ancestors.contains(&node_state("drained").cluster.unwrap().id));
    assert!(is_migrating(&format_1("adoption/state")) && state("adoption").slot.is_some());
    assert!(state("adopted").assignments.contains_key(&node_state("adopted").member.unwrap().id));
    assert_eq!(node_state("released"), NodeState::default());

    let (target, state_dir) = ("kube-system/kube-etcd".parse().unwrap(), format_1("kubernetes/state"));
    let cache = Cache::load(&kube::Options {
        target,
        node: "master-1".into(),
        state_dir,
        allow_founding: false,
        creates_resource: false,
    });
    assert!(cache.resource.is_some() && cache.node.is_some());
}

#[test]
fn each_record_and_file_that_the_manual_lists_has_a_fixture() {
    let rows = table("docs/stored-state.md", "where");
    let places: Vec<_> = rows.iter().flat_map(|(cell, _)| in_backticks(cell)).collect();
    let files = files_below(&format_1(""));
    let listed: String =
        files.iter().filter(|path| path.ends_with("files.txt")).map(|path| read(path)).collect();
    assert!(!places.is_empty());
    for place in places {
        let is_there = match place.strip_prefix("/etcd-warden/") {
            Some(key) => {
                files.iter().any(|it| it.ends_with(format!("etcd/{}.json", key.replace("NAME", "master-1"))))
            }
            None => listed.split_whitespace().any(|word| word == place.trim_start_matches("STATE/")),
        };
        assert!(is_there, "{place} has no fixture");
    }
}

/// The fixtures hold no private keys, so new certificates are put at the paths that `files.txt` lists.
#[test]
fn certificates_are_found_where_they_were_left() {
    let (dir, names) = (tempfile::tempdir().unwrap(), SecretNames::conventional());
    let (out, state) = (dir.path().join("made"), dir.path().join("state"));
    let (hosts, validity) = (vec!["127.0.0.11".into()], std::time::Duration::from_hours(24));
    pki::init(&InitOptions { out: out.clone(), hosts, names: names.clone(), validity }).unwrap();
    let set = TlsSet::load(&out, &names).unwrap();
    let file_at = |path: &str| set.files().into_iter().find(|(name, _)| Path::new(path).ends_with(name));
    for line in read(&format_1("kubernetes/files.txt")).lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["d", _, path] => fs::create_dir_all(state.join(path)).unwrap(),
            ["l", _, path, target] => std::os::unix::fs::symlink(target, state.join(path)).unwrap(),
            ["f", _, path] if let Some((_, pem)) = file_at(path) => fs::write(state.join(path), pem).unwrap(),
            _ => {}
        }
    }
    assert!(installed_certificates(&state) == Some(set.clone()));
    assert!(TlsSet::load(&kube::secrets_folder(&state), &names).unwrap() == set);
}

#[test]
fn each_snapshot_verifies_and_the_backups_are_listed_as_they_were() {
    let (dir, access) = (tempfile::tempdir().unwrap(), Access::from_env());
    let at = |path: &Path| Location::Path(path.display().to_string());
    let as_stored =
        |value: Value| value.to_string().replace(dir.path().to_str().unwrap(), "/var/lib/backups");
    let saved = json(&format_1("backup/save.json"));

    let mut digests = vec![];
    let files = files_below(&format_1(""));
    for packed in files.iter().filter(|path| path.extension().is_some_and(|it| it == "gz")) {
        let path = dir.path().join(packed.file_stem().unwrap());
        fs::write(&path, Command::new("gzip").arg("-dc").arg(packed).output().unwrap().stdout).unwrap();
        let backup_store = BackupStore::open(&at(&path), &access).unwrap();
        let verified = block_on(backup::verify(&backup_store, &Default::default()));
        digests.push(verified.unwrap().snapshot.sha256);
    }
    assert!(digests.len() == 3 && digests.iter().any(|digest| saved["sha256"] == *digest), "{digests:?}");
    let listed = block_on(BackupStore::open(&at(dir.path()), &access).unwrap().list()).unwrap();
    assert_eq!(as_stored(serde_json::json!(listed)), json(&format_1("backup/list.json")).to_string());
}
