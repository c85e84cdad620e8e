//! A copy of this program in `STATE/bin`, for when there is no API server to start its pod.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::fs::{folder_of, publish, stage};

const THIS_PROGRAM: &str = "/proc/self/exe";

pub fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("bin/etcd-warden")
}

/// Puts the copy in place. A failure is only logged.
pub fn install(state_dir: &Path) {
    let copy = path(state_dir);
    if let Err(error) = copy_to(&copy) {
        tracing::warn!("cannot leave a copy of this program at {}: {error}", copy.display());
    }
}

/// Copies this program, unless it is there already. It streams, because the pod has less memory than two
/// copies would take.
fn copy_to(copy: &Path) -> io::Result<()> {
    if is_this_program(copy).unwrap_or(false) {
        return Ok(());
    }
    fs::create_dir_all(folder_of(copy))?;
    stage(copy, 0o755, |file| {
        io::copy(&mut File::open(THIS_PROGRAM)?, file)?;
        // Whatever the umask.
        file.set_permissions(Permissions::from_mode(0o755))
    })?;
    publish(copy)
}

fn is_this_program(path: &Path) -> io::Result<bool> {
    let (mut ours, mut theirs) =
        (BufReader::new(File::open(THIS_PROGRAM)?), BufReader::new(File::open(path)?));
    loop {
        let (left, right) = (ours.fill_buf()?, theirs.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left.is_empty() && right.is_empty());
        }
        ours.consume(length);
        theirs.consume(length);
    }
}
