//! The data, backups and keys that a host still has when it is retired.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Options;
use crate::backup::OwnBackups;
use crate::etcd::WalDir;
use crate::fs::{if_present, unless_absent};
use crate::pki::Authority;
use crate::spec::{IDENTITY_KEY, Location, Spec};

const DATA: &str = "data set aside";
const BACKUPS: &str = "backups";
const KEYS: &str = "keys";
/// What a warden leaves in its state directory. The records have the spec's variables.
const IN_STATE_DIR: [(&str, &[&str]); 3] = [
    (BACKUPS, &["upgrades", "compaction", "drill"]),
    (KEYS, &["tls", "client", "backup-credentials", "restore-credentials"]),
    ("records and logs", &["records.json", "kube.json", "etcd.log", "etcd.log.1"]),
];
const IN_DATA_DIR: [(&str, &[&str]); 3] = [
    (DATA, &["retired", "rebuild", "founding"]),
    (BACKUPS, &["compaction", "incoming"]),
    (KEYS, &["fixtures"]),
];

/// Where a node keeps its files.
#[derive(Clone, Debug, Default)]
pub struct Places {
    pub state_dir: PathBuf,
    data_dir: PathBuf,
    wal_dir: Option<PathBuf>,
    secrets_dir: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Holding {
    pub what: String,
    pub path: PathBuf,
    pub bytes: u64,
    /// Why `--wipe` leaves it, if it does.
    pub kept_because: Option<String>,
}

impl Places {
    pub fn of(options: &Options, state_dir: &Path) -> Self {
        let Options { data_dir, wal_dir, secrets_dir, .. } = options.clone();
        Self { state_dir: state_dir.into(), data_dir, wal_dir, secrets_dir }
    }

    /// Where the spec file and secrets belong: under `/etc` for the package's units, else in the state directory.
    pub fn config_dir(state_dir: &Path) -> PathBuf {
        match state_dir.strip_prefix("/var/lib").ok().and_then(Path::to_str) {
            Some(name) if name == "etcd-warden" || name.starts_with("etcd-warden@") => {
                Path::new("/etc").join(name)
            }
            _ => state_dir.into(),
        }
    }

    /// All that is there, with the folder that is the cluster's backup `destination`.
    pub fn holdings(&self, destination: Option<&Path>) -> Vec<Holding> {
        let below = |dir: &Path, table: [(&'static str, &'static [&str]); 3]| {
            let paths =
                table.into_iter().flat_map(|(what, names)| names.iter().map(move |name| (what, name)));
            paths.map(|(what, name)| (what, dir.join(name), None)).collect::<Vec<_>>()
        };
        let is_in_use = self.data_dir.join("member").exists().then_some("a member may be using it");
        let mut found = vec![("a member's data", self.data_dir.join("member"), is_in_use)];
        found.extend(below(&self.data_dir, IN_DATA_DIR));
        let logs = self.wal_dir.iter().flat_map(|root| WalDir::paths_in(root).unwrap_or_default());
        found.extend(logs.map(|path| (DATA, path, is_in_use)));
        found.push((BACKUPS, OwnBackups::in_state_dir(&self.state_dir).path(), None));
        found.extend(below(&self.state_dir, IN_STATE_DIR));
        found.extend(self.secrets());
        let real = destination.and_then(|it| it.canonicalize().ok());
        let overlaps = |path: &Path| {
            let both = real.as_ref().zip(path.canonicalize().ok());
            both.is_some_and(|(destination, path)| destination.starts_with(&path))
        };
        if let Some(destination) = destination.filter(|_| !found.iter().any(|(_, path, _)| overlaps(path))) {
            found.push((BACKUPS, destination.into(), None));
        }
        let holding = |(what, path, kept): (&str, PathBuf, Option<&str>)| {
            let kept =
                kept.or(overlaps(&path).then_some("it has the cluster's destination, which may be shared"));
            let bytes = Some(size_of(&path)).filter(|bytes| *bytes > 0)?;
            Some(Holding { what: what.into(), path, bytes, kept_because: kept.map(Into::into) })
        };
        found.into_iter().filter_map(holding).collect()
    }

    /// Only the warden's own folder is known to serve no other node or program. A CA may have no other copy.
    fn secrets(&self) -> Vec<(&'static str, PathBuf, Option<&'static str>)> {
        let real = self.secrets_dir.canonicalize().unwrap_or_default();
        let own = [Self::config_dir(&self.state_dir), self.state_dir.clone()];
        if !own.iter().flat_map(|dir| dir.canonicalize()).any(|dir| real == dir.join("secrets")) {
            return vec![(
                KEYS,
                self.secrets_dir.clone(),
                Some("it is not the warden's own folder, and may be shared"),
            )];
        }
        let folders =
            fs::read_dir(&self.secrets_dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let holding = |path: PathBuf| {
            let kept = if !path.is_dir() {
                Some("it is in no secret, so the warden did not put it there")
            } else if Authority::may_be_in(&path) || path.join(IDENTITY_KEY).exists() {
                Some("it has the key of a CA or of the backups, perhaps the only copy")
            } else {
                None
            };
            (KEYS, path, kept)
        };
        folders.map(holding).collect()
    }
}

/// The spec's backup destination, if that is a folder.
pub fn destination_folder(spec: &Spec) -> Option<PathBuf> {
    if let Location::Path(path) = spec.backup.as_ref()?.location().ok()? { Some(path.into()) } else { None }
}

impl Holding {
    pub fn is_keys(&self) -> bool {
        self.what == KEYS
    }

    /// A link goes, and what it leads to stays.
    pub fn delete(&self) -> io::Result<()> {
        match if_present(self.path.symlink_metadata())? {
            Some(found) if found.is_dir() => fs::remove_dir_all(&self.path),
            _ => unless_absent(fs::remove_file(&self.path)),
        }
    }
}

/// The bytes in the files below `path`. Only `path` itself may be a link.
fn size_of(path: &Path) -> u64 {
    let Ok(entries) = fs::read_dir(path) else { return path.metadata().map_or(0, |file| file.len()) };
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => size_of(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    entries.flatten().map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wipe_leaves_a_members_data_a_ca_and_all_that_is_not_the_wardens() -> io::Result<()> {
        let temp = tempfile::tempdir()?;
        let at = |path: &str| temp.path().join(path);
        let gone = [
            "data/retired/1-a/db",
            "data/incoming/db",
            "state/snapshots/a.db",
            "state/tls/1/key",
            "state/secrets/peer/peer.key",
        ];
        let kept = [
            "data/member/db",
            "data/notes",
            "state/secrets/ca/ca.key",
            "state/secrets/cfssl/ca-key.pem",
            "state/secrets/ca.key",
            "state/upgrades/destination/a.db",
            "kubeadm/server.key",
            "state/journal.jsonl",
        ];
        for path in gone.iter().chain(&kept).map(|path| at(path)) {
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, "x")?;
        }
        std::os::unix::fs::symlink(at("kubeadm"), at("state/secrets/etcd"))?;
        for secrets_dir in [at("state/secrets"), at("kubeadm")] {
            let places = Places { state_dir: at("state"), data_dir: at("data"), wal_dir: None, secrets_dir };
            places
                .holdings(Some(&at("state/upgrades/destination")))
                .iter()
                .filter(|it| it.kept_because.is_none())
                .try_for_each(Holding::delete)?;
        }
        assert_eq!((gone.map(|it| at(it).exists()), kept.map(|it| at(it).exists())), ([false; 5], [true; 8]));
        Ok(())
    }
}
