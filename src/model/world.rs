//! All that one warden knows at one moment: the input of the planner.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Clocks, ClusterId, ClusterState, ClusterView, Contact, CopyStatus, Data, Desired, Edition, Epoch, Jobs,
    Local, LocalTls, Member, MemberId, Node, NodeState, Owner, Process, RecordsCopy, RecoveryView, Rejection,
    Release, RolloutStatus, RunId, TooNew, Unread, View, Wait,
};
use crate::spec::Spec;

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

/// This warden as a maker of membership calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller {
    pub owner: Owner,
    /// The name of the last member that etcd confirmed adding.
    pub added: Option<String>,
}

impl Caller {
    pub fn new(run: RunId) -> Self {
        Self { owner: Owner { run, serial: 0 }, added: None }
    }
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
    /// The Kubernetes resource. The newest edition that any node has seen is in force.
    Resource(Edition),
}

impl Source {
    pub fn edition(&self) -> Option<Edition> {
        if let Authority::Resource(edition) = self.authority { Some(edition) } else { None }
    }

    pub fn as_first_generation(&self) -> Desired {
        Desired { name: self.name.clone(), generation: 1, spec: self.spec.clone(), edition: self.edition() }
    }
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
            wal_mount: None,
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
            is_restart_pending: false,
            may_lack_tokens: false,
            unconnected: None,
            gateway: None,
            has_unsaved_history: false,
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
        let live = self.cluster_view.current().and_then(View::desired);
        let remembered = self.node_state.cluster.as_ref().map(|known| &known.desired);
        live.or(remembered).or_else(|| self.cluster_view.stale()?.desired())
    }

    /// The spec in force: the cluster's, or this node's own until it has seen the cluster's.
    pub fn spec(&self) -> Option<&Spec> {
        self.desired().map(|desired| &*desired.spec).or(self.source.as_ref().map(|source| &*source.spec))
    }

    /// This node's own spec, and then the one in force.
    pub fn specs(&self) -> impl Iterator<Item = &Spec> {
        self.source.iter().map(|source| &*source.spec).chain(self.spec())
    }

    /// The reason to wait if etcd's authentication refuses this warden. The cluster may be as well as ever.
    pub fn denial(&self) -> Option<Wait> {
        self.rejections.iter().find_map(|rejection| match rejection {
            Rejection::Permission(problem) => Some(Wait::AccessDenied(problem.clone())),
            Rejection::Certificate => None,
        })
    }

    pub fn quota_in_spec(&self) -> u64 {
        self.spec().map_or(Spec::DEFAULT_QUOTA, Spec::quota)
    }

    pub fn cluster_id(&self) -> Option<ClusterId> {
        self.node_state.cluster.as_ref().map(|known| known.id)
    }

    /// The member as the view lists it, with or without quorum.
    pub fn listed(&self, id: MemberId) -> Option<&Member> {
        self.cluster_view.any()?.member(id)
    }

    pub fn records_copy(&self) -> Option<&RecordsCopy> {
        self.copy.as_deref().filter(|copy| Some(copy.cluster) == self.cluster_id())
    }

    /// The cluster state as a member has it, or else as this node last saw it.
    pub fn last_state(&self) -> Option<&ClusterState> {
        let seen = self.cluster_view.any().and_then(View::state);
        seen.or(self.records_copy().map(|copy| &*copy.state))
    }

    pub fn cluster_name(&self) -> Option<&str> {
        let given = || Some(&*self.source.as_ref()?.name);
        self.desired().map(|desired| &*desired.name).or_else(given)
    }

    pub fn epoch(&self) -> Option<&Epoch> {
        self.node_state.cluster.as_ref().map(|known| &*known.epoch)
    }

    /// A record on this node's disk, or else in etcd, that only a newer warden can act on.
    pub fn too_new(&self) -> Option<&TooNew> {
        self.node_state.too_new.as_deref().or_else(|| match &self.cluster_view.any()?.records {
            Err(Unread::TooNew(found)) => Some(found),
            _ => None,
        })
    }
}
