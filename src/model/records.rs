//! What the wardens share through etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    AvailableVersions, BackupReport, ClusterId, ClusterState, FetchReport, Format, GatewayReport, MemberId,
    Release, RunId, Settings, Site, TlsReport,
};
use crate::spec::{Spec, Taint};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

/// The wardens' keys in etcd, as one read found them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Records {
    pub desired: Option<Desired>,
    pub state: Option<Arc<ClusterState>>,
    pub nodes: Vec<Arc<Registration>>,
    pub coordinator: Option<Coordinator>,
    pub authorship: Authorship,
    /// The nodes whose registrations bear no signature that this node can verify.
    pub unsigned: BTreeSet<String>,
    /// The spec and the cluster state in etcd are not trusted, and are not the ones in this struct.
    pub is_set_aside: bool,
    /// The newest format among the records.
    pub format: Format,
    /// The revisions that were read. A commit succeeds only if they are unchanged.
    pub revisions: Revisions,
}

/// Who wrote the spec and the cluster state, which are signed together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Authorship {
    /// A warden of this cluster.
    #[default]
    Signed,
    /// No signature that this node can verify covers them. 0.1.0 writes none.
    Unsigned,
    /// They belong to another cluster.
    Foreign(ClusterId),
    Damaged(String),
}

/// The modification revision of each key, or zero if it is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Revisions {
    pub desired: i64,
    pub state: i64,
    pub coordinator: i64,
}

impl Revisions {
    pub fn latest(self) -> i64 {
        self.desired.max(self.state)
    }
}

/// The live spec: the one copy that is in force for the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Desired {
    pub name: String,
    pub generation: u64,
    pub spec: Arc<Spec>,
    /// The last edition of the Kubernetes resource that was taken in.
    pub edition: Option<Edition>,
}

/// One version of the Kubernetes resource.
/// Creation orders before generation, so that a cached copy of a deleted resource never beats its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Edition {
    /// The epoch in the resource's status. A restore takes the resource back to an earlier generation.
    #[serde(default)]
    pub epoch: u32,
    pub created: jiff::Timestamp,
    pub generation: i64,
}

/// The warden that is elected to decide on membership changes. The record lapses with its lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Coordinator {
    pub node: String,
    pub run: RunId,
}

/// A host that runs a warden, with what the placement rules need to know of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub site: Site,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Somebody is about to take this node down.
    pub cordoned: bool,
}

impl Node {
    pub fn zone(&self) -> Option<&String> {
        ZONE_LABELS.iter().find_map(|label| self.labels.get(*label))
    }
}

/// What a live warden says of its node. It lapses with the warden's lease.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    pub node: Arc<Node>,
    pub run: RunId,
    pub member: Option<Report>,
    /// Why this node could not start a new member.
    pub obstacle: Option<String>,
    /// `drain` has let this node go down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// The members whose peer URL this node cannot reach, and why.
    #[serde(rename = "blindTo")]
    pub unreachable_peers: BTreeMap<MemberId, String>,
    /// A member to which this node's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    /// `None` if no gateway runs on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayReport>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backups: Option<Arc<BackupReport>>,
    #[serde(default)]
    pub tls: Option<TlsReport>,
    /// This warden respects [`Report::may_restart`]. Earlier releases would promote the learner regardless.
    #[serde(default)]
    pub heeds_may_restart: bool,
    #[serde(default = "Release::first")]
    pub release: Arc<Release>,
}

/// What a warden says of its own member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub id: MemberId,
    pub condition: Condition,
    /// Where the member's process listens.
    pub site: Site,
    /// A counter that grows while a joining member receives data, which it does before it answers anyone.
    pub progress: u64,
    /// It is a learner that its warden may be about to restart, so it is not to be promoted.
    #[serde(default)]
    pub may_restart: bool,
    /// The member is stuck, and its own node could run its successor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaceable: bool,
    /// Identifies the process, and so shows a restart that fell between another warden's observations.
    #[serde(default)]
    pub incarnation: Option<u64>,
    #[serde(default)]
    pub settings: Option<Arc<Settings>>,
    #[serde(rename = "stock", default)]
    pub available_versions: Option<Arc<AvailableVersions>>,
    /// `None` if the node fetches no etcd.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetching: Option<Arc<FetchReport>>,
}

/// The state of a member, according to its own warden.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Condition {
    /// Running, and yet to answer for the first time.
    Starting,
    Answering,
    /// Silent because it is being defragmented, which may outlast any timeout.
    Defragmenting,
    Down(String),
    DataLost(String),
}
