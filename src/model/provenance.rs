//! Where a node's member and its data belong. It tells a clone from the node that it was copied from,
//! and a disk that is not mounted from one that is blank.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::MemberId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    pub member: Option<MemberId>,
    /// The name of the node that has that member.
    pub node: String,
    /// Where its data lies. It outlasts the member, so that the next does not land on the disk under a mount.
    pub volume: Option<Volume>,
    /// The same for `--wal-dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wal_volume: Option<Volume>,
}

/// Where the data directory lies. Devices and their IDs change with a new disk, and mount points differ
/// between a host and a container. The path within the file system changes only with what is mounted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub data_dir: PathBuf,
    /// Its path from the root of its file system, without the leading slash.
    pub within: PathBuf,
}

/// What the data directory is on at present.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mount {
    pub volume: Volume,
    /// A mount point on the way to it that `/etc/fstab` lists, and on which nothing is mounted.
    pub pending: Option<PathBuf>,
}

impl Mount {
    /// Why an empty data directory may be only what lies below a mount point.
    pub fn absence(&self, recorded: Option<&Volume>) -> Option<String> {
        let Volume { data_dir, within } = &self.volume;
        let dir = data_dir.display();
        match recorded.filter(|recorded| recorded.data_dir == *data_dir) {
            // The same place, or a further disk that has been mounted on the way to it.
            Some(recorded) if recorded.within.ends_with(within) => None,
            Some(_) => Some(format!("the file system that held {dir} is not mounted")),
            None => self.pending.as_ref().map(|point| {
                format!("{dir} belongs on {}, which is in /etc/fstab and is not mounted", point.display())
            }),
        }
    }
}
