//! What the planner is told: observations, and the records kept in etcd and on disk.

mod authorship;
mod caller;
mod chores;
mod clocks;
mod epoch;
mod ids;
mod ledger;
mod memory;
mod provenance;
mod rebuild;
mod records;
mod release;
mod rollout;
mod site;
mod tls;
mod upkeep;
mod view;
mod world;

pub use authorship::*;
pub use caller::*;
pub use chores::*;
pub use clocks::*;
pub use epoch::*;
pub use ids::*;
pub use ledger::*;
pub use memory::*;
pub use provenance::*;
pub use rebuild::*;
pub use records::*;
pub use release::*;
pub use rollout::*;
pub use site::*;
pub use tls::*;
pub use upkeep::*;
pub use view::*;
pub use world::*;
