//! `adopt` and `release`: moving a member between a warden and a manifest or a unit of its own.

mod args;
mod gateway;
mod migrator;
mod observer;
mod paths;
mod record;
mod release;
mod standalone;
mod takeover;
mod turn;
mod unit_order;
mod unit_tuning;
mod wipe;

pub use self::args::{Args, Patience};
pub use self::paths::way_to_start;
pub use self::record::document;
pub use self::release::release;
pub use self::takeover::adopt;
pub use self::turn::{await_adoption, await_turn, restart_if_stood_aside};
pub use self::wipe::{holdings, is_wiped, wipe};
#[cfg(test)]
pub use self::{migrator::Record, paths::installed_certificates};
