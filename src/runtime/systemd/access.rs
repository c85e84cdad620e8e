//! Letting an unprivileged etcd reach its files, in directories that only root may enter.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::{O_NOFOLLOW, O_PATH, S_IXOTH};

use super::text::{self, word};
use crate::fs::if_present;

/// How many levels of a tree are given a new owner: far more than etcd's layout has.
const MAX_DEPTH: u8 = 16;

/// The unit's mount settings for these paths. A directory above them that other users may not enter appears
/// to the unit as an empty one that holds just these paths.
pub fn mounts(data: &Path, read_only: &[&Path]) -> Result<Vec<String>> {
    let closed: BTreeSet<_> = read_only.iter().copied().chain([data]).filter_map(outermost_closed).collect();
    let mut settings = Vec::new();
    for dir in closed {
        // This setting is unescaped twice, and split at a colon in between.
        let dir = text::path(dir)?.replace('\\', r"\\").replace(':', r"\:");
        settings.push(format!("TemporaryFileSystem={}", word(&format!("{dir}:ro"))));
    }
    settings.push(format!("BindPaths={}", word(text::path(data)?)));
    for path in read_only {
        settings.push(format!("BindReadOnlyPaths={}", word(text::path(path)?)));
    }
    Ok(settings)
}

fn outermost_closed(path: &Path) -> Option<&Path> {
    path.ancestors().skip(1).filter(|dir| dir.metadata().is_ok_and(|dir| dir.mode() & S_IXOTH == 0)).last()
}

/// Makes that user and group the owner of `path` and all below it.
pub fn give(path: &Path, owner: (u32, u32)) -> Result<()> {
    let given = path.canonicalize().and_then(|path| chown_tree(&path, owner, MAX_DEPTH));
    given.with_context(|| format!("cannot give {} to the user {}", path.display(), owner.0))
}

/// Changes a tree's owner. The member can change the tree meanwhile, so each entry is held open and no link
/// is followed.
fn chown_tree(path: &Path, (user, group): (u32, u32), levels: u8) -> io::Result<()> {
    let held = OpenOptions::new().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path);
    let Some(held) = if_present(held)? else { return Ok(()) };
    let (found, path) = (held.metadata()?, format!("/proc/self/fd/{}", held.as_raw_fd()));
    if !found.is_symlink() && found.uid() != user {
        chown(&path, Some(user), Some(group))?;
    }
    if found.is_dir() && levels > 0 {
        fs::read_dir(&path)?.try_for_each(|entry| chown_tree(&entry?.path(), (user, group), levels - 1))?;
    }
    Ok(())
}
