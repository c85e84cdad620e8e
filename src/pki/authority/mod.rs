//! A CA with its key, as `TLS.caSecret` or the `pki` commands hold it, and what it issues.

mod read;
mod sign;

#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::sign::SigningKey;

use super::certificate::Certificate;
use super::disk::Files;
use super::profile::Profiles;
use super::role::Role;
use super::terms::{Terms, usable_hosts};
use super::x509::{KeyKind, Name};
use super::{Identity, PkiError, Result, TlsSet};
use crate::plan::tls::Demands;

/// A CA that can issue certificates: its key, its chain and its bundle. Two are equal when their files are.
#[derive(Clone)]
pub struct Authority {
    files: Files,
    cert_file: String,
    key: Arc<dyn SigningKey>,
    pub(super) certificate: Certificate,
    /// Its issuer, that one's issuer and so on, as far as the secret holds them.
    parents: Vec<Certificate>,
    /// The CA bundle of what it issues.
    pub(super) trusted: Vec<Certificate>,
}

impl Authority {
    /// Issues a node's three identities, with new keys, for `hosts` and loopback.
    /// They last a year, or until the CA expires if that is sooner.
    /// They have the subjects and names of `old`, and those that the settings require.
    pub fn issue_set(
        &self,
        old: Option<&TlsSet>,
        demands: &Demands,
        hosts: &[String],
        now: Timestamp,
    ) -> Result<TlsSet> {
        TlsSet::from_roles(|role| {
            let old = old.map(|set| set.of(role));
            let mut profile = Profiles::get()?.of(role).renewing(old.map(|it| &it.leaf));
            let (common_names, allowed_hosts): (&[String], &[String]) = match role {
                Role::Peer => (&demands.peer_common_names, &demands.peer_hosts),
                Role::Server => (&[], &[]),
                Role::Operator => (&[], &demands.client_hosts),
            };
            let is_allowed = old.is_some_and(|it| common_names.contains(&it.leaf.common_name));
            if !is_allowed && let Some(name) = common_names.first() {
                profile.common_name.clone_from(name);
                profile.subject = None;
            }
            let is_named =
                old.is_some_and(|it| allowed_hosts.iter().any(|host| it.leaf.as_leaf().names(host)));
            if !is_named && let Some(host) = allowed_hosts.first() {
                profile.names.push(Name::Dns(host.clone()));
            }
            // New keys are ECDSA, which the members' cipher suites may not serve.
            let kept = old.filter(|it| it.leaf.key.kind == KeyKind::Rsa && !demands.can_serve(false));

            let mut terms = Terms::new(hosts, now, None)?;
            terms.hosts.extend(usable_hosts(old.iter().flat_map(|it| &it.leaf.hosts)));
            // A new CA's constraints may forbid a name that this node does not need.
            self.issue(&profile, &terms, kept)
                .or_else(|_| self.issue(&profile, &Terms::new(hosts, now, None)?, kept))
        })
    }

    /// Whether `identity` should be issued again: another CA signed it, it is not valid yet, or it is past
    /// two thirds of its life. One that ends with the CA is kept, since its successor would last no longer.
    pub fn should_renew(&self, identity: &Identity, now: Timestamp) -> bool {
        let is_old = now >= identity.leaf.renew_at() && identity.leaf.not_after < self.not_after();
        is_old || now < identity.leaf.not_before || !identity.leaf.is_signed_by(&self.certificate)
    }

    /// When the first certificate of its chain expires.
    pub fn not_after(&self) -> Timestamp {
        self.parents.iter().map(|it| it.not_after).fold(self.certificate.not_after, Timestamp::min)
    }

    /// The secret's files as they were read. One of them is the key.
    pub fn files(&self) -> &Files {
        &self.files
    }

    pub(super) fn chain(&self) -> impl Iterator<Item = &Certificate> {
        [&self.certificate].into_iter().chain(&self.parents)
    }

    pub(super) fn check_dates(&self, now: Timestamp) -> Result<()> {
        let Some((ca, fault)) = self.chain().find_map(|ca| Some((ca, ca.date_fault(now)?))) else {
            return Ok(());
        };
        let fix = "check the clock, or replace the CA, as `etcd-warden pki rotate-ca` does";
        Err(PkiError::new(&self.cert_file, format!("holds the CA {}, which {fault}", ca.subject), fix))
    }
}

impl PartialEq for Authority {
    fn eq(&self, other: &Self) -> bool {
        self.files == other.files
    }
}

impl Eq for Authority {}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority")
            .field("file", &self.cert_file)
            .field("subject", &self.certificate.subject)
            .finish_non_exhaustive()
    }
}
