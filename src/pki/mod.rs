//! Certificates: reading the three TLS secrets, checking them before they are used, and making them.

mod authority;
mod certificate;
mod check;
mod disk;
mod error;
mod identity;
mod init;
mod pem_file;
mod role;
mod set;

#[cfg(test)]
mod testing;

pub use error::PkiError;
pub use identity::Identity;
pub use init::{InitOptions, Initialized, init};
pub use set::TlsSet;
