//! Public keys, and the signatures that they verify.

use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::prelude::SubjectPublicKeyInfo;

use super::algorithm::{Algorithm, ED25519, Hash};
use crate::pki::provider::verify_p521;

pub(super) const RSA: &str = "1.2.840.113549.1.1.1";
pub(super) const ELLIPTIC_CURVE: &str = "1.2.840.10045.2.1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Rsa,
    P224,
    P256,
    P384,
    P521,
    Ed25519,
    Unknown,
}

#[derive(Clone, PartialEq, Eq)]
pub struct PublicKey {
    pub kind: KeyKind,
    bits: Vec<u8>,
}

impl PublicKey {
    pub fn of(info: &SubjectPublicKeyInfo) -> Self {
        let curve = info.algorithm.parameters.as_ref().and_then(|it| Some(it.as_oid().ok()?.to_id_string()));
        let kind = match (info.algorithm.algorithm.to_id_string().as_str(), curve.as_deref()) {
            (RSA, _) => KeyKind::Rsa,
            (ELLIPTIC_CURVE, Some("1.3.132.0.33")) => KeyKind::P224,
            (ELLIPTIC_CURVE, Some("1.2.840.10045.3.1.7")) => KeyKind::P256,
            (ELLIPTIC_CURVE, Some("1.3.132.0.34")) => KeyKind::P384,
            (ELLIPTIC_CURVE, Some("1.3.132.0.35")) => KeyKind::P521,
            (ED25519, _) => KeyKind::Ed25519,
            _ => KeyKind::Unknown,
        };
        Self { kind, bits: info.subject_public_key.data.to_vec() }
    }

    /// Whether this key made the signature. `None` for a curve and hash that this program lacks.
    pub fn verifies(&self, algorithm: Algorithm, message: &[u8], signature: &[u8]) -> Option<bool> {
        use Algorithm::{Ecdsa, RsaPkcs1, RsaPss};
        let by_ring: &dyn VerificationAlgorithm = match (self.kind, algorithm) {
            (KeyKind::Rsa, RsaPkcs1(Hash::Sha256)) => &ring_signature::RSA_PKCS1_2048_8192_SHA256,
            (KeyKind::Rsa, RsaPkcs1(Hash::Sha384)) => &ring_signature::RSA_PKCS1_2048_8192_SHA384,
            (KeyKind::Rsa, RsaPkcs1(Hash::Sha512)) => &ring_signature::RSA_PKCS1_2048_8192_SHA512,
            (KeyKind::Rsa, RsaPss(Hash::Sha256)) => &ring_signature::RSA_PSS_2048_8192_SHA256,
            (KeyKind::Rsa, RsaPss(Hash::Sha384)) => &ring_signature::RSA_PSS_2048_8192_SHA384,
            (KeyKind::Rsa, RsaPss(Hash::Sha512)) => &ring_signature::RSA_PSS_2048_8192_SHA512,
            (KeyKind::P256, Ecdsa(Hash::Sha256)) => &ring_signature::ECDSA_P256_SHA256_ASN1,
            (KeyKind::P256, Ecdsa(Hash::Sha384)) => &ring_signature::ECDSA_P256_SHA384_ASN1,
            (KeyKind::P384, Ecdsa(Hash::Sha256)) => &ring_signature::ECDSA_P384_SHA256_ASN1,
            (KeyKind::P384, Ecdsa(Hash::Sha384)) => &ring_signature::ECDSA_P384_SHA384_ASN1,
            (KeyKind::Ed25519, Algorithm::Ed25519) => &ring_signature::ED25519,
            (KeyKind::P521, Ecdsa(hash)) => {
                return Some(verify_p521(&self.bits, hash, message, signature));
            }
            (KeyKind::P224 | KeyKind::P256 | KeyKind::P384, Ecdsa(_)) => return None,
            _ => return Some(false),
        };
        Some(UnparsedPublicKey::new(by_ring, &self.bits).verify(message, signature).is_ok())
    }
}
