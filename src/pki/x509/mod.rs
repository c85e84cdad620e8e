//! Certificates as Go's `crypto/x509` verifies them, since etcd and its clients are written in Go.
//!
//! rustls's own verifier is made for the web. It refuses much that etcd takes, and looks at a trusted CA's
//! name and key alone. `tests/cluster/pki/differential.rs` tests these rules against real etcd.

mod chain;
mod key;
mod names;
mod policy;
mod syntax;

pub(super) use self::chain::{Rejection, verify};
pub(super) use self::key::{Algorithm, Hash, KeyKind, PublicKey};
pub(super) use self::names::{Name, NameConstraints};
pub(super) use self::policy::Policies;
pub(super) use self::syntax::{syntax_fault, unknown_critical_extension};
