//! Each node's copy of the last records that it trusted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClusterId, ClusterState, Desired, KnownCluster};

/// A node's own copy of the spec and the cluster state.
/// Lost records are put back from it, and `status` uses it while no member answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordsCopy {
    pub cluster: ClusterId,
    /// The etcd revision of their last change.
    pub revision: i64,
    pub time: jiff::Timestamp,
    pub desired: Desired,
    #[serde(rename = "ledger")]
    pub state: Arc<ClusterState>,
    /// Every warden of the cluster signs, so an unsigned record was not written by a warden.
    pub all_sign: bool,
}

/// What a warden tells its peers about its [`RecordsCopy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyStatus {
    /// The revision of the copy, or zero if it has none.
    pub revision: i64,
    pub all_sign: bool,
    /// It last observed the records in etcd, so it may be about to act on newer ones than its copy.
    pub is_live: bool,
}

impl RecordsCopy {
    /// Whether the copy is older than `known`.
    /// After a rollback, 0.1.0 keeps `known` up to date and leaves the copy as it was.
    pub fn is_behind(&self, known: &KnownCluster) -> bool {
        let has_left = |id| known.members.iter().all(|member| member.id != id);
        self.desired.generation < known.desired.generation
            || self.state.rotation != known.rotation
            || self.state.assignments.keys().copied().any(has_left)
    }
}
