use std::net::IpAddr;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, GeneralName, ParsedExtension, X509Certificate, X509Error, X509Version};

use super::role::Usage;

/// A certificate, and the facts about it that checks and messages need.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    pub subject: String,
    pub subject_der: Vec<u8>,
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// The addresses and DNS names among its subject alternative names.
    pub hosts: Vec<String>,
    pub usages: Vec<Usage>,
    /// As a DER `SubjectPublicKeyInfo`.
    pub public_key: Vec<u8>,
    pub key_id: Option<Vec<u8>>,
    pub is_ca: bool,
    allows_cert_sign: bool,
    pub is_v3: bool,
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Result<Self, X509Error> {
        // What follows is the trust settings of `openssl x509 -trustout`, which etcd would choke on.
        let (after, x509) = x509_parser::parse_x509_certificate(der)?;
        let names = x509.subject_alternative_name()?;
        Ok(Self {
            der: der.strip_suffix(after).unwrap_or(der).to_vec().into(),
            subject: x509.subject().to_string(),
            subject_der: x509.subject().as_raw().to_vec(),
            issuer: x509.issuer().to_string(),
            not_before: timestamp(x509.validity().not_before),
            not_after: timestamp(x509.validity().not_after),
            hosts: names.iter().flat_map(|it| &it.value.general_names).filter_map(host).collect(),
            usages: usages(&x509)?,
            public_key: x509.public_key().raw.to_vec(),
            key_id: x509.iter_extensions().find_map(|it| match it.parsed_extension() {
                ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
                _ => None,
            }),
            is_ca: x509.is_ca(),
            allows_cert_sign: x509.key_usage()?.is_none_or(|it| it.value.key_cert_sign()),
            is_v3: x509.version() == X509Version::V3,
        })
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

    pub fn is_signed_by(&self, ca: &Self) -> bool {
        let parsed = [self, ca].map(|certificate| x509_parser::parse_x509_certificate(&certificate.der));
        matches!(parsed, [Ok((_, own)), Ok((_, ca))] if own.verify_signature(Some(ca.public_key())).is_ok())
    }
}

/// X.509's "never expires", the last second of 9999, is just past the range of a `Timestamp`.
fn timestamp(time: ASN1Time) -> Timestamp {
    Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX)
}

fn host(name: &GeneralName) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    }
}

fn usages(x509: &X509Certificate) -> Result<Vec<Usage>, X509Error> {
    // Without the extension, every usage is allowed.
    let (server, client) =
        x509.extended_key_usage()?.map_or((true, true), |it| (it.value.server_auth, it.value.client_auth));
    Ok([server.then_some(Usage::Server), client.then_some(Usage::Client)].into_iter().flatten().collect())
}
