//! Who wrote the records, and each node's copy of the last that it believed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClusterId, ClusterState, Desired, KnownCluster, World};

/// Of the spec and the cluster state together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Authorship {
    #[default]
    Signed,
    /// No signature that this node can verify covers them. 0.1.0 writes none.
    Unsigned,
    Foreign(ClusterId),
    Damaged(String),
}

/// What the records are put back from, and what `status` goes by while no member answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordsCopy {
    pub cluster: ClusterId,
    /// Of their last change.
    pub revision: i64,
    pub time: jiff::Timestamp,
    pub desired: Desired,
    #[serde(rename = "ledger")]
    pub state: Arc<ClusterState>,
    /// Every warden of the cluster signs, so what is unsigned is no warden's.
    pub all_sign: bool,
}

/// What a warden tells its peers of its copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyStatus {
    /// Zero if it has none.
    pub revision: i64,
    pub all_sign: bool,
    /// At its last look the records stood in etcd, so it may be about to act on newer ones than its copy.
    pub is_live: bool,
}

impl RecordsCopy {
    /// After a rollback 0.1.0 keeps `known` up to date, and leaves the copy as it was.
    pub fn is_behind(&self, known: &KnownCluster) -> bool {
        let has_left = |id| known.members.iter().all(|member| member.id != id);
        self.desired.generation < known.desired.generation
            || self.state.rotation != known.rotation
            || self.state.assignments.keys().copied().any(has_left)
    }
}

impl World {
    pub fn records_copy(&self) -> Option<&RecordsCopy> {
        self.copy.as_deref().filter(|copy| Some(copy.cluster) == self.cluster_id())
    }

    /// The cluster state as a member has it, or else as this node last saw it.
    pub fn last_state(&self) -> Option<&ClusterState> {
        let seen = self.cluster_view.any().and_then(|view| view.records.as_ref().ok()?.state.as_deref());
        seen.or(self.records_copy().map(|copy| &*copy.state))
    }
}
