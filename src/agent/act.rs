//! Taking the planner's steps, and logging how each went.

use super::executor::Executor;
use crate::etcd;
use crate::execute::{Failure, execute, execute_local};
use crate::model::{LocalStep, RecoveryStep, Step};
use crate::plan::Plan;

/// How acting on a plan went, which sets how long the loop sleeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    None,
    Made,
    Refused,
    Failed,
}

/// Takes the first step that works, so that one which keeps failing starves no other.
pub async fn on_plan(executor: &mut Executor<'_>, plan: &Plan) -> Progress {
    if plan.resigns {
        executor.systems.session.end().await;
    }
    let mut progress = Progress::None;
    for step in plan.steps() {
        let node_state = executor.world.node_state.clone();
        progress = match on_step(executor, step).await {
            Ok(()) | Err(Failure::Outdated) => return Progress::Made,
            Err(Failure::Etcd(etcd::Error::Refused(_))) => Progress::Refused,
            Err(_) => Progress::Failed,
        };
        // The other steps were planned from the node state as it was.
        if executor.world.node_state != node_state {
            break;
        }
    }
    if progress == Progress::None {
        (executor.log.failure, executor.systems.has_met_alarm) = (None, false);
    }
    progress
}

pub async fn on_step(executor: &mut Executor<'_>, step: &Step) -> Result<(), Failure> {
    #[cfg(feature = "test-support")]
    crate::node::crash_point::pass("before", step, executor.world);
    let outcome = execute(step, executor).await;
    executor.log.note_step(step, &outcome);
    if !matches!(outcome, Err(Failure::Outdated)) {
        executor.systems.has_met_alarm = matches!(&outcome, Err(Failure::Etcd(error)) if error.is_alarm());
    }
    #[cfg(feature = "test-support")]
    if outcome.is_ok() {
        crate::node::crash_point::pass("after", step, executor.world);
    }
    outcome
}

/// A local step that fails holds nothing up.
pub async fn locally(executor: &mut Executor<'_>, step: &LocalStep) {
    match execute_local(step, executor).await {
        Ok(()) => {}
        Err(failure) if *step == LocalStep::SaveHistory => tracing::debug!("{step}: {failure}"),
        Err(failure) => tracing::warn!("{step}: {failure}"),
    }
}

/// Takes the step that saves a fence and halts the member, and returns whether the fence was saved.
/// There is no observation between the two: among members that are stopping, one takes seconds.
pub async fn on_fence(executor: &mut Executor<'_>, step: &Step) -> bool {
    let is_saved = on_step(executor, step).await.is_ok();
    if is_saved {
        on_step(executor, &Step::Recovery(RecoveryStep::Halt)).await.ok();
    }
    is_saved
}
