//! Certificates that change, go bad and expire under a running cluster.

pub mod api_server;
mod ca_secret;
mod expiry;
mod rotation;
mod secrets;
pub mod trial;
