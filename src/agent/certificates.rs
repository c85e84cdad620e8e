//! The secrets as offered, and this node's own copy of the last good set.
//! The member reads only the copy, so a bad or vanished secret never reaches it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::etcd::Dialer;
use crate::pki::{Identity, TlsSet};
use crate::runtime::Runtime;
use crate::spec::{SecretNames, Spec};
use crate::store::{replace_link, write_atomically};

const REREAD_EVERY: Duration = Duration::from_secs(10);
const REREAD_WHILE_BAD: Duration = Duration::from_secs(1);

pub struct Certificates {
    secrets_dir: PathBuf,
    copies: PathBuf,
    installed: Option<TlsSet>,
    /// What the warden dials with. A node that gets no member needs no certificate that names it.
    in_use: Option<TlsSet>,
    /// Why the offered set is not the installed one.
    pub problem: Option<String>,
    /// Why no member could run here on the installed set.
    pub obstacle: Option<String>,
    read: Option<(SecretNames, Instant)>,
}

impl Certificates {
    pub fn new(secrets_dir: PathBuf, state_dir: &Path) -> Self {
        let copies = state_dir.join("tls");
        let installed = TlsSet::load_copy(&copies.join("current")).ok();
        Self {
            secrets_dir,
            copies,
            in_use: installed.clone(),
            installed,
            problem: None,
            obstacle: None,
            read: None,
        }
    }

    pub fn member_dir(&self) -> PathBuf {
        self.copies.join("current")
    }

    pub fn in_use(&self) -> Option<&TlsSet> {
        self.in_use.as_ref()
    }

    pub fn dialer(&self, identity: impl Fn(&TlsSet) -> &Identity) -> Dialer {
        let missing = || {
            self.problem.clone().unwrap_or_else(|| "it takes TLS, and the spec names no TLS secrets".into())
        };
        let set = self.in_use.as_ref().ok_or_else(missing);
        Dialer::new(set.and_then(|set| identity(set).client_config().map_err(|error| error.to_string())))
    }

    pub fn expire(&mut self) {
        self.read = None;
    }

    /// Returns whether the dialers are out of date.
    pub fn refresh(
        &mut self,
        names: SecretNames,
        spec: &Spec,
        host: &str,
        has_member: bool,
        runtime: &dyn Runtime,
    ) -> bool {
        let interval = if self.problem.is_some() { REREAD_WHILE_BAD } else { REREAD_EVERY };
        if self.read.as_ref().is_some_and(|(read, at)| *read == names && at.elapsed() < interval) {
            return false;
        }
        let offered = TlsSet::load(&self.secrets_dir, &names);
        self.read = Some((names, Instant::now()));
        let before = (self.in_use.clone(), self.problem.take());
        let outcome = match &offered {
            Ok(offered) => {
                self.install(offered, spec, host, has_member, runtime).map_err(|error| format!("{error:#}"))
            }
            Err(error) => Err(error.to_string()),
        };
        self.problem = outcome.err();
        let fits = |installed: &TlsSet| installed.check(host, Timestamp::now()).is_ok();
        self.obstacle = self.problem.clone().filter(|_| !self.installed.as_ref().is_some_and(fits));
        self.in_use = self.installed.clone().or(offered.ok()).or(self.in_use.take());
        self.in_use != before.0 || (self.in_use.is_none() && self.problem != before.1)
    }

    fn install(
        &mut self,
        offered: &TlsSet,
        spec: &Spec,
        host: &str,
        has_member: bool,
        runtime: &dyn Runtime,
    ) -> Result<()> {
        offered.check(host, Timestamp::now())?;
        if self.installed.as_ref() == Some(offered) {
            return Ok(());
        }
        let trust = |set: &TlsSet| {
            [&set.peer, &set.server, &set.operator].map(|identity| identity.ca_pem().to_owned())
        };
        anyhow::ensure!(
            !has_member || self.installed.as_ref().is_none_or(|installed| trust(installed) == trust(offered)),
            "the secrets hold another CA than the one this cluster runs on, which would shut this member out; \
             they are not used\n  fix: issue the certificates from the cluster's CA"
        );
        self.write_copy(offered, spec, runtime)
            .with_context(|| format!("cannot write to {}", self.copies.display()))?;
        tracing::info!(fingerprint = offered.fingerprint(), "installed this node's copy of the certificates");
        self.installed = Some(offered.clone());
        Ok(())
    }

    /// Switched by one link, so that the member never sees files of two sets.
    fn write_copy(&self, set: &TlsSet, spec: &Spec, runtime: &dyn Runtime) -> Result<()> {
        let name = set.fingerprint();
        let dir = self.copies.join(&name);
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        for (file, pem) in set.files() {
            write_atomically(&dir.join(file), pem.as_bytes(), 0o600)?;
        }
        runtime.grant(&self.copies, spec)?;
        replace_link(&self.member_dir(), Path::new(&name))?;
        for old in fs::read_dir(&self.copies)?.flatten() {
            if old.file_name() != *name && old.file_type()?.is_dir() {
                fs::remove_dir_all(old.path())?;
            }
        }
        Ok(())
    }
}
