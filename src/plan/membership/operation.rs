//! Recording the operation in flight, and who may make its calls.

use crate::model::{Call, Cluster, ClusterState, Commit, Step, Task};

pub fn begin(cluster: Cluster, task: Task) -> Commit {
    let note = format!("began {task}");
    cluster.edit_state(|state| state.begin_operation(cluster.world.caller.owner, task)).noting(note)
}

/// Records `task` as the operation in flight, with this warden as its owner.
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
