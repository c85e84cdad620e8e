//! Signing with a peer key, which tells a warden's records from those of any other client of etcd.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use ring::digest::{SHA256, digest};

use super::certificate::{Certificate, has_issued_any};
use super::role::Usage;
use super::verifier::schemes;
use super::{Identity, TlsSet};
use crate::store::Signer;

const TAG: &str = "SIGNATURE";
const LONGEST_CHAIN: usize = 8;
/// The size of the cache of verified signatures. Every observation reads the same few records again.
const MAX_REMEMBERED: usize = 1024;

/// Signs with this node's peer key, and accepts the signature of any holder of a peer certificate.
pub struct PeerKey {
    identity: Identity,
    cas: Vec<Certificate>,
    verified: Mutex<BTreeSet<Vec<u8>>>,
}

impl PeerKey {
    /// Signs with `set`, and trusts the peer CAs of both sets.
    /// The `offered` ones count because another node may be a step ahead in a change of CA.
    pub fn new(set: &TlsSet, offered: Option<&TlsSet>) -> Self {
        let cas = [set].into_iter().chain(offered).flat_map(|set| set.peer.cas.clone()).collect();
        Self { identity: set.peer.clone(), cas, verified: Mutex::default() }
    }

    /// Whether `leaf` is a peer certificate from a trusted CA.
    /// Dates do not count: a record outlives the certificate that it was signed with.
    fn is_peer(&self, leaf: &Certificate, intermediates: &[Certificate]) -> bool {
        // One CA often issues both kinds, and a client's certificate does not serve a host.
        let serves = leaf.usages.contains(&Usage::Server) && !leaf.hosts.is_empty();
        let chain = leaf.chain(intermediates.iter().filter(|it| it.is_ca));
        serves && self.cas.iter().any(|ca| ca == leaf || has_issued_any(ca, &chain))
    }

    fn check(&self, message: &[u8], signature: &str) -> Option<()> {
        let blocks = pem::parse_many(signature).ok()?;
        let (signature, chain) = blocks.split_last().filter(|(_, chain)| chain.len() <= LONGEST_CHAIN)?;
        let chain: Vec<_> =
            chain.iter().map(|it| Certificate::parse(it.contents()).ok()).collect::<Option<_>>()?;
        let (leaf, intermediates) = chain.split_first()?;
        let is_by_leaf = schemes().into_iter().any(|it| leaf.has_signed(it, message, signature.contents()));
        (is_by_leaf && self.is_peer(leaf, intermediates)).then_some(())
    }
}

impl Signer for PeerKey {
    /// Returns the certificates and then the signature, in PEM.
    fn sign(&self, message: &[u8]) -> Result<String, String> {
        let Identity { cert_file, ca_file, signer, cert_pem, .. } = &self.identity;
        let bytes = signer.key.choose_scheme(&schemes()).and_then(|signer| signer.sign(message).ok());
        let block = pem::Pem::new(TAG, bytes.ok_or_else(|| format!("the key of {cert_file} cannot sign"))?);
        let signature = format!("{cert_pem}{}", pem::encode(&block));
        // A record with a signature that no warden accepts must not replace one that they do accept.
        self.verify(message, &signature).then_some(signature).ok_or_else(|| {
            format!("{cert_file} is no peer certificate: it takes serverAuth, a host, and a CA of {ca_file}")
        })
    }

    fn verify(&self, message: &[u8], signature: &str) -> bool {
        let both =
            [message, signature.as_bytes()].map(|part| digest(&SHA256, part).as_ref().to_vec()).concat();
        let mut verified = self.verified.lock().unwrap_or_else(PoisonError::into_inner);
        if verified.len() >= MAX_REMEMBERED {
            verified.clear();
        }
        verified.contains(&both) || (self.check(message, signature).is_some() && verified.insert(both))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::testing::{HOST, fresh_set};

    /// What `identity` would sign if nothing checked it first.
    fn forge(identity: &Identity, message: &[u8]) -> String {
        let bytes = identity.signer.key.choose_scheme(&schemes()).unwrap().sign(message).unwrap();
        format!("{}{}", identity.cert_pem, pem::encode(&pem::Pem::new(TAG, bytes)))
    }

    #[test]
    fn only_a_peer_key_of_the_same_ca_signs_and_only_for_that_message() {
        let (set, stranger) = (fresh_set(&[HOST]), fresh_set(&[HOST]));
        let key = PeerKey::new(&set, None);
        let signature = key.sign(b"size: 3").unwrap();
        assert!(PeerKey::new(&set, None).verify(b"size: 3", &signature));
        assert!(!key.verify(b"size: 1", &signature));
        assert!(key.verify(b"size: 1", &forge(&set.peer, b"size: 1")));
        assert!(!key.verify(b"size: 1", &forge(&set.operator, b"size: 1")));
        assert!(!key.verify(b"size: 1", &forge(&stranger.peer, b"size: 1")));
        assert!(["", "x", &set.peer.cert_pem].iter().all(|junk| !key.verify(b"size: 1", junk)));
    }

    #[test]
    fn a_ca_on_offer_is_believed_before_it_is_installed() {
        let (old, new) = (fresh_set(&[HOST]), fresh_set(&[HOST]));
        let signature = PeerKey::new(&new, None).sign(b"stage").unwrap();
        assert!(PeerKey::new(&old, Some(&new)).verify(b"stage", &signature));
    }

    #[test]
    fn a_node_does_not_sign_what_no_warden_would_believe() {
        let set = fresh_set(&[HOST]);
        let muddled = TlsSet { peer: set.operator.clone(), ..set };
        assert!(PeerKey::new(&muddled, None).sign(b"x").unwrap_err().contains("is no peer certificate"));
    }
}
