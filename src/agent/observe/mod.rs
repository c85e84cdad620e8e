//! Finding out how things stand. Nothing here changes anything.

mod debut;
mod headway;
mod hearing;
mod mount;
mod preflight;
mod survey;
mod targets;
mod upkeep;
mod vitals;

pub use hearing::{Signed, ask_warden};
pub use preflight::{Ports, Reach, listeners, obstacle, obstacle_to_move, room_for, space_to_join};
pub use survey::{Survey, Surveyor};
pub use targets::{Targets, expects_pause, warden_beside};
pub use vitals::Vitals;
