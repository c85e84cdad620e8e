//! Letting an unprivileged etcd reach its files, in directories that only root may enter.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::S_IXOTH;

use super::text::{self, word};
use crate::fs::chown_tree;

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
    let given = path.canonicalize().and_then(|path| chown_tree(&path, owner));
    given.with_context(|| format!("cannot give {} to the user {}", path.display(), owner.0))
}
