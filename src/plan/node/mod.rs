//! What each warden decides for its own node, whoever coordinates.

mod entry;
mod founding;
mod hasten;
mod keep;
mod pair;
mod presence;
mod restart;
mod spec_source;

pub use founding::may_found;
pub use presence::keep_present;
pub use restart::take_slot;
pub use spec_source::{may_change_spec, submit_spec};

use super::{Verdict, World};

pub fn look_after_member(world: &World) -> Verdict {
    match &world.memory.member {
        Some(own) => keep::keep(world, own),
        None if world.memory.founding => founding::found(world),
        None => entry::await_member(world),
    }
}
