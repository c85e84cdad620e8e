//! A standalone member's TLS files, as the three secrets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Found;
use crate::fs::write_private_files;
use crate::pki::{Identity, TlsSet};
use crate::problem::Problem;
use crate::spec::SecretNames;

/// A certificate, its key, and the CAs that are trusted.
type Trio = [PathBuf; 3];

/// The paths of a standalone member's server and peer TLS files.
pub struct Secrets {
    server: Trio,
    peer: Trio,
}

impl Secrets {
    pub(super) fn of(found: &mut Found) -> Result<Self> {
        let mut file = |flag: String| {
            let path = found.options.take(&flag).with_context(|| {
                let message = format!("{flag} is not set, and a warden's member has mutual TLS from a CA");
                Problem::new(message, "set it, and restart etcd")
            })?;
            found.on_host(&path)
        };
        let mut trio = |side: &str| {
            let [cert, key, ca] =
                ["cert", "key", "trusted-ca"].map(|name| file(format!("{side}{name}-file")));
            anyhow::Ok([cert?, key?, ca?])
        };
        Ok(Self { server: trio("")?, peer: trio("peer-")? })
    }

    pub fn in_kubeadm_folder(folder: &Path) -> Self {
        let trio =
            |stem| [format!("{stem}.crt"), format!("{stem}.key"), "ca.crt".into()].map(|it| folder.join(it));
        Self { server: trio("server"), peer: trio("peer") }
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.server.iter().chain(&self.peer)
    }

    /// The files' folder, if it has kubeadm's layout and so can serve as all three secrets where it is.
    pub fn kubeadm_folder(&self) -> Option<&Path> {
        let folder = self.server[0].parent()?;
        let is_complete = folder.join("healthcheck-client.crt").is_file();
        (is_complete && self.files().eq(Self::in_kubeadm_folder(folder).files())).then_some(folder)
    }

    /// Reads and checks the certificates. The warden's client certificate is `given`, or kubeadm's for health
    /// checks, or else one of the member's.
    pub fn load(&self, given: Option<Identity>, host: &str) -> Result<TlsSet> {
        let Self { server, peer } = self;
        let kubeadm = ["healthcheck-client.crt", "healthcheck-client.key", "ca.crt"]
            .map(|it| server[0].with_file_name(it));
        let borrowed = [(&kubeadm, &kubeadm), (server, server), (peer, server), (server, peer), (peer, peer)]
            .map(|([cert, key, _], [.., ca])| identity(&[cert.clone(), key.clone(), ca.clone()]).ok());
        let (server, peer) = (identity(server)?, identity(peer)?);
        let sets = given.into_iter().chain(borrowed.into_iter().flatten());
        let sets: Vec<_> =
            sets.map(|operator| TlsSet { peer: peer.clone(), server: server.clone(), operator }).collect();
        let check = |set: &TlsSet| set.check(host, Timestamp::now());
        let best =
            sets.iter().find(|set| check(set).is_ok()).or(sets.first()).context("it has no certificate")?;
        check(best).context(
            "its certificates would not do for a warden, which also needs one as a client \
             (one of the member's, or the three secrets in --secrets-dir)",
        )?;
        Ok(best.clone())
    }
}

fn identity(files: &Trio) -> Result<Identity> {
    Ok(Identity::from_files(files.each_ref().map(PathBuf::as_path))?)
}

/// Writes each secret that is not there. Returns the folders that it has made.
pub fn supply_secrets(secrets_dir: &Path, names: &SecretNames, set: &TlsSet) -> Result<Vec<PathBuf>> {
    let mut secrets = BTreeMap::<_, Vec<_>>::new();
    for (name, files) in [&names.peer, &names.server, &names.operator].into_iter().zip(set.files().chunks(3))
    {
        secrets.entry(secrets_dir.join(name)).or_default().extend_from_slice(files);
    }
    secrets.retain(|folder, _| !folder.exists());
    for (folder, files) in &secrets {
        let draft = secrets_dir.join(".adopted.new");
        write_private_files(&draft, files)
            .and_then(|()| fs::rename(&draft, folder))
            .with_context(|| format!("cannot write {}", folder.display()))?;
    }
    Ok(secrets.into_keys().collect())
}
