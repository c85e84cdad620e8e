//! What `status` shows. Its JSON form is a public interface.

mod fleet;
mod nodes;
mod report;
mod tls;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use self::fleet::FleetStatus;
pub use self::nodes::{NodeCondition, NodeStatus};
pub use self::report::{refused_setting, spec_problem};
pub use self::tls::{TlsStatus, expiry_warning};
use crate::model::{
    BackupRecord, ClusterId, DrillRecord, Edition, Hold, LocalBackup, MemberId, Reason, Role, Severity, Wait,
};
use crate::plan::Countdown;
use crate::spec::Version;

/// The age at which a status is outdated. A warden observes every few seconds, unless a step holds it up.
const OUTDATED_AFTER: SignedDuration = SignedDuration::from_secs(20);

/// One warden's report on the cluster and on itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub cluster: Option<String>,
    #[serde(rename = "clusterID")]
    pub cluster_id: Option<ClusterId>,
    /// The number of restores and recoveries so far.
    #[serde(default)]
    pub epoch: u32,
    /// The node whose warden this is.
    pub node: String,
    /// This warden's release. 0.1.0 does not say.
    pub version: Option<String>,
    pub observed_at: Timestamp,
    /// Without quorum: when this node took the copy of the records that nodes, backups and history come from.
    pub copied_at: Option<Timestamp>,
    pub quorum: bool,
    /// Every voter is healthy, the membership is as the spec asks, and nothing is under way.
    pub ready: bool,
    pub paused: bool,
    pub founding: bool,
    pub size: Option<usize>,
    pub generation: Option<u64>,
    /// The edition of the Kubernetes resource that is in force.
    pub edition: Option<Edition>,
    /// Why this node's spec file or resource is not in force.
    pub spec_problem: Option<String>,
    /// What applying this node's spec file would change.
    #[serde(default)]
    pub spec_drift: Vec<String>,
    pub coordinator: Option<String>,
    /// How many more voters can fail without the loss of quorum.
    pub failure_tolerance: usize,
    pub operation: Option<String>,
    pub slot: Option<Hold>,
    pub members: Vec<MemberStatus>,
    /// The nodes whose wardens are registered.
    pub nodes: Vec<NodeStatus>,
    /// The other nodes that this one knows of, which without quorum are all.
    #[serde(default)]
    pub other_nodes: Vec<NodeStatus>,
    pub fleet: Option<FleetStatus>,
    /// Why this node could not start a member, while it has none.
    pub obstacle: Option<String>,
    #[serde(rename = "upkeep", default)]
    pub maintenance: MaintenanceStatus,
    pub tls: Option<TlsStatus>,
    /// The gate of a change of CA, or of a move to TLS, that waits for the operator's confirmation.
    pub gate: Option<String>,
    pub activity: Activity,
    #[serde(default)]
    pub counters: Counters,
    pub warnings: Vec<String>,
    /// Those of the warnings that take no person.
    #[serde(skip)]
    pub routine_warnings: Vec<String>,
    /// Those of the warnings that are about inputs or secrets that cannot be read.
    #[serde(skip)]
    pub from_inputs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MemberStatus {
    pub id: MemberId,
    pub name: String,
    pub node: Option<String>,
    pub role: Role,
    pub leader: bool,
    pub boot: bool,
    /// A voter that serves reads through a quorum.
    pub healthy: bool,
    /// Its process is known to be up, whether or not it answers.
    #[serde(default)]
    pub running: bool,
    pub error: Option<String>,
    pub version: Option<Version>,
    pub lag: Option<u64>,
    pub db_size: Option<u64>,
    pub db_size_in_use: Option<u64>,
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
}

/// What this warden has counted since it started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Counters {
    /// The exits of this node's member that no warden asked for.
    pub member_restarts: u64,
    pub replacements: u64,
    pub leader_changes: u64,
    pub no_quorum_milliseconds: u64,
}

