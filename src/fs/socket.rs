//! Private Unix sockets in a directory whose path may be of any length.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tokio::net::UnixListener;

/// The socket's path by way of its open directory, since a socket's path may have only 108 bytes.
pub fn socket_path(dir: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()).into()
}

/// Listens on a socket that only this user can reach, in the place of any earlier one.
pub fn bind_private(dir: &Path, name: &str) -> io::Result<UnixListener> {
    let dir = File::open(dir)?;
    let path = socket_path(&dir, name);
    // Nobody may find it before it is private.
    let draft = path.with_extension("new");
    fs::remove_file(&draft).ok();
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    fs::rename(&draft, path).map(|()| listener)
}
