//! The Kubernetes API: a source of the spec, the node's facts and the secrets, and a place to report to.
//! Nothing here is needed to run a member, since all that is read is cached on the host.

mod cache;
mod client;
mod connections;
#[cfg(test)]
mod crd;
mod events;
mod facts;
mod follow;
mod founding;
mod node;
mod objects;
mod observation;
mod report;
mod reporter;
mod resource;
mod secrets;
mod seen;
mod service;
mod status;

use std::path::PathBuf;

pub use self::cache::Cache;
#[cfg(test)]
pub use self::cache::CacheFile;
pub use self::client::{Denied, connect, parse_server};
pub use self::connections::Connections;
pub use self::follow::follow;
pub use self::objects::{Backups, Restores, copy_secret};
pub use self::observation::{Member, Observation};
pub use self::report::report;
pub use self::resource::{Document, Target};
pub use self::secrets::{folder as secrets_folder, link_host_secrets};
pub use self::seen::Seen;

/// Which resource and Node to watch, where to cache them, and whether this warden may found a cluster.
#[derive(Clone)]
pub struct Options {
    pub target: Target,
    pub node: String,
    pub state_dir: PathBuf,
    pub allow_founding: bool,
    /// Whether the coordinator creates a missing resource from the spec in etcd.
    pub creates_resource: bool,
}
