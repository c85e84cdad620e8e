//! Makes keys and certificates. rcgen drafts them, and what it cannot encode or sign is put in afterwards.

use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyIdMethod, KeyPair, KeyUsagePurpose, SanType, SerialNumber,
};
use ring::rand::SystemRandom;
use rustls::SignatureScheme;
use rustls::pki_types::{AlgorithmIdentifier, alg_id};
use rustls::sign::SigningKey;
use time::OffsetDateTime;
use x509_parser::asn1_rs::{Any, BitString, FromDer, Sequence, ToDer};

use crate::pki::PkiError;
use crate::pki::certificate::Certificate;
use crate::pki::profile::{Profile, Profiles};
use crate::pki::role::Usage;
use crate::pki::terms::Terms;
use crate::pki::x509::Name;

/// A signature scheme for each kind of key that a CA may have.
const SCHEMES: [(SignatureScheme, AlgorithmIdentifier); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ED25519, alg_id::ED25519),
];

/// The parts of a CA that signing takes.
pub(super) struct Ca<'a> {
    pub certificate: &'a Certificate,
    pub key: &'a dyn SigningKey,
    /// When the first certificate of its chain expires.
    pub not_after: Timestamp,
}

pub(super) fn generate_key() -> Result<KeyPair, PkiError> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(not_made)
}

/// Makes a self-signed CA certificate, in PEM.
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

/// Makes a leaf certificate for `kept_key`, a `SubjectPublicKeyInfo`, or else for `new_key`.
pub(super) fn leaf(
    ca: &Ca,
    profile: &Profile,
    terms: &Terms,
    new_key: &KeyPair,
    kept_key: Option<&[u8]>,
) -> Result<Certificate, PkiError> {
    let mut hosts = if profile.names_hosts { terms.hosts.iter().cloned().collect() } else { vec![] };
    hosts.extend(profile.names.iter().filter_map(Name::host));
    let left_to_ca = Duration::try_from(ca.not_after.duration_since(terms.now)).map_err(not_made)?;
    let mut params = params(&profile.common_name, hosts, terms.now, terms.validity.min(left_to_ca))?;
    params.subject_alt_names.extend(profile.names.iter().filter_map(|name| match name {
        Name::Email(mailbox) => mailbox.as_str().try_into().ok().map(SanType::Rfc822Name),
        Name::Uri(uri) => uri.as_str().try_into().ok().map(SanType::URI),
        Name::Dns(_) | Name::Ip(_) => None,
    }));
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = profile.usages.iter().copied().map(purpose).collect();

    let mut issuer = CertificateParams::default();
    if let Some(id) = &ca.certificate.key_id {
        params.use_authority_key_identifier_extension = true;
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
    }
    let draft = params.signed_by(new_key, &Issuer::new(issuer, new_key)).map_err(not_made)?;
    Certificate::parse(&finish(draft.der(), ca, profile.subject.as_deref(), kept_key)?).map_err(not_made)
}

/// Puts the real issuer, subject and public key into rcgen's draft, and signs it with the CA's key.
/// Verifiers compare names byte for byte, and rcgen cannot encode one that repeats an attribute, such as
/// `DC=example, DC=com`. Nor does it read every key that etcd does.
fn finish(draft: &[u8], ca: &Ca, subject: Option<&[u8]>, key: Option<&[u8]>) -> Result<Vec<u8>, PkiError> {
    let signer = ca.key.choose_scheme(&SCHEMES.map(|(scheme, _)| scheme));
    let identified =
        signer.and_then(|it| Some((SCHEMES.into_iter().find(|row| row.0 == it.scheme())?.1, it)));
    let (algorithm, signer) = identified.ok_or_else(|| not_made("the CA's key is of an unsupported kind"))?;
    let algorithm = sequence(&[algorithm.as_ref()])?;

    let [body, _algorithm, _signature] = fields(draft)?.try_into().map_err(|_| malformed())?;
    let [version, serial, _algorithm, _issuer, validity, drafted_subject, drafted_key, extensions] =
        fields(body)?.try_into().map_err(|_| malformed())?;
    let (issuer, subject, key) =
        (&ca.certificate.subject_der, subject.unwrap_or(drafted_subject), key.unwrap_or(drafted_key));
    let body = sequence(&[version, serial, &algorithm, issuer, validity, subject, key, extensions])?;
    let signature = signer.sign(&body).map_err(not_made)?;
    sequence(&[&body, &algorithm, &der(BitString::new(0, &signature))?])
}

/// Splits a DER sequence into its encoded fields.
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
    // Backdated any further, a short-lived certificate could be due for renewal as soon as it is issued.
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
    let fix = "check the clock, the hosts and the CA";
    PkiError::new("a certificate", format!("could not be made: {cause}"), fix)
}
