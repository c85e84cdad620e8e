//! The one record in etcd that says what is being done to the membership.
//! It changes only by compare-and-swap, so all wardens agree on the order of its states.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{ClusterId, Epoch, Halt, Maintenance, MemberId, Owner, Rotation, UpgradeSnapshotRecord};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    /// The number in the next member's name.
    pub next_ordinal: u32,
    /// The members that were there before the pivot, including those that have left.
    pub boot_members: BTreeSet<MemberId>,
    /// The members that wardens own.
    #[serde(rename = "seats")]
    pub assignments: BTreeMap<MemberId, MemberAssignment>,
    /// The members that a person has asked to replace or remove.
    pub condemned: BTreeSet<MemberId>,
    pub operation: Option<Operation>,
    /// Adds whose outcome nobody saw, by peer URL. They may land at any time.
    #[serde(rename = "looseAdds")]
    pub unanswered_adds: BTreeMap<String, Role>,
    /// Tells a new one from an old one at the same peer URL.
    #[serde(rename = "looseAddsSoFar", default)]
    pub unanswered_adds_so_far: u32,
    /// The cluster's one disruption slot.
    pub slot: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// A snapshot does not say whose it is.
    #[serde(default)]
    pub cluster: Option<ClusterId>,
    #[serde(default)]
    pub epoch: Arc<Epoch>,
    #[serde(rename = "upkeep", default)]
    pub maintenance: Maintenance,
    #[serde(default)]
    pub halt: Option<Halt>,
    /// By the minor version that the cluster was about to leave.
    #[serde(rename = "keepsakes", default)]
    pub upgrade_snapshots: BTreeMap<u32, UpgradeSnapshotRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberAssignment {
    pub node: String,
    pub zone: Option<String>,
    /// The node did not fit the spec when its warden was last there to say.
    #[serde(default)]
    pub misplaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    Learner,
    Voter,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    /// The only caller that may make this operation's membership calls.
    pub owner: Owner,
    pub task: Task,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Join(Join),
    /// Never cancelled. There are several only when a repair has overtaken a removal that is blocked.
    Remove(Vec<Removal>),
    Readdress(Readdress),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub name: String,
    pub node: String,
    pub peer_url: String,
    pub role: Role,
    pub stage: JoinStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JoinStage {
    /// The node's own warden must confirm that it is alive and fit.
    Checking,
    Adding,
    /// The member is cleared to start.
    CatchingUp(MemberId),
    Promoting(MemberId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Removal {
    pub member: MemberId,
    pub name: String,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum Cause {
    #[strum(to_string = "it is a boot member and has a successor")]
    Pivot,
    #[strum(to_string = "the cluster has more members than its size")]
    Surplus,
    #[strum(to_string = "a person asked for it")]
    Requested,
    #[strum(to_string = "its data is lost")]
    DataLost,
    #[strum(to_string = "it has been unreachable for too long")]
    Unreachable,
    #[strum(to_string = "it failed to join")]
    FailedJoin,
}

impl Cause {
    pub fn is_repair(self) -> bool {
        matches!(self, Self::DataLost | Self::Unreachable | Self::FailedJoin)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Readdress {
    pub member: MemberId,
    pub peer_url: String,
}

/// A member that counts as down until the hold is given back.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hold {
    pub node: String,
    pub member: MemberId,
    pub purpose: Purpose,
    pub since: jiff::Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    Restart,
    Drain,
    Defrag,
}

impl ClusterState {
    pub fn task(&self) -> Option<&Task> {
        self.operation.as_ref().map(|operation| &operation.task)
    }

    pub fn join(&self) -> Option<&Join> {
        match self.task()? {
            Task::Join(join) => Some(join),
            _ => None,
        }
    }

    pub fn removals(&self) -> &[Removal] {
        match self.task() {
            Some(Task::Remove(removals)) => removals,
            _ => &[],
        }
    }

    pub fn is_leaving(&self, id: MemberId) -> bool {
        self.removals().iter().any(|removal| removal.member == id)
    }

    /// A halt holds only for the generation of the spec that caused it.
    pub fn halt_of(&self, generation: u64) -> Option<&Halt> {
        self.halt.as_ref().filter(|halt| halt.generation == generation)
    }

    pub fn hold_on(&self, id: MemberId) -> Option<&Hold> {
        self.slot.as_ref().filter(|hold| hold.member == id)
    }
}

impl Join {
    pub fn member(&self) -> Option<MemberId> {
        match self.stage {
            JoinStage::Checking | JoinStage::Adding => None,
            JoinStage::CatchingUp(id) | JoinStage::Promoting(id) => Some(id),
        }
    }
}

impl std::fmt::Display for Task {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Join(Join { name, node, role, stage, .. }) => match stage {
                JoinStage::Checking => write!(f, "checking {node} for {name}"),
                JoinStage::Adding => write!(f, "adding {name} on {node} as a {role}"),
                JoinStage::CatchingUp(_) => write!(f, "letting {name} on {node} catch up"),
                JoinStage::Promoting(_) => write!(f, "promoting {name} on {node}"),
            },
            Self::Remove(removals) => {
                let each =
                    removals.iter().map(|removal| format!("{}, because {}", removal.name, removal.cause));
                write!(f, "removing {}", each.collect::<Vec<_>>().join("; and "))
            }
            Self::Readdress(Readdress { member, peer_url }) => {
                write!(f, "moving member {member} to {peer_url}")
            }
        }
    }
}
