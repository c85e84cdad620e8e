//! The member's copy of the certificates, and the clients'. Each is switched by one link, so that no file is
//! ever seen half written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::pki::TlsSet;
use crate::runtime::Runtime;
use crate::spec::Spec;
use crate::store::{replace_link, write_private_files};

const CURRENT: &str = "current";

pub struct Copies {
    member: PathBuf,
    /// Apart from the member's, so that mounting it into an API server gives away no member's key.
    client: PathBuf,
}

impl Copies {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { member: state_dir.join("tls"), client: state_dir.join("client") }
    }

    pub fn member_dir(&self) -> PathBuf {
        self.member.join(CURRENT)
    }

    pub fn client_dir(&self) -> &Path {
        &self.client
    }

    pub fn load(&self) -> Option<TlsSet> {
        TlsSet::load_copy(&self.member_dir()).ok()
    }

    /// The clients' copy goes first: a gate that opens on the member's must not send anyone to old files.
    pub fn write(&self, set: &TlsSet, spec: &Spec, runtime: &dyn Runtime) -> Result<()> {
        self.export(set)?;
        switch(&self.member, set, &set.files(), || runtime.grant(&self.member, spec))
    }

    /// Puts back what somebody has deleted or changed, or a crash has left undone.
    pub fn mend(&self, set: &TlsSet, spec: &Spec, runtime: &dyn Runtime) -> Result<()> {
        let holds = |dir: &Path, files: &[(&str, &str)]| {
            files
                .iter()
                .all(|(name, pem)| fs::read(dir.join(name)).is_ok_and(|found| found == pem.as_bytes()))
        };
        if !holds(&self.member_dir(), &set.files()) {
            self.write(set, spec, runtime)
        } else if !holds(&self.client, &client_files(set)) {
            self.export(set)
        } else {
            Ok(())
        }
    }

    /// The folder itself is never replaced, so a container that has mounted it sees each change.
    fn export(&self, set: &TlsSet) -> Result<()> {
        let files = client_files(set);
        switch(&self.client, set, &files, || {
            let link = |name| replace_link(&self.client.join(name), &Path::new(CURRENT).join(name));
            Ok(files.iter().try_for_each(|(name, _)| link(name))?)
        })
    }
}

fn client_files(set: &TlsSet) -> [(&'static str, &str); 3] {
    let [.., certificate, key, cas] = set.files();
    [certificate, key, cas]
}

fn switch(
    parent: &Path,
    set: &TlsSet,
    files: &[(&str, &str)],
    prepare: impl Fn() -> Result<()>,
) -> Result<()> {
    let name = set.fingerprint();
    let write = || {
        write_private_files(&parent.join(&name), files)?;
        prepare()?;
        anyhow::Ok(replace_link(&parent.join(CURRENT), Path::new(&name))?)
    };
    write().with_context(|| format!("cannot write to {}", parent.display()))?;
    // The switch has been made, so a leftover is no failure. The next one clears it away.
    for old in fs::read_dir(parent).into_iter().flatten().flatten() {
        if old.file_name() != *name && old.file_type().is_ok_and(|kind| kind.is_dir()) {
            fs::remove_dir_all(old.path()).ok();
        }
    }
    Ok(())
}
