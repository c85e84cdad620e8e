//! What a node remembers of its cluster and of the last records that it trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ClusterId, ClusterState, Desired, Entry, Epoch, Exclusions, MemberId, Node, Rotation, Site,
    TransportChange,
};
use crate::spec::Version;

/// What a node remembers of its cluster, for when no member answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownCluster {
    pub id: ClusterId,
    pub desired: Desired,
    pub members: Vec<Arc<Entry>>,
    pub boot_members: BTreeSet<MemberId>,
    /// The addresses of the other nodes, any of which may hold a member by the next observation.
    pub sites: Vec<Site>,
    /// The names of those nodes, by client URL.
    #[serde(default)]
    pub nodes: BTreeMap<String, String>,
    #[serde(default)]
    pub epoch: Arc<Epoch>,
    /// The change of CA in progress. A new epoch continues it, since the nodes keep their certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<TransportChange>,
    /// A new epoch keeps these too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exclusions: Exclusions,
    /// Whether the cluster state has `learners`. It keeps out a release that would drop `--max-learners`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_max_learners: bool,
    /// The oldest version of etcd that a member ran, for when none answers.
    #[serde(default)]
    pub version: Option<Version>,
    /// The members whose data differs from a majority's, for `recover`, which has no cluster state to read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outvoted: BTreeSet<MemberId>,
}

impl KnownCluster {
    pub fn new(id: ClusterId, desired: Desired) -> Self {
        Self {
            id,
            desired,
            members: vec![],
            boot_members: BTreeSet::new(),
            sites: vec![],
            nodes: BTreeMap::new(),
            epoch: Arc::default(),
            rotation: None,
            transport: None,
            exclusions: Exclusions::new(),
            needs_max_learners: false,
            version: None,
            outvoted: BTreeSet::new(),
        }
    }

    /// Whether the member is known to have run as a voter. The founder knows no list until it has had quorum.
    pub fn has_voter(&self, id: MemberId) -> bool {
        self.members.is_empty() || self.members.iter().any(|entry| entry.id == id && entry.has_voted())
    }

    fn family(&self) -> impl Iterator<Item = &ClusterId> {
        self.epoch.ancestors.iter().chain(&self.epoch.sources).chain([&self.id])
    }

    /// Whether the two are epochs of one cluster.
    pub fn is_kin(&self, other: &Self) -> bool {
        let shares_history = self.family().any(|id| other.family().any(|theirs| theirs == id));
        shares_history || self.epoch.descends_from(other) || other.epoch.descends_from(self)
    }
}

impl Epoch {
    pub fn descends_from(&self, known: &KnownCluster) -> bool {
        self.ancestors.contains(&known.id) || self.overrides.contains(&known.epoch.id)
    }

    /// Whether `node`, which belongs to `known`, is to give that cluster up for this one.
    pub fn supersedes(&self, known: &KnownCluster, node: &Node) -> bool {
        let was_named = self.absent.contains(&node.name) || self.absent.contains(&node.site.host);
        self.descends_from(known) || (was_named && self.sources.contains(&known.id))
    }
}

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
    /// Whether the copy is older than `known`, which is all that 0.1.0 keeps up to date after a rollback.
    pub fn is_behind(&self, known: &KnownCluster) -> bool {
        let has_left = |id| known.members.iter().all(|member| member.id != id);
        self.desired.generation < known.desired.generation
            || self.state.rotation != known.rotation
            || self.state.assignments.keys().copied().any(has_left)
    }
}
