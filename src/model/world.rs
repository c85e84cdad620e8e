//! All that one warden knows at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    Caller, Clocks, ClusterId, ClusterView, CopyStatus, Desired, Jobs, LocalTls, MemberId, Node, NodeState,
    RecordsCopy, RecoveryView, Release, RolloutStatus, RunId,
};
use crate::spec::{Spec, Version};

/// All that one warden knows at one moment: the input of the planner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub node: Arc<Node>,
    pub release: Arc<Release>,
    pub node_state: NodeState,
    /// This node's copy of the spec and the cluster state.
    pub copy: Option<Arc<RecordsCopy>>,
    pub local: Local,
    pub source: Option<Source>,
    pub cluster_view: ClusterView,
    /// The client URLs that were tried while no quorum answered, or no records were found.
    pub contacts: Vec<Contact>,
    /// How members refused this node during those attempts.
    pub rejections: Vec<Rejection>,
    /// What the other wardens said when they were asked directly, in the same situations.
    pub peer_statuses: Vec<PeerStatus>,
    pub recovery_view: RecoveryView,
    pub clocks: Clocks,
    pub jobs: Jobs,
    pub caller: Caller,
    /// The time of day, for display. Decisions use `clocks`, because nodes disagree about it.
    pub now: jiff::Timestamp,
}

/// The last valid spec that this node was given, in a file or as a Kubernetes resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: String,
    pub spec: Arc<Spec>,
    pub authority: Authority,
    /// The flags that the file sets to false explicitly, instead of leaving them out.
    pub switched_off: BTreeSet<String>,
}

/// Where a [`Source`] comes from, which decides how it changes the live spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Authority {
    /// A spec file. It is one of many copies, so only its edits count.
    File,
    /// The Kubernetes resource, which is authoritative. The newest edition that any node has seen is in
    /// force.
    Resource(Edition),
}

/// One version of the Kubernetes resource.
/// Editions are ordered by creation before generation, so that a cached copy of a deleted resource never
/// beats its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Edition {
    /// The epoch in the resource's status. A restore takes the resource back to an earlier generation.
    #[serde(default)]
    pub epoch: u32,
    pub created: jiff::Timestamp,
    pub generation: i64,
}

impl Source {
    pub fn edition(&self) -> Option<Edition> {
        match self.authority {
            Authority::File => None,
            Authority::Resource(edition) => Some(edition),
        }
    }

    pub fn as_first_generation(&self) -> Desired {
        Desired { name: self.name.clone(), generation: 1, spec: self.spec.clone(), edition: self.edition() }
    }
}

/// What a warden observes on its own node: the member's process, its data and the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Local {
    pub process: Process,
    pub data: Data,
    pub mount: Option<Arc<super::Mount>>,
    /// The data is `Unreadable` because its file system is missing.
    pub is_unmounted: bool,
    /// Set if the member is stuck.
    pub stall: Option<Stall>,
    /// The version of etcd that a new member would run here, or why there is none.
    pub etcd: Result<Version, String>,
    /// Why a new member could not run here: a problem with the ports, the disk or the certificates.
    pub obstacle: Option<String>,
    /// The node has no member, and yet something holds its peer port, as a standalone etcd does.
    pub is_occupied: bool,
    /// The members whose peer URL this node cannot reach, and why.
    pub unreachable_peers: BTreeMap<MemberId, String>,
    /// The member has been exiting quickly, and its next start is not due yet.
    pub backing_off: bool,
    /// A counter that grows while a starting member receives data.
    pub progress: u64,
    /// Identifies the member's process, and changes with each restart.
    pub incarnation: Option<u64>,
    /// The member is a new learner that serves nobody, because it missed the raft entry that publishes its
    /// own name and client URLs. etcd repeats that announcement after 7 s.
    pub missed_announcement: bool,
    /// A member to which this host's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    pub tls: LocalTls,
    pub rollout: RolloutStatus,
}

/// A voter that keeps exiting, or runs and makes no progress, while the others have quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stall {
    /// Nothing is wrong with the ports, the disk, the program or the certificates.
    pub is_host_fit: bool,
}

/// The state of this node's etcd process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Process {
    /// Running, and yet to answer for the first time.
    Starting,
    Running,
    /// Not running. The text says how it last ended.
    Stopped(String),
    Unknown(String),
}

/// What this node's data directory holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    Empty,
    /// A database with no write-ahead log beside it.
    Remnant,
    Holds {
        cluster: ClusterId,
        member: MemberId,
    },
    /// etcd has said, more than once, that it cannot start from this.
    Damaged(String),
    Unreadable(String),
}

