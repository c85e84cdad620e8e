//! The step that switches this node's copy of the certificates.

use std::fmt;

use crate::model::{Reload, Thumbprint, Trust};

/// The certificates to install as this node's copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Install {
    /// The leaves to install: the offered ones, or those installed already.
    pub leaves: Thumbprint,
    pub trust: Trust,
    /// The restart that this makes due. It is saved before the files change, so that no crash leaves a
    /// process that is taken for up to date.
    pub reload: Option<Reload>,
    pub purpose: InstallFor,
}

/// Why certificates are installed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum InstallFor {
    /// To keep them, with no trial or after one that passed.
    Keeping,
    /// To try them. The last set that worked is kept.
    Trial,
    /// To go back to the former set. The text says why the trial failed.
    GoingBack(String),
}

impl fmt::Display for Install {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.purpose {
            InstallFor::Keeping => f.write_str("installing this node's copy of the certificates"),
            InstallFor::Trial => f.write_str("trying new certificates on this node's member"),
            InstallFor::GoingBack(why) => write!(f, "going back to the former certificates: {why}"),
        }
    }
}
