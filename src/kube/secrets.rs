//! The three secrets, checked and then kept on the host as Kubernetes would mount them.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;

use crate::pki::{PkiError, TlsSet};
use crate::spec::SecretNames;
use crate::store::write_atomically;

/// By name: the secret, `None` if there is none, or why it cannot be read.
pub type Secrets = BTreeMap<String, Result<Option<Secret>, String>>;

pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("secrets")
}

/// `None` until the API has answered for each of them.
pub fn read(names: &SecretNames, secrets: &Secrets) -> Option<Result<TlsSet, PkiError>> {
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
    let has_all =
        [&names.peer, &names.server, &names.operator].iter().all(|name| secrets.contains_key(*name));
    has_all.then(|| TlsSet::from_secrets(names, fetch))
}

/// A crash in between leaves files that do not match, which the warden refuses in favour of its own copy.
pub fn keep(state_dir: &Path, names: &SecretNames, set: &TlsSet) -> Result<()> {
    let folder = folder(state_dir);
    if TlsSet::load(&folder, names).is_ok_and(|kept| kept == *set) {
        return Ok(());
    }
    let files = set.files();
    for (name, files) in [&names.peer, &names.server, &names.operator].into_iter().zip(files.chunks(3)) {
        let dir = folder.join(name);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            files.iter().try_for_each(|(file, pem)| write_atomically(&dir.join(file), pem.as_bytes(), 0o600))
        };
        write().with_context(|| format!("cannot write to {}", dir.display()))?;
    }
    Ok(())
}
