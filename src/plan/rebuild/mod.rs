//! `restore` and `recover`: replacing the cluster with a new epoch of itself, on a person's word.
//!
//! One node *leads*. It makes the data of a cluster of one beside the live data, has every other warden
//! *fence* its member, and only then *enters* the new epoch. The others *follow* once that has quorum,
//! and join it as any new node does.

mod basis;
mod census;
mod follow;
mod lead;
mod records;
pub mod request;
mod standing;
mod step;
mod survivors;

use std::time::Duration;

pub use census::is_of_this_cluster;
#[cfg(test)]
pub use follow::conflicts;
pub use follow::fence_for_descendant;
pub use records::first_revision;
pub use standing::{objection, standing};
pub use step::{Blueprint, RebuildStep};

use super::{Draft, Part, Rebuild, Step, Verdict, Wait, World};

/// Longer than the slowest runtime takes to stop a member.
const PATIENCE: Duration = Duration::from_secs(90);

/// While there is a verdict, the warden does nothing else.
pub fn take_over(world: &World) -> Verdict {
    let led = match &world.memory.rebuild.part {
        Some(Part::Entering(arrival)) => Some(Ok(lead::enter(world, arrival))),
        Some(Part::Leading { order, run }) => lead::lead(world, order, *run),
        Some(Part::HandedOver { .. }) | None => return follow::follow(world),
    };
    // A node may lead while it is still fenced for an earlier order.
    led.or_else(|| fence_for_descendant(world).map(Ok)).or_else(|| follow::stay_fenced(world))
}

pub fn warnings(world: &World) -> Vec<String> {
    let preparing = match (&world.outlook.draft, &world.memory.rebuild.fences[..]) {
        (Draft::Working(what), []) => Some(format!("a restore is about to replace this cluster: {what}")),
        _ => None,
    };
    follow::conflicts(world).map(|conflict| conflict.explained()).chain(preparing).collect()
}

fn advance(world: &World, note: String, change: impl FnOnce(&mut Rebuild)) -> Step {
    let mut state = world.memory.rebuild.clone();
    change(&mut state);
    Step::Rebuild(RebuildStep::Advance { state, note })
}

/// A member that is merely down would be started again by systemd or the kubelet.
fn halt(world: &World) -> Option<Result<Step, Wait>> {
    (!standing::is_halted(world)).then_some(Ok(Step::Rebuild(RebuildStep::Halt)))
}
