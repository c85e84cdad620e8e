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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub node: Arc<Node>,
    pub release: Arc<Release>,
    pub node_state: NodeState,
    pub copy: Option<Arc<RecordsCopy>>,
    pub local: Local,
    pub source: Option<Source>,
    pub cluster_view: ClusterView,
    /// The client URLs that were tried while no quorum answered, or no records were found.
    pub contacts: Vec<Contact>,
    /// How members turned this node away at those times.
    pub rejections: Vec<Rejection>,
    /// What other wardens said, asked at the same times.
    pub peer_statuses: Vec<PeerStatus>,
    pub recovery_view: RecoveryView,
    pub clocks: Clocks,
    pub jobs: Jobs,
    pub caller: Caller,
    /// For people to read. Decisions use `clocks`, because nodes disagree about the time of day.
    pub now: jiff::Timestamp,
}

/// The last good spec that this node was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub name: String,
    pub spec: Arc<Spec>,
    pub authority: Authority,
    /// The flags that a file gives as false, where it might have left them out.
    pub switched_off: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Authority {
    /// One of many copies: only its edits count.
    File,
    /// The Kubernetes resource, which is the source. The newest edition that any node has seen is in force.
    Resource(Edition),
}

/// Ordered by creation before generation, so that a cached copy of a deleted resource never beats its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Edition {
    /// As the resource's status has it. A restore takes the resource back to an earlier generation.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Local {
    pub process: Process,
    pub data: Data,
    pub mount: Option<Arc<super::Mount>>,
    /// The data is `Unreadable` because its file system is missing.
    pub is_unmounted: bool,
    pub stall: Option<Stall>,
    /// The etcd that a new member would run here.
    pub etcd: Result<Version, String>,
    /// What is wrong with the ports, the disk or the certificates, for a new member.
    pub obstacle: Option<String>,
    /// The node has no member, and yet something holds its peer port, as a standalone etcd does.
    pub is_occupied: bool,
    pub unreachable_peers: BTreeMap<MemberId, String>,
    /// The member has been exiting quickly, and its next start is not due yet.
    pub backing_off: bool,
    pub progress: u64,
    pub incarnation: Option<u64>,
    /// The member is a new learner that holds its own announcement, and yet serves nobody.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Process {
    /// Running, and yet to answer for the first time.
    Starting,
    Running,
    /// With how it last ended.
    Stopped(String),
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Data {
    Empty,
    /// A database with no log beside it.
    Remnant,
    Holds {
        cluster: ClusterId,
        member: MemberId,
    },
    /// etcd has said, more than once, that it cannot start from this.
    Damaged(String),
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contact {
    pub url: String,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Cluster(ClusterId),
    /// The host is up, and nothing listens there.
    Refused,
    Unknown(String),
}

/// A member is there, and does not let this node in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rejection {
    Certificate,
    /// By etcd's own authentication, with its words.
    Permission(String),
}

/// What a warden tells its peers directly, for when etcd cannot carry it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerStatus {
    pub node: String,
    pub cluster: Option<ClusterId>,
    pub founding: bool,
    /// The peer URL at which this node could start a member at once.
    pub ready_at: Option<String>,
    pub cleared: Option<MemberId>,
    /// Under a NOSPACE alarm: its member is compacted and defragmented, and fills its quota even so.
    #[serde(default)]
    pub overfull: bool,
    #[serde(default)]
    pub has_quorum: bool,
    /// 0.1.0 keeps no copy, and signs nothing.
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
    /// `known` is the cluster that was expected.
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

    /// However the address is spelt.
    pub fn is_boot_endpoint_of(&self, spec: &Spec) -> bool {
        spec.boot_endpoint().is_some_and(|endpoint| Url::parse(endpoint) == Url::parse(&self.url))
    }
}

impl Process {
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}
