//! Bounded reads, and writes that a crash leaves either done or not done.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use super::PkiError;

pub(super) const PRIVATE: u32 = 0o600;
pub(super) const PUBLIC: u32 = 0o644;

/// The most that a Kubernetes secret can hold.
const MAX_BYTES: u64 = 1 << 20;

pub(super) type Files = BTreeMap<String, Vec<u8>>;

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

fn read(path: &Path) -> io::Result<Vec<u8>> {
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

pub(super) fn write(folder: &Path, name: &str, contents: &str, mode: u32) -> Result<(), PkiError> {
    // A fixed name, so that the next run clears away what an interrupted one left.
    let staged = folder.join(format!(".{name}.new"));
    let stage = || {
        fs::remove_file(&staged)
            .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&staged)?;
        file.write_all(contents.as_bytes())?;
        file.sync_all()
    };
    stage().map_err(unwritable(&folder.join(name)))?;
    publish(&staged, folder, name)
}

/// Renames a file or folder into place, durably. It fails rather than replace a folder with files in it.
pub(super) fn publish(staged: &Path, folder: &Path, name: &str) -> Result<(), PkiError> {
    let target = folder.join(name);
    fs::rename(staged, &target).and_then(|()| File::open(folder)?.sync_all()).map_err(unwritable(&target))
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> PkiError {
    move |cause| {
        let fix = "choose a folder that this user can write to, on a disk with free space";
        PkiError::new(path.display(), format!("cannot be written: {cause}"), fix)
    }
}
