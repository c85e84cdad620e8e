//! Reads and writes PEM, and tolerates the untidy files that people and their tools make.

use std::sync::Arc;

use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs1KeyDer, PrivatePkcs8KeyDer, PrivateSec1KeyDer};
use rustls::sign::SigningKey;

use super::certificate::Certificate;
use super::disk::Files;
use super::provider::signing_key;
use super::{PkiError, Result};

const CERTIFICATE: &str = "CERTIFICATE";
const COPY_AGAIN: &str = "copy the whole file again from its source";

/// A file's bytes, and the name that messages give it.
pub(super) struct PemFile<'a> {
    pub name: String,
    pub bytes: &'a [u8],
}

pub(super) struct PrivateKey {
    pub pem: String,
    pub signer: Arc<dyn SigningKey>,
}

impl PrivateKey {
    pub fn fits(&self, certificate: &Certificate) -> bool {
        self.signer.public_key().is_some_and(|public| *public == *certificate.public_key)
    }
}

impl<'a> PemFile<'a> {
    pub fn among(files: &'a Files, secret: impl std::fmt::Display, name: &str) -> Option<Self> {
        Some(Self { name: format!("{secret}/{name}"), bytes: files.get(name)? })
    }

    /// Every certificate in the file, of which there is at least one.
    pub fn certificates(&self) -> Result<Vec<Certificate>> {
        let blocks = self.blocks(&self.text())?;
        let parse = |block: &Pem| {
            Certificate::parse(block.contents())
                .map_err(|cause| self.error(format!("holds a damaged certificate ({cause})"), COPY_AGAIN))
        };
        let is_certificate = |block: &&Pem| matches!(block.tag(), CERTIFICATE | "TRUSTED CERTIFICATE");
        let found: Vec<_> = blocks.iter().filter(is_certificate).map(parse).collect();
        if found.is_empty() { Err(self.lacks("certificate", &blocks)) } else { found.into_iter().collect() }
    }

    /// The first private key, which is also the one that etcd would take.
    pub fn private_key(&self) -> Result<PrivateKey> {
        let text = self.text();
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("4,ENCRYPTED") {
            let fix = "remove the passphrase with `openssl pkey -in ENCRYPTED -out PLAIN`";
            return Err(self.error("holds an encrypted key, which etcd cannot read", fix));
        }
        let blocks = self.blocks(&text)?;
        let (der, pem) =
            blocks.iter().find_map(as_private_key).ok_or_else(|| self.lacks("private key", &blocks))?;
        let signer = signing_key(&der).ok_or_else(|| {
            let fix = "use RSA of 2048 to 4096 bits, or ECDSA on P-256, P-384 or P-521 that includes its public key";
            self.error("holds a key that is damaged or of an unsupported kind", fix)
        })?;
        Ok(PrivateKey { pem, signer })
    }

    pub fn is_not_the_key_of(&self, certificate: &PemFile) -> PkiError {
        let fix = "install the certificate and its key together";
        self.error(format!("is not the key of {}", certificate.name), fix)
    }

    pub fn error(&self, fault: impl Into<String>, fix: &str) -> PkiError {
        PkiError::new(&self.name, fault, fix)
    }

    /// The file as ASCII, in trimmed lines that are not empty.
    /// PEM is ASCII, so dropping all else removes byte order marks and no-break spaces, and undoes UTF-16.
    fn text(&self) -> String {
        let ascii: String =
            self.bytes.iter().filter(|byte| matches!(byte, 1..128)).map(|b| char::from(*b)).collect();
        let lines = ascii.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
        lines.flat_map(|line| [line, "\n"]).collect()
    }

    fn blocks(&self, text: &str) -> Result<Vec<Pem>> {
        const BEGIN_IN_BASE64: &str = "LS0tLS1CRUdJTi";
        let (begun, ended) = (text.matches("-----BEGIN").count(), text.matches("-----END").count());
        if text.is_empty() {
            return Err(self.error("is empty", COPY_AGAIN));
        }
        if text.starts_with(BEGIN_IN_BASE64) {
            let fix = "decode it with `base64 -d`";
            return Err(self.error("is still in base64, as in a Secret's manifest", fix));
        }
        if begun == 0 && ended == 0 {
            let fix = "convert it to PEM with openssl if it is DER or PKCS#12";
            return Err(self.error("is not PEM: it has no -----BEGIN line", fix));
        }
        // The parser passes over an unfinished block, and its errors may quote a key.
        match pem::parse_many(text) {
            Ok(blocks) if blocks.len() == begun && begun == ended => Ok(blocks),
            Err(_) if begun == ended => Err(self.error("has a damaged PEM block", COPY_AGAIN)),
            _ => Err(self.error("is truncated: a PEM block lacks its BEGIN or END line", COPY_AGAIN)),
        }
    }

