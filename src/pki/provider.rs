//! The cryptography that rustls is given: ring, and ECDSA on P-521, which etcd has and ring lacks.

use std::sync::Arc;

use p521::SecretKey;
use p521::ecdsa::signature::hazmat::PrehashSigner;
use p521::ecdsa::{self, Signature};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{SignatureAlgorithm, SignatureScheme};

use super::x509::Hash;

/// The schemes that a P-521 key signs with.
/// TLS 1.3 always offers the first; the oldest etcd versions offer only the others.
const SCHEMES: [(SignatureScheme, Hash); 3] = [
    (SignatureScheme::ECDSA_NISTP521_SHA512, Hash::Sha512),
    (SignatureScheme::ECDSA_NISTP384_SHA384, Hash::Sha384),
    (SignatureScheme::ECDSA_NISTP256_SHA256, Hash::Sha256),
];

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which etcd does not require")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    // Each hello has a share of the first group, and ring's P-384 costs more than all the rest.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}

/// Loads a private key. `None` if it is damaged or of an unsupported kind.
pub(super) fn signing_key(der: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    if let Ok(key) = provider().key_provider.load_private_key(der.clone_key()) {
        return Some(key);
    }
    let key = SecretKey::from_der(der.secret_der()).ok()?;
    Some(Arc::new(P521Key(key.into())))
}

#[derive(Debug)]
struct P521Key(ecdsa::SigningKey);

/// A key, with the scheme that was chosen for a signature.
#[derive(Debug)]
struct P521Signer(ecdsa::SigningKey, SignatureScheme, Hash);

impl SigningKey for P521Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let (scheme, hash) = SCHEMES.into_iter().find(|(scheme, _)| offered.contains(scheme))?;
        Some(Box::new(P521Signer(self.0.clone(), scheme, hash)))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false).as_bytes()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for P521Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        let signed: Result<Signature, _> = self.0.sign_prehash(&self.2.for_p521(message));
        let signature = signed.map_err(|_| rustls::Error::General("signing with P-521 failed".into()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}
