//! The records: those that the wardens share in etcd, and each node's own on disk.

pub mod envelope;
mod history;
mod history_copy;
pub mod journal;
pub mod keys;
mod lease;
mod reading;
mod session;
pub mod shared;
pub mod signature;
mod state_dir;
mod unknown;

pub use history::Event;
pub use history_copy::HistoryCopy;
pub use session::Session;
pub use signature::Signer;
pub use state_dir::{NODE_STATE, RECORDS_COPY, StateDir};
#[cfg(test)]
pub use unknown::IDENTITIES;
pub use unknown::{as_read, keep_unknown};
