//! Certificate verification for the wardens' own handshakes, which accepts what etcd accepts.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, PeerMisbehaved,
    SignatureScheme,
};

use super::certificate::Certificate;
use super::role::Usage;
use super::x509::{self, Algorithm, Hash, KeyKind, Rejection};

/// The signature schemes in order of preference, each with the one kind of key that TLS 1.3 allows it for.
const SCHEMES: [(SignatureScheme, Algorithm, Option<KeyKind>); 10] = [
    (SignatureScheme::ECDSA_NISTP384_SHA384, Algorithm::Ecdsa(Hash::Sha384), Some(KeyKind::P384)),
    (SignatureScheme::ECDSA_NISTP256_SHA256, Algorithm::Ecdsa(Hash::Sha256), Some(KeyKind::P256)),
    (SignatureScheme::ECDSA_NISTP521_SHA512, Algorithm::Ecdsa(Hash::Sha512), Some(KeyKind::P521)),
    (SignatureScheme::ED25519, Algorithm::Ed25519, Some(KeyKind::Ed25519)),
    (SignatureScheme::RSA_PSS_SHA512, Algorithm::RsaPss(Hash::Sha512), Some(KeyKind::Rsa)),
    (SignatureScheme::RSA_PSS_SHA384, Algorithm::RsaPss(Hash::Sha384), Some(KeyKind::Rsa)),
    (SignatureScheme::RSA_PSS_SHA256, Algorithm::RsaPss(Hash::Sha256), Some(KeyKind::Rsa)),
    (SignatureScheme::RSA_PKCS1_SHA512, Algorithm::RsaPkcs1(Hash::Sha512), None),
    (SignatureScheme::RSA_PKCS1_SHA384, Algorithm::RsaPkcs1(Hash::Sha384), None),
    (SignatureScheme::RSA_PKCS1_SHA256, Algorithm::RsaPkcs1(Hash::Sha256), None),
];

type Verdict = Result<HandshakeSignatureValid, Error>;

/// A rustls verifier of servers and clients that follows Go's rules.
#[derive(Debug)]
pub(super) struct Verifier {
    trusted: Vec<Certificate>,
    subjects: Vec<DistinguishedName>,
}

impl Verifier {
    pub fn new(trusted: &[Certificate]) -> Arc<Self> {
        let subjects = trusted.iter().map(|ca| ca.subject_der.clone().into()).collect();
        Arc::new(Self { trusted: trusted.to_vec(), subjects })
    }

    /// Verifies a chain for `usage`, and returns its parsed leaf.
    pub fn verify(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        usage: Usage,
        time: UnixTime,
    ) -> Result<Certificate, Error> {
        let (leaf, now) = (parse(leaf)?, timestamp(time));
        let intermediates: Vec<_> = intermediates.iter().map(parse).collect::<Result<_, _>>()?;
        let error = match x509::verify(&leaf, &intermediates, &self.trusted, usage, now) {
            Ok(()) => return Ok(leaf),
            Err(Rejection::UnknownIssuer) => CertificateError::UnknownIssuer,
            Err(Rejection::OutOfDate(it, _)) if now < it.not_before => {
                CertificateError::NotValidYetContext { time, not_before: unix_time(it.not_before) }
            }
            Err(Rejection::OutOfDate(it, _)) => {
                CertificateError::ExpiredContext { time, not_after: unix_time(it.not_after) }
            }
            Err(Rejection::Unfit(it, fault)) => {
                let cause: Box<dyn std::error::Error + Send + Sync> =
                    format!("{} {fault}", it.subject).into();
                CertificateError::Other(OtherError(cause.into()))
            }
        };
        Err(error.into())
    }
}

fn parse(der: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::parse(der).map_err(|_| CertificateError::BadEncoding.into())
}

fn timestamp(time: UnixTime) -> Timestamp {
    Timestamp::UNIX_EPOCH.checked_add(Duration::from_secs(time.as_secs())).unwrap_or(Timestamp::MAX)
}

fn unix_time(time: Timestamp) -> UnixTime {
    UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().try_into().unwrap_or(0)))
}

pub(super) fn schemes() -> Vec<SignatureScheme> {
    SCHEMES.map(|(scheme, ..)| scheme).into()
}

impl Certificate {
    /// Whether its key made this signature.
    pub fn has_signed(&self, scheme: SignatureScheme, message: &[u8], signature: &[u8]) -> bool {
        let row = SCHEMES.iter().find(|(known, ..)| *known == scheme);
        row.and_then(|(_, algorithm, _)| self.key.verifies(*algorithm, message, signature)) == Some(true)
    }
}

fn verify_tls12(message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Verdict {
    let is_valid = parse(leaf)?.has_signed(signed.scheme, message, signed.signature());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

fn verify_tls13(message: &[u8], leaf: &CertificateDer, signed: &DigitallySignedStruct) -> Verdict {
    let kind = Some(parse(leaf)?.key.kind);
    if !SCHEMES.iter().any(|(scheme, _, key)| (*scheme, *key) == (signed.scheme, kind)) {
        return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
    }
    verify_tls12(message, leaf, signed)
}

/// The part that rustls's two traits have in common.
macro_rules! handshake_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Verdict {
            verify_tls12(message, leaf, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            leaf: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Verdict {
            verify_tls13(message, leaf, signed)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            schemes()
        }
    };
}

impl ServerCertVerifier for Verifier {
    handshake_signatures!();

    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let leaf = self.verify(leaf, intermediates, Usage::Server, now)?.as_leaf();
        if leaf.names(&name.to_str()) {
            return Ok(ServerCertVerified::assertion());
        }
        Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented: leaf.hosts }
            .into())
    }
}

/// Accepts any server, as the members themselves do under auto-TLS.
#[derive(Debug)]
pub(super) struct AnyServer;

impl ServerCertVerifier for AnyServer {
    handshake_signatures!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Verifier {
    handshake_signatures!();

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(leaf, intermediates, Usage::Client, now).map(|_| ClientCertVerified::assertion())
    }
}
