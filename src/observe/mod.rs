//! Observing this node, its member and the cluster. It fills in the `World`, and changes no file, process or record.

mod cluster;
mod maintenance;
mod member;
mod observer;
pub mod pace;
mod peers;
mod poll_peers;
mod probe;
mod reach;
mod recovery;
mod rollout;
mod targets;

pub use self::cluster::{Observation, observe_cluster};
pub use self::member::{is_candidate, observe_member};
pub use self::observer::{LONGEST_GAP, Observer, may_watch, take_inputs};
pub use self::peers::PeerStatusResponse;
pub use self::poll_peers::find_descendant;
pub use self::targets::{Targets, expects_pause, site_beside};
