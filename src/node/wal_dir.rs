//! This node's `--wal-dir`: where a new member's log goes, and whether the present one's may be used.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::Host;
use crate::JOURNAL;
use crate::etcd::{DataDir, WalDir};
use crate::problem::Problem;

impl Host {
    /// The member's log, if it is apart from the data.
    /// The member can rewrite the link, so it is given nothing that `--wal-dir` does not name.
    pub(super) fn own_wal(&self) -> Result<Option<WalDir>> {
        let linked = self.data.linked_wal();
        let Some(wal) = linked.with_context(|| format!("cannot read {}", self.data.wal_link().display()))?
        else {
            return Ok(None);
        };
        match self.wal_dir.as_deref().filter(|root| wal.is_in(root)) {
            Some(root) => Ok(Some(wal.under(root))),
            None => bail!(Problem::new(
                format!("this node's member has its log in {}", wal.root.display()),
                format!("pass --wal-dir {}", wal.root.display())
            )),
        }
    }

    /// The directory that the member's log is in, or else the one that the next member's would be in.
    pub fn wal_root(&self) -> Option<PathBuf> {
        self.data.linked_wal().ok().flatten().map(|wal| wal.root).or_else(|| self.wal_dir.clone())
    }

    /// Moves the log of prepared data to `root`. If that fails it stays with the data, where it serves too.
    pub(super) fn place_wal(draft: &DataDir, root: Option<&Path>) {
        if let Some(root) = root
            && let Err(error) = draft.move_wal_into(root)
        {
            let root = root.display();
            tracing::warn!(target: JOURNAL, "the member's log stays with its data: cannot write to {root}: {error}");
        }
    }
}
