//! Signatures that show a warden of this cluster wrote a record, since any client of etcd can write any key.

use ring::digest::{SHA256, digest};

use crate::etcd::kv::KeyValue;
use crate::model::ClusterId;

pub trait Signer: Send + Sync {
    fn sign(&self, message: &[u8]) -> Result<String, String>;
    fn verify(&self, message: &[u8], signature: &str) -> bool;
}

/// The signer for a cluster without TLS, where whoever reaches a port is a peer.
/// It detects accidents, but no intruder.
pub struct Checksum;

impl Signer for Checksum {
    fn sign(&self, message: &[u8]) -> Result<String, String> {
        Ok(format!("{:08x}", crc32fast::hash(message)))
    }

    fn verify(&self, message: &[u8], signature: &str) -> bool {
        self.sign(message).is_ok_and(|own| own == signature)
    }
}

/// The signer for a move to TLS, during which wardens change from checksums to keys one by one.
pub struct Either<A, B> {
    pub signs: A,
    pub accepts: B,
}

impl<A: Signer, B: Signer> Signer for Either<A, B> {
    fn sign(&self, message: &[u8]) -> Result<String, String> {
        self.signs.sign(message)
    }

    fn verify(&self, message: &[u8], signature: &str) -> bool {
        self.signs.verify(message, signature) || self.accepts.verify(message, signature)
    }
}

/// The bytes to sign. `purpose` keeps a signature from being good for anything else, even a TLS handshake.
pub fn message(purpose: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut message = format!("etcd-warden signs this for one purpose: {purpose}\n").into_bytes();
    parts.iter().for_each(|part| message.extend(digest(&SHA256, part).as_ref()));
    message
}

/// Where a key stands in its own history. A value put again stands elsewhere, so none can be replayed.
#[derive(Clone, Copy)]
pub(super) struct Position {
    create_revision: i64,
    version: i64,
}

impl Position {
    pub fn of(pair: &KeyValue) -> Self {
        Self { create_revision: pair.create_revision, version: pair.version }
    }

    /// The position that the key had just before `pair` was written.
    pub fn before(pair: &KeyValue) -> Self {
        Self { version: pair.version.saturating_sub(1), ..Self::of(pair) }
    }
}

/// The bytes to sign for the spec and the cluster state.
/// One signature covers both, so that every commit renews the spec's across changes of CA.
pub(super) fn of_records(cluster: ClusterId, at: Position, spec: &[u8], state: &[u8]) -> Vec<u8> {
    message(&format!("records of {cluster} at {}.{}", at.create_revision, at.version), &[spec, state])
}

pub(super) fn of_registration(cluster: ClusterId, lease: i64, registration: &[u8]) -> Vec<u8> {
    message(&format!("registration in {cluster} on lease {lease}"), &[registration])
}
