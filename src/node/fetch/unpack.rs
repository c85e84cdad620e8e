//! Taking etcd and its tools out of a release archive.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};
use flate2::read::GzDecoder;

use super::LARGEST_UNPACKED;
use crate::fs::sync_folder;

/// `restore` uses the tools that lie beside etcd.
const PROGRAMS: [&str; 3] = ["etcd", "etcdctl", "etcdutl"];
/// The member's user may run them, and only the warden's may change them.
const MODE: u32 = 0o755;

/// Writes the programs into the new folder `into`. No path, link, owner or mode of the archive's is used.
pub fn unpack(archive: File, into: &Path) -> Result<()> {
    fs::create_dir(into)?;
    fs::set_permissions(into, Permissions::from_mode(MODE))?;
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(LARGEST_UNPACKED));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let is_at_top = path.components().filter(|part| part.as_os_str() != ".").count() <= 2;
        let name = PROGRAMS.into_iter().find(|name| is_at_top && path.ends_with(name));
        let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) else { continue };
        let mut program = File::create_new(into.join(name))?;
        let is_whole = io::copy(&mut entry, &mut program)? == entry.size();
        ensure!(is_whole, "it is cut short, or holds more than {} MiB", LARGEST_UNPACKED >> 20);
        program.set_permissions(Permissions::from_mode(MODE))?;
        program.sync_all()?;
    }
    ensure!(into.join("etcd").exists(), "it holds no etcd");
    Ok(sync_folder(into)?)
}
