//! Handing a tree to the user that a member runs as.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use nix::libc::{O_NOFOLLOW, O_PATH};

use super::if_present;

/// How many levels of a tree are given a new owner: far more than etcd's layout has.
const MAX_DEPTH: u8 = 16;

/// Makes that user and group the owner of `path` and all below it.
///
/// A running member can change the tree meanwhile, and is not trusted with the rest of the host. So each
/// entry is held open, and no link is followed.
pub fn chown_tree(path: &Path, owner: (u32, u32)) -> io::Result<()> {
    chown_levels(path, owner, MAX_DEPTH)
}

fn chown_levels(path: &Path, (user, group): (u32, u32), levels: u8) -> io::Result<()> {
    let held = OpenOptions::new().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path);
    let Some(held) = if_present(held)? else { return Ok(()) };
    let (found, path) = (held.metadata()?, format!("/proc/self/fd/{}", held.as_raw_fd()));
    if found.is_dir() && levels > 0 {
        for entry in fs::read_dir(&path)? {
            chown_levels(&entry?.path(), (user, group), levels - 1)?;
        }
    }
    if !found.is_symlink() && (found.uid(), found.gid()) != (user, group) {
        chown(&path, Some(user), Some(group))?;
    }
    Ok(())
}
