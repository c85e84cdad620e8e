//! What goes into the certificates that are made here: `pki/profiles.json`, compiled in.

use std::sync::LazyLock;
use std::time::Duration;

use serde::Deserialize;

use super::certificate::Certificate;
use super::role::{Role, Usage};
use super::x509::Name;
use super::{PkiError, Result};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Profiles {
    #[serde(with = "humantime_serde")]
    pub validity: Duration,
    /// How long before its issue a certificate is valid, so that a node whose clock is behind accepts it.
    #[serde(with = "humantime_serde")]
    pub backdate: Duration,
    pub loopback: Vec<String>,
    pub ca: CaProfile,
    peer: Profile,
    server: Profile,
    operator: Profile,
    pub client: Profile,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct CaProfile {
    pub common_name: String,
    #[serde(with = "humantime_serde")]
    pub validity: Duration,
}

/// The subject, usages and names of one kind of leaf certificate.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Profile {
    pub common_name: String,
    pub usages: Vec<Usage>,
    /// Whether the certificate names the nodes' hosts.
    pub names_hosts: bool,
    /// A whole subject, in DER, which takes the place of the common name.
    #[serde(skip)]
    pub subject: Option<Vec<u8>>,
    /// More subject alternative names, besides any hosts.
    #[serde(skip)]
    pub names: Vec<Name>,
}

impl Profile {
    /// This profile with the subject and the names of `old`.
    /// etcd knows its users and its allowed peers by those, so a renewal keeps them.
    pub fn renewing(&self, old: Option<&Certificate>) -> Self {
        let Some(old) = old else { return self.clone() };
        let names = old.names.iter().filter(|name| !self.names_hosts || name.host().is_none());
        Self { subject: Some(old.subject_der.clone()), names: names.cloned().collect(), ..self.clone() }
    }
}

impl Profiles {
    pub fn get() -> Result<&'static Self> {
        static PARSED: LazyLock<serde_json::Result<Profiles>> =
            LazyLock::new(|| serde_json::from_str(include_str!("../../pki/profiles.json")));
        PARSED.as_ref().map_err(|cause| {
            PkiError::new("pki/profiles.json", format!("is not valid: {cause}"), "correct it and build again")
        })
    }

    pub fn of(&self, role: Role) -> &Profile {
        match role {
            Role::Peer => &self.peer,
            Role::Server => &self.server,
            Role::Operator => &self.operator,
        }
    }
}
