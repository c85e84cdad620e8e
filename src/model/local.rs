//! What a warden observes on its own node: the member's process, its data and the host.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ClusterId, GatewayReport, LocalTls, MemberId, Mount, RolloutStatus};
use crate::spec::Version;

pub const LOG_SEGMENT: u64 = 64 << 20;
/// The space that etcd allocates for its log before it writes anything.
pub const LOG_SPACE: u64 = 2 * LOG_SEGMENT;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Local {
    pub process: Process,
    pub data: Data,
    pub mount: Option<Arc<Mount>>,
    /// As `mount`, for a write-ahead log that is apart from the data.
    pub wal_mount: Option<Arc<Mount>>,
    /// The data is `Unreadable` because one of its file systems is missing.
    pub is_unmounted: bool,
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
    /// The member is a learner whose restart has been handed to the kubelet, which has yet to carry it out.
    pub is_restart_pending: bool,
    /// The member is a learner that this warden has yet to restart, authentication is on, and its version lacks
    /// [`super::Capability::TokensAfterSnapshot`].
    pub may_lack_tokens: bool,
    /// A member to which this host's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    pub gateway: Option<GatewayReport>,
    /// This node has fetched a history that its disk lacks.
    pub has_unsaved_history: bool,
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
    /// Not running. The text says how it last ended.
    Stopped(String),
    Unknown(String),
}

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

impl Local {
    /// Whether the data directory holds some member's data, which need not be this node's.
    pub fn has_data(&self) -> bool {
        matches!(self.data, Data::Holds { .. })
    }
}

impl Process {
    pub fn is_up(&self) -> bool {
        matches!(self, Self::Starting | Self::Running)
    }
}
