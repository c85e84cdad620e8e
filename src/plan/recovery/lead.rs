//! The node that carries an order out. Until it enters the new epoch, any trouble calls the order off.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::inventory::Inventory;
use super::recovery_status::objection;
use super::{FENCE_TIMEOUT, advance, basis, halt, records, survivors};
use crate::model::{
    Blueprint, Draft, Drafted, EpochId, Guard, NewEpoch, Order, Origin, RecoveryPhase, RecoveryStep, RunId,
    Step, Wait, World,
};
use crate::plan::{Decision, rollout};
use crate::spec::VersionReq;

/// The leading node's next step. `None` while a snapshot is prepared, when the cluster is tended as usual.
pub fn lead(world: &World, order: &Arc<Order>, run: RunId) -> Decision {
    // The host may have been off for a week, and the cluster have lived on without it.
    if run != world.caller.owner.run && Guard::RestartCallsOff.is_on() {
        return Some(Ok(call_off(world, order.id(), "its warden was restarted".into())));
    }
    match (&order.origin, &world.recovery_view.draft) {
        (_, Draft::Failed(why)) => Some(Ok(call_off(world, order.id(), why.clone()))),
        (Origin::Snapshot { version, .. }, Draft::None) if rollout::is_fetching(world, *version) => None,
        (Origin::Snapshot { version, .. }, Draft::None) => Some(Ok(draft(world, order, *version, None))),
        (Origin::Snapshot { .. }, Draft::Working(_)) => None,
        _ => Some(replace_cluster(world, order)),
    }
}

/// Stops the old members and completes the order. A peer's objection, a quorum that returns during a
/// `recover`, or too long a wait calls it off.
fn replace_cluster(world: &World, order: &Arc<Order>) -> Result<Step, Wait> {
    let inventory = Inventory::take(world);
    let give_up = |why| Ok(call_off(world, order.id(), why));
    if let Some(why) = inventory.peers.iter().find_map(|peer| objection(peer, &order.fence)) {
        return give_up(why);
    }
    if let (Origin::Survivors(_), Some(witness)) = (&order.origin, survivors::with_quorum(&inventory)) {
        return give_up(format!("the cluster has quorum again, as {} sees it", witness.node.name));
    }
    match stop_everywhere(world, &inventory, order) {
        Some(Err(wait)) if world.clocks.fenced.total() >= FENCE_TIMEOUT => return give_up(wait.to_string()),
        Some(decision) => return decision,
        None => {}
    }
    match (&world.recovery_view.draft, &order.origin) {
        (Draft::Ready(drafted), _) => Ok(complete(world, &inventory, order, drafted)),
        (Draft::Working(what), _) => Err(Wait::Rebuilding((*what).into())),
        (_, Origin::Survivors(nodes)) => Ok(choose_heir(world, &inventory, order, nodes)),
        _ => give_up("the prepared data is gone".into()),
    }
}

/// Enters the new epoch, once the draft includes whatever was changed since the order was given.
fn complete(world: &World, inventory: &Inventory, order: &Arc<Order>, drafted: &Arc<Drafted>) -> Step {
    match basis::with_changes(world, inventory, order) {
        Err(problem) => call_off(world, order.id(), problem.into()),
        Ok(changed) if changed != **order => {
            let part = RecoveryPhase::Leading { order: Arc::new(changed), run: world.caller.owner.run };
            let note = "carrying over what was changed since the restore began".into();
            advance(world, note, |state| state.part = Some(part))
        }
        Ok(_) if drafted.order != *order => {
            draft(world, order, Some(VersionReq::exactly(drafted.version)), Some(drafted.clone()))
        }
        Ok(_) => {
            let new_epoch = Arc::new(records::first_new_epoch(world, inventory, order, drafted));
            let note = format!("every old member that can be reached has stopped for the {}", order.verb());
            advance(world, note, |state| state.part = Some(RecoveryPhase::Entering(new_epoch)))
        }
    }
}

