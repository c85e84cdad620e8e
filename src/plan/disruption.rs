//! The disruption slot, which lets one member at a time be taken down on purpose.
//!
//! A warden takes the slot with [`take`]. While it holds it, it asks [`may_stop`] again on fresh evidence,
//! moves leadership away with [`step_down`], and only then disrupts its member. It ends with [`give_back`],
//! once the member is healthy or as soon as it may not stop: holding on would block repairs.

use super::{gateway, links, maintenance, membership, quorum, rollout};
use crate::model::{
    Call, Capability, Cluster, ClusterState, Commit, Guard, Hold, Member, MemberId, Purpose, Step, Wait,
};

/// What a member is taken down for. The rules differ by more than the [`Purpose`] that is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    /// A restart for new settings or certificates.
    Restart,
    /// A restart that does not queue: the node has moved, the process is outdated, or a leader must make way.
    PressingRestart,
    Adopt,
    Release,
    Drain,
    Defrag {
        allow_pause: bool,
    },
}

impl Disruption {
    fn purpose(self) -> Purpose {
        match self {
            Self::Restart | Self::PressingRestart | Self::Adopt | Self::Release => Purpose::Restart,
            Self::Drain => Purpose::Drain,
            Self::Defrag { .. } => Purpose::Defrag,
        }
    }
}

/// The commit that takes the slot, if it is this member's turn, it may be disrupted, and it may stop.
pub fn take(cluster: Cluster, member: &Member, disruption: Disruption) -> Result<Commit, Wait> {
    require_turn(cluster, member, disruption)?;
    quorum::may_disrupt(cluster, member)?;
    may_stop(cluster, member, disruption)?;
    links::await_for_stop(cluster, member)?;
    let (node, name, purpose) = (cluster.world.node.name.clone(), member.label(), disruption.purpose());
    let what = match disruption {
        Disruption::Restart | Disruption::PressingRestart | Disruption::Drain => format!("for a {purpose}"),
        Disruption::Adopt => format!("to adopt {name}"),
        Disruption::Release => format!("to release {name}"),
        Disruption::Defrag { .. } => format!("to defragment {name}"),
    };
    let note = format!("{node} took the disruption slot {what}");
    let hold = Hold { node, member: member.id, purpose, since: cluster.world.now };
    Ok(cluster.edit_state(|state| state.slot = Some(hold)).noting(note))
}

/// Every disruption waits for the operation in flight. Those that can be put off also wait for a task that
/// could begin, so that repairs go first. `adopt`, `release` and `drain` go ahead in a paused cluster.
fn require_turn(cluster: Cluster, member: &Member, disruption: Disruption) -> Result<(), Wait> {
    match disruption {
        Disruption::Restart | Disruption::PressingRestart => {
            if cluster.spec.paused && !cluster.state.is_leaving(member.id) {
                return Err(Wait::Paused);
            }
            if cluster.view.voters().count() <= 2 && membership::can_grow(cluster) {
                return Err(Wait::Busy("adding a member, so that the restart needs no pause".into()));
            }
            if disruption == Disruption::Restart {
                await_next_task(cluster)?;
                rollout::await_followers(cluster, member)?;
            }
            // Before etcd 3.3, a leader's removal waits for this very restart.
            match cluster.state.removals() {
                [removal] if removal.member == member.id => Ok(()),
                _ => await_operation(cluster),
            }
        }
        Disruption::Defrag { .. } if cluster.spec.paused => Err(Wait::Paused),
        Disruption::Defrag { .. } => await_operation(cluster).and_then(|()| await_next_task(cluster)),
        Disruption::Adopt | Disruption::Release | Disruption::Drain => await_operation(cluster),
    }
}

pub fn await_operation(cluster: Cluster) -> Result<(), Wait> {
    cluster.state.task().map_or(Ok(()), |task| Err(Wait::Busy(task.to_string())))
}

fn await_next_task(cluster: Cluster) -> Result<(), Wait> {
    match membership::next_task(cluster) {
        Some(Ok(task)) => Err(Wait::Busy(task.to_string())),
        _ => Ok(()),
    }
}

/// Whether the slot is held for the adoption or release of `member`, which may have begun in an earlier run.
/// Any other hold, and an operation in flight, are waited for even then.
pub fn is_held_for_migration(cluster: Cluster, member: &Member) -> Result<bool, Wait> {
    let is_held = cluster.state.holds(member.id, Purpose::Restart);
    match &cluster.state.slot {
        Some(hold) if !is_held => Err(Wait::behind(hold)),
        _ => await_operation(cluster).map(|()| is_held),
    }
}

/// Whether the member may go down now. The evidence must be fresh at the stop, not just at the grant.
/// A cluster of one or two pauses for a restart, for a defragmentation only if allowed, and never for a drain.
pub fn may_stop(cluster: Cluster, member: &Member, disruption: Disruption) -> Result<(), Wait> {
    let may_pause = match disruption {
        Disruption::Restart | Disruption::PressingRestart | Disruption::Adopt | Disruption::Release => true,
        Disruption::Drain => false,
        Disruption::Defrag { allow_pause } => {
            maintenance::may_defragment(cluster, member, allow_pause)?;
            if !Guard::MajorityDuringDefrag.is_on() {
                return Ok(());
            }
            allow_pause
        }
    };
    if may_pause { quorum::may_restart(cluster, member) } else { quorum::may_stop(cluster, member) }
}

/// The call that moves leadership away from `member`, if it leads and etcd can do that. Its clients go first.
pub fn step_down(cluster: Cluster, member: &Member) -> Result<Option<Call>, Wait> {
    gateway::await_gateways(cluster, member)?;
    let leads = cluster.view.leader().ok_or(Wait::NoLeader)? == member.id;
    let must_move = leads && cluster.view.all_have(Capability::MoveLeader);
    Ok(if must_move { membership::hand_over(cluster, member.id) } else { None })
}

/// The step that frees the slot, if `member` holds it for `purpose`.
pub fn give_back(cluster: Cluster, member: MemberId, purpose: Purpose, note: String) -> Step {
    Step::Commit(cluster.edit_state(|state| release(state, member, purpose)).noting(note))
}

/// As [`give_back`], for a commit that records more.
pub fn release(state: &mut ClusterState, member: MemberId, purpose: Purpose) {
    if state.holds(member, purpose) {
        state.slot = None;
    }
}

/// Frees the slot of a condemned member whose node is gone. One with any sign of life may still go down.
pub fn revoke_if_gone(cluster: Cluster, state: &mut ClusterState, member: &Member) {
    let is_alive =
        |node: &str| member.is_healthy() || cluster.node(node).is_some() || node == cluster.world.node.name;
    state.slot.take_if(|hold| hold.member == member.id && !is_alive(&hold.node));
}

/// Gives a free slot to a node that does not answer, in a cluster state that is put back from a copy.
/// It may have taken the slot since the copy was made, so it has it until it gives it back.
pub fn presume_held(state: &mut ClusterState, node: &str, member: MemberId, since: jiff::Timestamp) {
    state.slot.get_or_insert_with(|| Hold { node: node.into(), member, purpose: Purpose::Restart, since });
}

/// The cluster state as it counts under a NOSPACE alarm, when the slot can be neither taken nor given back.
/// No warden uses its hold then. An operator who has drained a node still may.
pub fn under_nospace(state: &ClusterState) -> ClusterState {
    let slot = state.slot.clone().filter(|hold| hold.purpose == Purpose::Drain);
    ClusterState { slot, ..state.clone() }
}
