//! Reads a CA secret's files: the certificate that signs, its chain, and the bundle to trust.

use std::path::Path;

use super::Authority;
use crate::pki::certificate::Certificate;
use crate::pki::disk::{self, Files};
use crate::pki::pem_file::PemFile;
use crate::pki::{PkiError, Result};

const BUNDLE: &str = "ca.crt";

impl Authority {
    /// File names of a CA's certificate and key: kubeadm's, cfssl's, and a `kubernetes.io/tls` secret's.
    /// Those are last, because a `tls.crt` beside a `ca.key` is a leaf.
    pub(in crate::pki) const LAYOUTS: [[&str; 2]; 3] =
        [["ca.crt", "ca.key"], ["ca.pem", "ca-key.pem"], ["tls.crt", "tls.key"]];

    /// Reads the folder `secrets_dir/<name>`, as Kubernetes mounts a secret.
    pub fn load(secrets_dir: &Path, name: &str) -> Result<Self> {
        Self::load_folder(&secrets_dir.join(name))
    }

    /// Whether the folder has a CA's key, or something that is named like one.
    pub fn may_be_in(folder: &Path) -> bool {
        let [named @ .., _] = Self::LAYOUTS;
        named.iter().any(|[_, key]| folder.join(key).exists()) || Self::load_folder(folder).is_ok()
    }

    pub(in crate::pki) fn load_folder(folder: &Path) -> Result<Self> {
        Self::from_secret(&folder.display().to_string(), &Self::read_folder(folder)?)
    }

    pub(in crate::pki) fn read_folder(folder: &Path) -> Result<Files> {
        disk::read_files(folder, Self::LAYOUTS.into_iter().flatten())
    }

    /// Reads a CA from the files of the secret named `secret`. Its dates are checked only when it issues.
    pub fn from_secret(secret: &str, files: &Files) -> Result<Self> {
        let [cert_name, key_name] = layout(secret, files)?;
        let file = |name| PemFile::among(files, secret, name);
        let lacks =
            |name| PkiError::new(secret, format!("lacks {name}"), "restore the CA's certificate and key");
        let cert_file = file(cert_name).ok_or_else(|| lacks(cert_name))?;
        let key_file = file(key_name).ok_or_else(|| lacks(key_name))?;

        let offered = cert_file.certificates()?;
        let key = key_file.private_key()?;
        let own = offered.iter().filter(|it| key.fits(it)).max_by_key(|it| it.not_after);
        let certificate = own.cloned().ok_or_else(|| key_file.is_not_the_key_of(&cert_file))?;
        if let Some(fault) = certificate.signing_fault() {
            let fix = "give a CA's certificate, with CA:TRUE and keyCertSign";
            return Err(cert_file.error(format!("holds {}, which {fault}", certificate.subject), fix));
        }

        let mut trusted = file(BUNDLE).map_or_else(|| Ok(offered.clone()), |file| file.certificates())?;
        let parents = parents(&certificate, &[offered, trusted.clone()].concat());
        if !parents.iter().chain([&certificate]).any(|ca| trusted.contains(ca)) {
            trusted.push(certificate.clone());
        }
        let used = |name: &String| [cert_name, key_name, BUNDLE].contains(&name.as_str());
        Ok(Self {
            files: files.clone().into_iter().filter(|(name, _)| used(name)).collect(),
            key: key.signer,
            cert_file: cert_file.name,
            certificate,
            parents,
            trusted,
        })
    }
}

/// Finds which file names the secret uses. The key decides, because `ca.crt` also goes with `tls.crt`.
fn layout(secret: &str, files: &Files) -> Result<[&'static str; 2]> {
    let layouts = Authority::LAYOUTS.into_iter();
    let by_key = layouts.clone().find(|[_, key]| files.contains_key(*key));
    by_key.or_else(|| layouts.rev().find(|[cert, _]| files.contains_key(*cert))).ok_or_else(|| {
        let looked_for = Authority::LAYOUTS.map(|layout| layout.join(", ")).join("; or ");
        let fix = "put the CA's certificate and key there; `etcd-warden pki init` makes a new CA";
        PkiError::new(secret, format!("holds no CA (looked for {looked_for})"), fix)
    })
}

/// The issuers of `certificate` among `known`, the nearest first.
fn parents(certificate: &Certificate, known: &[Certificate]) -> Vec<Certificate> {
    let mut chain = vec![certificate];
    // No key twice, which stops at a root and in a ring of cross-signed CAs.
    while let Some(parent) = known
        .iter()
        .filter(|ca| chain.iter().all(|it| it.public_key != ca.public_key))
        .filter(|ca| chain.last().is_some_and(|last| last.is_signed_by(ca)))
        .max_by_key(|ca| ca.not_after)
    {
        chain.push(parent);
    }
    chain.into_iter().skip(1).cloned().collect()
}
