//! etcd-warden supervises a control plane's etcd from each master node.
//!
//! The command line is the interface. `docs/architecture.md` is the map of the source.

/// `println!` that does not panic when the reader has gone.
macro_rules! say {
    ($($format:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($format)*).ok();
    }};
}

mod agent;
mod backup;
mod cli;
mod demo;
mod etcd;
mod executor;
mod kube;
mod pki;
mod plan;
mod runtime;
#[cfg(test)]
mod sim;
mod spec;
mod standalone;
mod store;

pub use cli::main;
#[cfg(feature = "test-support")]
#[doc(hidden)]
pub use demo::lab;
