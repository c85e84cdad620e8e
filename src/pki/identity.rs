//! One TLS identity, and the rustls configurations that use it.

use std::fmt;
use std::sync::Arc;

use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

use super::certificate::Certificate;
use super::pem_file::{PemFile, encode_certificates};
use super::provider::provider;
use super::verifier::{AnyServer, Verifier};
use super::{PkiError, Result};
use crate::etcd::Dialer;
use crate::problem::Problem;

/// A certificate, the key that fits it, and the CAs that its holder trusts.
/// Two are equal when their contents are, wherever they were read from.
#[derive(Clone)]
pub struct Identity {
    pub(super) cert_file: String,
    pub(super) ca_file: String,
    pub(super) leaf: Certificate,
    pub(super) intermediates: Vec<Certificate>,
    pub(super) cas: Vec<Certificate>,
    pub(super) signer: Arc<CertifiedKey>,
    /// The leaf, then any intermediates.
    pub(super) cert_pem: String,
    pub(super) key_pem: String,
    pub(super) ca_pem: String,
}

impl Identity {
    pub(super) fn parse([cert, key, ca]: [PemFile; 3]) -> Result<Self> {
        let (mut chain, private_key, cas) = (cert.certificates()?, key.private_key()?, ca.certificates()?);
        // The leaf is the certificate that the key fits, wherever in the file it is.
        let leaf = chain.iter().position(|it| private_key.fits(it)).map(|index| chain.remove(index));
        let leaf = leaf.ok_or_else(|| key.is_not_the_key_of(&cert))?;
        let leaf_first = [std::slice::from_ref(&leaf), &chain].concat();
        let ders = leaf_first.iter().map(|it| it.der.clone()).collect();
        Ok(Self {
            cert_pem: encode_certificates(&leaf_first),
            key_pem: private_key.pem,
            ca_pem: encode_certificates(&cas),
            signer: Arc::new(CertifiedKey::new(ders, private_key.signer)),
            cert_file: cert.name,
            ca_file: ca.name,
            leaf,
            intermediates: chain,
            cas,
        })
    }

    /// The contents of its three files, in the order of a `Layout`.
    pub(super) fn pems(&self) -> [&str; 3] {
        [&self.cert_pem, &self.key_pem, &self.ca_pem]
    }

    /// A client that presents the certificate and trusts the CA bundle. ALPN is the caller's to set.
    pub fn client_config(&self) -> Result<ClientConfig> {
        // The defaults include TLS 1.2, the newest that etcd speaks before 3.4.25 and 3.5.8.
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|cause| self.unusable(cause))?.dangerous();
        let builder = builder.with_custom_certificate_verifier(Verifier::new(&self.cas));
        Ok(builder.with_client_cert_resolver(self.resolver()))
    }

    pub fn dialer(&self) -> Dialer {
        Dialer::new(self.client_config().map_err(|error| error.0)).named(&self.leaf.common_name)
    }

    /// A dialer for a port with auto-TLS, which verifies nothing. It presents `identity` if it is asked.
    pub fn unverifying_dialer(identity: Option<&Self>) -> Dialer {
        let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let config = builder.map(|builder| {
            let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyServer));
            match identity {
                Some(identity) => builder.with_client_cert_resolver(identity.resolver()),
                None => builder.with_no_client_auth(),
            }
        });
        Dialer::new(config.map_err(|error| Problem::without_fix(error.to_string())))
    }

    /// A server that admits a client with no certificate, but not one whose certificate fails the CA bundle.
    pub fn server_config(&self) -> Result<ServerConfig> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let builder = builder.map_err(|cause| self.unusable(cause))?;
        Ok(builder.with_client_cert_verifier(Verifier::new(&self.cas)).with_cert_resolver(self.resolver()))
    }

    fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(Arc::clone(&self.signer).into())
    }

    fn unusable(&self, cause: impl fmt::Display) -> PkiError {
        self.error(format!("cannot be used with {}: {cause}", self.ca_file), "reissue it")
    }

    /// An error about its certificate file.
    pub(super) fn error(&self, fault: impl Into<String>, fix: impl Into<String>) -> PkiError {
        PkiError::new(&self.cert_file, fault, fix)
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.pems() == other.pems()
    }
}

