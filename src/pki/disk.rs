//! Reading and writing the files of secrets, with errors that name the file and the fix.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use super::{PkiError, Result};
use crate::fs::{create_private_dir, if_present};

pub(super) const PRIVATE: u32 = 0o600;
pub(super) const PUBLIC: u32 = 0o644;

/// The most that a Kubernetes secret can hold.
const MAX_BYTES: u64 = 1 << 20;

/// The contents of a secret's files, by file name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Reads those of the named files that exist in `folder`.
pub(super) fn read_files<'a>(folder: &Path, names: impl IntoIterator<Item = &'a str>) -> Result<Files> {
    let mut files = Files::new();
    for name in names {
        let path = folder.join(name);
        let bytes = if_present(read(&path)).map_err(|cause| unreadable(&path, cause))?;
        files.extend(bytes.map(|bytes| (name.to_owned(), bytes)));
    }
    Ok(files)
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_BYTES { Err(io::Error::other("larger than 1 MiB")) } else { Ok(bytes) }
}

pub(super) fn create_folder(path: &Path) -> Result<()> {
    create_private_dir(path).map_err(unwritable(path))
}

/// Keeps other writers out of `folder` until the result is dropped.
pub(super) fn lock(folder: &Path) -> Result<File> {
    File::open(folder).and_then(|handle| handle.lock().map(|()| handle)).map_err(unwritable(folder))
}

/// Writes the new contents beside `target`, ready to be renamed over it.
pub(super) fn stage(target: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let fill = |file: &mut File| {
        if let Ok(old) = fs::metadata(target) {
            // Whoever read the old file must read the new. Only root can give it away.
            fchown(&*file, Some(old.uid()), Some(old.gid())).ok();
        }
        file.write_all(contents)
    };
    crate::fs::stage(target, mode, fill).map_err(unwritable(target))
}

pub(super) fn write(target: &Path, contents: &[u8], mode: u32) -> Result<()> {
    stage(target, contents, mode)?;
    crate::fs::publish(target).map_err(unwritable(target))
}

pub(super) fn sync_folder(folder: &Path) -> Result<()> {
    crate::fs::sync_folder(folder).map_err(unwritable(folder))
}

pub(super) fn unreadable(path: &Path, cause: io::Error) -> PkiError {
    let fix = "make it a PEM file that this user can read";
    PkiError::new(path.display(), format!("cannot be read: {cause}"), fix)
}

pub(super) fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> PkiError {
    move |cause| {
        let fix = "choose a folder that this user can write to, on a disk with free space";
        PkiError::new(path.display(), format!("cannot be written: {cause}"), fix)
    }
}
