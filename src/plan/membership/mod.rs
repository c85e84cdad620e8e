//! The coordinator's decisions: which operation comes next, and the next step of the one in flight.

mod assignments;
mod heal;
mod join;
mod leader;
mod no_quorum;
mod opening;
mod operation;
mod pivot;
mod placement;
mod readdress;
mod removal;
mod scale;

pub use leader::hand_over;
pub use no_quorum::no_quorum;
pub use opening::{evidence_of_other_cluster, find_or_open};
pub use placement::{ready_spare, shortage, unfit};
pub use scale::can_grow;

use super::{Decision, rollout};
use crate::model::{Cluster, Step, Task, Wait};

/// A task that is due, or why it cannot begin.
type Proposal = Option<Result<Task, Wait>>;

/// The coordinator's next step: tidy the assignments, advance the operation, begin a task, or else roll out.
pub fn coordinate(cluster: Cluster) -> Decision {
    if let Some(commit) = assignments::tidy(cluster) {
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
            blocked => roll_out(cluster, blocked.and_then(Result::err))?,
        },
    })
}

/// The rollout's next step, which goes on behind a task that is blocked.
/// The member that it is restarting is no trouble to report.
fn roll_out(cluster: Cluster, blocked: Option<Wait>) -> Decision {
    match rollout::advance(cluster) {
        Some(Err(wait))
            if !matches!(wait, Wait::RollingOut(_) | Wait::RolloutStopped { .. } | Wait::Tls(_)) =>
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
        scale::grow,
        pivot::dismiss_boot,
        scale::remove_condemned,
    ];
    first_open(concerns.iter().filter_map(|concern| concern(cluster))).or_else(|| {
        let troubles = cluster.troubles();
        (!troubles.is_empty()).then_some(Err(Wait::Degraded { troubles }))
    })
}

/// The first that is not blocked; failing that, the first reason.
fn first_open<T>(options: impl Iterator<Item = Result<T, Wait>>) -> Option<Result<T, Wait>> {
    let mut first_wait = None;
    for option in options {
        match option {
            Ok(open) => return Some(Ok(open)),
            Err(wait) => first_wait = first_wait.or(Some(wait)),
        }
    }
    first_wait.map(Err)
}
