//! One identity's folder in the store: what it holds, and how it is reissued.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::batch::Batch;
use crate::pki::certificate::Certificate;
use crate::pki::disk::{self, Files};
use crate::pki::pem_file::{PemFile, encode_certificates};
use crate::pki::profile::{Profile, Profiles};
use crate::pki::role::{CERT_MANAGER, Layout, Role};
use crate::pki::set::read_identity;
use crate::pki::terms::{Terms, usable_hosts};
use crate::pki::{Authority, Identity, PkiError, Result};
use crate::spec::SecretNames;

pub(super) const CLIENTS: &str = "clients";

/// One identity's folder, in whatever state it was found.
pub(super) struct Secret {
    pub name: String,
    /// Its `path`, relative to the store's root.
    pub folder: PathBuf,
    path: PathBuf,
    profile: Profile,
    /// The file names that are written. Others may be read.
    layout: Layout,
    pub files: Files,
    leaf: Option<Certificate>,
    pub identity: Result<Identity>,
}

/// Whether a reissued certificate keeps its key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    /// Keep the key. A reissue is then one rename, so no reader ever sees a pair that does not match.
    Keep,
    New,
}

/// When the store made a certificate, which it dates back a little for the sake of wrong clocks.
pub(super) fn issued_at(certificate: &Certificate) -> Timestamp {
    let life = certificate.not_after.duration_since(certificate.not_before).unsigned_abs();
    let backdate = Profiles::get().map(|it| it.backdate.min(life / 11)).unwrap_or_default();
    certificate.not_before.checked_add(backdate).unwrap_or(certificate.not_before)
}

impl Secret {
    pub fn of_role(root: &Path, role: Role, names: &SecretNames) -> Result<Self> {
        let (name, profile) = (role.secret(names), Profiles::get()?.of(role).clone());
        Self::open(root, name.into(), name, profile, &role.accepted_layouts())
    }

    pub fn of_client(root: &Path, name: &str) -> Result<Self> {
        let profile = Profile { common_name: name.into(), ..Profiles::get()?.client.clone() };
        Self::open(root, Path::new(CLIENTS).join(name), name, profile, &[CERT_MANAGER])
    }

    /// Reads `folder` in any of the `accepted` layouts. The first of them is the one that is written.
    fn open(root: &Path, folder: PathBuf, name: &str, profile: Profile, accepted: &[Layout]) -> Result<Self> {
        let path = root.join(&folder);
        let files = disk::read_files(&path, accepted.iter().flatten().copied())?;
        let shown = path.display().to_string();
        let identity = read_identity(&shown, &files, accepted);
        // Without its key, a certificate still tells its hosts and its issuer.
        let any_leaf = || {
            let found = accepted.iter().filter_map(|[cert, ..]| PemFile::among(&files, &shown, cert));
            found.filter_map(|file| file.certificates().ok()).flatten().find(|it| !it.is_ca)
        };
        let leaf = identity.as_ref().ok().map(|it| it.leaf.clone()).or_else(any_leaf);
        Ok(Self { name: name.into(), folder, path, profile, layout: accepted[0], files, leaf, identity })
    }

    pub fn hosts(&self) -> BTreeSet<String> {
        usable_hosts(self.leaf.iter().filter(|_| self.profile.names_hosts).flat_map(|leaf| &leaf.hosts))
    }

    pub fn issued_at(&self) -> Option<Timestamp> {
        self.leaf.as_ref().map(issued_at)
    }

    pub fn is_from_another(&self, ca: &Authority) -> bool {
        self.leaf.as_ref().is_some_and(|leaf| !leaf.is_signed_by(&ca.certificate))
    }

    /// Refuses unless `ca` could reissue every file here that would be overwritten or hidden.
    pub fn check_is_from(&self, ca: Option<&Authority>, ca_name: &str) -> Result<()> {
        let Some(first) = self.files.keys().next() else { return Ok(()) };
        let refuse = |name: &str, why: String| {
            let fix = format!(
                "put its CA into {ca_name}, choose an empty folder, or change the CA with `etcd-warden pki rotate-ca`"
            );
            Err(PkiError::new(self.path.join(name).display(), format!("is left alone, because {why}"), fix))
        };
        let Some(ca) = ca else { return refuse(first, format!("there is no CA in {ca_name} to reissue it")) };
        let [cert_name, _, bundle_name] = self.layout;
        let foreign = || format!("it was not made with the CA in {ca_name}");
        if !self.layout.iter().all(|name| self.files.contains_key(*name))
            && let Some(other) = self.files.keys().find(|name| !self.layout.contains(&name.as_str()))
        {
            return refuse(other, "it belongs to a layout that another tool writes".into());
        }
        self.certificates(cert_name)?;
        if self.is_from_another(ca) {
            return refuse(cert_name, foreign());
        }
        if self.certificates(bundle_name)?.is_some_and(|bundle| !ca.chain().any(|it| bundle.contains(it))) {
            return refuse(bundle_name, foreign());
        }
        Ok(())
    }

    /// Whether it needs no reissue: it is from `ca`, is not due for renewal, and names the right hosts.
    pub fn is_up_to_date(&self, ca: &Authority, terms: &Terms) -> bool {
        let is_current = |it: &Identity| it.leaf.not_after >= terms.now && !ca.should_renew(it, terms.now);
        let has_the_hosts = !self.profile.names_hosts || self.hosts() == terms.hosts;
        self.identity.as_ref().is_ok_and(is_current) && has_the_hosts
    }

    /// Writes the certificate and, if it is new, the key.
    pub fn issue(&self, batch: &mut Batch, ca: &Authority, terms: &Terms, key: Key) -> Result<()> {
        let [cert_name, key_name, _] = self.layout;
        let keeps_key = key == Key::Keep && self.files.contains_key(key_name);
        let kept = if keeps_key { self.identity.as_ref().ok() } else { None };
        let identity = ca.issue(&self.profile.renewing(self.leaf.as_ref()), terms, kept)?;
        if kept.is_none() {
            batch.write(self.folder.join(key_name), identity.key_pem);
        }
        batch.write(self.folder.join(cert_name), identity.cert_pem);
        Ok(())
    }

    /// Makes the bundle vouch for `ca`. The other CAs in it stay.
    pub fn trust_also(&self, batch: &mut Batch, ca: &Authority) -> Result<()> {
        let bundle = self.certificates(self.layout[2])?.unwrap_or_default();
        if !ca.chain().any(|it| bundle.contains(it)) {
            let added = ca.trusted.iter().filter(|it| !bundle.contains(it));
            batch.write(self.folder.join(self.layout[2]), encode_certificates(bundle.iter().chain(added)));
        }
        Ok(())
    }

    pub fn trust_only(&self, batch: &mut Batch, ca: &Authority) {
        batch.write(self.folder.join(self.layout[2]), encode_certificates(&ca.trusted));
    }

    /// The certificates in the file `name`, if there is such a file.
    fn certificates(&self, name: &str) -> Result<Option<Vec<Certificate>>> {
        PemFile::among(&self.files, self.path.display(), name).map(|file| file.certificates()).transpose()
    }
}
