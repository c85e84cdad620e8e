//! An etcd that no warden runs: reading how it is set up, and stopping and starting it.

mod derive;
mod found;
mod manifest;
mod options;
mod place;
mod secrets;
#[cfg(test)]
mod tests;
mod unit;
mod yaml;

pub use self::derive::Derived;
pub use self::found::{Findings, Found};
pub use self::manifest::read as read_manifest;
pub use self::place::{Place, Standalone};
pub use self::secrets::{Secrets, supply_secrets};
pub use self::unit::read as read_unit;
