//! `adopt` and `release`: moving a member between a warden and a manifest or a unit of its own.

mod migrator;
mod observer;
mod paths;
mod record;
mod release;
mod spec_file;
mod standalone;
mod takeover;
mod turn;
mod unit_order;

pub use self::paths::way_to_start;
pub use self::release::release;
pub use self::takeover::{Request, adopt};
pub use self::turn::{await_turn, restart_if_stood_aside};
#[cfg(test)]
pub use self::{
    migrator::Migrator, observer::CommandObserver, paths::installed_certificates, record::Record,
};
