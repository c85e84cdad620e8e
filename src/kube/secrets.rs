//! The secrets, kept on the host as Kubernetes would mount them, so that using them takes no API server.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;

use super::seen::State;
use crate::etcd::PASSWORD_KEYS;
use crate::fs::{create_private_dir, replace_link, write_atomically, write_private_files};
use crate::pki::{Authority, PkiError, TlsSet};
use crate::problem::Problem;
use crate::spec::{IDENTITY_KEY, SecretNames, Spec, Tls};

const GRANT_ACCESS: &str = "add its name to the secrets in the warden's Role";
const CREATE: &str = "create it in the resource's namespace";

pub type Secrets = BTreeMap<String, State<Secret>>;

/// TLS secrets that have passed their checks: the three static ones, or a CA.
pub enum Checked {
    Static(SecretNames, Box<TlsSet>),
    Ca(String, Box<Authority>),
}

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("secrets")
}

/// Links the secrets that are folders of the host, such as kubeadm's, in the place of their copies.
/// Those are not looked for in the API: their keys differ from node to node, and kubeadm renews them there.
pub fn link_host_secrets(state_dir: &Path, secrets_dir: &Path, spec: &Spec) -> Result<()> {
    let folder = folder(state_dir);
    let passwords = spec.auth_secret.clone().into_iter().chain([Spec::CONVENTIONAL_AUTH_SECRET.into()]);
    for name in spec.tls.iter().flat_map(Tls::secret_names).chain(passwords) {
        let (link, target) = (folder.join(&name), secrets_dir.join(&name));
        if target.is_dir() && !link.exists() {
            let linked = create_private_dir(&folder).and_then(|()| replace_link(&link, &target));
            linked.with_context(|| format!("cannot write {}", link.display()))?;
        }
    }
    Ok(())
}

pub fn are_on_host(state_dir: &Path, tls: &Tls) -> bool {
    tls.secret_names().iter().any(|name| folder(state_dir).join(name).is_symlink())
}

/// Checks the secrets that `tls` names. `None` until the API has answered for each of them.
pub fn read(tls: &Tls, secrets: &Secrets) -> Option<Result<Checked, PkiError>> {
    let fetch = |name: &str| {
        let (fault, fix) = match secrets.get(name) {
            Some(Ok(Some(Secret { data, .. }))) => {
                let files = data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone()));
                return Ok(files.collect());
            }
            Some(Err(error)) => (format!("cannot be read: {error}"), GRANT_ACCESS.into()),
            _ => ("does not exist".into(), format!("{CREATE}; `etcd-warden pki init` makes the files")),
        };
        Err(PkiError::new(format!("the secret {name}"), fault, fix))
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
                let (names, files) = ([&names.peer, &names.server, &names.operator], set.files());
                let mut secrets = names.iter().zip(files.chunks(3));
                secrets.try_for_each(|(name, files)| write(&folder.join(name), files))
            }
            Self::Ca(name, ca) if Authority::load(&folder, name).is_ok_and(|kept| kept == **ca) => Ok(()),
            Self::Ca(name, ca) => {
                // A former CA's key in another layout would be read in place of this one's.
                fs::remove_dir_all(folder.join(name)).ok();
                let files: Vec<_> = ca.files().iter().map(|(file, bytes)| (file.as_str(), bytes)).collect();
                write(&folder.join(name), &files)
            }
        }
    }
}

fn write(dir: &Path, files: &[(&str, impl AsRef<[u8]>)]) -> Result<()> {
    write_private_files(dir, files).with_context(|| format!("cannot write to {}", dir.display()))
}

/// A secret that the spec may name, and whose keys are copied to the host as they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CopiedSecret {
    /// The credentials for the bucket.
    Credentials,
    /// The private key that reads encrypted backups.
    Identity,
    /// The wardens' user in etcd.
    Password,
}

impl CopiedSecret {
    /// What its trouble is noted under.
    pub fn subject(self) -> &'static str {
        match self {
            Self::Credentials => "backup secret",
            Self::Identity => "backup identity",
            Self::Password => "auth secret",
        }
    }

    pub fn name(self, spec: &Spec) -> Option<String> {
        match self {
            Self::Credentials => spec.backup.as_ref()?.credentials_secret().map(Into::into),
            Self::Identity => spec.backup.as_ref()?.encryption.identity_secret.clone(),
            Self::Password => spec.auth_secret.clone(),
        }
    }

    /// They have no key in common, so one secret may serve as all.
    fn keys(self) -> Vec<&'static str> {
        match self {
            Self::Credentials => crate::backup::secret_keys().collect(),
            Self::Identity => vec![IDENTITY_KEY],
            Self::Password => PASSWORD_KEYS.into(),
        }
    }

    /// Takes a private key or a password off the host, once the spec no longer names its secret.
    pub fn release(self, state_dir: &Path, name: &str) {
        let dir = folder(state_dir).join(name);
        // A link leads to a folder of the host's own.
        if self != Self::Credentials && !dir.is_symlink() {
            self.keys().into_iter().for_each(|key| _ = fs::remove_file(dir.join(key)));
            // It stays if it holds another's keys.
            fs::remove_dir(dir).ok();
        }
    }

    /// Saves the keys that the warden uses. If the secret cannot be read, the last copy stays in use.
    pub fn keep(self, state_dir: &Path, name: &str, state: State<Secret>) -> Result<()> {
        let data = match state {
            Ok(Some(secret)) => secret.data.unwrap_or_default(),
            Ok(None) => bail!(Problem::new(format!("the secret {name} does not exist"), CREATE)),
            Err(error) => {
                bail!(Problem::new(format!("the secret {name} cannot be read: {error}"), GRANT_ACCESS))
            }
        };
        let dir = folder(state_dir).join(name);
        let keep = |key| match (data.get(key), fs::read(dir.join(key)).ok()) {
            (Some(new), old) if old.as_ref() != Some(&new.0) => {
                write_atomically(&dir.join(key), &new.0, 0o600)
            }
            // A key that has left the secret, such as a token, leaves the copy too.
            (None, Some(_)) => fs::remove_file(dir.join(key)),
            _ => Ok(()),
        };
        let kept = create_private_dir(&dir).and_then(|()| self.keys().into_iter().try_for_each(keep));
        kept.with_context(|| format!("cannot write to {}", dir.display()))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    #[test]
    fn one_secret_may_hold_the_credentials_the_identity_and_the_password() {
        let state_dir = tempfile::tempdir().unwrap();
        let keys = ["AWS_ACCESS_KEY_ID", "credentials.json", "storage-key", "identity", "other", "password"];
        let data = keys.map(|key| (key.to_owned(), ByteString(key.into())));
        let secret = Secret { data: Some(data.into()), ..Secret::default() };
        let kept = || keys.map(|key| folder(state_dir.path()).join("both").join(key).exists());
        for it in [CopiedSecret::Identity, CopiedSecret::Credentials, CopiedSecret::Password] {
            it.keep(state_dir.path(), "both", Ok(Some(secret.clone()))).unwrap();
        }
        assert_eq!(kept(), [true, true, true, true, false, true]);
        CopiedSecret::Identity.release(state_dir.path(), "both");
        assert_eq!(kept(), [true, true, true, false, false, true]);
        CopiedSecret::Password.release(state_dir.path(), "both");
        assert_eq!(kept(), [true, true, true, false, false, false]);
    }
}
