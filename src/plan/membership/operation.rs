//! Recording the operation in flight, who may make its calls, and which member they go to.

use crate::model::{Call, Cluster, ClusterState, Commit, MemberId, Step, Task, Wait};
use crate::plan::quorum;

pub fn begin(cluster: Cluster, task: Task) -> Commit {
    let note = format!("began {task}");
    cluster.edit_state(|state| state.begin_operation(cluster.world.caller.owner, task)).noting(note)
}

pub fn proceed(cluster: Cluster, task: Task) -> Commit {
    cluster.edit_state(|state| state.continue_operation(cluster.world.caller.owner, task))
}

pub fn finish(cluster: Cluster, note: String) -> Step {
    Step::Commit(cluster.edit_state(ClusterState::end_operation).noting(note))
}

pub fn is_owner(cluster: Cluster) -> bool {
    cluster.state.operation.as_ref().is_some_and(|operation| operation.owner == cluster.world.caller.owner)
}

/// Makes the call, or first records this warden as the operation's owner.
pub fn call_as_owner(cluster: Cluster, call: Call) -> Step {
    match cluster.state.task() {
        Some(task) if !is_owner(cluster) => Step::Commit(proceed(cluster, task.clone())),
        _ => Step::Call(call),
    }
}

/// Whom to send a call to: the leader, whose view is the newest, or another if it is `about` the leader.
pub fn via(cluster: Cluster, about: Option<MemberId>) -> Result<MemberId, Wait> {
    let leader = cluster.view.leader();
    let healthy = cluster.view.healthy_voters().filter(|voter| Some(voter.id) != about);
    healthy.max_by_key(|voter| Some(voter.id) == leader).map(|voter| voter.id).ok_or(Wait::NoLeader)
}

/// Moves leadership from `leader` to the voter that is likeliest to stay. `None` if there is no other.
pub fn hand_over(cluster: Cluster, leader: MemberId) -> Option<Call> {
    let others =
        cluster.view.voters().filter(|voter| voter.id != leader && quorum::is_dependable(cluster, voter));
    let staying = others.filter(|voter| !cluster.state.is_leaving(voter.id));
    let transferee = staying.min_by_key(|voter| {
        (cluster.is_outvoted(voter.id), cluster.is_boot(voter.id), cluster.is_unwanted(voter.id), &voter.name)
    })?;
    Some(Call::MoveLeader { via: leader, to: transferee.id })
}
