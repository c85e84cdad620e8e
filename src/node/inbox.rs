//! The place where `restore` leaves a snapshot for the warden, which may be unable to read it where it is.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::preflight::room_for;
use crate::etcd::DataDir;
use crate::problem::Problem;
use crate::spec::Bytes;

/// Copies a member's `member/snap/db`, which has no checksum to verify. `announce` is told its size first.
pub fn copy_database(source: &str, staged: &Path, announce: impl FnOnce(Bytes)) -> Result<()> {
    let size = fs::metadata(source).with_context(|| format!("cannot read {source}"))?.len();
    ensure!(size > 0, Problem::new(format!("{source} is empty"), "use another backup"));
    room_for(&DataDir(staged.into()), size).map_err(anyhow::Error::msg)?;
    announce(Bytes(size));
    fs::copy(source, staged).with_context(|| format!("cannot copy {source}"))?;
    Ok(fs::set_permissions(staged, PermissionsExt::from_mode(0o600))?)
}

/// Gives the file to the warden's user, who owns its folder.
pub fn hand_over(staged: &Path) -> Result<()> {
    let owner = staged.parent().context("the warden named no place")?.metadata()?;
    if staged.metadata()?.uid() != owner.uid() {
        chown(staged, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(())
}
