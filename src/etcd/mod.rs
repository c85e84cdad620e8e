//! etcd as a program: its API, its flags by version, its data directory and its exit reasons.

mod bolt;
mod changes;
mod client;
mod data_dir;
mod dial;
mod error;
mod exit_reason;
mod flags;
mod frame;
mod keyspace;
pub mod kv;
mod maintenance;
mod manifest;
pub mod mvcc;
mod peer;
mod pool;
mod retired;
mod salvage;
mod wal;

pub use bolt::{plant_snapshot, raise_revision};
pub use changes::Changes;
pub use client::{Client, ListedMember, MemberList, MemberStatus};
pub use data_dir::{Contents, DataDir};
pub use dial::{Dialer, canonical_url};
pub use error::Error;
pub use exit_reason::{exit_reason, is_damage, is_host_fault};
pub use flags::{Bootstrap, MemberConfig, tls_args};
pub use keyspace::Pages;
pub use kv::Consistency;
pub use maintenance::quota;
pub use manifest::listens_at;
pub use peer::{cluster_minor, peer_members, peer_reachable};
pub use pool::Pool;
pub use salvage::{has_joined, salvage};
pub use wal::LogReader;
