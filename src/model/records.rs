//! What the wardens share through etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Authorship, AvailableVersions, ClusterState, Edition, Format, MemberId, Release, RunId, Settings, Site,
    TlsReport,
};
use crate::spec::{Spec, Taint};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Records {
    pub desired: Option<Desired>,
    pub state: Option<Arc<ClusterState>>,
    pub nodes: Vec<Arc<Registration>>,
    pub coordinator: Option<Coordinator>,
    pub authorship: Authorship,
    /// The nodes whose registrations bear no signature that this node can verify.
    pub unsigned: BTreeSet<String>,
    /// The spec and the cluster state in etcd are not believed, and are not the ones here.
    pub is_set_aside: bool,
    /// The newest among their frames.
    pub format: Format,
    /// A commit succeeds only if these still stand.
    pub revisions: Revisions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Revisions {
    pub desired: i64,
    pub state: i64,
    pub coordinator: i64,
}

impl Revisions {
    /// Of the last commit.
    pub fn latest(self) -> i64 {
        self.desired.max(self.state)
    }
}

/// The one live copy of the spec.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Desired {
    pub name: String,
    pub generation: u64,
    pub spec: Arc<Spec>,
    /// The last edition of the Kubernetes resource that was taken in.
    pub edition: Option<Edition>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Coordinator {
    pub node: String,
    pub run: RunId,
}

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
    /// The members whose peer URL this node cannot reach, and why.
    #[serde(rename = "blindTo")]
    pub unreachable_peers: BTreeMap<MemberId, String>,
    /// A member to which this node's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    #[serde(default)]
    pub tls: Option<TlsReport>,
    /// Earlier releases would promote a learner whatever its `may_restart` says.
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
    /// Grows while a joining member receives data, which it does before it answers anyone.
    pub progress: u64,
    /// It is a learner that its warden may be about to restart, so it is not to be promoted.
    #[serde(default)]
    pub may_restart: bool,
    /// It gets nowhere, and its own node could run its successor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaceable: bool,
    /// Differs for each process, and so shows a restart that fell between another warden's looks.
    #[serde(default)]
    pub incarnation: Option<u64>,
    #[serde(default)]
    pub settings: Option<Arc<Settings>>,
    #[serde(rename = "stock", default)]
    pub available_versions: Option<Arc<AvailableVersions>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Condition {
    /// Running, and yet to answer for the first time.
    Starting,
    Answering,
    /// Silent because of that, which may take longer than any patience.
    Defragmenting,
    Down(String),
    DataLost(String),
}
