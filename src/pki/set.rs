//! A node's three TLS identities, and reading them from secrets.

use std::path::Path;

use super::certificate::thumbprint;
use super::disk::{self, Files};
use super::pem_file::PemFile;
use super::role::{Layout, Role};
use super::{Identity, PkiError, Result};
use crate::spec::SecretNames;

const SUPPLY: &str = "put the secret's files there, or make all three secrets with `etcd-warden pki init`";

/// The contents of the three TLS secrets. Each key fits its certificate; [`TlsSet::check`] does the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsSet {
    pub peer: Identity,
    pub server: Identity,
    pub operator: Identity,
}

impl TlsSet {
    /// Reads each secret from the folder `secrets_dir/<name>`, as Kubernetes mounts it.
    pub fn load(secrets_dir: &Path, names: &SecretNames) -> Result<Self> {
        Self::from_secrets(names, |name| {
            let roles = Role::ALL.into_iter().filter(|role| role.secret(names) == name);
            read_folder(&secrets_dir.join(name), &roles.flat_map(Role::accepted_layouts).collect::<Vec<_>>())
        })
    }

    /// Reads the three secrets. `fetch` gives the files of the secret with the given name.
    pub fn from_secrets(names: &SecretNames, fetch: impl Fn(&str) -> Result<Files>) -> Result<Self> {
        names.check()?;
        Self::from_roles(|role| {
            let secret = role.secret(names);
            read_identity(secret, &fetch(secret)?, &role.accepted_layouts())
        })
    }

    /// Reads back a folder that holds [`TlsSet::files`].
    pub fn load_copy(dir: &Path) -> Result<Self> {
        Self::from_roles(|role| read_copy(dir, role))
    }

    /// Names and contents for a copy in one flat folder. Three of them are private keys.
    pub fn files(&self) -> [(&'static str, &str); 9] {
        let [[a, b, c], [d, e, f], [g, h, i]] = Role::ALL.map(|role| {
            let (names, pems) = (role.layout(), self.of(role).pems());
            [0, 1, 2].map(|it| (names[it], pems[it]))
        });
        [a, b, c, d, e, f, g, h, i]
    }

    /// A short digest of the certificates and CAs, safe to show.
    pub fn fingerprint(&self) -> String {
        let public = self.identities().map(|identity| [&*identity.cert_pem, &identity.ca_pem]);
        format!("{:016x}", thumbprint(public.as_flattened().join("\0").as_bytes()).0)
    }

    pub(super) fn identities(&self) -> [&Identity; 3] {
        Role::ALL.map(|role| self.of(role))
    }

    pub(super) fn of(&self, role: Role) -> &Identity {
        match role {
            Role::Peer => &self.peer,
            Role::Server => &self.server,
            Role::Operator => &self.operator,
        }
    }

    pub(super) fn from_roles(read: impl Fn(Role) -> Result<Identity>) -> Result<Self> {
        Ok(Self { peer: read(Role::Peer)?, server: read(Role::Server)?, operator: read(Role::Operator)? })
    }
}

impl Identity {
    /// Reads a certificate, a key and a CA bundle from files of any names.
    pub fn from_files(paths: [&Path; 3]) -> Result<Self> {
        let read = |it: usize| disk::read(paths[it]).map_err(|cause| disk::unreadable(paths[it], cause));
        let contents = [read(0)?, read(1)?, read(2)?];
        let file = |it: usize| PemFile { name: paths[it].display().to_string(), bytes: &contents[it] };
        Self::parse([0, 1, 2].map(file))
    }

