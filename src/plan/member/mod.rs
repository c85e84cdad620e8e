//! What each warden decides for its own node, whoever coordinates.

mod campaign;
mod claim;
mod clone;
mod data;
mod entry;
mod founding;
mod keep;
mod launch;
mod learner_restart;
mod pair;
mod presence;
mod restart;
mod spec_source;

pub use claim::claim;
pub use clone::require_original;
pub use data::loss;
pub use founding::may_found;
pub use pair::SECOND_VOTER_TIMEOUT;
pub use presence::keep_present;
pub use spec_source::{may_change_spec, submit_spec};

use super::Decision;
use crate::model::{Launch, Step, World};

/// Decides for this node's member, or for founding or joining if it has none.
pub fn look_after_member(world: &World) -> Decision {
    match &world.node_state.member {
        Some(own) => match (keep::keep(world, own), world.denial()) {
            // What is safe without quorum is not when etcd only refuses to show that it has one.
            (Some(Ok(Step::Launch(Launch::Restart))), Some(denial)) => Some(Err(denial)),
            (decision, _) => decision,
        },
        None if world.node_state.founding => founding::found(world),
        None => entry::await_member(world),
    }
}
