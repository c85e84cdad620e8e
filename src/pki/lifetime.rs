//! When the certificates that a `TlsSet` depends on expire.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use x509_parser::num_bigint::BigUint;

use super::certificate::{Certificate, has_issued_any};
use super::{Identity, TlsSet};

const LONGEST_NOTICE: SignedDuration = SignedDuration::from_hours(90 * 24);

/// When one certificate expires, and when to start warning of it.
/// Its JSON form is part of `status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifetime {
    /// `peer`, `server` or `client`; with `-ca` for whichever of its issuers runs out first.
    pub name: String,
    pub subject: String,
    pub serial: String,
    pub not_after: Timestamp,
    /// When warnings begin: for the last quarter of its life, and at most `LONGEST_NOTICE` before the end.
    /// By then a renewal at two thirds is overdue.
    #[serde(skip)]
    pub warn_from: Timestamp,
}

impl Lifetime {
    fn of(name: String, certificate: &Certificate) -> Self {
        let Certificate { not_before, not_after, .. } = *certificate;
        let notice = (not_after.duration_since(not_before) / 4).min(LONGEST_NOTICE);
        Self {
            name,
            subject: certificate.subject.clone(),
            serial: format!("{:X}", BigUint::from_bytes_be(&certificate.serial)),
            not_after,
            warn_from: not_after.checked_sub(notice).unwrap_or(not_before),
        }
    }
}

impl TlsSet {
    pub fn lifetimes(&self) -> Vec<Lifetime> {
        let Self { peer, server, operator } = self;
        let roles = [("peer", peer, peer), ("server", server, operator), ("client", operator, server)];
        let leaves = roles.iter().map(|(name, holder, _)| Lifetime::of((*name).into(), &holder.leaf));
        let issuers = roles.iter().filter_map(|(name, holder, other_end)| {
            Some(Lifetime::of(format!("{name}-ca"), weakest_issuer(holder, other_end)?))
        });
        leaves.chain(issuers).collect()
    }
}

/// The issuer that expires first on the longest-lasting path to a CA that `other_end` trusts.
/// A handshake needs only one such path, but all of that path.
fn weakest_issuer<'a>(holder: &'a Identity, other_end: &'a Identity) -> Option<&'a Certificate> {
    let chain = holder.leaf.chain(&holder.intermediates);
    let paths = other_end.cas.iter().filter_map(|ca| {
        let length = chain.iter().position(|link| has_issued_any(ca, &[link]))?;
        chain.iter().skip(1).take(length).copied().chain([ca]).min_by_key(|issuer| issuer.not_after)
    });
    paths.max_by_key(|issuer| issuer.not_after)
}