    /// Reads the files that a warden exports for clients.
    #[cfg(feature = "test-support")]
    pub fn load_exported(dir: &Path) -> Result<Self> {
        read_copy(dir, Role::Operator)
    }
}

fn read_copy(dir: &Path, role: Role) -> Result<Identity> {
    let layouts = [role.layout()];
    read_identity(&dir.display().to_string(), &read_folder(dir, &layouts)?, &layouts)
}

fn read_folder(folder: &Path, layouts: &[Layout]) -> Result<Files> {
    if folder.try_exists().is_ok_and(|exists| !exists) {
        let fault = format!("does not exist (looked there for {})", describe(layouts));
        return Err(PkiError::new(folder.display(), fault, SUPPLY));
    }
    disk::read_files(folder, layouts.iter().flatten().copied())
}

/// Reads the first layout that is complete, or else reports on the one that is nearest to it.
pub(super) fn read_identity(secret: &str, files: &Files, layouts: &[Layout]) -> Result<Identity> {
    let absent = |layout: &Layout| layout.iter().copied().filter(|key| !files.contains_key(*key)).collect();
    let nearest =
        layouts.iter().map(|layout| (layout, absent(layout))).min_by_key(|(_, absent)| Vec::len(absent));
    let Some((layout, absent)) = nearest.filter(|(layout, absent)| absent.len() < layout.len()) else {
        let fault = format!("has no TLS files (looked for {})", describe(layouts));
        return Err(PkiError::new(secret, fault, SUPPLY));
    };
    let [Some(cert), Some(key), Some(ca)] = layout.map(|name| PemFile::among(files, secret, name)) else {
        let fault = format!("lacks {} (looked for {})", absent.join(" and "), describe(layouts));
        return Err(PkiError::new(secret, fault, "add what is missing to the secret"));
    };
    Identity::parse([cert, key, ca])
}

fn describe(layouts: &[Layout]) -> String {
    layouts.iter().map(|layout| layout.join(", ")).collect::<Vec<_>>().join("; or ")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::pki::testing::{Secrets, assert_says, fresh_set, names};

    #[test]
    fn every_layout_reads_as_the_same_set() {
        let secrets = Secrets::new(&[]);
        let original = secrets.load().unwrap();
        for step in 1..4 {
            for role in Role::ALL {
                let (folder, layouts) = (secrets.path(role.secret(&names())), role.accepted_layouts());
                for (from, to) in layouts[step - 1].iter().zip(layouts[step]) {
                    fs::rename(folder.join(from), folder.join(to)).unwrap();
                }
            }
            assert_eq!(secrets.load().unwrap(), original);
        }
    }

    #[test]
    fn a_flat_copy_reads_back_equal() {
        let (set, dir) = (fresh_set(&[]), tempfile::tempdir().unwrap());
        for (name, pem) in set.files() {
            fs::write(dir.path().join(name), pem).unwrap();
        }
        let copy = TlsSet::load_copy(dir.path()).unwrap();
        assert_eq!((&copy, copy.fingerprint()), (&set, set.fingerprint()));
        assert_ne!(fresh_set(&[]).fingerprint(), set.fingerprint());
    }

    #[test]
    fn what_is_missing_is_named_with_what_was_looked_for() {
        let secrets = Secrets::new(&[]);
        fs::remove_file(secrets.path("server/server.key")).unwrap();
        let words = "server lacks server.key (looked for server.crt, server.key, server-ca.crt; or";
        assert_says(secrets.load(), words);
        fs::remove_dir_all(secrets.path("peer")).unwrap();
        let words = "/peer does not exist (looked there for peer.crt, peer.key, peer-ca.crt; or";
        assert_says(secrets.load(), words);
        fs::create_dir(secrets.path("peer")).unwrap();
        assert_says(secrets.load(), "peer has no TLS files");
    }

    #[test]
    fn huge_and_endless_files_are_refused() {
        let secrets = Secrets::new(&[]);
        fs::write(secrets.path("server/server.crt"), vec![b'\n'; 2 << 20]).unwrap();
        assert_says(secrets.load(), "server.crt cannot be read: larger than 1 MiB");
        std::os::unix::fs::symlink("/dev/zero", secrets.path("peer/tls.crt")).unwrap();
        assert_says(secrets.load(), "tls.crt cannot be read: not a regular file");
    }
}
