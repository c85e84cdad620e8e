//! Releases side by side on real etcd, and snapshots of what programs rely on.

#[path = "../support/mod.rs"]
mod support;

#[allow(dead_code, unused_imports, reason = "this program uses only a part")]
#[path = "../cluster/harness/mod.rs"]
mod harness;

mod last_release;
mod newer_release;
mod records;
mod snapshot;
mod surface;
mod wardens;
