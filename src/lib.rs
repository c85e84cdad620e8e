//! etcd-warden supervises a control plane's etcd from each master node.
//!
//! The command line is the interface. `docs/architecture.md` is the map of the source.

/// `println!` for people. See [`paint::say`].
macro_rules! say {
    ($($format:tt)*) => { crate::paint::say(format_args!($($format)*)) };
}

/// The target of the log events that `--debug-logfile-path` keeps.
const JOURNAL: &str = "journal";

mod accept;
mod adopt;
mod agent;
mod api;
mod backup;
mod block_on;
mod cli;
mod demo;
mod doctor;
mod etcd;
mod execute;
mod fs;
mod gateway;
mod kube;
mod model;
mod node;
mod observe;
mod paint;
mod pki;
mod plan;
mod problem;
mod runtime;
#[cfg(test)]
mod sim;
mod spec;
mod store;

pub use cli::main;
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub use demo::lab;
