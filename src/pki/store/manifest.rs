//! The folder's secrets, as manifests of Kubernetes Secrets.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use k8s_openapi::ByteString;
use serde_json::json;

use super::{Contents, Store};
use crate::fs::folder_of;
use crate::pki::role::Role;
use crate::pki::{Authority, PkiError, Result, TlsSet, disk};

const HEADER: &str = "# Written by etcd-warden pki. It holds private keys.\n";

impl Store {
    /// The Secrets, as YAML documents. The CA's key is among them only if the wardens are to have it.
    pub fn manifests(&self, namespace: &str) -> Result<String> {
        let _lock = self.lock(&super::Order::default())?;
        let mut secrets = BTreeMap::<&str, BTreeMap<String, ByteString>>::new();
        let mut add = |secret, file: &str, contents: &[u8]| {
            secrets.entry(secret).or_default().insert(file.into(), ByteString(contents.into()));
        };
        match &self.contents {
            Contents::Ca(name) => {
                for (file, pem) in Authority::load(&self.root, name)?.files() {
                    add(name, file, pem);
                }
            }
            Contents::Secrets(names) => {
                let set = TlsSet::load(&self.root, names)?;
                for role in Role::ALL {
                    for (file, pem) in role.layout().iter().zip(set.of(role).pems()) {
                        add(role.secret(names), file, pem.as_bytes());
                    }
                }
            }
        }
        let mut yaml = HEADER.to_owned();
        for (name, data) in secrets {
            let metadata = json!({"name": name, "namespace": namespace});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
            // The cause could quote a key.
            let unwritten = |_| PkiError::new(name, "cannot be written as YAML", "use its folder instead");
            yaml += "---\n";
            yaml += &serde_saphyr::to_string(&secret).map_err(unwritten)?;
        }
        Ok(yaml)
    }
}

/// A path that is safe to write manifests to: it holds nothing else, such as a key.
pub struct ManifestFile(PathBuf);

impl ManifestFile {
    pub fn new(path: PathBuf) -> Result<Self> {
        let fault = match disk::read(&path) {
            Ok(old) if old.is_empty() || old.starts_with(HEADER.as_bytes()) => return Ok(Self(path)),
            Ok(_) => "is left alone, because it holds something else".into(),
            Err(cause) if cause.kind() != ErrorKind::NotFound => format!("cannot be replaced: {cause}"),
            Err(_) if folder_of(&path).is_dir() => return Ok(Self(path)),
            Err(_) => "is in a folder that does not exist".into(),
        };
        Err(PkiError::new(path.display(), fault, "name a new file, or - for standard output"))
    }

    pub fn write(&self, manifests: &str) -> Result<()> {
        let advice =
            "the folders are complete, so only `etcd-warden pki issue --manifests FILE` is left to run";
        disk::write(&self.0, manifests.as_bytes(), disk::PRIVATE).map_err(|error| error.advise(advice))
    }
}
