//! Handing a tree to the user that a member runs as.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use nix::libc::{O_NOFOLLOW, O_PATH};

use super::if_present;

/// How many levels of a tree are given a new owner: far more than etcd's layout has.
const MAX_DEPTH: u8 = 16;

/// Makes that user and group the owner of `path` and all below it.
pub fn chown_tree(path: &Path, (user, group): (u32, u32)) -> io::Result<()> {
    walk(path, MAX_DEPTH, &mut |path, found| {
        if (found.uid(), found.gid()) == (user, group) {
            Ok(())
        } else {
            chown(path, Some(user), Some(group))
        }
    })
}

/// A running member can change the tree meanwhile, and is not trusted with the rest of the host. So each
/// entry is held open, and no link is followed.
fn walk(path: &Path, levels: u8, visit: &mut dyn FnMut(&str, Metadata) -> io::Result<()>) -> io::Result<()> {
    let held = OpenOptions::new().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path);
    let Some(held) = if_present(held)? else { return Ok(()) };
    let (found, path) = (held.metadata()?, format!("/proc/self/fd/{}", held.as_raw_fd()));
    if found.is_dir() && levels > 0 {
        for entry in fs::read_dir(&path)? {
            walk(&entry?.path(), levels - 1, visit)?;
        }
    }
    if found.is_symlink() { Ok(()) } else { visit(&path, found) }
}

#[cfg(test)]
#[test]
fn a_folder_that_becomes_a_link_during_the_walk_does_not_lead_out_of_the_tree() -> io::Result<()> {
    let dir = tempfile::tempdir()?;
    let [tree, moved, outside] = ["tree", "moved", "outside"].map(|name| dir.path().join(name));
    for folder in [&tree, &outside] {
        super::write_private_files(folder, &[("a", ""), ("b", "")])?;
    }
    let mut reached = vec![];
    walk(&tree, MAX_DEPTH, &mut |path, _| {
        if reached.is_empty() {
            fs::rename(&tree, &moved)?;
            std::os::unix::fs::symlink(&outside, &tree)?;
        }
        fs::canonicalize(path).map(|path| reached.push(path))
    })?;
    assert!(reached.len() == 3 && reached.iter().all(|path| path.starts_with(&moved)), "{reached:?}");
    Ok(())
}