/// A client URL that was tried, and the result.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contact {
    pub url: String,
    pub answer: Answer,
}

/// The result of trying a client URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    /// A member of this cluster answered.
    Cluster(ClusterId),
    /// The host is up, and nothing listens there.
    Refused,
    Unknown(String),
}

/// Why a member that is up refuses this node's requests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rejection {
    Certificate,
    /// etcd's own authentication refused, with this message.
    Permission(String),
}

/// What a warden tells the other wardens directly, for when etcd cannot carry it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerStatus {
    pub node: String,
    pub cluster: Option<ClusterId>,
    /// The node may be about to found a cluster, or to begin or enter an epoch.
    pub founding: bool,
    /// The peer URL at which this node could start a member at once.
    pub ready_at: Option<String>,
    /// The second voter that this node, as the only one, has allowed to start.
    pub cleared: Option<MemberId>,
    /// Under a NOSPACE alarm: its member is compacted and defragmented, and fills its quota even so.
    #[serde(default)]
    pub overfull: bool,
    #[serde(default)]
    pub has_quorum: bool,
    /// The state of its copy of the records. `None` from 0.1.0, which keeps no copy and signs nothing.
    #[serde(default)]
    pub records: Option<CopyStatus>,
    /// Its member may be silent on purpose, for a defragmentation or a restart.
    #[serde(default)]
    pub has_turn: bool,
    /// The quota that its member runs with.
    #[serde(default)]
    pub quota: Option<u64>,
    /// Under a NOSPACE alarm: the higher quota of a spec that it has been given and cannot record.
    #[serde(default)]
    pub proposed_quota: Option<u64>,
}

impl World {
    /// What a warden knows as it starts.
    pub fn unobserved(node: Node, node_state: NodeState, run: RunId) -> Self {
        let unknown = || "it has not been looked at yet".to_owned();
        let local = Local {
            process: Process::Unknown(unknown()),
            data: Data::Unreadable(unknown()),
            mount: None,
            is_unmounted: false,
            stall: None,
            etcd: Err(unknown()),
            obstacle: None,
            is_occupied: false,
            unreachable_peers: BTreeMap::new(),
            backing_off: false,
            progress: 0,
            incarnation: None,
            missed_announcement: false,
            unconnected: None,
            tls: LocalTls::default(),
            rollout: RolloutStatus::default(),
        };
        Self {
            node: Arc::new(node),
            release: Release::this(),
            node_state,
            copy: None,
            local,
            source: None,
            cluster_view: ClusterView::Unobserved,
            contacts: vec![],
            rejections: vec![],
            peer_statuses: vec![],
            recovery_view: RecoveryView::default(),
            clocks: Clocks::default(),
            jobs: Jobs::default(),
            caller: Caller::new(run),
            now: jiff::Timestamp::UNIX_EPOCH,
        }
    }

    /// The live spec, or the last that was seen.
    pub fn desired(&self) -> Option<&Desired> {
        let live = self.cluster_view.current().and_then(|view| view.records.as_ref().ok()?.desired.as_ref());
        let stale = || self.cluster_view.stale()?.records.as_ref().ok()?.desired.as_ref();
        live.or(self.node_state.cluster.as_ref().map(|known| &known.desired)).or_else(stale)
    }

    /// The spec in force: the cluster's, or this node's own until it has seen the cluster's.
    pub fn spec(&self) -> Option<&Spec> {
        self.desired().map(|desired| &*desired.spec).or(self.source.as_ref().map(|source| &*source.spec))
    }

    pub fn quota_in_spec(&self) -> u64 {
        self.spec().map_or(Spec::DEFAULT_QUOTA, Spec::quota)
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.node_state.cluster.as_ref().map(|known| known.id)
    }
}

impl Answer {
    /// The answer as text for a message. `known` is the cluster that was expected.
    pub fn describe(&self, known: Option<ClusterId>) -> String {
        match (self, known) {
            (Self::Cluster(found), Some(known)) if *found != known => {
                format!("it is cluster {found}, not {known}")
            }
            (Self::Cluster(found), _) => format!("it answers for cluster {found}"),
            (Self::Refused, _) => "connection refused".into(),
            (Self::Unknown(error), _) => error.clone(),
        }
    }
}

impl Contact {
    pub fn describe(&self, known: Option<ClusterId>) -> String {
        format!("{}: {}", self.url, self.answer.describe(known))
    }

    /// Whether this is the boot member's URL in `spec`, however the address is spelt.
    pub fn is_boot_endpoint_of(&self, spec: &Spec) -> bool {
        spec.boot_endpoint().is_some_and(|endpoint| Url::parse(endpoint) == Url::parse(&self.url))
    }
}

impl Process {
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}
