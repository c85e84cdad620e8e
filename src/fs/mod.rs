//! Writes that a power cut leaves either undone or complete.

mod owner;
mod socket;

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;

pub use self::owner::chown_tree;
pub use self::socket::{bind_private, socket_path};

/// Where the next contents of `path` wait.
///
/// The name is hidden, so that a kubelet or systemd watching the directory passes it over. It is fixed, so
/// that a write clears what an interrupted one left.
pub fn staged(path: &Path) -> PathBuf {
    path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()))
}

/// Writes and syncs the next contents of `path`, which [`publish`] then puts in its place.
pub fn stage(path: &Path, mode: u32, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    unless_absent(fs::remove_file(staged(path)))?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(staged(path))?;
    fill(&mut file)?;
    file.sync_all()
}

pub fn publish(path: &Path) -> io::Result<()> {
    fs::rename(staged(path), path)?;
    sync_folder(folder_of(path))
}

pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    stage(path, mode, |file| file.write_all(bytes))?;
    publish(path)
}

pub fn replace_link(link: &Path, target: &Path) -> io::Result<()> {
    unless_absent(fs::remove_file(staged(link)))?;
    symlink(target, staged(link))?;
    publish(link)
}

/// Makes `dir` and any missing parents, for this user only.
pub fn create_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

/// Writes files that hold keys, each by itself, and makes `dir` if need be.
pub fn write_private_files(dir: &Path, files: &[(&str, impl AsRef<[u8]>)]) -> io::Result<()> {
    create_private_dir(dir)?;
    files.iter().try_for_each(|(name, bytes)| write_atomically(&dir.join(name), bytes.as_ref(), 0o600))
}

/// Removes a file so that no power cut brings it back. Returns whether it was there.
pub fn remove_durably(path: &Path) -> anyhow::Result<bool> {
    let removed = if_present(fs::remove_file(path).and_then(|()| sync_folder(folder_of(path))));
    Ok(removed.with_context(|| format!("cannot remove {}", path.display()))?.is_some())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The size of a file system, and what is left of it for a user who is not root, in bytes.
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub fn space_at(path: &Path) -> io::Result<Space> {
    let stats = nix::sys::statvfs::statvfs(path)?;
    let [free, total] =
        [stats.blocks_available(), stats.blocks()].map(|it| it.saturating_mul(stats.fragment_size()));
    Ok(Space { free, total })
}

/// Whether two paths are the same, or lead to the same place.
pub fn is_same_place(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Takes a file that is not there for success.
pub fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    if_present(result).map(drop)
}

/// `None` for a file that is not there. Any other failure stays one.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
