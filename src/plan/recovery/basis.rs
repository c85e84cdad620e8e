//! Carrying over what an operator changes while a snapshot is prepared, since the cluster serves meanwhile.

use std::sync::Arc;

use super::inventory::Inventory;
use crate::model::{Basis, Commit, Desired, Exclusions, NodeState, Order, Origin, Posture, Rotation, World};
use crate::problem::Problem;
use crate::spec;

impl Basis {
    /// The basis of an order, from the world in which it is accepted.
    pub fn of(world: &World) -> Option<Arc<Self>> {
        let inventory = Inventory::take(world);
        let (desired, rotation) = (inventory.spec_in_force()?, own_rotation(world).cloned());
        Some(Arc::new(Self {
            desired,
            rotation,
            transport: world.transport_change(),
            exclusions: own_exclusions(world),
            removed: inventory.removed(),
        }))
    }
}

fn own_rotation(world: &World) -> Option<&Rotation> {
    world.node_state.cluster.as_ref()?.rotation.as_ref()
}

fn own_exclusions(world: &World) -> Exclusions {
    world.node_state.cluster.as_ref().map(|known| known.exclusions.clone()).unwrap_or_default()
}

/// The order with the changes since it was given, or why the two do not combine.
///
/// It is final once every node has stopped: a warden remembers a change before it acknowledges it.
pub fn with_changes(world: &World, inventory: &Inventory, order: &Order) -> Result<Order, Problem> {
    let mut order = order.clone();
    let (Some(basis), Origin::Snapshot { .. }) = (&world.recovery_view.basis, &order.origin) else {
        return Ok(order);
    };
    if own_rotation(world) != basis.rotation.as_ref() {
        order.rotation = own_rotation(world).cloned();
    }
    if own_exclusions(world) != basis.exclusions {
        order.exclusions = own_exclusions(world);
    }
    let latest = inventory.spec_in_force().filter(|it| it.generation > basis.desired.generation);
    // The draft has its member's peer URL, with the scheme of then.
    let posture = |desired: &Desired| Posture::of(&desired.spec, None);
    if world.transport_change() != basis.transport
        || latest.iter().any(|it| posture(it) != posture(&basis.desired))
    {
        return Err(Problem::new("the cluster has moved towards TLS meanwhile", "run it again"));
    }
    let Some(latest) = latest else { return Ok(order) };
    let merged = spec::merge(&basis.desired.spec, &latest.spec, &order.desired.spec);
    let Some(merged) = merged.ok().filter(|merged| merged.conflicts.is_empty()) else {
        let message = "the spec was changed meanwhile, where the restore changes it too";
        return Err(Problem::new(message, "run it again"));
    };
    if merged.spec != *order.desired.spec {
        let generation = latest.generation.max(order.desired.generation).saturating_add(1);
        order.desired = Desired { generation, spec: merged.spec.into(), ..latest };
    }
    Ok(order)
}

impl NodeState {
    /// The node state with the spec that `commit` wrote. This node may be fenced before it observes that.
    pub fn having_made(&self, commit: &Commit) -> Self {
        let mut node_state = self.clone();
        if let Some((known, desired)) = node_state.cluster.as_mut().zip(commit.desired.as_ref()) {
            let known = Arc::make_mut(known);
            known.desired = desired.clone();
            // Without the change that it began, the spec would pass for how members run already.
            known.transport = commit.state.as_ref().map_or(known.transport, |state| state.transport);
        }
        node_state
    }
}
