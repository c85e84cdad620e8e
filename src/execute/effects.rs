//! All that the executor can do, as one trait for each thing that it acts on.

use std::sync::Arc;

use crate::etcd;
use crate::model::{
    Alarm, BackupOrder, Blueprint, Call, Caller, ClusterId, Commit, DrillOrder, Fence, FetchOrder, HashCheck,
    Install, Jobs, Launch, MemberId, NewEpoch, Node, NodeState, RecordsCopy, Registration, Settings,
    SnapshotOrder, StreamOrder, Wait,
};
use crate::spec::{Spec, Version, VersionReq};

/// Why a step did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("things changed in the meantime")]
    Outdated,
    #[error("{}", .0.explained())]
    Blocked(Box<Wait>),
    #[error(transparent)]
    Etcd(#[from] etcd::Error),
    #[error("{0:#}")]
    Local(#[from] anyhow::Error),
}

/// One node, real or simulated, as the executor sees it.
pub trait Effects: State + Disk + MemberProcess + JobApi + PeerApi + GatewayApi {}

impl<T: State + Disk + MemberProcess + JobApi + PeerApi + GatewayApi> Effects for T {}

/// What the warden holds in memory.
pub trait State {
    fn node_state(&self) -> &NodeState;

    fn caller(&mut self) -> &mut Caller;

    fn jobs(&mut self) -> &mut Jobs;

    /// Drops all that was observed in the old epoch, since member names begin again.
    fn forget_old_epoch(&mut self);
}

/// The state directory.
pub trait Disk {
    /// Writes the node state if it has changed, and then uses it.
    fn save(&mut self, node_state: NodeState) -> Result<(), Failure>;

    /// Uses the copy even if it cannot be written, since a full disk must not stop a repair.
    fn save_records(&mut self, copy: &Arc<RecordsCopy>) -> Result<(), Failure>;

    fn save_history(&mut self) -> Result<(), Failure>;

    fn install(&mut self, order: &Install) -> Result<(), Failure>;

    /// A failure shows in the next observation, as an obstacle to running a member here.
    fn mend_certificates(&mut self);
}

/// This node's member: its process, its program and its data.
pub trait MemberProcess {
    async fn launch(&mut self, launch: &Launch) -> Result<(), Failure>;

    async fn seal(&mut self) -> Result<(), Failure>;

    async fn retire(&mut self, set_aside_as: Option<&str>) -> Result<(), Failure>;

    async fn found(&mut self, name: &str, settings: &Settings) -> Result<(), Failure>;

    async fn force_alone(&mut self) -> Result<(), Failure>;

    async fn halt(&mut self) -> Result<(), Failure>;

    /// Stops the member, sets its data aside and moves the draft in, where the new epoch asks for each.
    async fn move_data(&mut self, new_epoch: &NewEpoch) -> Result<(), Failure>;

    /// Tells the planner what was found.
    async fn find_etcd(&mut self, version: Option<VersionReq>, spec: &Spec);

    /// Begins the download beside the loop, and ends any other.
    fn fetch_etcd(&mut self, order: Option<&FetchOrder>);

    /// Tells the planner of the first image that does not run, if there is one.
    async fn try_images(&mut self, generation: u64, versions: &[Version], spec: &Spec);
}

/// The cluster. A write of the records fails as [`Failure::Outdated`] if they are no longer as observed.
pub trait EtcdApi {
    type Client;

    /// Whether the members' health was probed recently enough to act on.
    fn has_fresh_evidence(&self) -> bool;

    async fn connect(&self, member: MemberId) -> Result<Self::Client, Failure>;

    async fn call(&mut self, client: &Self::Client, call: &Call) -> Result<(), etcd::Error>;

    async fn disarm(&mut self, via: MemberId, alarm: Alarm) -> Result<(), Failure>;

    async fn register(&mut self, registration: &Arc<Registration>) -> Result<(), Failure>;

    async fn campaign(&mut self) -> Result<(), Failure>;

    async fn open(&mut self, commit: &Commit) -> Result<(), Failure>;

    async fn commit(&mut self, commit: &Commit) -> Result<(), Failure>;
}

/// Work that may take minutes. It goes on beside the loop, and a later observation shows its result.
pub trait JobApi: EtcdApi {
    async fn start_compaction(
        &mut self,
        member: MemberId,
        revision: i64,
        snapshot_of: Option<MemberId>,
    ) -> Result<(), Failure>;

    fn start_defragmentation(&mut self, client: Self::Client) -> Result<(), Failure>;

    async fn start_comparison(&mut self, hash_check: &HashCheck) -> Result<(), Failure>;

    fn start_backup(&mut self, order: &BackupOrder) -> Result<(), Failure>;

    fn start_local_backup(&mut self, order: &BackupOrder);

    fn start_pruning(&mut self, cluster: ClusterId, room: u64);

    fn start_stream(&mut self, order: &StreamOrder) -> Result<(), Failure>;

    fn stop_stream(&mut self);

    fn start_drill(&mut self, order: &DrillOrder) -> Result<(), Failure>;

    async fn start_upgrade_snapshot(&mut self, via: MemberId, order: SnapshotOrder) -> Result<(), Failure>;

    async fn start_draft(&mut self, blueprint: &Arc<Blueprint>) -> Result<(), Failure>;

    async fn discard_draft(&mut self);
}

/// The other wardens.
pub trait PeerApi {
    async fn ask_to_stop(&mut self, fence: &Arc<Fence>, nodes: &[Arc<Node>]) -> Result<(), Failure>;
}

/// This node's gateway.
pub trait GatewayApi {
    /// Tells the planner what the gateway answers.
    async fn pause_gateway(&mut self, leader: Option<MemberId>);
}