/// Fences and halts every node. `None` once each has either halted or is assumed down.
fn stop_everywhere(world: &World, inventory: &Inventory, order: &Order) -> Decision {
    let (fence, id) = (order.fence.clone(), order.id());
    let is_fenced = world.node_state.recovery.has_fence(id);
    if let Some(why) = inventory.unaccounted(&order.assumed_down).map(String::from) {
        return Some(if is_fenced { Err(Wait::Rebuilding(why)) } else { Ok(call_off(world, id, why)) });
    }
    if !is_fenced {
        let note = format!("stopping the old members for the {}", order.verb());
        return Some(Ok(advance(world, note, |state| state.fences.push(fence))));
    }
    let peers = if Guard::FenceBeforeEntering.is_on() { &inventory.peers[..] } else { &[] };
    let unasked = peers.iter().filter(|peer| !peer.recovery.has_fence(id));
    let nodes: Vec<_> = unasked.map(|peer| peer.node.clone()).collect();
    if !nodes.is_empty() && !world.recovery_view.has_called {
        return Some(Ok(Step::Recovery(RecoveryStep::Call { fence, nodes })));
    }
    halt(world).or_else(|| {
        let awaited = peers.iter().filter(|peer| !(peer.recovery.has_fence(id) && peer.halted));
        let awaited: Vec<_> = awaited.map(|peer| &*peer.node.name).collect();
        let wait = Wait::Rebuilding(format!("no word yet that etcd has stopped on {}", awaited.join(", ")));
        (!awaited.is_empty()).then_some(Err(wait))
    })
}

/// Drafts the new epoch here if this node has the newest data, or else hands over to the node that has.
/// Only now that all have stopped are the logs final.
fn choose_heir(world: &World, inventory: &Inventory, order: &Arc<Order>, nodes: &BTreeSet<String>) -> Step {
    let survivors = survivors::ranked(inventory, |node| nodes.contains(&node.name));
    let here = &world.node.name;
    // It may have had the newest, and the operator was told that it would count.
    if let Some(node) = nodes.iter().find(|node| survivors.iter().all(|survivor| survivor.node() != *node)) {
        return call_off(world, order.id(), format!("the data on {node} is no longer usable"));
    }
    match (survivors.first(), &world.node_state.member) {
        (Some(newest), Some(own)) if newest.node() == here => {
            let (ran, wanted) = (own.settings.version, order.desired.spec.version);
            let version = match wanted {
                Some(wanted) if wanted.accepts(ran) => wanted,
                Some(_) => VersionReq::exactly(ran),
                None => VersionReq::any_patch_of(ran),
            };
            draft(world, order, Some(version), None)
        }
        // It is handed over once at most, so that two nodes never both take themselves for its heir.
        (Some(newest), _) if order.fence.by == *here => {
            let heir = newest.node().to_owned();
            let note = format!("handing the recovery over to {heir}, which has the newest data");
            let part = RecoveryPhase::HandedOver { order: order.clone(), heir };
            advance(world, note, |state| state.part = Some(part))
        }
        _ => call_off(world, order.id(), "the data that it was to go on from is no longer usable".into()),
    }
}

fn draft(
    world: &World,
    order: &Arc<Order>,
    version: Option<VersionReq>,
    amends: Option<Arc<Drafted>>,
) -> Step {
    let blueprint = Blueprint { order: order.clone(), site: order.first_site(world), version, amends };
    Step::Recovery(RecoveryStep::Draft(Arc::new(blueprint)))
}

/// Enters the new epoch, or calls it off if the draft has vanished: then it has never served and never will.
pub fn enter(world: &World, new_epoch: &Arc<NewEpoch>) -> Step {
    match (&world.recovery_view.draft, &new_epoch.member) {
        (Draft::Failed(why), Some(_)) => call_off(world, new_epoch.cluster.epoch.id, why.clone()),
        _ => Step::Recovery(RecoveryStep::Enter(new_epoch.clone())),
    }
}

fn call_off(world: &World, id: EpochId, why: String) -> Step {
    advance(world, format!("calling the new epoch off: {why}"), |state| {
        state.part = None;
        state.lift(id, why);
    })
}
