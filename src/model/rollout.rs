//! What a rollout is planned from, and what it leaves in the records.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fetching, Settings};
use crate::spec::Version;

/// The versions of etcd that a node can run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AvailableVersions {
    /// The binaries that are installed on the node.
    Programs(BTreeSet<Version>),
    /// The node runs images. Any may be available to pull, so each is tried once a spec calls for it.
    Images(Option<Tried>),
}

/// The result of trying the images that one generation of the spec calls for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tried {
    pub generation: u64,
    pub trouble: Option<String>,
}

/// A member's change of settings, tracked until it has been seen healthy on the new ones or on the old.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probation {
    pub generation: u64,
    /// The settings that are not in use: the old ones, or after a failure the new.
    pub other: Arc<Settings>,
    /// Why the member was put back on its old settings.
    pub failure: Option<String>,
}

/// A rollout that stopped because the member `name` failed on the new settings.
/// No member changes its settings while this generation of the spec is in force.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Halt {
    pub generation: u64,
    pub name: String,
    pub why: String,
}

/// Where the snapshot is that was taken before the cluster left a minor version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UpgradeSnapshotRecord {
    pub generation: u64,
    pub node: String,
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RolloutStatus {
    pub available_versions: Option<Arc<AvailableVersions>>,
    pub fetching: Option<Arc<Fetching>>,
    /// How the member last ended, if it keeps exiting on its present settings.
    pub failing: Option<String>,
    /// As `failing`, but also counting the exits that came after it had served for a while.
    pub relapsing: Option<String>,
    /// The member has been answering for a moment, so it did not merely start.
    pub is_steady: bool,
    /// The last failure to connect to the member. It is checked only during probation.
    pub failed_dial: Option<FailedDial>,
    /// The cluster's minor version, according to this member. It is asked for only during an upgrade.
    pub cluster_minor: Option<u32>,
    /// Members on 3.5 say that a downgrade is still enabled. They are asked only during a join.
    pub is_downgrade_left_enabled: bool,
    /// The member's log is known to hold no refused add of a learner. It is read only just before a restart.
    pub has_clean_log: bool,
    /// Like that, it is read only before a restart that it matters for.
    pub replay: Option<Replay>,
    pub snapshot: Option<(SnapshotOrder, SnapshotState)>,
}

/// Raft indexes in the log that a member's next start replays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Replay {
    /// No later than the snapshot that the replay begins at.
    pub snapshot: u64,
    /// No earlier than the last change of the members.
    pub last_change: u64,
    /// No earlier than the last entry that sets the cluster's version.
    pub last_version_set: u64,
}

/// A new connection to one of the member's ports that did not work.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FailedDial {
    pub why: String,
    /// How many connections in a row the member has broken off. One that is starting only ignores them.
    pub rejections: u32,
}

impl RolloutStatus {
    pub fn runs_pods(&self) -> bool {
        matches!(self.available_versions.as_deref(), Some(AvailableVersions::Images(_)))
    }
}

/// A request for the snapshot that precedes a change of minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SnapshotOrder {
    pub generation: u64,
    /// The minor version that the cluster is about to leave.
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SnapshotState {
    Streaming,
    Saved(String),
    Failed(String),
}
