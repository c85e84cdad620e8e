//! `restore` and `recover`: replacing the cluster with a new epoch of itself, at the operator's request.
//!
//! One node *leads*. It makes the data of a cluster of one beside the live data, has every other warden
//! *fence* its member, and only then *enters* the new epoch. The others *follow* once that has quorum,
//! and join it as any new node does.

mod basis;
mod follow;
mod inventory;
mod lead;
mod records;
mod recovery_status;
pub mod request;
mod survivors;

use std::time::Duration;

#[cfg(test)]
pub use follow::conflicts;
pub use follow::fence_for_descendant;
pub use inventory::is_of_this_cluster;
pub use records::first_revision;
pub use recovery_status::{objection, recovery_status};

use super::Decision;
use crate::model::{Draft, RecoveryPhase, RecoveryState, RecoveryStep, Step, World};

/// How long a fenced node waits for the order to go on: longer than any runtime takes to stop a member.
const FENCE_TIMEOUT: Duration = Duration::from_secs(90);

/// This node's part in a restore or a recovery. While there is a decision, the warden does nothing else.
pub fn take_over(world: &World) -> Decision {
    let led = match &world.node_state.recovery.part {
        Some(RecoveryPhase::Entering(new_epoch)) => Some(Ok(lead::enter(world, new_epoch))),
        Some(RecoveryPhase::Leading { order, run }) => lead::lead(world, order, *run),
        Some(RecoveryPhase::HandedOver { .. }) | None => return follow::follow(world),
    };
    // A node may lead while it is still fenced for an earlier order.
    led.or_else(|| fence_for_descendant(world).map(Ok)).or_else(|| follow::stay_fenced(world))
}

pub fn warnings(world: &World) -> Vec<String> {
    let preparing = match (&world.recovery_view.draft, &world.node_state.recovery.fences[..]) {
        (Draft::Working(what), []) => Some(format!("a restore is about to replace this cluster: {what}")),
        _ => None,
    };
    follow::conflicts(world).map(|conflict| conflict.explained()).chain(preparing).collect()
}

fn advance(world: &World, note: String, change: impl FnOnce(&mut RecoveryState)) -> Step {
    let mut state = world.node_state.recovery.clone();
    change(&mut state);
    Step::Recovery(RecoveryStep::Advance { state, note })
}

/// Halts the member, unless that is done. One that is merely down would be started by systemd or the kubelet.
fn halt(world: &World) -> Decision {
    (!recovery_status::is_halted(world)).then_some(Ok(Step::Recovery(RecoveryStep::Halt)))
}
