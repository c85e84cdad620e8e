//! A parsed X.509 certificate.

use std::fmt;
use std::net::IpAddr;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, ParsedExtension, X509Error, X509Version};

use super::role::Usage;
use super::x509::{self, Algorithm, KeyKind, Name, NameConstraints, Policies, PublicKey};
use crate::model::{Leaf, Thumbprint};

/// A certificate, and the facts about it that checks and messages need.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    pub serial: Vec<u8>,
    pub subject: String,
    pub subject_der: Vec<u8>,
    pub common_name: String,
    pub issuer: String,
    pub issuer_der: Vec<u8>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// Its subject alternative names.
    pub names: Vec<Name>,
    /// The addresses and DNS names among them.
    pub hosts: Vec<String>,
    /// The extended key usages that it allows.
    pub usages: Vec<Usage>,
    /// As a DER `SubjectPublicKeyInfo`.
    pub public_key: Vec<u8>,
    pub key: PublicKey,
    pub key_id: Option<Vec<u8>>,
    pub is_ca: bool,
    pub path_length: Option<usize>,
    pub constraints: NameConstraints,
    pub policies: Policies,
    /// The name or OID of a critical extension that Go does not understand.
    pub unknown_critical: Option<String>,
    /// Why etcd cannot read it, as a phrase that follows its name.
    pub syntax_fault: Option<String>,
    allows_cert_sign: bool,
    is_v3: bool,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, X509Error> {
        // What follows is the trust settings of `openssl x509 -trustout`, which etcd would choke on.
        let (after, x509) = x509_parser::parse_x509_certificate(der)?;
        let common_name = x509.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let mut certificate = Self {
            der: der.strip_suffix(after).unwrap_or(der).to_vec().into(),
            serial: x509.serial.to_bytes_be(),
            subject: x509.subject().to_string(),
            subject_der: x509.subject().as_raw().to_vec(),
            common_name: common_name.unwrap_or_default().into(),
            issuer: x509.issuer().to_string(),
            issuer_der: x509.issuer().as_raw().to_vec(),
            not_before: timestamp(x509.validity().not_before),
            not_after: timestamp(x509.validity().not_after),
            names: vec![],
            hosts: vec![],
            usages: vec![Usage::Server, Usage::Client],
            public_key: x509.public_key().raw.to_vec(),
            key: PublicKey::of(x509.public_key()),
            key_id: None,
            is_ca: false,
            path_length: None,
            constraints: NameConstraints::default(),
            policies: Policies::default(),
            unknown_critical: x509::unknown_critical_extension(&x509),
            syntax_fault: x509::syntax_fault(&x509),
            allows_cert_sign: true,
            is_v3: x509.version() == X509Version::V3,
        };
        x509.iter_extensions().for_each(|extension| certificate.read(extension.parsed_extension()));
        // Extended key usages that cannot be read allow nothing, whereas absent ones allow everything.
        if x509.extended_key_usage().is_err() {
            certificate.usages.clear();
        }
        Ok(certificate)
    }

    fn read(&mut self, extension: &ParsedExtension) {
        match extension {
            ParsedExtension::SubjectAlternativeName(it) => {
                self.names = it.general_names.iter().filter_map(Name::of).collect();
                self.hosts = self.names.iter().filter_map(Name::host).collect();
            }
            ParsedExtension::ExtendedKeyUsage(it) if !it.any => self.usages.retain(|usage| match usage {
                Usage::Server => it.server_auth,
                Usage::Client => it.client_auth,
            }),
            ParsedExtension::BasicConstraints(it) => {
                self.is_ca = it.ca;
                self.path_length = it.path_len_constraint.and_then(|length| length.try_into().ok());
            }
            ParsedExtension::KeyUsage(it) => self.allows_cert_sign = it.flags == 0 || it.key_cert_sign(),
            ParsedExtension::SubjectKeyIdentifier(id) => self.key_id = Some(id.0.to_vec()),
            ParsedExtension::NameConstraints(it) => self.constraints = NameConstraints::of(it),
            other => self.policies.read(other),
        }
    }

    /// The facts about it that the planner needs.
    pub fn as_leaf(&self) -> Leaf {
        // An address that is written as a DNS name matches no connection.
        let counts = |name: &&Name| !matches!(name, Name::Dns(text) if text.parse::<IpAddr>().is_ok());
        Leaf {
            thumbprint: thumbprint(&self.der),
            common_name: self.common_name.clone(),
            hosts: self.names.iter().filter(counts).filter_map(Name::host).collect(),
            is_rsa: self.key.kind == KeyKind::Rsa,
        }
    }

    /// When two thirds of its life have passed.
    pub fn renew_at(&self) -> Timestamp {
        let life = self.not_after.duration_since(self.not_before);
        self.not_after.checked_sub(life / 3).unwrap_or(self.not_after)
    }

    /// Why it is not valid at `now`, as a phrase that follows its name and stays the same as time passes.
    pub fn date_fault(&self, now: Timestamp) -> Option<String> {
        if now < self.not_before {
            Some(format!("is not valid until {}", self.not_before))
        } else if now > self.not_after {
            Some(format!("expired at {}", self.not_after))
        } else {
            None
        }
    }

    /// Why etcd would not accept its signature on a certificate, as a phrase that follows its name.
    pub fn signing_fault(&self) -> Option<&'static str> {
        // A version 1 root has no extensions to say so with.
        if self.is_v3 && !self.is_ca {
            Some("is not a CA")
        } else {
            (!self.allows_cert_sign).then_some("lacks keyCertSign among its key usages")
        }
    }

    /// This certificate, and those of `intermediates` that lead on from it.
    pub fn chain<'a>(&'a self, intermediates: impl IntoIterator<Item = &'a Self>) -> Vec<&'a Self> {
        let (mut chain, mut rest) = (vec![self], Vec::from_iter(intermediates));
        while let Some(next) = rest.iter().position(|ca| has_issued_any(ca, &chain)) {
            chain.push(rest.swap_remove(next));
        }
        chain
    }

    /// Whether `ca` signed it. `None` if the algorithm is not supported.
    pub fn verify_signature(&self, ca: &Self) -> Option<bool> {
        let (_, x509) = x509_parser::parse_x509_certificate(&self.der).ok()?;
        let algorithm = Algorithm::of(&x509.signature_algorithm)?;
        ca.key.verifies(algorithm, x509.tbs_certificate.as_ref(), &x509.signature_value.data)
    }

    /// Whether `ca` signed it, even with RSA and SHA-1, so that such a certificate can be reissued.
    pub fn is_signed_by(&self, ca: &Self) -> bool {
        self.verify_signature(ca).unwrap_or_else(|| {
            let parsed = [self, ca].map(|certificate| x509_parser::parse_x509_certificate(&certificate.der));
            matches!(parsed, [Ok((_, own)), Ok((_, ca))] if own.verify_signature(Some(ca.public_key())).is_ok())
        })
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject)
    }
}

