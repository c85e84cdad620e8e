//! What a warden knows of its node's own backups, of continuous backup and of drills.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ClusterId, Job, MemberId};
use crate::spec::{Backup, Version};

/// The jobs beside the scheduled backup, and what they have left.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BackupJobs {
    /// Taking or pruning the node's own backups.
    pub local: Job<Result<(), String>>,
    /// `None` if their folder cannot be read.
    pub on_disk: Option<LocalBackups>,
    /// For how long this node's member has been a healthy voter without a break.
    pub healthy_for: Option<Duration>,

    pub stream: Job<Result<(), String>>,
    /// The order that the stream last began with, until it is told to stop.
    pub stream_order: Option<StreamOrder>,
    pub progress: StreamProgress,

    pub drill: Job<()>,
    pub last_drill: Option<DrillRecord>,
}

/// The node's own backups, and the disk that they are on. The sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocalBackups {
    /// The newest of this cluster.
    pub newest: Option<LocalBackup>,
    pub held: u64,
    pub free: u64,
    pub disk: u64,
    pub shares_disk_with_etcd: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LocalBackup {
    pub serial: u64,
    pub time: Timestamp,
    pub revision: i64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StreamOrder {
    pub cluster: String,
    pub cluster_id: ClusterId,
    /// The member to watch.
    pub source: MemberId,
    pub backup: Backup,
}

/// How far continuous backup has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StreamProgress {
    /// The last revision at the destination, or 0 until that is known.
    pub saved: i64,
    pub unsaved_since: Option<Timestamp>,
    /// The deltas follow no snapshot, until there is one of this revision or a later.
    pub needs_snapshot_from: Option<i64>,
    /// The first failure since a delta was saved.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DrillOrder {
    /// The section whose destination is tried. `None` for the node's own backups.
    pub backup: Option<Backup>,
    pub cluster_id: ClusterId,
    /// The member to compare with, and its version.
    pub member: MemberId,
    pub version: Version,
    /// The free bytes that it takes, on the disk and in memory.
    pub needs: u64,
    pub needs_memory: u64,
    /// The newest backup's serial number.
    pub after: u64,
    /// What the drills before it have found.
    pub spared: Spared,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrillRecord {
    #[serde(rename = "clusterID")]
    pub cluster_id: ClusterId,
    pub node: String,
    pub time: Timestamp,
    /// The destination as the spec gave it. `None` for the node's own backups.
    pub destination: Option<String>,
    pub result: Verdict,
    /// What it has proved and what not, or why it failed.
    pub message: String,
    /// The time from the first byte read until the restored etcd served.
    pub restore_milliseconds: Option<u64>,
    /// The newest backup's serial number when it began.
    pub after: u64,
    pub spared: Spared,
}

/// The backups that the drills so far save from being pruned, by their serial numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spared {
    /// The last that a drill has restored.
    pub proven: Option<u64>,
    /// While the drills fail, those from before they began to. Any of them may be the last good one.
    pub up_to: Option<u64>,
}

impl Spared {
    pub fn includes(self, serial: u64) -> bool {
        self.proven == Some(serial) || Some(serial) <= self.up_to
    }

    /// The same after one more drill, which began when `newest` was the newest backup.
    pub fn after(self, result: Verdict, newest: u64) -> Self {
        match result {
            Verdict::Passed => Self { proven: Some(newest), up_to: None },
            Verdict::Intact => Self { up_to: None, ..self },
            Verdict::Failed => Self { up_to: self.up_to.or(Some(newest)), ..self },
            Verdict::Skipped => self,
        }
    }
}

/// A drill's result. It travels as text, so that a later release may add one.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
)]
#[serde(into = "&'static str", from = "String")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// The backup was restored, and agrees with the cluster.
    Passed,
    /// The files are as they were written, and there is no key to look inside.
    Intact,
    Failed,
    /// It could not be run, which says nothing about the backup.
    #[default]
    Skipped,
}

/// What a warden tells the others of its backups. It changes only when something goes wrong or right again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupReport {
    /// It saves deltas that follow a snapshot.
    pub streams: bool,
    /// Since when changes are unsaved, once that is too long.
    pub behind_since: Option<Timestamp>,
    pub failure: Option<String>,
    /// Its last drill of the spec's destination.
    pub drill: Option<DrillRecord>,
}

impl From<String> for Verdict {
    fn from(text: String) -> Self {
        [Self::Passed, Self::Intact, Self::Failed]
            .into_iter()
            .find(|it| it.to_string() == text)
            .unwrap_or_default()
    }
}

impl Verdict {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Passed | Self::Intact)
    }
}
