//! What a warden can do. A step settles every choice, so that carrying it out takes none.

mod maintenance;
mod recovery;

use std::fmt;
use std::sync::Arc;

pub use self::maintenance::{BackupOrder, HashCheck, MaintenanceStep};
pub use self::recovery::{Blueprint, RecoveryStep};
use super::{
    ClusterState, Desired, Entry, FetchOrder, MemberId, NodeState, RecordsCopy, Registration, Reload, Role,
    Settings, SnapshotOrder, Thumbprint, Trust,
};
use crate::spec::{Spec, Version, VersionReq};

/// One action that the planner has chosen, for the executor to carry out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum Step {
    SaveState(NodeState),
    Launch(Launch),
    /// Rewrite the member's stored configuration so that it cannot start from an empty directory.
    Seal,
    /// Stop the member for good, move its data aside under this name, and forget it.
    Retire {
        set_aside_as: Option<String>,
    },
    /// Make the data of a new cluster of one, without serving it.
    Found {
        name: String,
        settings: Arc<Settings>,
    },
    /// Stop the member, and run it once with `--force-new-cluster`.
    ForceAlone,
    /// Begin to stream a snapshot from that member to this node's disk.
    SnapshotForUpgrade {
        via: MemberId,
        order: SnapshotOrder,
    },
    Install(Install),
    /// Publish this node's registration, under the warden's lease.
    Register(Arc<Registration>),
    /// Try to become the coordinator.
    Campaign,
    /// Create the records. Any warden may, since there is no coordinator before them.
    Open(Commit),
    Commit(Commit),
    Call(Call),
    Maintenance(MaintenanceStep),
    Recovery(RecoveryStep),
}

