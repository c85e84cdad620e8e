//! The wardens as a person uses them, on real etcd with the `process` runtime.
//!
//! `ETCD_WARDEN_KEEP_LOGS=1` keeps each lab's folder.

#[path = "../support/mod.rs"]
mod support;

mod harness;

mod addresses;
mod auth;
mod backups;
mod bad_input;
mod commands;
mod continuous;
mod damage;
mod demo;
mod doctor;
mod downgrade;
mod drills;
mod fetching;
mod founding;
mod gateway;
mod healing;
mod histories;
mod joining;
mod lab;
mod learners;
mod load;
mod maintenance;
mod monitoring;
mod pair;
mod pivot;
mod pki;
mod port;
mod process;
mod records;
mod recovering;
mod repeating;
mod restoring;
mod rollout;
mod runbooks;
mod spec_file;
mod stores;
mod terminal;
mod tls;
mod transport;
mod wal_dir;
