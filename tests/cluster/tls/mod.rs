//! Certificates that change, go bad and expire under a running cluster.

mod ca_secret;
mod expiry;
mod rotation;
mod secrets;
pub mod trial;
