//! The backups that a node keeps of its own member, in its state directory.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::contents::Contents;
use super::folder::Folder;
use super::local::Directory;
use super::retention::local_surplus;
use crate::etcd::mvcc::Backend;
use crate::model::{ClusterId, LocalBackup};
use crate::spec::Location;

pub struct OwnBackups(Directory);

impl OwnBackups {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self(Directory(state_dir.join("snapshots")))
    }

    pub fn path(&self) -> PathBuf {
        self.0.0.clone()
    }

    pub fn location(&self) -> Location {
        Location::Path(self.0.locate(""))
    }

    async fn contents(&self) -> Result<Contents> {
        Ok(Contents::of(&self.0, &self.0.list().await?))
    }

    /// The bytes that they take, and the newest of this cluster.
    pub async fn survey(&self, cluster: ClusterId) -> Result<(u64, Option<LocalBackup>)> {
        let mut backups = self.contents().await?.backups;
        backups.retain(|it| it.name.scheduled);
        let newest = backups.iter().rfind(|it| it.name.cluster_id == cluster).and_then(|it| {
            let revision = Backend::open(it.location.as_ref()).and_then(|it| it.revision()).ok()?;
            Some(LocalBackup { serial: it.name.serial, time: it.name.time, revision, size: it.size })
        });
        Ok((backups.iter().map(|it| it.size).sum(), newest))
    }

    /// Deletes those that are not to be kept, and more until the rest takes no more than `room`.
    pub async fn prune(&self, cluster: ClusterId, room: u64) -> Result<()> {
        self.0.sweep();
        for old in local_surplus(&self.contents().await?.backups, cluster, room) {
            self.0.delete(&old.name.to_string()).await?;
        }
        Ok(())
    }
}
