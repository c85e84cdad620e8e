//! A rebuild is a `restore` or a `recover`. etcd can record neither, so each node keeps its own part
//! on its disk, and shows it to the other wardens.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ClusterId, Contact, Desired, Epoch, EpochId, KnownCluster, MemberId, Node, OwnMember, Rotation, RunId,
    Site, World,
};

use crate::spec::{Version, VersionReq};

const CALLED_OFF_KEPT: usize = 8;

/// A person's command, as it was accepted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub fence: Arc<Fence>,
    pub origin: Origin,
    /// The spec in force when it was given. The one among the data may be of any age.
    pub desired: Desired,
    /// Likewise.
    pub rotation: Option<Rotation>,
    pub assumed_down: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Snapshot {
        /// For people to read.
        source: String,
        /// A database that was copied out of a data directory has none.
        has_hash: bool,
        version: Option<VersionReq>,
    },
    /// The data of whichever of these nodes has the newest, once all have stopped.
    Survivors(BTreeSet<String>),
}

/// A call to stop a node's member, and keep it stopped, for the sake of a new epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fence {
    /// The cluster's name.
    pub cluster: String,
    /// The node where the command was given.
    pub by: String,
    pub site: Site,
    pub epoch: Arc<Epoch>,
}

/// What a node keeps on its disk.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecoveryState {
    /// One that is lifted must not lift another, whose epoch may have begun.
    pub fences: Vec<Arc<Fence>>,
    pub part: Option<RecoveryPhase>,
    /// The last few that came to nothing, newest first. Their calls may still be on the way.
    pub called_off: Vec<CalledOff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecoveryPhase {
    /// No data has moved, so it can be called off.
    Leading { order: Arc<Order>, run: RunId },
    /// `heir` has the newest data, and it alone can now complete the order or call it off.
    HandedOver { order: Arc<Order>, heir: String },
    /// There is no way back.
    Entering(Arc<NewEpoch>),
}

/// This node's place in a new epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewEpoch {
    pub cluster: Arc<KnownCluster>,
    /// Only the node that has the draft begins with one.
    pub member: Option<OwnMember>,
    pub set_aside_as: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CalledOff {
    pub id: EpochId,
    pub why: String,
}

/// What a warden shows its peers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecoveryStatus {
    pub node: Arc<Node>,
    /// The name of its cluster, or of the one that it waits for.
    pub name: Option<String>,
    pub known: Option<Arc<KnownCluster>>,
    pub member: Option<MemberId>,
    pub quorum: bool,
    pub founding: bool,
    pub revision: i64,
    #[serde(rename = "holding")]
    pub data_status: DataStatus,
    #[serde(rename = "rebuild")]
    pub recovery: RecoveryState,
    /// Its member has exited, and nothing will start it while it is fenced.
    pub halted: bool,
}

/// What a node's data is worth to `recover`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DataStatus {
    Nothing,
    #[default]
    Unread,
    Unusable(String),
    Log(LogEnd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LogEnd {
    pub term: u64,
    pub index: u64,
    /// For people to read.
    pub written: jiff::Timestamp,
}

/// What a warden observes for the sake of rebuilds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecoveryView {
    /// During a rebuild, or for a command, they were asked after this node last changed its own standing.
    pub peers: Vec<Arc<RecoveryStatus>>,
    /// The client URLs beside which no warden answered. `Refused` is said of both ports.
    pub unattended: Vec<Contact>,
    /// Read only while there is no quorum.
    pub log: DataStatus,
    pub halted: bool,
    pub draft: Draft,
    /// The other wardens were called a moment ago.
    pub has_called: bool,
    /// Of the order that this node leads, if it was given here.
    pub basis: Option<Arc<Basis>>,
}

/// How the cluster stood as an order was given. It is not stored, since a restart calls the order off.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Basis {
    pub desired: Desired,
    /// As this node remembered it.
    pub rotation: Option<Rotation>,
    /// The members that some node still remembered, and that a quorum no longer listed.
    pub removed: BTreeSet<MemberId>,
}

/// The first member's data, which is made beside the live data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Draft {
    #[default]
    None,
    Working(&'static str),
    Ready(Arc<Drafted>),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Drafted {
    pub cluster: ClusterId,
    pub member: MemberId,
    pub version: Version,
    pub epoch: Arc<Epoch>,
    /// As it stood when the records were written.
    pub order: Arc<Order>,
}

impl Order {
    pub fn id(&self) -> EpochId {
        self.fence.epoch.id
    }

    pub fn verb(&self) -> &'static str {
        match self.origin {
            Origin::Snapshot { .. } => "restore",
            Origin::Survivors(_) => "recovery",
        }
    }

    pub fn first_name(&self) -> String {
        format!("{}-0000", self.desired.name)
    }
}

impl RecoveryState {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_under_way(&self) -> bool {
        self.part.is_some() || !self.fences.is_empty()
    }

    /// Whether this node may be about to begin or enter an epoch.
    pub fn is_busy(&self) -> bool {
        matches!(self.part, Some(RecoveryPhase::Leading { .. } | RecoveryPhase::Entering(_)))
    }

    /// The one that this node leads, or has handed over.
    pub fn order(&self) -> Option<&Order> {
        match &self.part {
            Some(RecoveryPhase::Leading { order, .. } | RecoveryPhase::HandedOver { order, .. }) => {
                Some(order)
            }
            Some(RecoveryPhase::Entering(_)) | None => None,
        }
    }

    pub fn has_fence(&self, id: EpochId) -> bool {
        self.fences.iter().any(|fence| fence.epoch.id == id)
    }

    pub fn lift(&mut self, id: EpochId, why: String) {
        self.fences.retain(|fence| fence.epoch.id != id);
        self.called_off.insert(0, CalledOff { id, why });
        self.called_off.truncate(CALLED_OFF_KEPT);
    }

    pub fn why_called_off(&self, id: EpochId) -> Option<&str> {
        self.called_off.iter().find(|called_off| called_off.id == id).map(|called_off| &*called_off.why)
    }
}

impl World {
    pub fn cluster_name(&self) -> Option<&str> {
        let given = || Some(&*self.source.as_ref()?.name);
        self.desired().map(|desired| &*desired.name).or_else(given)
    }

    pub fn epoch(&self) -> Option<&Epoch> {
        self.node_state.cluster.as_ref().map(|known| &*known.epoch)
    }
}
