//! The records: those that the wardens share in etcd, and each node's own on disk.

mod envelope;
mod file;
mod session;
pub mod shared;
mod state_dir;

pub use file::{remove_durably, replace_link, write_atomically, write_private_files};
pub use session::Session;
pub use state_dir::StateDir;
