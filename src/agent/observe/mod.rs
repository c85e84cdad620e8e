//! Observing this node, its member and the cluster. Nothing here changes the cluster.

mod announcement;
mod maintenance;
mod monitor;
mod mount;
mod observation;
mod peers;
mod preflight;
mod startup;
mod targets;
mod world;

pub use monitor::ProcessMonitor;
pub use observation::{Observation, Observer};
pub use peers::{PeerStatusResponse, ask_warden};
pub use preflight::{Ports, Reach, listeners, obstacle, obstacle_to_move, room_for, space_to_join};
pub use targets::{Targets, expects_pause, warden_beside};
