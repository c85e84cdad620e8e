//! The coordinator's decisions: which operation comes next, and the next step of the one in flight.

mod heal;
mod join;
mod no_quorum;
mod opening;
mod operation;
mod placement;
mod readdress;
mod removal;
mod scale;
mod side_by_side;

pub use join::patience as join_patience;
pub use no_quorum::no_quorum;
pub use opening::{find_or_open, require_no_other_cluster};
pub use operation::{hand_over, via};
pub use placement::{ready_node, ready_spare, shortage, unfit};
pub use scale::can_grow;

use super::{Decision, rollout};
use crate::model::{Cluster, Commit, MemberAssignment, MemberId, Step, Task, Wait};

/// A task that is due, or why it cannot begin.
type Proposal = Option<Result<Task, Wait>>;

/// The coordinator's next step: tidy the assignments, advance the operation, begin a task, or else roll out.
pub fn coordinate(cluster: Cluster) -> Decision {
    if let Some(commit) = tidy_assignments(cluster) {
        return Some(Ok(Step::Commit(commit)));
    }
    Some(match cluster.state.task() {
        Some(Task::Join(join)) => join::advance(cluster, join),
        Some(Task::Remove(removals)) => {
            removal::advance(cluster, removals).or_else(|wait| heal::overtake(cluster, removals).ok_or(wait))
        }
        Some(Task::Readdress(readdress)) => readdress::advance(cluster, readdress),
        None => match next_task(cluster) {
            Some(Ok(task)) => Ok(Step::Commit(operation::begin(cluster, task))),
            blocked => match side_by_side::conclude(cluster) {
                Some(Ok(step)) => Ok(step),
                waits => roll_out(cluster, blocked.and_then(Result::err)).or(waits)?,
            },
        },
    })
}

/// Drops what the cluster state says of members that are gone, and records an assignment that is out of date.
fn tidy_assignments(cluster: Cluster) -> Option<Commit> {
    let state = cluster.state;
    let is_member = |id: &MemberId| cluster.view.member(*id).is_some();
    let reserved: Vec<_> = placement::being_reset(cluster).map(|(id, it)| (id, it.clone())).collect();
    let assigned = state.assignments.keys().filter(|id| reserved.iter().all(|(it, _)| it != *id));
    let mut named = assigned.chain(&state.condemned).chain(state.slot.iter().map(|hold| &hold.member));
    let claim = unrecorded_claim(cluster);
    let is_awaited = |id: &MemberId, node: &String| {
        is_member(id) || (scale::is_short(cluster) && !state.has_member_on(node))
    };
    let has_done = state.destinations.iter().any(|(id, node)| !is_awaited(id, node));
    if claim.is_none() && !has_done && named.all(is_member) {
        return None;
    }
    Some(cluster.edit_state(|state| {
        state.retain_members(is_member);
        state.destinations.retain(|id, node| is_awaited(id, node));
        state.assignments.extend(reserved.into_iter().chain(claim));
    }))
}

/// An assignment that a node's registration implies and the cluster state lacks.
/// A member belongs to the node that has it, whatever that node is now called.
fn unrecorded_claim(cluster: Cluster) -> Option<(MemberId, MemberAssignment)> {
    cluster.nodes().find_map(|claimant| {
        let id = cluster.view.member(claimant.member.as_ref()?.id)?.id;
        let assignment = cluster.assignment_on(&cluster.warden(id).unwrap_or(claimant).node.name);
        (cluster.state.assignments.get(&id) != Some(&assignment)).then_some((id, assignment))
    })
}

/// The rollout's next step, which goes on behind a blocked task. A member that it restarts is no trouble.
fn roll_out(cluster: Cluster, blocked: Option<Wait>) -> Decision {
    match rollout::advance(cluster) {
        Some(Err(wait))
            if !matches!(
                wait,
                Wait::RollingOut(_)
                    | Wait::RolloutStopped { .. }
                    | Wait::StorageVersion { .. }
                    | Wait::Tls(_)
            ) =>
        {
            Some(Err(blocked.unwrap_or(wait)))
        }
        decision => decision.or(blocked.map(Err)),
    }
}

/// The first task that can begin. Repairs come first, and one that is blocked holds up no other task.
pub fn next_task(cluster: Cluster) -> Proposal {
    if cluster.spec.paused {
        return Some(Err(Wait::Paused));
    }
    let concerns = [
        readdress::propose,
        heal::repair,
        scale::shrink,
        side_by_side::dismiss_boot_early,
        scale::grow,
        scale::dismiss_boot,
        scale::remove_condemned,
    ];
    first_open(concerns.iter().filter_map(|concern| concern(cluster))).or_else(|| {
        let troubles = cluster.troubles();
        (!troubles.is_empty()).then_some(Err(Wait::Degraded { troubles }))
    })
}

/// The first that is not blocked; failing that, the first reason.
fn first_open<T>(mut options: impl Iterator<Item = Result<T, Wait>>) -> Option<Result<T, Wait>> {
    let first = options.next()?;
    Some(first.or_else(|first_wait| options.find_map(Result::ok).ok_or(first_wait)))
}
