//! The TLS secrets, checked and then kept on the host as Kubernetes would mount them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;

use crate::fs::write_private_files;
use crate::pki::{Authority, PkiError, TlsSet};
use crate::spec::{SecretNames, Tls};

/// By name: the secret, `None` if there is none, or why it cannot be read.
pub type Secrets = BTreeMap<String, Result<Option<Secret>, String>>;

/// TLS secrets that have passed their checks: the three static ones, or a CA.
pub enum Checked {
    Static(SecretNames, Box<TlsSet>),
    Ca(String, Box<Authority>),
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("secrets")
}

/// Checks the secrets that `tls` names. `None` until the API has answered for each of them.
pub fn read(tls: &Tls, secrets: &Secrets) -> Option<Result<Checked, PkiError>> {
    let fetch = |name: &str| match secrets.get(name) {
        Some(Ok(Some(secret))) => {
            Ok(secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone())).collect())
        }
        Some(Err(error)) => Err(PkiError::new(
            format!("the secret {name}"),
            format!("cannot be read: {error}"),
            "add its name to the secrets in the warden's Role",
        )),
        _ => Err(PkiError::new(
            format!("the secret {name}"),
            "does not exist",
            "create it in the resource's namespace; `etcd-warden pki init` makes the files",
        )),
    };
    tls.secret_names().iter().all(|name| secrets.contains_key(name)).then(|| match tls {
        Tls::Static(secrets) => {
            let names = secrets.names();
            TlsSet::from_secrets(&names, fetch).map(|set| Checked::Static(names, set.into()))
        }
        Tls::CaSecret(name) => {
            Ok(Checked::Ca(name.clone(), Authority::from_secret(name, &fetch(name)?)?.into()))
        }
    })
}

impl Checked {
    pub fn fingerprint(&self) -> String {
        match self {
            Self::Static(_, set) => set.fingerprint(),
            Self::Ca(_, authority) => authority.fingerprint(),
        }
    }

    /// Writes the secrets to the host, unless they are there already.
    /// A crash midway leaves files that do not match, which the warden refuses in favour of its own copy.
    pub fn keep(&self, state_dir: &Path) -> Result<()> {
        let folder = folder(state_dir);
        match self {
            Self::Static(names, set) if TlsSet::load(&folder, names).is_ok_and(|kept| kept == **set) => {
                Ok(())
            }
            Self::Static(names, set) => {
                let files = set.files().map(|(file, pem)| (file, pem.as_bytes()));
                let mut secrets =
                    [&names.peer, &names.server, &names.operator].into_iter().zip(files.chunks(3));
                secrets.try_for_each(|(name, files)| write(&folder.join(name), files))
            }
            Self::Ca(name, ca) if Authority::load(&folder, name).is_ok_and(|kept| kept == **ca) => Ok(()),
            Self::Ca(name, ca) => {
                // A former CA's key in another layout would be read in place of this one's.
                fs::remove_dir_all(folder.join(name)).ok();
                let files: Vec<_> =
                    ca.files().iter().map(|(file, bytes)| (file.as_str(), bytes.as_slice())).collect();
                write(&folder.join(name), &files)
            }
        }
    }
}

fn write(dir: &Path, files: &[(&str, &[u8])]) -> Result<()> {
    write_private_files(dir, files).with_context(|| format!("cannot write to {}", dir.display()))
}
