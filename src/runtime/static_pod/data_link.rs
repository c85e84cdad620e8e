//! The link through which a pod's etcd reaches its data.
//!
//! Rewriting a manifest restarts the pod, so a new member keeps the flags that let it join from nothing.
//! Sealing points the link at the same directory by way of the write-ahead log. The running process notices
//! nothing; one that finds the log gone finds no data directory, and cannot make one on a read-only mount.
//! One that finds the log's folder empty deletes it to put a new one in its place, which breaks the link too.
//!
//! With a log that is apart from the data, the link leads to the folder that has both mounts, by way of both.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::manifest::Launch;
use super::template::{DATA_MOUNT, MOUNTS};
use crate::fs::{folder_of, replace_link, unless_absent};

/// A directory with a link for each launch, named by the pod's UID.
pub struct DataLinks(PathBuf);

impl DataLinks {
    pub fn durable(state_dir: &Path) -> Self {
        Self(state_dir.join("gates"))
    }

    /// The links of one-off launches, in `/run`, so that a manifest left by a power cut finds no data.
    pub fn until_reboot() -> Self {
        Self("/run/etcd-warden/gates".into())
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    /// Points the link straight at the data directory, so that etcd can start on an empty one.
    pub fn open(&self, launch: &Launch) -> Result<()> {
        self.point(&launch.uid, Path::new(if launch.wal.is_some() { MOUNTS } else { DATA_MOUNT }))
    }

    /// Points the link by way of the WAL directory, so that it resolves only while that exists.
    pub fn seal(&self, launch: &Launch) -> Result<()> {
        let data = Path::new(DATA_MOUNT);
        let target = launch.wal.as_ref().map_or_else(|| through_wal_dir(data), |log| through_both(data, log));
        self.point(&launch.uid, &target)
    }

    fn point(&self, uid: &str, target: &Path) -> Result<()> {
        let point = || {
            fs::create_dir_all(&self.0)?;
            fs::set_permissions(&self.0, Permissions::from_mode(0o755))?;
            replace_link(&self.0.join(uid), target)
        };
        point().with_context(|| format!("cannot write to {}", self.0.display()))
    }

    pub fn close_all_but(&self, kept: Option<&str>) -> Result<()> {
        let close = |data_link: io::Result<fs::DirEntry>| match data_link? {
            data_link if data_link.file_name().to_str() == kept => Ok(()),
            data_link => fs::remove_file(data_link.path()),
        };
        unless_absent(fs::read_dir(&self.0).and_then(|mut data_links| data_links.try_for_each(close)))
            .with_context(|| format!("cannot clear {}", self.0.display()))
    }
}

fn through_wal_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("member/wal/../..")
}

/// The folder above `data_dir`, by way of the database's folder and of `log`, which is in that folder too.
fn through_both(data_dir: &Path, log: &Path) -> PathBuf {
    let down = log.strip_prefix(folder_of(data_dir)).unwrap_or(log);
    let up: PathBuf = down.iter().map(|_| "..").collect();
    data_dir.join("member/snap/../../..").join(down).join(up)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_link_leads_to_the_data_only_while_there_is_a_log() {
        let dir = tempfile::tempdir().unwrap();
        let (data_links, data) =
            (DataLinks::durable(dir.path()), dir.path().canonicalize().unwrap().join("data"));
        fs::create_dir_all(data.join("member/wal")).unwrap();
        data_links.point("uid", &through_wal_dir(&data)).unwrap();
        let data_link = data_links.dir().join("uid");
        assert_eq!(data_link.canonicalize().unwrap(), data);
        fs::remove_dir(data.join("member/wal")).unwrap();
        assert!(fs::create_dir_all(data_link.join("member/wal")).is_err());
    }

    #[test]
    fn with_the_log_apart_it_leads_there_only_while_there_are_both_halves() {
        let dir = tempfile::tempdir().unwrap();
        let (data_links, mounts) =
            (DataLinks::durable(dir.path()), dir.path().canonicalize().unwrap().join("lib"));
        let halves = [mounts.join("etcd/member/snap"), mounts.join("etcd-wal/log-1")];
        data_links.point("uid", &through_both(&mounts.join("etcd"), &halves[1])).unwrap();
        for lost in &halves {
            halves.iter().for_each(|half| fs::create_dir_all(half).unwrap());
            assert_eq!(data_links.dir().join("uid").canonicalize().unwrap(), mounts);
            fs::remove_dir(lost).unwrap();
            assert!(fs::create_dir_all(data_links.dir().join("uid/etcd-wal/log-1")).is_err());
        }
    }
}
