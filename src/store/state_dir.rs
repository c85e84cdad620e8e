//! A node's state directory, held by one warden at a time.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::envelope::{self, Unreadable};
use super::write_atomically;
use crate::plan::Memory;

const MEMORY: &str = "state.json";

pub struct StateDir {
    path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let cannot_use = || {
            format!("cannot use {} as the state directory (choose another with --state-dir)", path.display())
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(cannot_use)?;
        // On the directory itself, so that deleting files cannot let a second warden in.
        let lock = File::open(path).with_context(cannot_use)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.canonicalize().with_context(cannot_use)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another warden is running on {}\n  fix: stop it first, or use another --state-dir",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_use),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn load_memory(&self) -> Result<Memory> {
        Self::peek_memory(&self.path)
    }

    pub fn peek_memory(dir: &Path) -> Result<Memory> {
        Ok(Self::peek(dir, MEMORY)?.unwrap_or_default())
    }

    pub fn save_memory(&self, memory: &Memory) -> Result<()> {
        self.save(MEMORY, memory)
    }

    /// `None` only if there is no such file.
    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Self::peek(&self.path, name)
    }

    /// Takes no lock, as each file is replaced whole.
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
            Err(damaged) => bail!(
                "cannot use {}: {damaged}\n  fix: move the file away and start the warden with --join; it will find its member's data again",
                path.display()
            ),
        }
    }

    pub fn save(&self, name: &str, record: &impl Serialize) -> Result<()> {
        let path = self.path.join(name);
        write_atomically(&path, &envelope::seal(record)?, 0o600)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    /// As format 1 was first written. Every later release must open it.
    const FORMAT_1: &[u8] = include_bytes!("../../tests/fixtures/format-1/state.json");

    fn load(bytes: &[u8]) -> Result<Memory> {
        let dir = tempfile::tempdir()?;
        fs::write(dir.path().join(MEMORY), bytes)?;
        StateDir::lock(dir.path())?.load_memory()
    }

    #[test]
    fn format_1_opens_whole() {
        let memory = load(FORMAT_1).unwrap();
        assert_eq!(memory.member.as_ref().unwrap().name, "kube-etcd-0000");
        assert_eq!(memory.cluster.as_ref().unwrap().desired.name, "kube-etcd");
        assert_eq!(load(&envelope::seal(&memory).unwrap()).unwrap(), memory);
    }

    #[test]
    fn a_link_to_nowhere_is_not_a_new_node() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("unmounted/state.json", dir.path().join(MEMORY)).unwrap();
        assert!(StateDir::lock(dir.path()).unwrap().load_memory().is_err());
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
        fn a_newer_format_is_named_whatever_its_shape(format in 2..u32::MAX) {
            let error = load(format!(r#"{{"format":{format},"shape":[]}}"#).as_bytes()).unwrap_err().to_string();
            prop_assert!(error.contains(&format!("format {format}")) && error.contains("newer etcd-warden"), "{error}");
        }
    }
}
