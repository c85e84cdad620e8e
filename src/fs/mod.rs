//! Writes that a power cut leaves either undone or complete.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;

/// Hidden, so that a kubelet or systemd watching the directory passes it over.
fn draft_of(path: &Path) -> io::Result<PathBuf> {
    let draft = path.with_file_name(format!(".{}.new", path.file_name().unwrap_or_default().display()));
    match fs::remove_file(&draft) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(draft),
    }
}

fn publish(draft: &Path, path: &Path) -> io::Result<()> {
    fs::rename(draft, path)?;
    sync_folder_of(path)
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let draft = draft_of(path)?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    publish(&draft, path)
}

pub fn replace_link(link: &Path, target: &Path) -> io::Result<()> {
    let draft = draft_of(link)?;
    symlink(target, &draft)?;
    publish(&draft, link)
}

/// For keys. Each file is replaced by itself, and `dir` is made if need be.
pub fn write_private_files(dir: &Path, files: &[(&str, impl AsRef<[u8]>)]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    files.iter().try_for_each(|(name, bytes)| write_atomically(&dir.join(name), bytes.as_ref(), 0o600))
}

/// No power cut brings the file back. Returns whether it was there.
pub fn remove_durably(path: &Path) -> anyhow::Result<bool> {
    match fs::remove_file(path).and_then(|()| sync_folder_of(path)) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot remove {}", path.display())),
    }
}
