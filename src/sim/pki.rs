//! The certificates that exist in the model.

use std::sync::Arc;

use crate::model::{Credentials, Rejected};

/// A set of leaf certificates, with the CAs that are trusted beside them.
pub type Set = Arc<Credentials>;

/// The certificates that belong to no one host: the newest secrets, and the API server's.
#[derive(Clone, Hash)]
pub struct Pki {
    /// The secrets that are on their way to every host.
    pub newest: Set,
    pub issued: u64,
    /// What the API server read as it started.
    pub client: Set,
    /// An epoch has begun on certificates that the API server does not get along with.
    pub has_left_clients: bool,
}

/// The certificates on one host.
#[derive(Clone, Default, Hash)]
pub struct HostTls {
    pub secrets: Set,
    pub installed: Option<Set>,
    pub reloads_leaves: bool,
    /// It had no member, and no leaves that the members accept, when it took those that it has.
    pub is_latecomer: bool,
    /// The last set that worked, while the installed one is on trial.
    pub former: Option<Set>,
    /// The next trial fails, or the one under way.
    pub is_refused: bool,
    pub rejected: Option<Rejected>,
}
