//! The steps that look after the database.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{Alarm, ClusterId, Commit, DrillOrder, Epoch, MemberId, Spared, StreamOrder};
use crate::spec::Retention;

/// A maintenance step. All but `Disarm`, `HoldBack` and `StopStream` only begin a job, which goes on beside the loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum MaintenanceStep {
    /// Compact the history through `member`, and wait until it has freed the pages.
    Compact {
        member: MemberId,
        revision: i64,
        /// The member whose snapshot is saved first, unless the history is gone already.
        snapshot_of: Option<MemberId>,
    },
    /// Defragment this node's own member, which serves nothing meanwhile.
    Defragment(MemberId),
    /// Disarm the alarm, and commit `then` at once. Nothing can be recorded until the alarm is off.
    Disarm {
        via: MemberId,
        alarm: Alarm,
        then: Box<Commit>,
    },
    /// Remember a change of the spec until it can be recorded.
    HoldBack(Box<Commit>),
    Compare(HashCheck),
    BackUp(BackupOrder),
    /// Save this node's own member in the state directory.
    BackUpLocally(BackupOrder),
    /// Delete the node's own backups until they take no more than `room`.
    PruneLocalBackups {
        cluster: ClusterId,
        room: u64,
    },
    /// Begin continuous backup, in the place of any that is running.
    Stream(Box<StreamOrder>),
    StopStream,
    Drill(Box<DrillOrder>),
}

/// The members whose hashes are compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HashCheck {
    pub members: Vec<MemberId>,
    /// The number of voters, including those that cannot be asked.
    pub voters: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct BackupOrder {
    pub cluster: String,
    pub cluster_id: ClusterId,
    #[serde(default)]
    pub epoch: Arc<Epoch>,
    /// The members to take the snapshot from, by ID and name, best first. One that is outvoted is skipped.
    pub sources: Vec<(MemberId, String)>,
    #[serde(rename = "panel")]
    pub hash_check: Option<HashCheck>,
    /// The highest serial number that is known, here or on another node.
    pub after: u64,
    /// How many scheduled backups stay. `None` prunes nothing.
    pub keep: Option<usize>,
    /// The older ones that stay too.
    #[serde(default)]
    pub tiers: Retention,
    #[serde(default)]
    pub spared: Spared,
}

impl fmt::Display for MaintenanceStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact { revision, .. } => write!(f, "compacting the history to revision {revision}"),
            Self::Defragment(_) => f.write_str("defragmenting this node's member"),
            Self::Disarm { alarm, .. } => write!(f, "disarming the {alarm} alarm"),
            Self::HoldBack(_) => f.write_str("holding back the spec until the NOSPACE alarm is lifted"),
            Self::Compare(_) => f.write_str("comparing the members' hashes"),
            Self::BackUp(_) => f.write_str("taking a scheduled backup"),
            Self::BackUpLocally(_) => f.write_str("taking a backup of this node's member"),
            Self::PruneLocalBackups { .. } => f.write_str("deleting some of this node's backups, for room"),
            Self::Stream(order) => write!(f, "saving every change that member {} sees", order.source),
            Self::StopStream => f.write_str("ending continuous backup on this node"),
            Self::Drill(_) => f.write_str("restoring the newest backup in a drill"),
        }
    }
}

impl MaintenanceStep {
    /// Whether it comes again and again in a healthy cluster.
    pub fn is_periodic(&self) -> bool {
        !matches!(self, Self::Compact { .. } | Self::Defragment(_) | Self::Disarm { .. } | Self::HoldBack(_))
    }
}
