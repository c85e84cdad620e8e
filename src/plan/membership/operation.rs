//! Recording the operation in flight, and who may make its calls.

use crate::model::{Call, Cluster, ClusterState, Commit, Operation, Step, Task};

pub fn begin(cluster: Cluster, task: Task) -> Commit {
    let note = format!("began {task}");
    let commit = cluster.edit_state(|state| {
        if matches!(task, Task::Join(_)) {
            state.next_ordinal = state.next_ordinal.saturating_add(1);
        }
        assign(cluster, state, task);
    });
    commit.noting(note)
}

/// Records `task` as the operation in flight, with this warden as its owner.
pub fn assign(cluster: Cluster, state: &mut ClusterState, task: Task) {
    state.operation = Some(Operation { owner: cluster.world.caller.owner, task });
}

pub fn finish(cluster: Cluster, note: String) -> Step {
    Step::Commit(cluster.edit_state(|state| state.operation = None).noting(note))
}

pub fn is_owner(cluster: Cluster) -> bool {
    cluster.state.operation.as_ref().is_some_and(|operation| operation.owner == cluster.world.caller.owner)
}

/// Makes the call, or first records this warden as the operation's owner.
pub fn call_as_owner(cluster: Cluster, call: Call) -> Step {
    match cluster.state.task() {
        Some(task) if !is_owner(cluster) => {
            Step::Commit(cluster.edit_state(|state| assign(cluster, state, task.clone())))
        }
        _ => Step::Call(call),
    }
}
