//! Archives that are not what they should be. `tests/cluster/fetching.rs` has the downloads.

use std::os::unix::fs::MetadataExt;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::*;
use crate::spec::{ArchiveSource, archive_name, this_architecture};

const VERSION: Version = Version::new(3, 6, 17);
/// A program that leaves a mark when it is run.
const ETCD: &str = "#!/bin/sh\necho etcd Version: 3.6.17\n: > MARK";

struct Outcome {
    dir: tempfile::TempDir,
    result: Result<(), String>,
}

impl Outcome {
    fn fetched(&self) -> Vec<String> {
        let programs = fs::read_dir(self.dir.path().join("fetched/3.6.17")).into_iter().flatten().flatten();
        let mut programs: Vec<_> = programs
            .map(|it| format!("{} {:o}", it.file_name().display(), it.metadata().unwrap().mode() & 0o7777))
            .collect();
        programs.sort();
        programs
    }

    #[track_caller]
    fn is_refused(&self, why: &str) {
        assert!(self.result.as_ref().is_err_and(|error| error.contains(why)), "{:?}", self.result);
        assert_eq!(self.fetched(), [""; 0]);
        assert_eq!(fs::read_dir(self.dir.path().join("fetched").join(PARTIAL)).unwrap().count(), 0);
    }
}

/// Fetches an archive of these entries from a folder, against `pin` or else its true SHA-256.
async fn fetch_archive(entries: &[(&str, EntryType, &str)], pin: Option<&str>) -> Outcome {
    let dir = tempfile::tempdir().unwrap();
    let mut archive = tar::Builder::new(GzEncoder::new(vec![], Compression::fast()));
    for (path, kind, text) in entries {
        let text = text.replace("MARK", &dir.path().join("ran").display().to_string());
        let mut header = Header::new_gnu();
        header.set_entry_type(*kind);
        header.set_mode(0o6777);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    let bytes = archive.into_inner().unwrap().finish().unwrap();
    fs::write(dir.path().join(archive_name(VERSION, this_architecture())), &bytes).unwrap();
    let digest = ring::digest::digest(&ring::digest::SHA256, &bytes);
    let sha256 = pin.map_or(digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect(), String::from);
    let order = FetchOrder { version: VERSION, source: ArchiveSource::Folder(dir.path().into()), sha256 };
    Outcome { result: with_error_as_text(fetch(&order, &dir.path().join("fetched"))).await, dir }
}

#[tokio::test]
async fn only_the_programs_are_kept_and_only_their_owner_can_change_them() {
    let file = |path| (path, EntryType::Regular, ETCD);
    let link = ("r/etcdctl", EntryType::Symlink, "");
    let entries = [file("r/Documentation/etcd"), file("./r/etcd"), file("r/etcdutl"), file("r/README"), link];
    let outcome = fetch_archive(&entries, None).await;
    assert_eq!(outcome.result, Ok(()));
    assert_eq!(outcome.fetched(), ["etcd 755", "etcdutl 755"]);
    assert!(outcome.dir.path().join("ran").exists());
}

#[tokio::test]
async fn nothing_of_an_archive_with_another_hash_is_run() {
    let outcome = fetch_archive(&[("r/etcd", EntryType::Regular, ETCD)], Some(&"0".repeat(64))).await;
    outcome.is_refused("and the pinned one is 0000");
    assert!(!outcome.dir.path().join("ran").exists());
}

#[tokio::test]
async fn a_pinned_archive_must_hold_that_version_of_etcd() {
    let holding = async |kind, text: &str| fetch_archive(&[("r/etcd", kind, text)], None).await;
    holding(EntryType::Regular, &ETCD.replace("3.6.17", "3.6.16")).await.is_refused("holds etcd 3.6.16");
    holding(EntryType::Regular, "#!/bin/sh").await.is_refused("prints no etcd version");
    holding(EntryType::Symlink, "").await.is_refused("holds no etcd");
}

#[test]
fn a_file_that_is_too_large_or_no_plain_file_is_not_read() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(LARGEST_ARCHIVE + 1).unwrap();
    assert!(open_within(file.path(), LARGEST_ARCHIVE).is_err());
    assert!(open_within(Path::new("/dev/zero"), LARGEST_ARCHIVE).is_err());
}

#[test]
fn a_redirect_never_leaves_https() {
    let follow = |from: &str, to| download::redirected(&from.parse().unwrap(), to).map(String::from).ok();
    assert_eq!(follow("https://a.example/x/y", "../z?t=1").unwrap(), "https://a.example/z?t=1");
    assert!(follow("http://a.example/", "https://b.example/").is_some());
    assert_eq!(follow("https://a.example/", "http://b.example/"), None);
    assert_eq!(follow("http://a.example/", "file:///etc/hosts"), None);
}
