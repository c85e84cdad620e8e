//! Certificates for tests, all made at run time.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair};
use rustls::{ClientConfig, ClientConnection, Connection, ServerConnection};
use tempfile::TempDir;

use super::pem_file::PemFile;
use super::{Contents, Identity, InitOptions, Result, Store, TlsSet, init};
use crate::spec::SecretNames;

pub const HOST: &str = "192.0.2.11";

#[track_caller]
pub fn assert_says<T>(result: Result<T>, words: &str) {
    let message = result.err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|it| it.contains(words)), "expected {words:?} in {message:?}");
}

pub fn names() -> SecretNames {
    SecretNames { peer: "peer".into(), server: "server".into(), operator: "operator".into() }
}

pub fn fresh_set(hosts: &[&str]) -> TlsSet {
    Secrets::new(hosts).load().unwrap()
}

pub fn identity(cert: &str, key: &str, ca: &str) -> Result<Identity> {
    let files = [("tls.crt", cert), ("tls.key", key), ("ca.crt", ca)];
    Identity::parse(files.map(|(name, pem)| PemFile { name: name.into(), bytes: pem.as_bytes() }))
}

/// Connects in memory, and tells whether the server saw a client certificate.
pub fn handshake(client: &Identity, server: &Identity) -> Result<bool, rustls::Error> {
    handshake_with(client.client_config().unwrap(), server)
}

pub fn handshake_with(client: ClientConfig, server: &Identity) -> Result<bool, rustls::Error> {
    fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), rustls::Error> {
        let mut wire = Vec::new();
        from.write_tls(&mut wire).unwrap();
        let mut unread = wire.as_slice();
        while !unread.is_empty() {
            to.read_tls(&mut unread).unwrap();
            to.process_new_packets()?;
        }
        Ok(())
    }
    let mut client = ClientConnection::new(Arc::new(client), HOST.try_into().unwrap())?.into();
    let mut server = ServerConnection::new(Arc::new(server.server_config().unwrap()))?.into();
    for _round_trip in 0..3 {
        deliver(&mut client, &mut server)?;
        deliver(&mut server, &mut client)?;
    }
    assert!(!client.is_handshaking() && !server.is_handshaking());
    Ok(server.peer_certificates().is_some())
}

/// A temporary folder for `init` to fill.
pub struct Secrets(TempDir);

impl Secrets {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn new(hosts: &[&str]) -> Self {
        let secrets = Self::empty();
        init(&secrets.options(hosts)).unwrap();
        secrets
    }

    pub fn options(&self, hosts: &[&str]) -> InitOptions {
        let hosts = hosts.iter().map(ToString::to_string).collect();
        InitOptions { out: self.path(""), hosts, names: names(), validity: Duration::from_hours(24) }
    }

    pub fn store(&self) -> Store {
        Store::new(self.path(""), Contents::Secrets(names())).unwrap()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join("secrets").join(relative)
    }

    pub fn load(&self) -> Result<TlsSet> {
        TlsSet::load(&self.path(""), &names())
    }
}

/// A certificate and its key, of a kind that `init` would never make.
pub struct Issued {
    pub cert: String,
    pub key: String,
}

impl Issued {
    pub fn ca(name: &str, parent: Option<&Self>, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        adjust(&mut params);
        Self::sign(&params, parent)
    }

    pub fn leaf(&self, hosts: &[&str], adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let mut params =
            CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
        adjust(&mut params);
        Self::sign(&params, Some(self))
    }

    fn sign(params: &CertificateParams, parent: Option<&Self>) -> Self {
        let key = KeyPair::generate().unwrap();
        let issuer =
            parent.map(|it| Issuer::from_ca_cert_pem(&it.cert, KeyPair::from_pem(&it.key).unwrap()).unwrap());
        let cert = issuer.map_or_else(|| params.self_signed(&key), |issuer| params.signed_by(&key, &issuer));
        Self { cert: cert.unwrap().pem(), key: key.serialize_pem() }
    }
}

/// The `openssl` command, in a temporary folder that holds an RSA CA as `ca.crt` and `ca.key`.
pub struct Openssl(TempDir);

impl Openssl {
    pub fn new() -> Self {
        let openssl = Self(tempfile::tempdir().unwrap());
        openssl.run("req -x509 -newkey rsa:2048 -nodes -subj /CN=openssl -keyout ca.key -out ca.crt");
        openssl
    }

    pub fn run(&self, arguments: &str) -> String {
        let output = Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output();
        let output = output.expect("these tests need the openssl command");
        assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.path().join(file)).unwrap()
    }

    /// A certificate for `HOST`, with openssl's description of it in front.
    pub fn certify(&self, key: &str) -> String {
        fs::write(self.0.path().join("leaf.key"), key).unwrap();
        self.run(&format!(
            "req -x509 -key leaf.key -subj /CN=leaf -CA ca.crt -CAkey ca.key -text
             -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:FALSE"
        ))
    }
}