impl Step {
    pub fn writes_records(&self) -> bool {
        matches!(self, Self::Register(_) | Self::Campaign | Self::Open(_) | Self::Commit(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum Launch {
    /// From the data that it has.
    Resume,
    /// From an empty directory, into a cluster of these members.
    Empty(Vec<Arc<Entry>>),
    /// Stop it gracefully, and start it with its present settings.
    Restart,
}

/// A change of the records, made only if they are still as observed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Commit {
    pub state: Option<ClusterState>,
    pub desired: Option<Desired>,
    /// The spec was given whole, so the unknown fields of the stored one are dropped.
    pub replaces_spec: bool,
    /// A line for `history`.
    pub note: Option<String>,
}

impl Commit {
    pub fn noting(self, note: String) -> Self {
        Self { note: Some(note), ..self }
    }
}

/// A request to the member `via`, which nothing can fence or recall.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum Call {
    Add {
        via: MemberId,
        name: String,
        peer_url: String,
        role: Role,
    },
    Promote {
        via: MemberId,
        member: MemberId,
    },
    Remove {
        via: MemberId,
        member: MemberId,
    },
    Readdress {
        via: MemberId,
        member: MemberId,
        peer_urls: Vec<String>,
    },
    MoveLeader {
        via: MemberId,
        to: MemberId,
    },
    EnableDowngrade {
        via: MemberId,
        minor: u32,
    },
    CancelDowngrade {
        via: MemberId,
    },
    /// Commits a batch of entries that change nothing.
    AdvanceLog {
        via: MemberId,
    },
}

impl Call {
    pub fn via(&self) -> MemberId {
        let (Self::Add { via, .. }
        | Self::Promote { via, .. }
        | Self::Remove { via, .. }
        | Self::Readdress { via, .. }
        | Self::MoveLeader { via, .. }
        | Self::EnableDowngrade { via, .. }
        | Self::CancelDowngrade { via }
        | Self::AdvanceLog { via }) = self;
        *via
    }
}

/// The certificates to install as this node's copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Install {
    /// The leaves to install: the offered ones, or those installed already.
    pub leaves: Thumbprint,
    pub trust: Trust,
    /// The restart that this makes due. It is saved before the files change, so that no crash leaves a
    /// process that is taken for up to date.
    pub reload: Option<Reload>,
    pub purpose: InstallFor,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InstallFor {
    /// To keep them, with no trial or after one that passed.
    Keeping,
    /// To try them. The last set that worked is kept.
    Trial,
    /// To go back to the former set. The text says why the trial failed.
    GoingBack(String),
}

/// A step that changes nothing in the cluster or in the member, and so outdates no observation.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum LocalStep {
    #[strum(to_string = "saving this node's copy of the records")]
    SaveRecords(Arc<RecordsCopy>),
    #[strum(to_string = "saving this node's copy of the history")]
    SaveHistory,
    #[strum(to_string = "writing this node's copy of the certificates again")]
    MendCertificates,
    /// Stop preparing a new epoch's data, and delete what there is of it.
    #[strum(to_string = "deleting the data that was prepared for a new epoch")]
    DiscardDraft,
    /// Find the etcd that a new member would run here. For an image that takes a trial pod.
    #[strum(to_string = "looking for etcd")]
    FindEtcd { version: Option<VersionReq>, spec: Arc<Spec> },
    /// Begin to fetch this etcd in place of any other, or with `None`, fetch none.
    #[strum(to_string = "fetching etcd")]
    FetchEtcd(Option<FetchOrder>),
    /// Try the images that this generation of the spec has ahead of the member.
    #[strum(to_string = "trying the images of the rollout")]
    TryImages { generation: u64, versions: Vec<Version>, spec: Arc<Spec> },
    /// Have the gateway hold requests back while this leader hands over, or with `None`, let them go.
    #[strum(to_string = "telling the gateway of a handover")]
    PauseGateway(Option<MemberId>),
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveState(_) => f.write_str("saving this node's state"),
            Self::Launch(Launch::Resume) => f.write_str("starting this node's member"),
            Self::Launch(Launch::Empty(_)) => f.write_str("starting this node's member with no data"),
            Self::Launch(Launch::Restart) => f.write_str("restarting this node's member"),
            Self::Seal => f.write_str("tying this node's member to its data"),
            Self::Retire { set_aside_as: Some(name) } => {
                write!(f, "retiring {name} and moving its data aside")
            }
            Self::Retire { set_aside_as: None } => f.write_str("retiring this node's member"),
            Self::Found { name, .. } => write!(f, "founding a cluster with {name}"),
            Self::ForceAlone => f.write_str("undoing the add of a second member that never started"),
            Self::SnapshotForUpgrade { order, .. } => {
                write!(f, "taking a snapshot before leaving 3.{}", order.minor)
            }
            Self::Install(order) => match &order.purpose {
                InstallFor::Keeping => f.write_str("installing this node's copy of the certificates"),
                InstallFor::Trial => f.write_str("trying new certificates on this node's member"),
                InstallFor::GoingBack(why) => write!(f, "going back to the former certificates: {why}"),
            },
            Self::Recovery(step) => step.fmt(f),
            Self::Register(_) => f.write_str("registering this node"),
            Self::Maintenance(step) => step.fmt(f),
            Self::Campaign => f.write_str("becoming the coordinator"),
            Self::Open(commit) | Self::Commit(commit) => {
                let task = commit.state.as_ref().and_then(ClusterState::task);
                match (&commit.note, task) {
                    (Some(note), _) => write!(f, "recording: {note}"),
                    (None, Some(task)) => write!(f, "recording: {task}"),
                    (None, None) => f.write_str("updating the records"),
                }
            }
            Self::Call(Call::Add { name, peer_url, role, .. }) => {
                write!(f, "adding {name} at {peer_url} as a {role}")
            }
            Self::Call(Call::Promote { member, .. }) => write!(f, "promoting member {member}"),
            Self::Call(Call::Remove { member, .. }) => write!(f, "removing member {member}"),
            Self::Call(Call::Readdress { member, peer_urls, .. }) => {
                write!(f, "moving member {member} to {}", peer_urls.join(","))
            }
            Self::Call(Call::MoveLeader { to, .. }) => write!(f, "handing leadership to member {to}"),
            Self::Call(Call::EnableDowngrade { minor, .. }) => {
                write!(f, "enabling the downgrade to etcd 3.{minor}")
            }
            Self::Call(Call::CancelDowngrade { .. }) => f.write_str("cancelling etcd's downgrade"),
            Self::Call(Call::AdvanceLog { .. }) => f.write_str("advancing the raft log to its next snapshot"),
        }
    }
}