pub(super) fn thumbprint(bytes: &[u8]) -> Thumbprint {
    Thumbprint(u64::from_be_bytes(digest(&SHA256, bytes).as_ref().first_chunk().copied().unwrap_or_default()))
}

/// Whether `ca` issued a certificate of `chain`, by name and signature, whatever the dates.
/// It also counts if `ca` is in the chain: a certificate that is trusted itself needs no issuer.
pub(super) fn has_issued_any(ca: &Certificate, chain: &[&Certificate]) -> bool {
    chain.iter().any(|issued| *issued == ca || (issued.issuer == ca.subject && issued.is_signed_by(ca)))
}

/// A certificate's date, saturated: "never expires", the last second of 9999, is past a `Timestamp`'s range.
fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CustomExtension, KeyPair};

    use super::*;

    #[test]
    fn extended_key_usages_that_cannot_be_read_allow_nothing() {
        let usages = |extensions| {
            let mut params = CertificateParams::default();
            params.custom_extensions = extensions;
            let signed = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
            Certificate::parse(signed.der()).unwrap().usages
        };
        assert_eq!(usages(vec![]).len(), 2);
        assert!(usages(vec![CustomExtension::from_oid_content(&[2, 5, 29, 37], vec![5, 0])]).is_empty());
    }
}
