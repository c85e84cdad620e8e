//! The installed package under a real systemd, on hosts that are namespaces of this machine.

#[path = "../support/mod.rs"]
mod support;

mod adopt;
mod backups;
mod bad_day;
mod cluster;
mod debian;
mod host;
mod isolation;
mod managers;
mod one_offs;
mod package;
mod reboots;
mod site;
