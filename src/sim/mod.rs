//! The real planner and the real records, run against a model of etcd and of the hosts.
//!
//! A run is a sequence of [`event::Event`]s. The promises are checked at each one. Then every fault is
//! mended, and the wardens must bring the cluster to its spec and fall silent.

mod act;
mod bad_days;
mod choices;
mod event;
mod exhaustive;
mod machine;
mod observe;
mod promises;
mod raft;
mod random;
mod rebuild;
mod rollout;
mod run;
mod script;
mod settle;
mod state;
mod tests;
mod tls;
mod transfer;
mod traps;
mod upkeep;

/// A broken promise, in words.
type Checked<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise()) }
}
