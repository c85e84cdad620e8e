//! What the `restore` and `recover` commands, and a peer's request to stop, ask of the loop.

use std::sync::Arc;

use anyhow::Result;

use super::act;
use super::executor::Executor;
use crate::api::{RecoveryAnswer, RecoveryAsk, Reply};
use crate::model::{Basis, Draft, EpochId, Fence, RecoveryPhase, World};
use crate::plan::recovery::request::{self, Briefing, RecoveryRequest};
use crate::plan::request::Refusal;

/// Returns the reply, and whether a step was taken.
pub async fn answer(ask: RecoveryAsk, executor: &mut Executor<'_>) -> (Reply, bool) {
    let refused = |error: anyhow::Error| Reply::Refused(format!("{error:#}"));
    let begins = matches!(ask, RecoveryAsk::Begin(_));
    match ask {
        RecoveryAsk::Preview(request) | RecoveryAsk::Begin(request) => {
            (consider(executor, &request, begins).await.unwrap_or_else(refused), begins)
        }
        RecoveryAsk::Inbox(id) => {
            let inbox = executor.systems.open_inbox(id).map(RecoveryAnswer::Inbox);
            (inbox.map_or_else(refused, Reply::Recovery), false)
        }
        RecoveryAsk::Progress(id) => (Reply::Recovery(progress(executor, id)), false),
        RecoveryAsk::Stop(fence) => (Reply::Done(Default::default()), stop(executor, fence).await),
    }
}

/// Fences this node at a peer's request, if the planner agrees. Returns whether a step was taken.
async fn stop(executor: &mut Executor<'_>, fence: Arc<Fence>) -> bool {
    let Executor { world, systems, observer, handle, .. } = executor;
    let join = handle.inputs.borrow().join.clone();
    if !world.node_state.recovery.has_fence(fence.epoch.id) {
        observer.peer_poll.poll(world, &systems.connections.pool, &join, Some(&fence)).await;
    }
    match request::stop(world, fence) {
        Ok(Some(step)) => return act::on_fence(executor, &step).await,
        Err(Refusal::Invalid(why)) => tracing::warn!("refusing a call to stop this node's member: {why}"),
        Ok(None) | Err(Refusal::Blocked(_)) => {}
    }
    false
}

/// Previews a restore or a recovery, and starts it if `begins` is set and nothing is against it.
async fn consider(executor: &mut Executor<'_>, request: &RecoveryRequest, begins: bool) -> Result<Reply> {
    let Executor { world, systems, observer, handle, .. } = executor;
    let join = handle.inputs.borrow().join.clone();
    let mut briefing = Briefing::default();
    if is_leading(world, request.id) {
        return Ok(Reply::Recovery(RecoveryAnswer::Briefed { briefing, refusal: None }));
    }
    observer.peer_poll.take_inventory(world, &systems.connections.pool, &join).await;
    let refusal = match request::begin(world, request, &mut briefing) {
        Err(Refusal::Blocked(wait)) => return Ok(Reply::Blocked(wait.explained())),
        Err(Refusal::Invalid(why)) => Some(why),
        Ok(Some(step)) if begins => {
            if request.snapshot.is_some() {
                systems.take_snapshot_in(request.id)?;
            }
            world.recovery_view.basis = Basis::of(world);
            act::on_step(executor, &step).await?;
            None
        }
        Ok(_) => None,
    };
    Ok(Reply::Recovery(RecoveryAnswer::Briefed { briefing, refusal }))
}

fn is_leading(world: &World, id: EpochId) -> bool {
    matches!(&world.node_state.recovery.part, Some(RecoveryPhase::Leading { order, .. }) if order.id() == id)
}

fn progress(Executor { world, handle, .. }: &Executor, id: EpochId) -> RecoveryAnswer {
    let (state, known) = (&world.node_state.recovery, world.node_state.cluster.as_ref());
    let activity = || handle.status.borrow().as_ref().map(|status| status.activity.message.clone());
    match (known.filter(|known| known.epoch.id == id), &world.recovery_view.draft) {
        (Some(known), _) if world.cluster_view.current().is_some() => RecoveryAnswer::Serving {
            cluster: known.id,
            epoch: known.epoch.number,
            is_bumped: known.epoch.is_bumped,
        },
        (Some(_), _) => RecoveryAnswer::UnderWay("waiting for the first member to serve".into()),
        _ if let Some(why) = state.why_called_off(id) => RecoveryAnswer::Failed(why.into()),
        (_, Draft::Working(what)) if is_leading(world, id) => RecoveryAnswer::UnderWay((*what).into()),
        _ if state.is_under_way() => RecoveryAnswer::UnderWay(activity().unwrap_or_default()),
        _ => RecoveryAnswer::Failed("another restore or recovery has taken its place".into()),
    }
}
