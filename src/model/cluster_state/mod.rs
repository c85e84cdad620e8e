//! The one record in etcd that says who owns each member, and what is being done to the cluster.
//! It changes only by compare-and-swap, so all wardens agree on the order of its states.

#[cfg(test)]
mod invariants;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{
    ClusterId, Departure, Epoch, Exclusion, Exclusions, Halt, Maintenance, MemberId, Rotation, RunId,
    TransportChange, UpgradeSnapshotRecord,
};

/// The most unanswered adds that the cluster state keeps. There is one for each address at most.
const MAX_UNANSWERED_ADDS: usize = 64;

/// The state that all wardens share: assignments, the operation in flight and the disruption slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterState {
    /// The number in the next member's name.
    pub next_ordinal: u32,
    /// The members from before the pivot, which wardens replace with their own. It keeps those that left.
    pub boot_members: BTreeSet<MemberId>,
    /// The members that wardens own, each with its node.
    #[serde(rename = "seats")]
    pub assignments: BTreeMap<MemberId, MemberAssignment>,
    /// The members that the operator has asked to replace or remove.
    pub condemned: BTreeSet<MemberId>,
    /// The nodes that the operator has named for the successors of condemned members.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub destinations: BTreeMap<MemberId, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub exclusions: Exclusions,
    pub operation: Option<Operation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learners: Option<Learners>,
    /// The member adds that got no answer, by peer URL. They may still take effect at any time.
    #[serde(rename = "looseAdds")]
    pub unanswered_adds: BTreeMap<String, Role>,
    /// Counts the unanswered adds, to tell a new one from an old one at the same peer URL.
    #[serde(rename = "looseAddsSoFar", default)]
    pub unanswered_adds_so_far: u32,
    /// The disruption slot: a lock that lets one member at a time be taken down on purpose.
    pub slot: Option<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<TransportChange>,
    /// The cluster that this record belongs to. A snapshot does not otherwise say which it came from.
    #[serde(default)]
    pub cluster: Option<ClusterId>,
    #[serde(default)]
    pub epoch: Arc<Epoch>,
    #[serde(rename = "upkeep", default)]
    pub maintenance: Maintenance,
    #[serde(default)]
    pub halt: Option<Halt>,
    /// The snapshots taken before upgrades, by the minor version that the cluster was about to leave.
    #[serde(rename = "keepsakes", default)]
    pub upgrade_snapshots: BTreeMap<u32, UpgradeSnapshotRecord>,
}

/// The node whose warden owns a member.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemberAssignment {
    pub node: String,
    pub zone: Option<String>,
    /// The node broke the spec's placement rules when its warden last reported.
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

/// The membership change in flight. There is at most one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Operation {
    /// The only caller that may make this operation's membership calls.
    pub owner: Owner,
    pub task: Task,
}

/// The identity under which a warden makes membership calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub run: RunId,
    /// Raised after each add that got no answer, which makes the warden a new owner.
    pub serial: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Task {
    Join(Join),
    /// Removals, which are never cancelled. There are several only if a repair has overtaken a blocked one.
    Remove(Vec<Removal>),
    Readdress(Readdress),
}

/// The addition of a member, from the check of its node to its promotion.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Join {
    pub name: String,
    pub node: String,
    pub peer_url: String,
    pub role: Role,
    pub stage: JoinStage,
}

/// Says that the raft log may hold several learners at once, and so that no member may lose `--max-learners`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learners {
    /// Those that have been added, and start in this order once the operation in flight has ended.
    pub waiting: Vec<Join>,
    /// A raft index after all their adds, once no learner is left.
    pub last_index: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JoinStage {
    /// The node's own warden must confirm that it is alive and fit.
    Checking,
    Adding,
    /// The member has been added, and may now start.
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

/// A change of a member's peer URLs, of which it names the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Readdress {
    pub member: MemberId,
    pub peer_url: String,
}