    fn lacks(&self, wanted: &str, blocks: &[Pem]) -> PkiError {
        let found = blocks.first().map_or("nothing", Pem::tag);
        let fix = "check that the files were not mixed up";
        self.error(format!("holds no {wanted} (it holds {found:.40})"), fix)
    }
}

pub(super) fn encode_certificates<'a>(certificates: impl IntoIterator<Item = &'a Certificate>) -> String {
    certificates.into_iter().map(|certificate| encode(CERTIFICATE, &certificate.der)).collect()
}

fn as_private_key(block: &Pem) -> Option<(PrivateKeyDer<'static>, String)> {
    let bytes = block.contents().to_vec();
    let der = match block.tag() {
        "PRIVATE KEY" => PrivatePkcs8KeyDer::from(bytes).into(),
        "RSA PRIVATE KEY" => PrivatePkcs1KeyDer::from(bytes).into(),
        "EC PRIVATE KEY" => PrivateSec1KeyDer::from(bytes).into(),
        _ => return None,
    };
    Some((der, encode(block.tag(), block.contents())))
}

fn encode(tag: &str, der: &[u8]) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::testing::{assert_says, fresh_set};

    fn file(bytes: &(impl AsRef<[u8]> + ?Sized)) -> PemFile<'_> {
        PemFile { name: "file".into(), bytes: bytes.as_ref() }
    }

    #[test]
    fn untidy_files_read_as_tidy_ones() {
        let peer = fresh_set(&[]).peer;
        let untidy: [fn(&str) -> Vec<u8>; 6] = [
            |pem| format!("\u{FEFF}{}", pem.replace('\n', "\r\n")).into(),
            |pem| pem.replace('\n', " \t\n\n    ").into(),
            |pem| pem.replace('\n', " ").into(),
            |pem| pem.trim_end().into(),
            |pem| format!("Bag Attributes\n  name: caf\u{E9}\n{pem}# the end").into(),
            |pem| format!("\u{FEFF}{pem}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for mess in untidy {
            let certificates = file(&mess(&peer.cert_pem)).certificates().unwrap();
            assert_eq!(encode_certificates(&certificates), peer.cert_pem);
            assert_eq!(file(&mess(&peer.key_pem)).private_key().unwrap().pem, peer.key_pem);
        }
    }

    #[test]
    fn each_kind_of_bad_file_is_named() {
        let peer = fresh_set(&[]).peer;
        let [cert, key, _] = peer.pems();
        assert_says(file(" \n").certificates(), "file is empty");
        assert_says(file(b"\x30\x82\x01").certificates(), "is not PEM");
        assert_says(file("LS0tLS1CRUdJTiBDRVJU").certificates(), "still in base64");
        assert_says(file(&format!("{cert}{}", &cert[..200])).certificates(), "is truncated");
        assert_says(file(&format!("{}\n{cert}", &cert[..200])).certificates(), "is truncated");
        assert_says(file(&cert.replacen("MII", "M!I", 1)).certificates(), "damaged PEM block");
        assert_says(file(&encode(CERTIFICATE, b"junk")).certificates(), "damaged certificate");
        assert_says(file(key).certificates(), "holds no certificate (it holds PRIVATE KEY)");
        assert_says(file(cert).private_key(), "holds no private key (it holds CERTIFICATE)");
    }

    proptest::proptest! {
        #[test]
        fn no_bytes_cause_a_panic(bytes: Vec<u8>, text in "(-----(BEGIN|END) (CERTIFICATE)?|-----|\n|MII|=|:){0,12}") {
            for bytes in [encode(CERTIFICATE, &bytes).into_bytes(), text.into_bytes(), bytes] {
                assert!(file(&bytes).certificates().is_err() && file(&bytes).private_key().is_err());
            }
        }
    }
}
