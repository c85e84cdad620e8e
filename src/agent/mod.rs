//! The warden itself: the loop that wires the observer, the planner and the executor to this node.

mod act;
mod events;
mod executor;
mod first_start;
mod log;
mod notify;
mod pace;
mod recovery_requests;
mod requests;
mod resources;
mod secrets_watch;
pub mod start;
mod warden;

pub use self::executor::one_line;
pub use self::first_start::objection_to_start;