/// A node's hold on the disruption slot. Its member counts as down until the slot is released.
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
        if let Task::Join(join) = self.task()? { Some(join) } else { None }
    }

    pub fn waiting_joins(&self) -> &[Join] {
        self.learners.as_ref().map_or(&[], |learners| &learners.waiting)
    }

    /// The join in flight, and those that wait for it.
    pub fn joins(&self) -> impl Iterator<Item = &Join> {
        self.join().into_iter().chain(self.waiting_joins())
    }

    pub fn is_joining(&self, id: MemberId) -> bool {
        self.joins().any(|join| join.member() == Some(id))
    }

    pub fn has_join_on(&self, node: &str) -> bool {
        self.joins().any(|join| join.node == node)
    }

    pub fn removals(&self) -> &[Removal] {
        if let Some(Task::Remove(removals)) = self.task() { removals } else { &[] }
    }

    pub fn is_leaving(&self, id: MemberId) -> bool {
        self.removals().iter().any(|removal| removal.member == id)
    }

    /// The members that are about to stop serving, by a removal or under the disruption slot.
    pub fn departures(&self) -> impl Iterator<Item = (MemberId, Departure)> {
        let held = self.slot.iter().map(|hold| match hold.purpose {
            Purpose::Restart => (hold.member, Departure::Restart),
            Purpose::Drain | Purpose::Defrag => (hold.member, Departure::Silence),
        });
        self.removals().iter().map(|removal| (removal.member, Departure::Removal)).chain(held)
    }

    /// The halt of the rollout, if this generation of the spec caused it. It holds for no other.
    pub fn halt_of(&self, generation: u64) -> Option<&Halt> {
        self.halt.as_ref().filter(|halt| halt.generation == generation)
    }

    pub fn hold_on(&self, id: MemberId) -> Option<&Hold> {
        self.slot.as_ref().filter(|hold| hold.member == id)
    }

    pub fn holds(&self, id: MemberId, purpose: Purpose) -> bool {
        self.hold_on(id).is_some_and(|hold| hold.purpose == purpose)
    }

    pub fn is_idle(&self) -> bool {
        self.operation.is_none() && self.slot.is_none()
    }

    pub fn is_assigned(&self, id: MemberId) -> bool {
        self.assignments.contains_key(&id)
    }

    pub fn node_of(&self, id: MemberId) -> Option<&String> {
        self.assignments.get(&id).map(|assignment| &assignment.node)
    }

    pub fn has_member_on(&self, node: &str) -> bool {
        self.assignments.values().any(|assignment| assignment.node == node)
    }

    pub fn is_retired(&self, node: &str) -> bool {
        self.exclusions.get(node) == Some(&Exclusion::Retired)
    }

    /// The destinations that have yet to get their member.
    pub fn open_destinations(&self) -> impl Iterator<Item = (&MemberId, &String)> {
        self.destinations.iter().filter(|(_, node)| !self.has_member_on(node))
    }

    /// Whether a warden has asked, or may be about to ask, for a member at `peer_url`.
    pub fn may_have_added(&self, peer_url: &str) -> bool {
        self.joins().any(|join| join.peer_url == peer_url) || self.unanswered_adds.contains_key(peer_url)
    }

    /// Begins an operation. A join uses up the number in its member's name.
    pub fn begin_operation(&mut self, owner: Owner, task: Task) {
        if matches!(task, Task::Join(_)) {
            self.next_ordinal = self.next_ordinal.saturating_add(1);
            self.learners.iter_mut().for_each(|learners| learners.last_index = None);
        }
        self.continue_operation(owner, task);
    }

    /// Records `task` as what the operation in flight has come to, and `owner` as the maker of its calls.
    pub fn continue_operation(&mut self, owner: Owner, task: Task) {
        self.operation = Some(Operation { owner, task });
    }

    /// Ends the operation in flight. A join that waits takes its place, under the same owner.
    pub fn end_operation(&mut self) {
        let waiting = self.learners.as_mut().map(|it| &mut it.waiting).filter(|it| !it.is_empty());
        let next = self.operation.take().zip(waiting);
        self.operation =
            next.map(|(last, waiting)| Operation { task: Task::Join(waiting.remove(0)), ..last });
    }

    /// Records that the joining node has found itself fit. The operation keeps its owner.
    pub fn confirm_join(&mut self) {
        if let Some(Operation { task: Task::Join(join), .. }) = &mut self.operation {
            join.stage = JoinStage::Adding;
        }
    }

    /// Records that the add of `join` may still take effect.
    pub fn note_unanswered_add(&mut self, join: &Join) {
        if self.unanswered_adds.len() >= MAX_UNANSWERED_ADDS {
            self.unanswered_adds.pop_first();
        }
        self.unanswered_adds.insert(join.peer_url.clone(), join.role);
        self.unanswered_adds_so_far = self.unanswered_adds_so_far.wrapping_add(1);
    }

    /// Drops the assignment, the condemnation and the hold of each member that is gone.
    pub fn retain_members(&mut self, is_member: impl Fn(&MemberId) -> bool) {
        self.assignments.retain(|id, _| is_member(id));
        self.condemned.retain(&is_member);
        self.slot.take_if(|hold| !is_member(&hold.member));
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

impl From<Removal> for Task {
    fn from(removal: Removal) -> Self {
        Self::Remove(vec![removal])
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
