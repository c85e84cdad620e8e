//! The simulation with only what it needs, so that `scripts/simulate` can optimize it in a minute.
//! The library's own tests run it too, at a small scale.
#![allow(dead_code, unused_imports)]

#[path = "../src/etcd"]
mod etcd {
    mod error;
    pub mod kv;
    pub use self::error::Error;
}
#[path = "../src/execute/mod.rs"]
mod execute;
#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/plan/mod.rs"]
mod plan;
#[path = "../src/problem.rs"]
mod problem;
#[cfg(test)]
#[path = "../src/sim/mod.rs"]
mod sim;
#[path = "../src/spec/mod.rs"]
mod spec;
#[path = "../src/store"]
mod store {
    pub mod envelope;
    mod history;
    pub mod keys;
    mod reading;
    pub mod shared;
    pub mod signature;
    mod unknown;
    pub use self::history::Event;
    pub use self::signature::Signer;
}
