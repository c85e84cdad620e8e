//! Takes a `TlsSet` apart into leaves and CAs, so that a change of CA can combine them in stages.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::zip;

use jiff::Timestamp;

use super::certificate::{Certificate, has_issued_any, thumbprint};
use super::pem_file::{PemFile, encode_certificates};
use super::{Authority, Identity, PkiError, Result, TlsSet};
use crate::model::{Credentials, Leaves, Thumbprint, Trust};

/// The CA certificates that a node has at hand. Being here makes none of them trusted.
#[derive(Clone, Default)]
pub struct KnownCas(BTreeMap<Thumbprint, Certificate>);

impl KnownCas {
    pub fn add_set(&mut self, set: &TlsSet) {
        self.add(set.identities().into_iter().flat_map(|identity| identity.cas.iter().cloned()));
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let mut known = Self::default();
        known.add(PemFile { name: "another warden's bundle".into(), bytes: pem.as_bytes() }.certificates()?);
        Ok(known)
    }

    fn add(&mut self, cas: impl IntoIterator<Item = Certificate>) {
        self.0.extend(cas.into_iter().map(|ca| (thumbprint(&ca.der), ca)));
    }

    pub fn thumbprints(&self) -> BTreeSet<Thumbprint> {
        self.0.keys().copied().collect()
    }

    /// The `wanted` CAs as a PEM bundle. `None` if one of them is not known.
    pub fn pem<'a>(&self, wanted: impl IntoIterator<Item = &'a Thumbprint>) -> Option<String> {
        let cas: Option<Vec<_>> = wanted.into_iter().map(|ca| self.0.get(ca)).collect();
        Some(encode_certificates(cas?))
    }

    /// The known CAs that the certificate of `holder` chains to.
    fn vouching_for(&self, holder: &Identity) -> BTreeSet<Thumbprint> {
        let chain = holder.leaf.chain(&holder.intermediates);
        self.0.iter().filter(|(_, ca)| has_issued_any(ca, &chain)).map(|(ca, _)| *ca).collect()
    }
}

impl TlsSet {
    /// One thumbprint for the certificates of all three identities.
    pub fn leaves(&self) -> Thumbprint {
        thumbprint(self.identities().map(|it| &*it.cert_pem).concat().as_bytes())
    }

    pub fn as_leaves(&self) -> Leaves {
        let [peer, server, client] = self.identities().map(|identity| identity.leaf.as_leaf());
        Leaves { peer, server, client }
    }

    /// The leaves of `old` that this set replaces.
    /// One with the same key and other hosts is not among them, since it is still good for its own node.
    pub fn supersedes(&self, old: &Self) -> Vec<Thumbprint> {
        let leaves = zip(self.identities(), old.identities()).map(|(new, old)| (&new.leaf, &old.leaf));
        let replaced =
            leaves.filter(|(new, old)| new != old && (new.key != old.key || new.hosts == old.hosts));
        replaced.map(|(_, old)| thumbprint(&old.der)).collect()
    }

    /// The set as thumbprints, for the planner: its leaves, their issuers, and the CAs that it trusts.
    pub fn credentials(&self, known: &KnownCas) -> Credentials {
        let trust = Trust::new(self.identities().map(Identity::trusted));
        let issuers = [&self.peer, &self.operator, &self.server].map(|leaf| known.vouching_for(leaf));
        Credentials { leaves: self.leaves(), issuers: Trust::new(issuers), trust }
    }

    /// The same leaves and keys with other CAs.
    pub fn trusting(&self, trust: &Trust, known: &KnownCas) -> Result<Self> {
        Ok(Self {
            peer: self.peer.trusting(&trust.peer, known)?,
            server: self.server.trusting(&trust.server, known)?,
            operator: self.operator.trusting(&trust.operator, known)?,
        })
    }

    /// The names of the files whose CAs are not those of `other`.
    pub fn ca_files_unlike(&self, other: &Self) -> Vec<&str> {
        let pairs = zip(self.identities(), other.identities());
        let changed = pairs.filter(|(own, theirs)| own.trusted() != theirs.trusted());
        let mut files: Vec<_> = changed.map(|(own, _)| own.ca_file.as_str()).collect();
        files.dedup();
        files
    }
}

impl Identity {
    pub fn is_leaf(&self, der: &[u8]) -> bool {
        *self.leaf.der == *der
    }

    fn trusted(&self) -> BTreeSet<Thumbprint> {
        self.cas.iter().map(|ca| thumbprint(&ca.der)).collect()
    }

    fn trusting(&self, cas: &BTreeSet<Thumbprint>, known: &KnownCas) -> Result<Self> {
        if self.trusted() == *cas {
            return Ok(self.clone());
        }
        let lacks =
            || PkiError::new(&self.ca_file, "lacks a CA of the cluster's", "supply the members' secrets");
        let bundle = known.pem(cas).ok_or_else(lacks)?;
        let files =
            [(&self.cert_file, &self.cert_pem), (&self.cert_file, &self.key_pem), (&self.ca_file, &bundle)];
        Self::parse(files.map(|(name, pem)| PemFile { name: name.clone(), bytes: pem.as_bytes() }))
    }
}

impl Authority {
    /// The leaves of `set` with this CA's bundle. `None` if it is time to issue new ones.
    pub fn still_issues(&self, set: &TlsSet, now: Timestamp) -> Option<TlsSet> {
        if set.identities().into_iter().any(|identity| self.should_renew(identity, now)) {
            return None;
        }
        let mut known = KnownCas::default();
        known.add(self.trusted.iter().cloned());
        let cas = known.thumbprints();
        set.trusting(&Trust::new([cas.clone(), cas.clone(), cas]), &known).ok()
    }

    /// A short digest of the certificates, safe to show.
    pub fn fingerprint(&self) -> String {
        thumbprint(encode_certificates(self.chain().chain(&self.trusted)).as_bytes()).to_string()
    }
}