impl Eq for Identity {}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity")
            .field("file", &self.cert_file)
            .field("subject", &self.leaf.subject)
            .field("not_after", &self.leaf.not_after)
            .field("key", &format_args!("<redacted>"))
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use rustls::version::TLS12;

    use super::*;
    use crate::pki::testing::{HOST, Openssl, assert_says, fresh_set, handshake, handshake_with, identity};

    #[test]
    fn a_client_with_a_trusted_certificate_is_recognised() {
        let set = fresh_set(&[HOST]);
        assert_eq!(handshake(&set.operator, &set.server), Ok(true));
    }

    #[test]
    fn a_client_without_one_gets_in_anonymously_even_on_tls_1_2() {
        let set = fresh_set(&[HOST]);
        let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS12]);
        let verifier = Verifier::new(&set.operator.cas);
        let client = builder.unwrap().dangerous().with_custom_certificate_verifier(verifier);
        assert_eq!(handshake_with(client.with_no_client_auth(), &set.server), Ok(false));
    }

    #[test]
    fn strangers_are_refused_in_both_directions() {
        let (ours, theirs) = (fresh_set(&[HOST]), fresh_set(&[HOST]));
        assert!(handshake(&ours.operator, &theirs.server).is_err());
        let intruder = identity(&theirs.operator.cert_pem, &theirs.operator.key_pem, &ours.server.ca_pem);
        assert!(handshake(&intruder.unwrap(), &ours.server).is_err());
    }

    #[test]
    fn a_certificate_is_worth_nothing_without_its_key_or_under_another_name() {
        let (set, other) = (fresh_set(&[HOST]), fresh_set(&[]));
        let chain = set.server.signer.cert.clone();
        let signer = Arc::new(CertifiedKey::new(chain, other.server.signer.key.clone()));
        let keyless = Identity { signer, ..set.server.clone() };
        assert!(handshake(&set.operator, &keyless).is_err());
        assert!(handshake(&keyless, &set.server).is_err());
        assert!(handshake(&other.operator, &other.server).is_err());
    }

    #[test]
    fn every_key_format_of_openssl_completes_a_handshake() {
        let openssl = Openssl::new();
        for (command, tag) in [
            ("genrsa -traditional 2048", "BEGIN RSA PRIVATE KEY"),
            ("genpkey -algorithm RSA", "BEGIN PRIVATE KEY"),
            ("ecparam -genkey -name prime256v1", "BEGIN EC PRIVATE KEY"),
            ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384", "BEGIN PRIVATE KEY"),
            ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-521", "BEGIN PRIVATE KEY"),
            ("ecparam -genkey -name secp521r1", "BEGIN EC PRIVATE KEY"),
        ] {
            let key = openssl.run(command);
            let both_ends = identity(&openssl.certify(&key), &key, &openssl.read("ca.crt")).unwrap();
            assert!(both_ends.key_pem.contains(tag), "{command}");
            assert_eq!(handshake(&both_ends, &both_ends), Ok(true), "{command}");
        }
    }

    #[test]
    fn a_key_that_cannot_be_used_is_named() {
        let (openssl, set) = (Openssl::new(), fresh_set(&[]));
        let with_key = |key: &str| identity(&set.peer.cert_pem, key, &set.peer.ca_pem);
        assert_says(with_key(&set.server.key_pem), "tls.key is not the key of tls.crt");
        assert_says(with_key(&openssl.run("genrsa 1024")), "unsupported kind");
        for format in ["", "-traditional"] {
            let key = openssl.run(&format!("pkey -in ca.key {format} -aes128 -passout pass:secret"));
            assert_says(with_key(&key), "tls.key holds an encrypted key");
        }
    }

    #[test]
    fn one_file_may_hold_everything_in_any_order() {
        let peer = fresh_set(&[]).peer;
        let [cert, key, ca] = peer.pems();
        let all = [ca, key, cert].concat();
        let read = identity(&all, &all, ca).unwrap();
        assert_eq!(read.cert_pem, [cert, ca].concat());
        assert_eq!(read.key_pem, key);
    }

    #[test]
    fn debug_output_has_no_key() {
        let set = fresh_set(&[]);
        let printed = format!("{set:#?}");
        assert!(printed.contains("<redacted>"));
        assert!(set.peer.key_pem.lines().all(|line| !printed.contains(line)));
    }
}
