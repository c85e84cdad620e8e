//! Keys and signatures, by rcgen, and the two conversions that it lacks.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, SerialNumber, SigningKey,
};
use ring::rand::SystemRandom;
use rustls::pki_types::PrivateKeyDer;
use time::OffsetDateTime;
use x509_parser::asn1_rs::{Any, BitString, FromDer, OctetString, Sequence, ToDer};

use super::{Authority, Terms};
use crate::pki::PkiError;
use crate::pki::certificate::Certificate;
use crate::pki::pem_file::PrivateKey;
use crate::pki::profile::{Profile, Profiles};
use crate::pki::role::Usage;

pub(super) fn generate_key() -> Result<KeyPair, PkiError> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(not_made)
}

/// rcgen reads only PKCS#8, which is a PKCS#1 or SEC1 key behind the algorithm that its certificate names.
pub(in crate::pki) fn key_pair(key: &PrivateKey, certificate: &Certificate) -> Result<KeyPair, PkiError> {
    if let PrivateKeyDer::Pkcs8(der) = &key.der {
        return KeyPair::try_from(der).map_err(not_made);
    }
    let [algorithm, _public_key] = fields(&certificate.public_key)?.try_into().map_err(|_| malformed())?;
    let (version, inner) = (der(0_u8)?, der(OctetString::new(key.der.secret_der()))?);
    KeyPair::try_from(sequence(&[&version, algorithm, &inner])?).map_err(not_made)
}

/// In PEM.
pub(super) fn root(
    name: &str,
    now: Timestamp,
    validity: Duration,
    key: &KeyPair,
) -> Result<String, PkiError> {
    let mut params = params(name, Vec::new(), now, validity)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params.self_signed(key).map_err(not_made)?.pem())
}

pub(super) fn leaf(
    ca: &Authority,
    profile: &Profile,
    terms: &Terms,
    key: &KeyPair,
) -> Result<Certificate, PkiError> {
    let hosts = terms.hosts.iter().filter(|_| profile.names_hosts).cloned().collect();
    let left_to_ca = Duration::try_from(ca.not_after().duration_since(terms.now)).map_err(not_made)?;
    let mut params = params(&profile.common_name, hosts, terms.now, terms.validity.min(left_to_ca))?;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = profile.usages.iter().copied().map(purpose).collect();

    let mut issuer = CertificateParams::default();
    if let Some(id) = &ca.certificate.key_id {
        params.use_authority_key_identifier_extension = true;
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
    }
    let draft = params.signed_by(key, &Issuer::new(issuer, &*ca.key)).map_err(not_made)?;
    Certificate::parse(&with_issuer(draft.der(), ca)?).map_err(not_made)
}

/// Verifiers compare names byte for byte, and rcgen cannot spell one that repeats an attribute, such as
/// `DC=example, DC=com`. So the CA's own bytes go into the draft, which is then signed again.
fn with_issuer(draft: &[u8], ca: &Authority) -> Result<Vec<u8>, PkiError> {
    const AFTER_VERSION_SERIAL_AND_ALGORITHM: usize = 3;
    let [body, algorithm, _signature] = fields(draft)?.try_into().map_err(|_| malformed())?;
    let mut body = fields(body)?;
    *body.get_mut(AFTER_VERSION_SERIAL_AND_ALGORITHM).ok_or_else(malformed)? = &ca.certificate.subject_der;
    let body = sequence(&body)?;
    let signature = ca.key.sign(&body).map_err(not_made)?;
    sequence(&[&body, algorithm, &der(BitString::new(0, &signature))?])
}

fn fields(sequence: &[u8]) -> Result<Vec<&[u8]>, PkiError> {
    let (mut rest, mut fields) = (Any::from_der(sequence).map_err(not_made)?.1.data, Vec::new());
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).map_err(not_made)?;
        fields.extend(rest.strip_suffix(after));
        rest = after;
    }
    Ok(fields)
}

fn sequence(fields: &[&[u8]]) -> Result<Vec<u8>, PkiError> {
    der(Sequence::new(fields.concat().into()))
}

fn der(value: impl ToDer) -> Result<Vec<u8>, PkiError> {
    value.to_der_vec().map_err(not_made)
}

fn params(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    validity: Duration,
) -> Result<CertificateParams, PkiError> {
    let date = |time: Result<Timestamp, jiff::Error>| {
        OffsetDateTime::from_unix_timestamp(time.map_err(not_made)?.as_second()).map_err(not_made)
    };
    // Any more, and a short-lived certificate would be born due for renewal.
    let backdate = Profiles::get()?.backdate.min(validity / 10);
    // rcgen would derive the serial from the key, and a reissued certificate keeps its key.
    let serial: [u8; 16] = ring::rand::generate(&SystemRandom::new()).map_err(not_made)?.expose();
    let mut params = CertificateParams::new(hosts).map_err(not_made)?;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now.checked_sub(backdate))?;
    params.not_after = date(now.checked_add(validity))?;
    Ok(params)
}

fn purpose(usage: Usage) -> ExtendedKeyUsagePurpose {
    match usage {
        Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
        Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
    }
}

fn malformed() -> PkiError {
    not_made("a DER sequence lacks a field")
}

fn not_made(cause: impl std::fmt::Display) -> PkiError {
    PkiError::new(
        "a certificate",
        format!("could not be made: {cause}"),
        "check the clock, the hosts and the CA",
    )
}
