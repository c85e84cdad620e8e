//! The work of the jobs that look after the database.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use super::preflight::room_for;
use crate::etcd::{Client, DataDir};
use crate::fs::unless_absent;
use crate::{JOURNAL, backup};

/// A snapshot that is to be saved on this node.
pub struct Snapshot {
    pub source: Client,
    /// About how many bytes it takes.
    pub size: u64,
    pub path: PathBuf,
}

impl Snapshot {
    /// Saves it, if the disk has room for twice its size, and returns where.
    pub(super) async fn save(&self) -> Result<String> {
        let Self { source, size, path } = self;
        let folder = DataDir(path.parent().unwrap_or(path).into());
        // The member's own data may be on this disk, and must not find it full.
        room_for(&folder, size.saturating_mul(2)).map_err(anyhow::Error::msg)?;
        folder.create().with_context(|| format!("cannot create {}", folder.0.display()))?;
        backup::save_file(source, path).await?;
        Ok(path.display().to_string())
    }
}

/// Compacts to `revision`, and returns whether it first saved the snapshot.
/// It saves none if there is no earlier history to lose.
pub async fn compact(client: Client, revision: i64, snapshot: Option<Snapshot>) -> Result<bool> {
    let has_history = client.has_history_before(revision).await?;
    let mut has_saved = false;
    if has_history && let Some(snapshot) = snapshot {
        let path = snapshot.save().await.context("a snapshot must be saved first")?;
        tracing::info!(target: JOURNAL, "kept the history before revision {revision} in {path}");
        has_saved = true;
    }
    client.compact(revision).await?;
    Ok(has_saved)
}

/// Deletes the copy of the database that an interrupted defragmentation has left.
/// Before 3.2.29, 3.3.19 and 3.4.4 etcd defragments into that copy, and so brings deleted keys back. No
/// defragmentation is at work on it: the member has just served a read.
pub fn remove_stale_copy(data: &Path) -> Result<()> {
    let copy = data.join("member/snap/db.tmp");
    unless_absent(std::fs::remove_file(&copy)).with_context(|| format!("cannot remove {}", copy.display()))
}

pub async fn defragment(client: Client) -> Result<(), String> {
    let began = Instant::now();
    client.defragment().await.map_err(|error| error.to_string())?;
    tracing::info!(target: JOURNAL, "the defragmentation took {:.1?}", began.elapsed());
    Ok(())
}
