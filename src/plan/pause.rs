//! The pauses in service that no order of steps avoids. `plan` announces them.

use crate::model::{Capability, Cluster, Role, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Pause {
    #[strum(
        to_string = "before etcd 3.4 the second member joins as a voter, so writes pause until it has started"
    )]
    SecondVoter,
    #[strum(to_string = "before etcd 3.3 leadership cannot be moved, so writes pause for an election")]
    LeaderRemoved,
    #[strum(to_string = "a cluster of one or two has no member to spare, so writes pause for each restart")]
    SmallRestart,
}

/// The pause that `task` cannot avoid in this cluster, if any.
pub fn inherent_in(cluster: Cluster, task: &Task) -> Option<Pause> {
    let voters = cluster.view.voters().count();
    match task {
        Task::Join(join) if join.role == Role::Voter && voters == 1 => Some(Pause::SecondVoter),
        Task::Remove(removals) if !cluster.view.all_have(Capability::MoveLeader) => {
            let leader = cluster.view.leader()?;
            let removes_leader = removals.iter().any(|removal| removal.member == leader);
            (removes_leader && (cluster.is_boot(leader) || voters <= 2)).then_some(Pause::LeaderRemoved)
        }
        _ => None,
    }
}
