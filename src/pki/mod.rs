//! Certificates: reading the TLS secrets, checking them before they are used, and making them.

mod authority;
mod certificate;
mod check;
mod disk;
mod error;
mod identity;
mod lifetime;
mod pem_file;
mod profile;
mod provider;
mod role;
mod set;
mod settings;
mod signature;
mod store;
mod terms;
mod trust;
mod verifier;
mod x509;

#[cfg(test)]
pub mod testing;

pub use authority::Authority;
pub use error::PkiError;
use error::Result;
pub use identity::Identity;
pub use lifetime::Lifetime;
pub use set::TlsSet;
pub use settings::RevocationList;
pub use signature::PeerKey;
pub use store::{Changes, Contents, Findings, InitOptions, ManifestFile, NewCa, Order, Store, init};
pub use trust::KnownCas;