/// The database's own state: backups, defragmentation, alarms and divergence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MaintenanceStatus {
    /// The newest scheduled backup.
    pub last_backup: Option<BackupRecord>,
    pub backup_failing: bool,
    pub backup_interval_seconds: Option<u64>,
    /// The newest of this node's own backups.
    pub last_local_backup: Option<LocalBackup>,
    /// The seconds of writes that would be lost if every member were gone. `None` if all would be.
    pub unsaved_seconds: Option<u64>,
    /// Whether some backup is known to be off the masters.
    pub off_masters: bool,
    /// Whether continuous backup is more than five seconds behind.
    pub continuous_behind: bool,
    /// The last drill of the destination, and the last of this node's own backups.
    pub drills: Vec<DrillRecord>,
    /// The last drill on this node, and whether another is running.
    pub own_drill: Option<DrillRecord>,
    pub drill_running: bool,
    /// The spec's quota, unless the spec switches it off.
    pub quota_bytes: Option<u64>,
    /// `NOSPACE` or `CORRUPT`.
    pub alarm: Option<String>,
    /// The members whose data differs from the majority's.
    pub outvoted: Vec<MemberId>,
    /// Whether the members hold different data, even if no majority agrees.
    pub diverged: bool,
    /// The members that a `defrag` command has yet to reach.
    pub defrag_pending: Vec<MemberId>,
    /// The members that it failed on, and why.
    pub defrag_failed: BTreeMap<MemberId, String>,
}

/// What the warden is doing or waiting for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    /// `Steady`, `Working`, or the name of what it waits for.
    pub reason: String,
    pub message: String,
    pub fix: Option<String>,
    #[serde(default)]
    pub severity: Severity,
    /// For a wait that ends by the clock: when it began, and when it ends.
    pub since: Option<Timestamp>,
    pub deadline: Option<Timestamp>,
}

impl Activity {
    pub const STEADY: &str = "Steady";
    pub const WORKING: &str = "Working";
    pub const RETRYING: &str = "Retrying";

    /// Whether it has this reason. The field is text, since a warden of another release may give a new one.
    pub fn is(&self, reason: impl Into<&'static str>) -> bool {
        self.reason == reason.into()
    }

    fn new(reason: &str, message: impl ToString) -> Self {
        let (fix, severity, since, deadline) = Default::default();
        Self { reason: reason.into(), message: message.to_string(), fix, severity, since, deadline }
    }

    fn waiting(wait: &Wait) -> Self {
        Self { fix: wait.fix(), severity: wait.severity(), ..Self::new(wait.reason(), wait) }
    }

    pub fn count_down(&mut self, now: Timestamp, countdown: Option<Countdown>) {
        self.since = countdown.and_then(|it| now.checked_sub(it.elapsed).ok());
        self.deadline = self.since.zip(countdown).and_then(|(since, it)| since.checked_add(it.limit).ok());
    }
}

impl Status {
    pub fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(self.observed_at)
    }

    /// Whether etcd's own authentication keeps the warden from finding out if there is quorum.
    pub fn is_denied(&self) -> bool {
        self.activity.is(Reason::AccessDenied)
    }

    /// A note on the age of what comes from this node's copy of the records, if anything does.
    pub fn last_known(&self) -> Option<String> {
        let copied_at = self.copied_at?;
        let age = self.observed_at.duration_since(copied_at).as_secs().try_into().unwrap_or_default();
        let age = humantime::format_duration(std::time::Duration::from_secs(age));
        Some(format!(
            "nodes, backups and history are as this node last knew them, from {copied_at:.0} ({age} ago)"
        ))
    }

    /// Every node that the warden knows of, by name.
    pub fn all_nodes(&self) -> Vec<&NodeStatus> {
        let mut nodes: Vec<_> = self.nodes.iter().chain(&self.other_nodes).collect();
        nodes.sort_by_key(|node| &node.name);
        nodes
    }

    pub fn is_outdated(&self) -> bool {
        self.age() > OUTDATED_AFTER
    }
}
