//! The coordinator's decisions: which operation comes next, and the next step of the one in flight.

mod heal;
mod join;
mod leader;
mod no_quorum;
mod opening;
mod pivot;
mod placement;
mod readdress;
mod removal;
mod scale;
mod seats;

pub use leader::hand_over;
pub use no_quorum::no_quorum;
pub use opening::{evidence_of_other_cluster, find_or_open};
pub use placement::{ready_spare, shortage, unfit};

pub use scale::can_grow;

use super::{Call, Commit, Ledger, Operation, Scene, Step, Task, Verdict, Wait, rollout};

/// A task that is due, or why it cannot begin.
type Proposal = Option<Result<Task, Wait>>;

pub fn coordinate(scene: Scene) -> Verdict {
    if let Some(commit) = seats::tidy(scene) {
        return Some(Ok(Step::Commit(commit)));
    }
    Some(match scene.ledger.task() {
        Some(Task::Join(join)) => join::advance(scene, join),
        Some(Task::Remove(removals)) => removal::advance(scene, removals),
        Some(Task::Readdress(readdress)) => readdress::advance(scene, readdress),
        None => match next_task(scene) {
            Some(Ok(task)) => Ok(Step::Commit(begin(scene, task))),
            blocked => roll_out(scene, blocked.and_then(Result::err))?,
        },
    })
}

/// A rollout goes on behind a task that is blocked. The member that it is restarting is no trouble to report.
fn roll_out(scene: Scene, blocked: Option<Wait>) -> Verdict {
    match rollout::advance(scene) {
        Some(Err(wait))
            if !matches!(wait, Wait::RollingOut(_) | Wait::RolloutStopped { .. } | Wait::Tls(_)) =>
        {
            Some(Err(blocked.unwrap_or(wait)))
        }
        verdict => verdict.or(blocked.map(Err)),
    }
}

/// The first task that can begin. Repairs come first, and one that is blocked holds up no other task.
pub fn next_task(scene: Scene) -> Proposal {
    if scene.spec.paused {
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
    first_open(concerns.iter().filter_map(|concern| concern(scene))).or_else(|| {
        let troubles = scene.troubles();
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

fn begin(scene: Scene, task: Task) -> Commit {
    let note = format!("began {task}");
    let commit = scene.edit_ledger(|ledger| {
        if matches!(task, Task::Join(_)) {
            ledger.next_ordinal = ledger.next_ordinal.saturating_add(1);
        }
        assign(scene, ledger, task);
    });
    commit.noting(note)
}

fn assign(scene: Scene, ledger: &mut Ledger, task: Task) {
    ledger.operation = Some(Operation { owner: scene.world.caller.owner, task });
}

fn finish(scene: Scene, note: String) -> Step {
    Step::Commit(scene.edit_ledger(|ledger| ledger.operation = None).noting(note))
}

fn is_owner(scene: Scene) -> bool {
    scene.ledger.operation.as_ref().is_some_and(|operation| operation.owner == scene.world.caller.owner)
}

/// Makes the call, or first records this warden as the operation's owner.
fn call_as_owner(scene: Scene, call: Call) -> Step {
    match scene.ledger.task() {
        Some(task) if !is_owner(scene) => {
            Step::Commit(scene.edit_ledger(|ledger| assign(scene, ledger, task.clone())))
        }
        _ => Step::Call(call),
    }
}
