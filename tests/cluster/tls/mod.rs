//! Certificates that change, go bad and expire under a running cluster.

mod api_server;
mod ca_secret;
mod expiry;
mod rotation;
mod secrets;
