//! The simulation: the real planner, executor and store, run against a model of etcd and of the hosts.
//!
//! A run is a sequence of [`event::Event`]s, from a seed (`random`), from a search of every order
//! (`exhaustive`), or from one of the `scripts`. The promises of `docs/safety.md` are checked at each one.
//! Then every fault is mended, and the wardens must bring the cluster to its spec and take no more steps.

mod act;
mod adopt;
mod ailments;
mod apply;
mod client;
mod commands;
mod effects;
mod event;
mod exemption;
mod exhaustive;
mod faults;
mod host;
mod judge;
mod keyspace;
mod learners;
mod liveness;
mod local_faults;
mod machine;
mod maintenance;
mod observe;
mod past;
mod pki;
mod promises;
mod raft;
mod random;
mod recovery;
mod rollout;
mod run;
mod script;
mod scripts;
mod settle;
mod state;
mod survivors;
mod tally;
mod tests;
mod themes;
mod time;
mod tls;
mod transport;

/// A description of a broken promise.
#[derive(Clone, PartialEq)]
struct Broken(String);

type Checked<T = ()> = Result<T, Broken>;

impl<T: Into<String>> From<T> for Broken {
    fn from(what: T) -> Self {
        Self(what.into())
    }
}

/// Prints the text unescaped, since it may hold a trace.
impl std::fmt::Debug for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Reports a broken promise unless `holds`.
fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(otherwise().into()) }
}
