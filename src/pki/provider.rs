//! The cryptography that rustls is given.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, which etcd does not require")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    // A client sends a share of the first group with each hello, and ring's P-384 costs more than all the
    // rest.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(CryptoProvider { kx_groups, ..rustls::crypto::ring::default_provider() })
}
