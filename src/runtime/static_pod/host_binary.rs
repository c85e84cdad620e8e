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

/// The copy that the gateway's pod runs. It is apart from the other, which 0.1.0 replaces by one with no gateway.
pub fn gateway_path(state_dir: &Path) -> PathBuf {
    state_dir.join("bin/etcd-gateway")
}

/// The host's libraries, which a copy needs unless it is statically linked. An image of etcd has none.
pub fn libraries<'a>() -> impl Iterator<Item = (&'a str, &'a Path)> {
    let libraries = [("lib", "/lib"), ("lib64", "/lib64")].map(|(name, dir)| (name, Path::new(dir)));
    libraries.into_iter().filter(|(_, dir)| dir.exists())
}

/// Puts the copy in place, and renews the gateway's for its next start. A failure is only logged.
pub fn install(state_dir: &Path) {
    for copy in
        [Some(path(state_dir)), Some(gateway_path(state_dir)).filter(|it| it.exists())].iter().flatten()
    {
        if let Err(error) = copy_to(copy) {
            tracing::warn!("cannot leave a copy of this program at {}: {error}", copy.display());
        }
    }
}

/// Copies this program, unless it is there. It streams, since the pod has no memory for two copies.
pub(super) fn copy_to(copy: &Path) -> io::Result<()> {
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
