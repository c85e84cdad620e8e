//! Writes that a power cut leaves either undone or complete.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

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
