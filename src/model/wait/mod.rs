//! Why a warden is not acting. Being blocked is a result, not an error.

mod maintenance;
mod severity;
mod tls;

pub use self::maintenance::MaintenanceWait;
pub use self::severity::Severity;
pub use self::tls::{TlsReason, TlsWait};
use super::{ClusterId, Format, Hold, Purpose, TooNew, Unread};
use crate::problem::Problem;
use crate::spec::{Version, VersionReq};

fn list(items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!(" ({})", items.join("; ")) }
}

/// A reason why a warden is not acting. The variant's name is the `reason` in `status`, so it is public.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::EnumDiscriminants)]
#[strum_discriminants(name(Reason), derive(strum::IntoStaticStr))]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum Wait {
    #[error("looking for the cluster")]
    Looking,
    #[error("this node has no spec and knows no cluster")]
    NoSpec,
    #[error("no cluster has been founded, or none can be reached{}", list(.tried))]
    NotFounded { tried: Vec<String> },
    #[error("the boot member at {url} cannot be reached: {error}{}", list(.tried))]
    BootUnreachable { url: String, error: String, tried: Vec<String> },
    #[error("cluster {cluster} answers, but no warden supervises it")]
    Unsupervised { cluster: ClusterId },
    #[error("there may be a cluster already{}", list(.evidence))]
    MayExist { evidence: Vec<String> },
    #[error("the cluster has no quorum, as far as this node can see{}", list(.troubles))]
    NoQuorum { cluster: Option<String>, troubles: Vec<String>, may_be_lost: bool },
    #[error("etcd refuses this warden's requests, so whether it has quorum is unknown: {}", .0.message)]
    AccessDenied(Problem),
    #[error("the records in etcd {why}, and the warden on {node} is to put them back from its copy")]
    RecordsMissing { why: String, node: String },
    #[error("the records in etcd cannot be read: {0}")]
    RecordsUnreadable(String),
    #[error("{0}, so this warden coordinates nothing and leaves its member running")]
    FormatTooNew(TooNew),
    #[error("waiting to write a record of format {format} until every warden reads it{}", list(.wardens))]
    FormatHeldBack { format: Format, wardens: Vec<String> },
    #[error("paused: no membership change will begin")]
    Paused,
    #[error(
        "waiting to {act}: that would leave {healthy} healthy of {voters} voters, and quorum takes {}{}",
        .voters / 2 + 1, list(.troubles)
    )]
    QuorumAtRisk { act: String, healthy: usize, voters: usize, troubles: Vec<String> },
    #[error("waiting to {act} until every voter is healthy{}", list(.troubles))]
    VoterUnhealthy { act: String, troubles: Vec<String> },
    #[error("not every voter is healthy{}", list(.troubles))]
    Degraded { troubles: Vec<String> },
    #[error("waiting to {act}: an earlier add at {peer_url} got no answer and may still land")]
    LooseAdd { act: String, peer_url: String },
    #[error("{node} holds the disruption slot for a {purpose}")]
    SlotHeld { node: String, purpose: Purpose },
    #[error("{node} is cordoned, so no other member will be disrupted")]
    Cordoned { node: String },
    #[error(
        "waiting for the clients on {node} to connect to {name}; an API server redials only every two minutes"
    )]
    ClientsConnecting { node: String, name: String },
    #[error("waiting a few seconds for the gateway on {node} to move its clients away from {name}")]
    GatewayDraining { node: String, name: String },
    #[error("waiting for the operation in flight: {0}")]
    Busy(String),
    #[error("waiting to add a member: the size is {size}, and no eligible node is free{}", list(.nodes))]
    NotEnoughNodes { size: usize, nodes: Vec<String> },
    #[error("{0}")]
    SizeTooLarge(String),
    #[error("waiting to add a member on {node}: {why}")]
    NodeNotReady { node: String, why: String },
    #[error(
        "the spec asks for etcd {wanted}, but the cluster runs {running}, and {}",
        if *.is_pivot { "a pivot cannot go back a minor version".into() } else { format!("etcd cannot go back from 3.{} to 3.{}", .running.lowest_downgrade(), .running.lowest_downgrade().saturating_sub(1)) }
    )]
    VersionMismatch { wanted: VersionReq, running: Version, is_pivot: bool, snapshot: Option<String> },
    #[error("the downgrade waits for the storage version of {} to be 3.{minor}", .names.join(", "))]
    StorageVersion { minor: u32, names: Vec<String> },
    #[error("rolling out the spec: {0}")]
    RollingOut(String),
    #[error("the rollout cannot begin, because these are missing{}", list(.needs))]
    EtcdLacking { needs: Vec<String> },
    #[error("the rollout waits for {node} to fetch etcd {version}{}", list(.trouble.as_slice()))]
    FetchingEtcd { node: String, version: Version, trouble: Option<String> },
    #[error("the rollout waits for {node}: {why}")]
    ImageNotReady { node: String, why: String },
    #[error("the rollout waits for {name}, which no warden runs")]
    NotOurs { name: String },
    #[error(
        "the rollout waits for a snapshot of etcd 3.{minor}, which failed and will be tried again: {why}"
    )]
    SnapshotFailed { minor: u32, why: String },
    #[error("the rollout has stopped: {name} failed on the new settings and is back on the old ones ({why})")]
    RolloutStopped { name: String, why: String },
    #[error("waiting for the warden on {node} to {what}")]
    WardenToAct { node: String, what: &'static str },
    #[error("waiting for {name} to catch up: {state}")]
    CatchingUp { name: String, state: String },
    #[error("waiting a few seconds before {name} goes: etcd would stall on a link that has yet to time out")]
    LinksClosing { name: String },
    #[error("waiting for a leader")]
    NoLeader,
    #[error("waiting to remove boot member {name} until its successor is a healthy voter")]
    NoSuccessor { name: String },
    #[error("{name} is unreachable ({error}), and will be replaced after {after} if a spare node is ready")]
    NotYetOverdue { name: String, error: String, after: String },
    #[error("{name} is unreachable ({error}), and no spare node is ready to replace it{}", list(.nodes))]
    NoSpare { name: String, error: String, nodes: Vec<String> },
    #[error("{name} will be replaced once a spare node is ready, and not in place: {why}")]
    NeedsSpare { name: String, why: &'static str },
    #[error("{name} will be started again shortly: {exit}")]
    BackingOff { name: String, exit: String },
    #[error("this node cannot tell the state of its member: {0}")]
    LocalUnknown(String),
    #[error("this node cannot run a member: {0}")]
    LocalObstacle(String),
    #[error("the data directory belongs to cluster {found}, not to {expected}; it is left untouched")]
    ForeignData { found: ClusterId, expected: ClusterId },
    #[error(
        "this disk may be a clone, so nothing is started from it: it holds {name}, which belongs to {owner}"
    )]
    Cloned { name: String, owner: String },
    #[error("the data on this node is unknown, and not lost: {0}")]
    NotMounted(String),
    #[error("the data directory holds {name}, which no warden runs; it is left untouched")]
    NotAdopted { name: String },
    #[error("{name} cannot run: {why}. It will be replaced once the other members have quorum")]
    DataLost { name: String, why: String },
    #[error(
        "{name} has lost its data and is one of two voters, so it will be refilled from the other once {until}"
    )]
    AwaitingRefill { name: String, until: &'static str },
    #[error("writes pause until the second voter, at {peer_url}, has started")]
    SecondVoter { peer_url: String },
    #[error(
        "this node's address has changed from {old} to {new}, and its member moves once the cluster has quorum"
    )]
    AddressChanged { old: String, new: String },
    #[error("another warden is registered as {name}, at {host}")]
    NameTaken { name: String, host: String },
    #[error("the edit of the spec is not in force: {}", .0.message)]
    SpecRefused(Problem),
    #[error(transparent)]
    Maintenance(#[from] MaintenanceWait),
    #[error(transparent)]
    Tls(#[from] TlsWait),
    #[error("beginning a new epoch: {0}")]
    Rebuilding(String),
    #[error("the cluster has quorum, as {node} sees it, so there is nothing to recover")]
    HasQuorum { node: String },
    #[error("fenced: this node runs no member until the restore or recovery on {node} has ended")]
    Fenced { node: String },
    #[error("{node} is in cluster {found}, which has this name, and neither cluster descends from the other")]
    EpochConflict { node: String, found: ClusterId },
}

impl From<&Unread> for Wait {
    fn from(unread: &Unread) -> Self {
        match unread {
            Unread::TooNew(found) => Self::FormatTooNew(found.clone()),
            Unread::Failed(why) => Self::RecordsUnreadable(why.clone()),
        }
    }
}

impl Wait {
    pub fn behind(hold: &Hold) -> Self {
        Self::SlotHeld { node: hold.node.clone(), purpose: hold.purpose }
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Self::Tls(wait) => wait.into(),
            Self::Maintenance(wait) => wait.into(),
            _ => self.into(),
        }
    }

    pub fn problem(&self) -> Problem {
        Problem { message: self.to_string(), fix: self.fix() }
    }

    /// The message, and the fix on a line of its own.
    pub fn explained(&self) -> String {
        self.problem().into()
    }

    /// What the operator can do about it, where waiting alone may not be enough.
    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::Tls(wait) => return wait.fix(),
            Self::Maintenance(wait) => return wait.fix(),
            Self::SpecRefused(problem) | Self::AccessDenied(problem) => return problem.fix.clone(),
            Self::NoSpec => "start the warden with --spec FILE".into(),
            Self::NotFounded { .. } => {
                "for a new cluster, run `etcd-warden init` on one node; otherwise pass --join with a member's client URL"
                    .into()
            }
            Self::BootUnreachable { .. } => {
                "start the boot member or correct selfHosted.bootMemberClientEndpoint; \
                 if the pivot is over, pass --join with a member's client URL"
                    .into()
            }
            Self::Unsupervised { .. } => "run `etcd-warden adopt` on its hosts, or to pivot from it, set selfHosted.bootMemberClientEndpoint".into(),
            Self::MayExist { .. } => "start each silent host, or take it out of --join if it is gone for good".into(),
            Self::RecordsMissing { node, .. } => format!(
                "start the warden on {node}, or read its `status`; if every member was released, run `etcd-warden release` here too"
            ),
            Self::NoQuorum { may_be_lost: false, .. } => {
                "the members may be well, so mend this node's certificates or network; `etcd-warden doctor` tests both".into()
            }
            Self::NoQuorum { cluster, .. } => format!(
                "bring back a majority of the members; nothing is removed meanwhile. \
                 If they are gone for good, begin with `etcd-warden recover --confirm {} --dry-run`, \
                 or if no member's data is left, `restore` a backup",
                cluster.as_deref().unwrap_or("CLUSTER")
            ),
            Self::HasQuorum { .. } => {
                "`member replace` replaces one member, and `restore` goes back to a snapshot".into()
            }
            Self::Fenced { node } => {
                format!("if {node} is gone for good, run `restore` or `recover` here with --assume-down {node}")
            }
            Self::EpochConflict { .. } => {
                "unless that is a rehearsal: `backup save` on the side that is to stay, and `restore` that there".into()
            }
            Self::FormatTooNew(_) => "run the newer etcd-warden that wrote it on this node".into(),
            Self::FormatHeldBack { .. } => "run this release of etcd-warden, or a newer one, on those nodes".into(),
            Self::Paused => "etcd-warden resume; or with --kube, take `paused` out of the resource".into(),
            Self::SlotHeld { node, .. } => format!("if {node} is gone for good: etcd-warden undrain --node {node}"),
            Self::EtcdLacking { .. } => {
                "install them in --etcd-dir, or name others in upgrade.through; upgrade.ignorePatchFloors overrides a floor. \
                 To have them fetched, pin them in upgrade.sha256 for a node's https or folder --etcd-source, or in its --etcd-sha256sums"
                    .into()
            }
            Self::FetchingEtcd { trouble: Some(_), .. } => {
                "mend the source or the pin, or install that version in --etcd-dir".into()
            }
            Self::NotOurs { name } => format!("`etcd-warden adopt` on its host, or etcd-warden member replace {name}"),
            Self::NotAdopted { .. } => "etcd-warden adopt".into(),
            Self::RolloutStopped { .. } => "correct the spec or put it back; to try again as it is, pause and resume (with --kube, in the resource)".into(),
            Self::Cloned { owner, .. } => {
                format!("if this is {owner} itself, which has moved and runs nowhere else: etcd-warden member claim")
            }
            Self::NotMounted(_) => "mount it; if that disk is gone for good: etcd-warden member claim".into(),
            Self::NoSpare { name, .. } => format!(
                "mend it, start a warden on another node that fits the spec, or lower the size: etcd-warden member remove {name}"
            ),
            Self::NotEnoughNodes { .. } | Self::NeedsSpare { .. } => {
                "start a warden on another node that fits the spec, or lower the size".into()
            }
            Self::SizeTooLarge(_) => {
                "start wardens on more nodes that fit the spec, or pass --allow-pending to grow as they arrive".into()
            }
            Self::VersionMismatch { running, is_pivot: true, .. } => {
                format!("set version to \"{}\" until the pivot is over", VersionReq::any_patch_of(*running))
            }
            Self::VersionMismatch { wanted, running, snapshot, .. } => format!(
                "set version to \"3.{}\" or later, or give up the writes since and `restore --etcd-version {wanted}` {}",
                running.lowest_downgrade(),
                snapshot.as_ref().map_or("a backup that was taken on that version".into(), |place| format!("the snapshot {place}"))
            ),
            Self::AddressChanged { .. } => {
                "if most members have moved, list the new addresses in --join on every node, and then run \
                 `etcd-warden recover` with the cluster's name in --confirm"
                    .into()
            }
            Self::ForeignData { .. } => "move that data away, or correct --data-dir".into(),
            Self::NameTaken { .. } => "give each node its own --node-name".into(),
            _ => return None,
        })
    }
}
