//! A standalone member's TLS files, as the three secrets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::Found;
use crate::fs::write_private_files;
use crate::model::Site;
use crate::pki::{Identity, TlsSet};
use crate::problem::Problem;
use crate::spec::{SecretNames, Security};

/// A certificate, its key, and the CAs that are trusted.
type Trio = [PathBuf; 3];

/// The paths of a standalone member's server and peer TLS files.
pub struct Secrets {
    server: Trio,
    peer: Trio,
}

impl Secrets {
    /// The files of the ports that have any. A port that lacks some borrows the other's, for the wardens' own use.
    pub(super) fn of(found: &mut Found, [peers, clients]: [Security; 2]) -> Result<Option<Self>> {
        let mut side = |prefix: &str, security: Security| {
            let mut file = |name: &str| {
                let (flag, is_needed) =
                    (format!("{prefix}{name}-file"), name != "trusted-ca" || security == Security::MutualTls);
                let path = found.options.take(&flag).filter(|_| security.takes_secrets());
                let lack = || {
                    Problem::new(
                        format!("{flag} is not set, which its TLS takes"),
                        "set it, and restart etcd",
                    )
                };
                ensure!(path.is_some() || !is_needed || !security.takes_secrets(), lack());
                path.map(|path| found.on_host(&path)).transpose()
            };
            anyhow::Ok((file("cert")?.zip(file("key")?), file("trusted-ca")?))
        };
        let (server, peer) = (side("", clients)?, side("peer-", peers)?);
        let [server, peer] = [(&server, &peer), (&peer, &server)].map(|(own, other)| {
            let (cert, key) = own.0.clone().or(other.0.clone())?;
            // With no CA named, the certificate's file may hold it.
            let ca = own.1.clone().or(other.1.clone()).unwrap_or(cert.clone());
            Some([cert, key, ca])
        });
        Ok(server.zip(peer).map(|(server, peer)| Self { server, peer }))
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
    pub fn load(&self, given: Option<Identity>, site: &Site) -> Result<TlsSet> {
        let Self { server, peer } = self;
        let kubeadm = ["healthcheck-client.crt", "healthcheck-client.key", "ca.crt"]
            .map(|it| server[0].with_file_name(it));
        let borrowed = [(&kubeadm, &kubeadm), (server, server), (peer, server), (server, peer), (peer, peer)]
            .map(|([cert, key, _], [.., ca])| identity(&[cert.clone(), key.clone(), ca.clone()]).ok());
        let (server, peer) = (identity(server)?, identity(peer)?);
        let sets = given.into_iter().chain(borrowed.into_iter().flatten());
        let sets: Vec<_> =
            sets.map(|operator| TlsSet { peer: peer.clone(), server: server.clone(), operator }).collect();
        let check = |set: &TlsSet| set.check_site(site, Timestamp::now());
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
