//! One identity's folder in the store: what it holds, and how it is reissued.

use std::path::{Path, PathBuf};

use super::batch::Batch;
use crate::pki::certificate::Certificate;
use crate::pki::disk::{self, Files};
use crate::pki::pem_file::{PemFile, encode_certificates};
use crate::pki::profile::{Profile, Profiles};
use crate::pki::role::{CERT_MANAGER, Layout, Role};
use crate::pki::set::read_identity;
use crate::pki::terms::{Hosts, Terms};
use crate::pki::{Authority, Identity, PkiError};
use crate::spec::SecretNames;

pub(super) const CLIENTS: &str = "clients";

/// One identity's folder, in whatever state it was found.
pub(super) struct Secret {
    pub name: String,
    /// Relative to `root`.
    pub folder: PathBuf,
    root: PathBuf,
    profile: Profile,
    /// The file names that are written. Others may be read.
    layout: Layout,
    pub files: Files,
    leaf: Option<Certificate>,
    pub identity: Result<Identity, PkiError>,
}

/// Whether a reissued certificate keeps its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// Keep the key. A reissue is then one rename, so no reader ever sees a pair that does not match.
    Keep,
    New,
}

impl Secret {
    pub fn of_role(root: &Path, role: Role, names: &SecretNames) -> Result<Self, PkiError> {
        let (name, profile) = (role.secret(names), Profiles::get()?.of(role).clone());
        Self::open(root, name.into(), name, profile, &role.accepted_layouts())
    }

    pub fn of_client(root: &Path, name: &str) -> Result<Self, PkiError> {
        let profile = Profile { common_name: name.into(), ..Profiles::get()?.client.clone() };
        Self::open(root, Path::new(CLIENTS).join(name), name, profile, &[CERT_MANAGER])
    }

    /// Reads `folder` in any of the `accepted` layouts. The first of them is the one that is written.
    fn open(
        root: &Path,
        folder: PathBuf,
        name: &str,
        profile: Profile,
        accepted: &[Layout],
    ) -> Result<Self, PkiError> {
        let path = root.join(&folder);
        let files = disk::read_files(&path, accepted.iter().flatten().copied())?;
        let identity = read_identity(&path.display().to_string(), &files, accepted);
        let mut secret = Self {
            name: name.into(),
            folder,
            root: root.into(),
            profile,
            layout: accepted[0],
            files,
            leaf: None,
            identity,
        };
        // Without its key, a certificate still tells its hosts and its issuer.
        let any_leaf = || {
            let found = accepted.iter().filter_map(|[cert, ..]| secret.file(cert)?.certificates().ok());
            found.flatten().find(|it| !it.is_ca)
        };
        secret.leaf = secret.identity.as_ref().ok().map(|it| it.leaf.clone()).or_else(any_leaf);
        Ok(secret)
    }

    pub fn hosts(&self) -> &[String] {
        match &self.leaf {
            Some(leaf) if self.profile.names_hosts => &leaf.hosts,
            _ => &[],
        }
    }

    pub fn is_from_another(&self, ca: &Authority) -> bool {
        self.leaf.as_ref().is_some_and(|leaf| !leaf.is_signed_by(&ca.certificate))
    }

    /// Refuses unless `ca` could reissue every file here that would be overwritten or hidden.
    pub fn check_is_from(&self, ca: Option<&Authority>, ca_name: &str) -> Result<(), PkiError> {
        let Some(first) = self.files.keys().next() else { return Ok(()) };
        let refuse = |name: &str, why: String| {
            let fix = format!(
                "put its CA into {ca_name}, choose an empty folder, or change the CA with `etcd-warden pki rotate-ca`"
            );
            let path = self.root.join(&self.folder).join(name);
            Err(PkiError::new(path.display(), format!("is left alone, because {why}"), fix))
        };
        let Some(ca) = ca else { return refuse(first, format!("there is no CA in {ca_name} to reissue it")) };
        let [cert_name, _, bundle_name] = self.layout;
        let foreign = || format!("it was not made with the CA in {ca_name}");
        if !self.layout.iter().all(|name| self.files.contains_key(*name))
            && let Some(other) = self.files.keys().find(|name| !self.layout.contains(&name.as_str()))
        {
            return refuse(other, "it belongs to a layout that another tool writes".into());
        }
        self.file(cert_name).map(|file| file.certificates()).transpose()?;
        if self.is_from_another(ca) {
            return refuse(cert_name, foreign());
        }
        if self.bundle()?.is_some_and(|bundle| !ca.chain().any(|it| bundle.contains(it))) {
            return refuse(bundle_name, foreign());
        }
        Ok(())
    }

    /// Whether it needs no reissue: it is from `ca`, is not due for renewal, and names the right hosts.
    pub fn is_up_to_date(&self, ca: &Authority, terms: &Terms) -> bool {
        let mut named = Hosts::default();
        named.extend(self.hosts());
        let is_current = |it: &Identity| it.leaf.not_after >= terms.now && !ca.should_renew(it, terms.now);
        self.identity.as_ref().is_ok_and(is_current) && (!self.profile.names_hosts || named == terms.hosts)
    }

    /// Writes the certificate and, if it is new, the key.
    pub fn issue(&self, batch: &mut Batch, ca: &Authority, terms: &Terms, key: Key) -> Result<(), PkiError> {
        let [cert_name, key_name, _] = self.layout;
        let keeps_key = key == Key::Keep && self.files.contains_key(key_name);
        let kept = if keeps_key { self.identity.as_ref().ok() } else { None };
        let identity = ca.issue(&self.profile.renewing(self.leaf.as_ref()), terms, kept)?;
        if kept.is_none() {
            batch.write(self.folder.join(key_name), identity.key_pem());
        }
        batch.write(self.folder.join(cert_name), identity.cert_pem());
        Ok(())
    }

    /// Makes the bundle vouch for `ca`. The other CAs in it stay.
    pub fn trust_also(&self, batch: &mut Batch, ca: &Authority) -> Result<(), PkiError> {
        let bundle = self.bundle()?.unwrap_or_default();
        if !ca.chain().any(|it| bundle.contains(it)) {
            let added = ca.trusted.iter().filter(|it| !bundle.contains(it));
            batch.write(self.folder.join(self.layout[2]), encode_certificates(bundle.iter().chain(added)));
        }
        Ok(())
    }

    pub fn trust_only(&self, batch: &mut Batch, ca: &Authority) {
        batch.write(self.folder.join(self.layout[2]), encode_certificates(&ca.trusted));
    }

    fn bundle(&self) -> Result<Option<Vec<Certificate>>, PkiError> {
        self.file(self.layout[2]).map(|file| file.certificates()).transpose()
    }

    fn file(&self, name: &str) -> Option<PemFile<'_>> {
        let path = self.root.join(&self.folder).join(name);
        Some(PemFile { name: path.display().to_string(), bytes: self.files.get(name)? })
    }
}
