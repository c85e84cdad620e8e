//! Public keys, signature algorithms, and the verification of a signature.

use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, VerifyingKey};
use ring::digest::{SHA256, SHA384, SHA512, digest};
use ring::signature::{self as ring_signature, UnparsedPublicKey, VerificationAlgorithm};
use x509_parser::prelude::{AlgorithmIdentifier, SubjectPublicKeyInfo};
use x509_parser::signature_algorithm::RsaSsaPssParams;

pub(super) const RSA: &str = "1.2.840.113549.1.1.1";
pub(super) const ELLIPTIC_CURVE: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    RsaPkcs1(Hash),
    RsaPss(Hash),
    Ecdsa(Hash),
    Ed25519,
}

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

impl Hash {
    /// The digest of `message` for P-521, padded with leading zeros, which leave its value alone.
    /// The library takes no digest that is under half the size of the curve.
    pub fn for_p521(self, message: &[u8]) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => &SHA256,
            Self::Sha384 => &SHA384,
            Self::Sha512 => &SHA512,
        };
        let padding = vec![0; SHA512.output_len() - algorithm.output_len()];
        [padding.as_slice(), digest(algorithm, message).as_ref()].concat()
    }
}

impl Algorithm {
    /// The algorithm with that identifier. `None` for SHA-1, and whatever else Go does not accept.
    pub fn of(identifier: &AlgorithmIdentifier) -> Option<Self> {
        Some(match identifier.algorithm.to_id_string().as_str() {
            "1.2.840.113549.1.1.11" => Self::RsaPkcs1(Hash::Sha256),
            "1.2.840.113549.1.1.12" => Self::RsaPkcs1(Hash::Sha384),
            "1.2.840.113549.1.1.13" => Self::RsaPkcs1(Hash::Sha512),
            "1.2.840.113549.1.1.10" => {
                let parameters = RsaSsaPssParams::try_from(identifier.parameters.as_ref()?).ok()?;
                Self::RsaPss(match parameters.hash_algorithm_oid().to_id_string().as_str() {
                    "2.16.840.1.101.3.4.2.1" => Hash::Sha256,
                    "2.16.840.1.101.3.4.2.2" => Hash::Sha384,
                    "2.16.840.1.101.3.4.2.3" => Hash::Sha512,
                    _ => return None,
                })
            }
            "1.2.840.10045.4.3.2" => Self::Ecdsa(Hash::Sha256),
            "1.2.840.10045.4.3.3" => Self::Ecdsa(Hash::Sha384),
            "1.2.840.10045.4.3.4" => Self::Ecdsa(Hash::Sha512),
            ED25519 => Self::Ed25519,
            _ => return None,
        })
    }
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
            (KeyKind::P521, Ecdsa(hash)) => return Some(verify_p521(&self.bits, hash, message, signature)),
            (KeyKind::P224 | KeyKind::P256 | KeyKind::P384, Ecdsa(_)) => return None,
            _ => return Some(false),
        };
        Some(UnparsedPublicKey::new(by_ring, &self.bits).verify(message, signature).is_ok())
    }
}

fn verify_p521(point: &[u8], hash: Hash, message: &[u8], signature: &[u8]) -> bool {
    let parsed = VerifyingKey::from_sec1_bytes(point).ok().zip(Signature::from_der(signature).ok());
    parsed.is_some_and(|(key, signature)| key.verify_prehash(&hash.for_p521(message), &signature).is_ok())
}
