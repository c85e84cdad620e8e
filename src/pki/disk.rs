//! Bounded reads, and writes that a crash leaves either done or not done.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use super::PkiError;

pub(super) const PRIVATE: u32 = 0o600;
pub(super) const PUBLIC: u32 = 0o644;

/// The most that a Kubernetes secret can hold.
const MAX_BYTES: u64 = 1 << 20;

pub type Files = BTreeMap<String, Vec<u8>>;

/// Those of the named files that exist in `folder`.
pub(super) fn read_files<'a>(
    folder: &Path,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Files, PkiError> {
    let mut files = Files::new();
    for name in names {
        let path = folder.join(name);
        match read(&path) {
            Ok(bytes) => files.extend([(name.to_owned(), bytes)]),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            Err(cause) => {
                let fix = "make it a PEM file that this user can read";
                return Err(PkiError::new(path.display(), format!("cannot be read: {cause}"), fix));
            }
        }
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

pub(super) fn create_folder(path: &Path) -> Result<(), PkiError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(unwritable(path))
}

/// Keeps other writers out of `folder` until the result is dropped.
pub(super) fn lock(folder: &Path) -> Result<File, PkiError> {
    File::open(folder).and_then(|handle| handle.lock().map(|()| handle)).map_err(unwritable(folder))
}

/// Where the next contents of `target` wait. The name is fixed, so a run clears what an interrupted one left.
pub(super) fn staged(target: &Path) -> PathBuf {
    target.with_file_name(format!(".{}.new", target.file_name().unwrap_or_default().display()))
}

pub(super) fn stage(target: &Path, contents: &[u8], mode: u32) -> Result<(), PkiError> {
    let staged = staged(target);
    let write = || {
        unless_absent(fs::remove_file(&staged))?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
        if let Ok(old) = fs::metadata(target) {
            // Whoever read the old file must read the new. Only root can give it away.
            fchown(&file, Some(old.uid()), Some(old.gid())).ok();
        }
        file.write_all(contents)?;
        file.sync_all()
    };
    write().map_err(unwritable(target))
}

pub(super) fn write(target: &Path, contents: &[u8], mode: u32) -> Result<(), PkiError> {
    stage(target, contents, mode)?;
    fs::rename(staged(target), target).map_err(unwritable(target))?;
    sync_folder(folder_of(target))
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn sync_folder(folder: &Path) -> Result<(), PkiError> {
    File::open(folder).and_then(|handle| handle.sync_all()).map_err(unwritable(folder))
}

pub(super) fn unless_absent(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

pub(super) fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> PkiError {
    move |cause| {
        let fix = "choose a folder that this user can write to, on a disk with free space";
        PkiError::new(path.display(), format!("cannot be written: {cause}"), fix)
    }
}
