//! A node's state directory, held by one warden at a time.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope::{self, Unreadable};
use crate::fs::{create_private_dir, if_present, remove_durably, write_atomically};
use crate::model::{NodeState, TooNew};
use crate::problem::Problem;

pub const NODE_STATE: &str = "state.json";
pub const RECORDS_COPY: &str = "records.json";
const PROVENANCE: &str = "provenance.json";

/// A state directory, locked for as long as this value lives.
pub struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let cannot_use = || {
            format!("cannot use {} as the state directory (choose another with --state-dir)", path.display())
        };
        create_private_dir(path).with_context(cannot_use)?;
        // On the directory itself, so that deleting files cannot let a second warden in.
        let lock = File::open(path).with_context(cannot_use)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().with_context(cannot_use)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!(Problem::new(
                format!("another warden is running on {}", path.display()),
                "stop it first, or use another --state-dir"
            )),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_use),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn load_node_state(&self) -> Result<NodeState> {
        Self::peek_node_state(&self.path)
    }

    pub fn peek_node_state(dir: &Path) -> Result<NodeState> {
        // One that is damaged is learned again, and must not keep the member from starting.
        let provenance = Self::peek(dir, PROVENANCE).ok().flatten().map(Arc::new);
        Ok(NodeState { provenance, ..Self::peek(dir, NODE_STATE)?.unwrap_or_default() })
    }

    pub fn save_node_state(&self, node_state: &NodeState) -> Result<()> {
        self.save_provenance(node_state)?;
        self.save(NODE_STATE, node_state)
    }

    /// Saves the provenance in its own file, which leaves `state.json` in a format that every release reads.
    pub fn save_provenance(&self, node_state: &NodeState) -> Result<()> {
        match node_state.provenance.as_deref() {
            wanted if self.load(PROVENANCE).is_ok_and(|stored| stored.as_ref() == wanted) => Ok(()),
            Some(provenance) => self.save(PROVENANCE, provenance),
            None => remove_durably(&self.path.join(PROVENANCE)).map(drop),
        }
    }

    /// Reads the record in the file `name`. `None` only if there is no such file.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Self::peek(&self.path, name)
    }

    /// As [`Self::load`], without the lock. That is safe because each file is replaced whole.
    pub fn peek<T: DeserializeOwned>(dir: &Path, name: &str) -> Result<Option<T>> {
        let path = dir.join(name);
        let bytes = match fs::read(&path) {
            // A link to a volume that is not mounted is not an absent file.
            Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        match envelope::open(&bytes) {
            Ok(record) => Ok(Some(record)),
            Err(newer @ Unreadable::Newer(_)) => bail!("cannot use {}: {newer}", path.display()),
            Err(damaged) => bail!(Problem::new(
                format!("cannot use {}: {damaged}", path.display()),
                "move the file away and start the warden with --join; it will find its member's data again"
            )),
        }
    }

    /// Reads a file even if its format is too new. `None` if this release can make nothing of it.
    pub fn peek_any_format<T: DeserializeOwned>(dir: &Path, name: &str) -> Option<T> {
        envelope::open_any_format(&fs::read(dir.join(name)).ok()?).ok()
    }

    /// The first file in a format that this release does not read, even if it is of an unknown kind.
    pub fn too_new(dir: &Path) -> Option<TooNew> {
        let files = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let records: BTreeSet<_> = files
            .filter(|path| path.extension().is_some_and(|kind| kind == "json") && path.is_file())
            .collect();
        records.into_iter().find_map(|path| {
            let format = envelope::too_new(&fs::read(&path).ok()?)?;
            Some(TooNew { record: path.display().to_string(), format })
        })
    }

    /// Writes a record atomically. It keeps the file's unknown fields, and replaces none that is too new.
    pub fn save<T: Serialize + DeserializeOwned>(&self, name: &str, record: &T) -> Result<()> {
        let path = self.path.join(name);
        let write = || {
            let stored = if_present(fs::read(&path))?.unwrap_or_default();
            anyhow::Ok(write_atomically(&path, &envelope::reseal(&stored, record)?, 0o600)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// A state file as format 1 was first written. Every later release must open it.
    const FORMAT_1: &[u8] = include_bytes!("../../tests/fixtures/format-1/state.json");

    fn load(bytes: &[u8]) -> Result<NodeState> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join(NODE_STATE), bytes)?;
        StateDir::lock(dir.path())?.load_node_state()
    }

    #[test]
    fn format_1_opens_whole() {
        let node_state = load(FORMAT_1).unwrap();
        assert_eq!(node_state.member.as_ref().unwrap().name, "kube-etcd-0000");
        assert_eq!(node_state.cluster.as_ref().unwrap().desired.name, "kube-etcd");
        assert_eq!(load(&envelope::seal(&node_state).unwrap()).unwrap(), node_state);
    }

    #[test]
    fn a_changed_format_is_damage_and_not_a_newer_release() {
        for format in [2, 3, 9] {
            let bytes = String::from_utf8_lossy(FORMAT_1).replacen(":1,", &format!(":{format},"), 1);
            assert!(load(bytes.as_bytes()).unwrap_err().to_string().contains("it is damaged"));
            assert_eq!(envelope::too_new(bytes.as_bytes()), None);
        }
    }

    #[test]
    fn the_provenance_is_kept_beside_the_state_and_its_damage_stops_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let state = StateDir::lock(dir.path()).unwrap();
        let node_state = load(FORMAT_1).unwrap().last_run_as(Some("master-1".into()));
        assert_eq!(node_state.former_name("copy"), Some("master-1"));
        for _ in 0..2 {
            state.save_node_state(&node_state).unwrap();
            assert_eq!(state.load_node_state().unwrap(), node_state);
            assert!(fs::read_to_string(dir.path().join(NODE_STATE)).unwrap().starts_with(r#"{"format":1,"#));
            fs::write(dir.path().join(PROVENANCE), "{").unwrap();
            assert_eq!(state.load_node_state().unwrap(), load(FORMAT_1).unwrap());
        }
    }

    #[test]
    fn the_provenance_opens_as_it_was_first_written() {
        let first = serde_json::json!({"member": "a1", "node": "master-1",
            "volume": {"dataDir": "/mnt/disk/etcd", "within": "etcd"}});
        let opened: crate::model::Provenance = serde_json::from_value(first.clone()).unwrap();
        assert_eq!(serde_json::to_value(opened).unwrap(), first);
    }

    #[test]
    fn a_link_to_nowhere_is_not_a_new_node() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("unmounted/state.json", dir.path().join(NODE_STATE)).unwrap();
        assert!(StateDir::lock(dir.path()).unwrap().load_node_state().is_err());
    }

    proptest! {
        #[test]
        fn a_truncated_file_is_an_error(cut: Index) {
            let error = load(&FORMAT_1[..cut.index(FORMAT_1.trim_ascii_end().len())]).unwrap_err().to_string();
            prop_assert!(error.contains("state.json: it is damaged") && error.contains("fix:"), "{error}");
        }

        #[test]
        fn a_changed_byte_is_an_error(at: Index, flip in 1..=255_u8) {
            let mut bytes = FORMAT_1.trim_ascii_end().to_vec();
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert!(load(&bytes).unwrap_err().to_string().contains("state.json"));
        }

        #[test]
        fn arbitrary_bytes_are_an_error(bytes: Vec<u8>) {
            prop_assert!(load(&bytes).is_err());
        }

        #[test]
        fn a_newer_format_is_named_whatever_its_shape(format in crate::model::Format::NEWEST.0 + 1..u32::MAX) {
            let error = load(format!(r#"{{"format":{format},"shape":[]}}"#).as_bytes()).unwrap_err().to_string();
            prop_assert!(error.contains(&format!("format {format}")) && error.contains("newer etcd-warden"), "{error}");
        }
    }
}
