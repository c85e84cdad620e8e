//! The data that decisions are made from, and their results. Nothing here does I/O or reads a clock.
//!
//! A warden is the agent on one node. On each pass it observes a [`World`], and `plan` turns that into a
//! [`Step`] to carry out or a [`Wait`] that says why not.
//!
//! The wardens share [`Records`] in etcd: the spec, the [`ClusterState`], a [`Registration`] for each live
//! warden, and which of them is the [`Coordinator`]. Each also keeps a [`NodeState`] on its own disk.

mod addresses;
mod backups;
mod capabilities;
mod clocks;
mod cluster;
mod cluster_state;
mod contact;
mod disk;
mod epoch;
mod exclusion;
mod fetch;
mod gateway;
mod guard;
mod ids;
mod jobs;
mod known_cluster;
mod local;
mod maintenance;
mod node_state;
mod own_member;
mod provenance;
mod records;
mod recovery;
mod release;
pub mod resources;
mod rollout;
mod site;
mod step;
mod tls;
mod transport;
mod view;
mod wait;
mod world;

pub use self::addresses::{Addresses, Endpoint, Listener, Listeners, covers, overlap, scheme};
pub use self::backups::{
    BackupJobs, BackupReport, DrillOrder, DrillRecord, LocalBackup, LocalBackups, Spared, StreamOrder,
    StreamProgress, Verdict,
};
pub use self::capabilities::Capability;
pub use self::clocks::{Clocks, FOREVER, LINKS_TIME_OUT};
pub use self::cluster::Cluster;
pub use self::cluster_state::{
    Cause, ClusterState, Hold, Join, JoinStage, Learners, MemberAssignment, Owner, Purpose, Readdress,
    Removal, Role, Task,
};
pub use self::contact::{Answer, Contact, Rejection};
pub use self::epoch::Epoch;
pub use self::exclusion::{Exclusion, Exclusions};
pub use self::fetch::{Fetch, FetchOrder, FetchReport, Fetching};
pub use self::gateway::{Departure, GatewayReport};
pub use self::guard::Guard;
pub use self::ids::{ClusterId, EpochId, MemberId, RunId, Thumbprint};
pub use self::jobs::{CompactionMark, Job, Jobs, SeenBackup};
pub use self::known_cluster::{CopyStatus, KnownCluster, RecordsCopy};
pub use self::local::{Data, LOG_SEGMENT, LOG_SPACE, Local, Process, Stall};
pub use self::maintenance::{
    Alarm, BackupRecord, Comparison, DefragRequest, Divergence, Fingerprint, Maintenance,
};
pub use self::node_state::{Baseline, NodeState, PairDecision};
pub use self::own_member::{Lifecycle, MAX_LEARNERS, OwnMember, Settings};
pub use self::provenance::{Mount, Provenance, Volume};
pub use self::records::{
    Authorship, Condition, Coordinator, Desired, Edition, Node, Records, Registration, Report, Revisions,
};
pub use self::recovery::{
    Basis, DataStatus, Draft, Drafted, Fence, LogEnd, NewEpoch, Order, Origin, RecoveryPhase, RecoveryState,
    RecoveryStatus, RecoveryView,
};
pub use self::release::{Format, Release, TooNew, Unread};
pub use self::rollout::{
    AvailableVersions, FailedDial, Halt, Probation, Replay, RolloutStatus, SnapshotOrder, SnapshotState,
    Tried, UpgradeSnapshotRecord,
};
pub use self::site::Site;
pub use self::step::{
    BackupOrder, Blueprint, Call, Commit, HashCheck, Install, InstallFor, Launch, LocalStep, MaintenanceStep,
    RecoveryStep, Step,
};
pub use self::tls::{
    Credentials, Guidance, Leaf, Leaves, LocalTls, PeerGuidance, Rejected, Reload, Renewal, Rotation, Stage,
    TlsReport, Trial, Trust,
};
pub use self::transport::{ClientGate, Mode, Modes, Posture, TransportChange};
pub use self::view::{ClusterView, Entry, Member, Probe, View};
pub use self::wait::{MaintenanceWait, Reason, Severity, TlsReason, TlsWait, Wait};
pub use self::world::{Authority, Caller, PeerStatus, Source, World};
