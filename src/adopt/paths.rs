//! Where this node's warden keeps its files, and finds its etcd.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::agent::start::Flags;
use crate::fs::{folder_of, write_atomically};
use crate::node::Places;
use crate::node::certificates::Copies;
use crate::pki::TlsSet;
use crate::runtime::Binaries;
use crate::spec::Version;

/// The `PATH` of a unit, and so of the packaged warden.
pub const ON_PATH: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];

/// The command that starts this node's warden. A warden run by hand would block the package's unit.
pub fn way_to_start(state_dir: &Path, is_under_systemd: bool) -> String {
    match Places::config_dir(state_dir).strip_prefix("/etc") {
        Ok(unit) if is_under_systemd => format!("systemctl enable --now {}", unit.display()),
        _ => format!("etcd-warden run --state-dir {}", state_dir.display()),
    }
}

pub fn kubeadms_manifest(flags: &Flags) -> PathBuf {
    flags.manifest_dir().join("etcd.yaml")
}

pub fn installed_certificates(state_dir: &Path) -> Option<TlsSet> {
    Copies::in_state_dir(state_dir).load()
}

/// The `--etcd-dir` with which this version of etcd is found. The directories of a unit's `PATH` are tried
/// too, because sudo or cron may give a command a shorter `PATH` than the warden has.
pub async fn etcd_dir(flags: &Flags, version: Version) -> Option<PathBuf> {
    for dir in [flags.etcd_dir.clone()].into_iter().chain(ON_PATH.map(|dir| Some(dir.into()))) {
        if Binaries::new(dir.clone()).for_member(version).await.is_ok() {
            return dir;
        }
    }
    flags.etcd_dir.clone()
}

pub fn write_file(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let written = std::fs::create_dir_all(folder_of(path)).and_then(|()| write_atomically(path, bytes, mode));
    written.with_context(|| format!("cannot write {}", path.display()))
}
