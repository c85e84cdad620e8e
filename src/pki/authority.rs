//! The CA that `pki init` keeps, and the certificates that it signs.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use ring::rand::SystemRandom;
use time::OffsetDateTime;

use super::certificate::Certificate;
use super::pem_file::PemFile;
use super::role::{Profile, Usage};
use super::{PkiError, disk};

pub(super) const FOLDER: &str = "etcd-ca";
const CERT_FILE: &str = "ca.crt";
const KEY_FILE: &str = "ca.key";

const MIN_CA_VALIDITY: Duration = Duration::from_hours(10 * 365 * 24);

/// Lets a node whose clock is behind accept a new certificate.
const BACKDATE: Duration = Duration::from_hours(1);

pub(super) struct Authority {
    pub certificate: Certificate,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// The CA in `out`, if there is one. Part of one is an error.
    pub fn load(out: &Path) -> Result<Option<Self>, PkiError> {
        const RESTORE: &str = "restore the CA's certificate and key, or choose an empty folder for a new CA";
        let folder = out.join(FOLDER);
        let files = disk::read_files(&folder, [CERT_FILE, KEY_FILE])?;
        if files.is_empty() {
            return Ok(None);
        }
        let file = |name| {
            let bytes = files
                .get(name)
                .ok_or_else(|| PkiError::new(folder.display(), format!("lacks {name}"), RESTORE))?;
            Ok::<_, PkiError>(PemFile { name: folder.join(name).display().to_string(), bytes })
        };
        let (cert_file, key_file) = (file(CERT_FILE)?, file(KEY_FILE)?);
        let key = KeyPair::from_pem(&key_file.private_key()?.pem).map_err(|_| {
            key_file.error("is not a usable PKCS#8 key", "convert it with `openssl pkcs8 -topk8 -nocrypt`")
        })?;
        let mut certificates = cert_file.certificates()?.into_iter();
        let certificate = certificates
            .find(|it| it.is_ca && it.public_key == key.subject_public_key_info())
            .ok_or_else(|| cert_file.error(format!("holds no CA whose key is {KEY_FILE}"), RESTORE))?;
        let issuer = Issuer::from_ca_cert_der(&certificate.der, key).map_err(not_made)?;
        Ok(Some(Self { certificate, issuer }))
    }

    /// Makes a CA in `out` that lives at least as long as its first certificates.
    pub fn create(out: &Path, now: Timestamp, leaf_validity: Duration) -> Result<Self, PkiError> {
        let key = generate_key()?;
        let mut params = params("etcd-ca", Vec::new(), now, leaf_validity.max(MIN_CA_VALIDITY))?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let signed = params.self_signed(&key).map_err(not_made)?;

        // The folder appears whole, so no interruption leaves half a CA.
        let staged = out.join(format!(".{FOLDER}.new"));
        disk::create_folder(&staged)?;
        disk::write(&staged, KEY_FILE, &key.serialize_pem(), disk::PRIVATE)?;
        disk::write(&staged, CERT_FILE, &signed.pem(), disk::PUBLIC)?;
        disk::publish(&staged, out, FOLDER)?;

        let certificate = Certificate::parse(signed.der()).map_err(not_made)?;
        Ok(Self { certificate, issuer: Issuer::new(params, key) })
    }

    /// A certificate for `key`, in PEM.
    pub fn issue(
        &self,
        profile: &Profile,
        hosts: &BTreeSet<String>,
        key: &KeyPair,
        now: Timestamp,
        validity: Duration,
    ) -> Result<String, PkiError> {
        let hosts = if profile.names_hosts { hosts.iter().cloned().collect() } else { Vec::new() };
        let mut params = params(profile.common_name, hosts, now, validity)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = profile.usages.iter().copied().map(purpose).collect();
        Ok(params.signed_by(key, &self.issuer).map_err(not_made)?.pem())
    }
}

pub(super) fn generate_key() -> Result<KeyPair, PkiError> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(not_made)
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
    // rcgen would derive the serial from the key, and a reissued certificate keeps its key.
    let serial: [u8; 16] = ring::rand::generate(&SystemRandom::new()).map_err(not_made)?.expose();
    let mut params = CertificateParams::new(hosts).map_err(not_made)?;
    params.serial_number = Some(SerialNumber::from_slice(&serial));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = date(now.checked_sub(BACKDATE))?;
    params.not_after = date(now.checked_add(validity))?;
    Ok(params)
}

fn purpose(usage: Usage) -> ExtendedKeyUsagePurpose {
    match usage {
        Usage::Server => ExtendedKeyUsagePurpose::ServerAuth,
        Usage::Client => ExtendedKeyUsagePurpose::ClientAuth,
    }
}

fn not_made(cause: impl std::fmt::Display) -> PkiError {
    PkiError::new(
        "a certificate",
        format!("could not be made: {cause}"),
        "check the clock, the hosts and the CA",
    )
}
