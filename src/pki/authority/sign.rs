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
use time::OffsetDateTime;
use x509_parser::asn1_rs::{Any, BitString, FromDer, Sequence, ToDer};

use super::Authority;
use crate::pki::certificate::Certificate;
use crate::pki::pem_file::{PemFile, encode_certificates};
use crate::pki::profile::{Profile, Profiles};
use crate::pki::role::Usage;
use crate::pki::terms::Terms;
use crate::pki::x509::Name;
use crate::pki::{Identity, PkiError, Result};

/// A signature scheme for each kind of key that a CA may have.
const SCHEMES: [(SignatureScheme, AlgorithmIdentifier); 5] = [
    (SignatureScheme::RSA_PKCS1_SHA256, alg_id::RSA_PKCS1_SHA256),
    (SignatureScheme::ECDSA_NISTP521_SHA512, alg_id::ECDSA_SHA512),
    (SignatureScheme::ECDSA_NISTP384_SHA384, alg_id::ECDSA_SHA384),
    (SignatureScheme::ECDSA_NISTP256_SHA256, alg_id::ECDSA_SHA256),
    (SignatureScheme::ED25519, alg_id::ED25519),
];

impl Authority {
    /// Makes a new root CA, in memory.
    pub(in crate::pki) fn generate(
        secret: &str,
        name: &str,
        now: Timestamp,
        validity: Duration,
    ) -> Result<Self> {
        let key = generate_key()?;
        let mut params = params(name, Vec::new(), now, validity)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let cert = params.self_signed(&key).map_err(not_made)?.pem();
        let files = [("ca.crt".into(), cert.into()), ("ca.key".into(), key.serialize_pem().into())];
        Self::from_secret(secret, &files.into())
    }

    /// Issues one identity, with the key of `kept` or else a new one.
    pub(in crate::pki) fn issue(
        &self,
        profile: &Profile,
        terms: &Terms,
        kept: Option<&Identity>,
    ) -> Result<Identity> {
        self.check_dates(terms.now)?;
        let new_key = generate_key()?;
        let draft = self.draft(profile, terms, &new_key)?;
        let kept_key = kept.map(|it| it.leaf.public_key.as_slice());
        let leaf = self.finish(draft.der(), profile.subject.as_deref(), kept_key)?;
        let key = kept.map_or_else(|| new_key.serialize_pem(), |it| it.key_pem.clone());
        let intermediates = self.chain().filter(|ca| !ca.is_signed_by(ca));
        let name = format!("the {} certificate from {}", profile.common_name, self.cert_file);
        let identity = Identity::parse([
            PemFile { name, bytes: encode_certificates([&leaf].into_iter().chain(intermediates)).as_bytes() },
            PemFile { name: "its key".into(), bytes: key.as_bytes() },
            PemFile { name: self.cert_file.clone(), bytes: encode_certificates(&self.trusted).as_bytes() },
        ])?;
        // A CA's constraints may forbid what it has just signed.
        profile.usages.iter().try_for_each(|usage| identity.check_use(*usage, &identity, terms.now))?;
        Ok(identity)
    }

    fn draft(&self, profile: &Profile, terms: &Terms, key: &KeyPair) -> Result<rcgen::Certificate> {
        let mut hosts = if profile.names_hosts { terms.hosts.iter().cloned().collect() } else { vec![] };
        hosts.extend(profile.names.iter().filter_map(Name::host));
        let left_to_ca = Duration::try_from(self.not_after().duration_since(terms.now)).map_err(not_made)?;
        let mut params = params(&profile.common_name, hosts, terms.now, terms.validity.min(left_to_ca))?;
        params.subject_alt_names.extend(profile.names.iter().filter_map(|name| match name {
            Name::Email(mailbox) => mailbox.as_str().try_into().ok().map(SanType::Rfc822Name),
            Name::Uri(uri) => uri.as_str().try_into().ok().map(SanType::URI),
            Name::Dns(_) | Name::Ip(_) => None,
        }));
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.extend(profile.usages.iter().map(|usage| match usage {
            Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
            Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
        }));

        let mut issuer = CertificateParams::default();
        if let Some(id) = &self.certificate.key_id {
            params.use_authority_key_identifier_extension = true;
            issuer.key_identifier_method = KeyIdMethod::PreSpecified(id.clone());
        }
        params.signed_by(key, &Issuer::new(issuer, key)).map_err(not_made)
    }

    /// Puts the real issuer, subject and `SubjectPublicKeyInfo` into a draft, and signs it with the CA's key.
    /// Verifiers compare names byte for byte, and rcgen cannot encode one that repeats an attribute, such as
    /// `DC=example, DC=com`. Nor does it read every key that etcd does.
    fn finish(&self, draft: &[u8], subject: Option<&[u8]>, key: Option<&[u8]>) -> Result<Certificate> {
        let unsupported = || not_made("the CA's key is of an unsupported kind");
        let signer = self.key.choose_scheme(&SCHEMES.map(|(scheme, _)| scheme)).ok_or_else(unsupported)?;
        let (_, algorithm) = SCHEMES.iter().find(|row| row.0 == signer.scheme()).ok_or_else(unsupported)?;
        let algorithm = sequence(&[algorithm.as_ref()])?;

        let [body, _algorithm, _signature] = fields(draft)?;
        let [version, serial, _algorithm, _issuer, validity, drafted_subject, drafted_key, extensions] =
            fields(body)?;
        let (subject, key) = (subject.unwrap_or(drafted_subject), key.unwrap_or(drafted_key));
        let issuer = &self.certificate.subject_der;
        let body = sequence(&[version, serial, &algorithm, issuer, validity, subject, key, extensions])?;
        let signature = signer.sign(&body).map_err(not_made)?;
        let signature = BitString::new(0, &signature).to_der_vec().map_err(not_made)?;
        Certificate::parse(&sequence(&[&body, &algorithm, &signature])?).map_err(not_made)
    }
}

fn generate_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(not_made)
}

/// Splits a DER sequence into its encoded fields.
fn fields<const N: usize>(sequence: &[u8]) -> Result<[&[u8]; N]> {
    let (mut rest, mut fields) = (Any::from_der(sequence).map_err(not_made)?.1.data, Vec::new());
    while !rest.is_empty() {
        let (after, _) = Any::from_der(rest).map_err(not_made)?;
        fields.extend(rest.strip_suffix(after));
        rest = after;
    }
    fields.try_into().map_err(|_| not_made("a DER sequence lacks a field"))
}

fn sequence(fields: &[&[u8]]) -> Result<Vec<u8>> {
    Sequence::new(fields.concat().into()).to_der_vec().map_err(not_made)
}

fn params(name: &str, hosts: Vec<String>, now: Timestamp, validity: Duration) -> Result<CertificateParams> {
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

fn not_made(cause: impl std::fmt::Display) -> PkiError {
    let fix = "check the clock, the hosts and the CA";
    PkiError::new("a certificate", format!("could not be made: {cause}"), fix)
}
