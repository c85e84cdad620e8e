//! The state of a `restore` or a `recover`. etcd can record neither, so each node keeps its own part on its
//! disk, and shows it to the other wardens.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ClusterId, Contact, Desired, Epoch, EpochId, Exclusions, KnownCluster, MemberId, Node, OwnMember,
    Rotation, RunId, Site, TransportChange,
};
use crate::spec::{Version, VersionReq};

const CALLED_OFF_KEPT: usize = 8;

/// A `restore` or `recover` command, as it was accepted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub fence: Arc<Fence>,
    pub origin: Origin,
    /// The spec in force when the command was given. The one in the restored data may be of any age.
    pub desired: Desired,
    /// The change of CA in progress at that time, for the same reason.
    pub rotation: Option<Rotation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<TransportChange>,
    #[serde(default, skip_serializing_if = "Exclusions::is_empty")]
    pub exclusions: Exclusions,
    /// The nodes named with `--assume-down`.
    pub assumed_down: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Origin {
    Snapshot {
        /// Where the snapshot came from, for display.
        source: String,
        /// The snapshot ends in its hash. A database that was copied out of a data directory does not.
        has_hash: bool,
        version: Option<VersionReq>,
    },
    /// The data of whichever of these nodes has the newest, once all have stopped.
    Survivors(BTreeSet<String>),
}

/// A request to stop a node's member, and keep it stopped, so that a new epoch can begin.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fence {
    /// The cluster's name.
    pub cluster: String,
    /// The node where the command was given.
    pub by: String,
    pub site: Site,
    pub epoch: Arc<Epoch>,
}

/// What a node saves on its disk about restores and recoveries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecoveryState {
    /// The fences on this node. Each is lifted separately, because another's epoch may have begun.
    pub fences: Vec<Arc<Fence>>,
    /// This node's own part in a restore or recovery, beyond being fenced.
    pub part: Option<RecoveryPhase>,
    /// The last few orders that were called off, newest first. Their fence requests may still be on the way.
    pub called_off: Vec<CalledOff>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RecoveryPhase {
    /// This node leads the order. No data has moved, so it can be called off.
    Leading { order: Arc<Order>, run: RunId },
    /// `heir` has the newest data, and it alone can now complete the order or call it off.
    HandedOver { order: Arc<Order>, heir: String },
    /// This node is switching to the new epoch. There is no way back.
    Entering(Arc<NewEpoch>),
}

/// This node's place in a new epoch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewEpoch {
    pub cluster: Arc<KnownCluster>,
    /// The epoch's first member. Only the node that has the [`Draft`] begins with one.
    pub member: Option<OwnMember>,
    /// The name under which the node's old data is moved aside.
    pub set_aside_as: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CalledOff {
    pub id: EpochId,
    pub why: String,
}

/// What a warden shows its peers for a restore or recovery.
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
    /// When the log was last written, for display.
    pub written: jiff::Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RecoveryView {
    /// The peers' statuses. For a command or a new epoch, fetched after this node last changed its own.
    pub peers: Vec<Arc<RecoveryStatus>>,
    /// The client URLs of hosts where no warden answered. `Refused` means that both ports refused.
    pub unattended: Vec<Contact>,
    /// The end of this node's own log. It is read only while there is no quorum.
    pub log: DataStatus,
    /// This node's member was stopped for a fence, and has stayed down.
    pub halted: bool,
    pub draft: Draft,
    /// The data directory holds files of a draft, which may be from an earlier run of the warden.
    pub has_draft_files: bool,
    /// The other wardens were asked to fence a moment ago.
    pub has_called: bool,
    /// The basis of the order that this node leads, if the order was given here.
    pub basis: Option<Arc<Basis>>,
}

/// The state of the cluster when an order was given. It is not stored, since a restart calls the order off.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Basis {
    pub desired: Desired,
    /// The change of CA in progress, as this node remembered it.
    pub rotation: Option<Rotation>,
    pub transport: Option<TransportChange>,
    /// The members that some node still remembered, and that a quorum no longer listed.
    pub removed: BTreeSet<MemberId>,
    pub exclusions: Exclusions,
}

/// The state of the data for a new epoch's first member, which is prepared beside the live data.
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
    /// The order as it stood when the records were written.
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

    /// The order that this node leads, or has handed over.
    pub fn order(&self) -> Option<&Order> {
        match self.part.as_ref()? {
            RecoveryPhase::Leading { order, .. } | RecoveryPhase::HandedOver { order, .. } => Some(order),
            RecoveryPhase::Entering(_) => None,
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
