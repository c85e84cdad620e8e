//! The member's copy of the certificates, and the clients'. Each is switched by one link, so that no file is
//! ever seen half written.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::fs::{remove_durably, replace_link, write_private_files};
use crate::model::Thumbprint;
use crate::pki::TlsSet;
use crate::runtime::Runtime;
use crate::runtime::static_pod::TLS_MOUNT;
use crate::spec::Spec;

const CURRENT: &str = "current";
/// A link to the last set that worked. It is there only while the current one is on trial.
const FORMER: &str = "former";
const SUPERSEDED: &str = "superseded.json";

#[derive(Default)]
pub struct Copies {
    member: PathBuf,
    /// The clients' folder, kept apart so that mounting it into an API server gives away no member's key.
    pub(super) client: PathBuf,
}

impl Copies {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { member: state_dir.join("tls"), client: state_dir.join("client") }
    }

    pub fn member_dir(&self) -> PathBuf {
        self.member.join(CURRENT)
    }

    /// Where the warden finds a file that a setting names. A static pod sees this folder under another path.
    pub fn on_host(&self, path: &str) -> PathBuf {
        let in_pod = Path::new(path).strip_prefix(TLS_MOUNT).map(|rest| self.member.join(rest));
        in_pod.ok().filter(|it| it.exists()).unwrap_or_else(|| path.into())
    }

    pub fn load(&self) -> Option<TlsSet> {
        TlsSet::load_copy(&self.member_dir()).ok()
    }

    pub fn load_former(&self) -> Option<TlsSet> {
        TlsSet::load_copy(&self.member.join(FORMER)).ok()
    }

    pub fn load_superseded(&self) -> Vec<Thumbprint> {
        let saved = fs::read(self.member.join(SUPERSEDED)).unwrap_or_default();
        serde_json::from_slice(&saved).unwrap_or_default()
    }

    pub fn save_superseded(&self, leaves: &[Thumbprint]) -> Result<()> {
        Ok(write_private_files(&self.member, &[(SUPERSEDED, serde_json::to_vec(leaves)?)])?)
    }

    /// Installs `set` for the member and the clients, and ends any trial.
    /// The clients' copy goes first: a gate that opens on the member's must not send anyone to old files.
    pub fn write(&self, set: &TlsSet, spec: &Spec, runtime: &dyn Runtime) -> Result<()> {
        self.export(set)?;
        switch(&self.member, set, &set.files(), || runtime.grant(&self.member, spec))?;
        remove_durably(&self.member.join(FORMER))?;
        sweep(&self.member);
        Ok(())
    }

    /// Installs `set` for the member, and keeps `former` to go back to.
    /// The clients keep their files until the trial is passed.
    pub fn write_on_trial(
        &self,
        set: &TlsSet,
        former: &TlsSet,
        spec: &Spec,
        runtime: &dyn Runtime,
    ) -> Result<()> {
        switch(&self.member, set, &set.files(), || {
            write_private_files(&self.member.join(former.fingerprint()), &former.files())?;
            replace_link(&self.member.join(FORMER), Path::new(&former.fingerprint()))?;
            runtime.grant(&self.member, spec)
        })
    }

    /// Whether the member's copy is `set`, and the clients' copy is the last set that worked.
    pub fn hold(&self, set: &TlsSet, former: Option<&TlsSet>) -> bool {
        holds(&self.member_dir(), &set.files()) && holds(&self.client, &client_files(former.unwrap_or(set)))
    }

    /// Puts back what somebody has deleted or changed, or a crash has left undone.
    pub fn mend(
        &self,
        set: &TlsSet,
        former: Option<&TlsSet>,
        spec: &Spec,
        runtime: &dyn Runtime,
    ) -> Result<()> {
        match former {
            _ if holds(&self.member_dir(), &set.files()) => self.export(former.unwrap_or(set)),
            Some(former) => self.write_on_trial(set, former, spec, runtime),
            None => self.write(set, spec, runtime),
        }
    }

    /// Writes the clients' copy. The folder stays, so that a container that has mounted it sees each change.
    fn export(&self, set: &TlsSet) -> Result<()> {
        let files = client_files(set);
        switch(&self.client, set, &files, || {
            let link = |name| replace_link(&self.client.join(name), &Path::new(CURRENT).join(name));
            Ok(files.iter().try_for_each(|(name, _)| link(name))?)
        })
    }
}

fn holds(dir: &Path, files: &[(&str, &str)]) -> bool {
    files.iter().all(|(name, pem)| fs::read(dir.join(name)).is_ok_and(|found| found == pem.as_bytes()))
}

fn client_files(set: &TlsSet) -> [(&'static str, &str); 3] {
    let [.., certificate, key, cas] = set.files();
    [certificate, key, cas]
}

/// Writes `files` to a folder of their own, runs `prepare`, and then points the `current` link at it.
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
    sweep(parent);
    Ok(())
}

/// Removes the folders that no link leads to. A leftover is no failure: the next switch clears it away.
fn sweep(parent: &Path) {
    let is_linked = |name: &Path| {
        [CURRENT, FORMER].iter().any(|link| fs::read_link(parent.join(link)).is_ok_and(|to| to == name))
    };
    for old in fs::read_dir(parent).into_iter().flatten().flatten() {
        if !is_linked(old.file_name().as_ref()) && old.file_type().is_ok_and(|kind| kind.is_dir()) {
            fs::remove_dir_all(old.path()).ok();
        }
    }
}
