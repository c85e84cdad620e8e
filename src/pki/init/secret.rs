use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use rcgen::KeyPair;

use crate::pki::authority::{self, Authority, generate_key};
use crate::pki::certificate::Certificate;
use crate::pki::disk::{self, Files};
use crate::pki::pem_file::{PemFile, encode_certificates};
use crate::pki::role::Role;
use crate::pki::set::read_identity;
use crate::pki::{Identity, PkiError};

/// One secret's folder, known to hold nothing that the CA could not issue again.
pub(super) struct Secret {
    folder: PathBuf,
    role: Role,
    files: Files,
    leaf: Option<Certificate>,
    /// Present if the files are complete and fit together.
    identity: Option<Identity>,
}

impl Secret {
    pub fn open(folder: PathBuf, role: Role, ca: Option<&Authority>) -> Result<Self, PkiError> {
        let files = disk::read_files(&folder, role.accepted_layouts().into_iter().flatten())?;
        let [cert_name, key_name, ca_name] = role.layout();
        let mut leaf = None;
        for (name, bytes) in &files {
            let file = PemFile { name: folder.join(name).display().to_string(), bytes };
            let refusal = |why: &str| {
                file.error(
                    format!("is left alone, because {why}"),
                    "choose an empty folder, or move the secret away",
                )
            };
            let ca =
                ca.ok_or_else(|| refusal(&format!("there is no CA in {} to reissue it", authority::FOLDER)))?;
            let ours = if name == cert_name {
                leaf = file.certificates()?.into_iter().next();
                leaf.as_ref().is_some_and(|leaf| leaf.is_signed_by(&ca.certificate))
            } else if name == ca_name {
                file.certificates()?.iter().any(|trusted| trusted.der == ca.certificate.der)
            } else {
                name == key_name
            };
            if !ours {
                return Err(refusal(&format!("it was not made with the CA in {}", authority::FOLDER)));
            }
        }
        let identity = read_identity("", &files, &[role.layout()]).ok();
        Ok(Self { folder, role, files, leaf, identity })
    }

    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.leaf.iter().flat_map(|leaf| &leaf.hosts)
    }

    pub fn serves(&self, hosts: &BTreeSet<String>, now: Timestamp) -> bool {
        self.identity.as_ref().is_some_and(|Identity { leaf, .. }| {
            let names_all = || hosts.iter().all(|host| leaf.hosts.contains(host));
            leaf.date_fault(now).is_none() && (!self.role.profile().names_hosts || names_all())
        })
    }

    pub fn issue(
        &self,
        ca: &Authority,
        hosts: &BTreeSet<String>,
        now: Timestamp,
        validity: Duration,
    ) -> Result<(), PkiError> {
        let [cert_name, key_name, ca_name] = self.role.layout();
        disk::create_folder(&self.folder)?;
        // Keeping the key makes a reissue one rename, so no reader ever sees a pair that does not fit.
        let key = match self.identity.as_ref().and_then(|it| KeyPair::from_pem(it.key_pem()).ok()) {
            Some(key) => key,
            None => {
                let key = generate_key()?;
                disk::write(&self.folder, key_name, &key.serialize_pem(), disk::PRIVATE)?;
                key
            }
        };
        // An existing bundle already has this CA, and may have others that must stay.
        if !self.files.contains_key(ca_name) {
            let bundle = encode_certificates(std::slice::from_ref(&ca.certificate));
            disk::write(&self.folder, ca_name, &bundle, disk::PUBLIC)?;
        }
        let certificate = ca.issue(&self.role.profile(), hosts, &key, now, validity)?;
        disk::write(&self.folder, cert_name, &certificate, disk::PUBLIC)
    }
}
