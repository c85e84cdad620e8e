//! Signature algorithms, and their identifiers.

use x509_parser::prelude::AlgorithmIdentifier;
use x509_parser::signature_algorithm::RsaSsaPssParams;

pub(super) const ED25519: &str = "1.3.101.112";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

/// A signature algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    RsaPkcs1(Hash),
    RsaPss(Hash),
    Ecdsa(Hash),
    Ed25519,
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
