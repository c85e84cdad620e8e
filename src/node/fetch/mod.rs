//! Fetching etcd beside the loop: download the archive, check it, unpack it, try it, and move it into place.
//!
//! Nothing shows in `STATE/etcd/VERSION` until all of that has succeeded, so it may be cut short at any point.

mod download;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::sync::Notify;

use super::inputs::Options;
use super::preflight::room_for;
use super::task::{Task, on_thread, waking, with_error_as_text};
use crate::JOURNAL;
use crate::etcd::DataDir;
use crate::fs::{create_private_dir, sync_folder, unless_absent};
use crate::model::{Fetch, FetchOrder, Fetching};
use crate::runtime::{FETCHED, ask_version};
use crate::spec::{self, Version};

/// The bounds on an archive and on what it unpacks to. etcd's are several times smaller.
const LARGEST_ARCHIVE: u64 = 256 << 20;
const LARGEST_UNPACKED: u64 = 512 << 20;
const LARGEST_SUMS: u64 = 1 << 20;
/// A download fails on silence. This ends one that trickles for ever.
const DOWNLOAD_LIMIT: Duration = Duration::from_hours(1);
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// The folder for work in progress. Its programs lie too deep to be taken for fetched ones.
const PARTIAL: &str = ".partial";

/// Runs one download at a time, and backs off between the attempts at it.
#[derive(Default)]
pub struct Fetcher {
    order: Option<FetchOrder>,
    task: Task<Result<(), String>>,
    failure: Option<String>,
    ended: Option<Instant>,
    pause: Duration,
}

impl Fetcher {
    pub fn start(&mut self, order: Option<&FetchOrder>, state_dir: &Path, wake: &Arc<Notify>) {
        if self.order.as_ref() != order {
            *self = Self { order: order.cloned(), ..Self::default() };
        }
        let Some(order) = order.cloned() else { return };
        tracing::info!(target: JOURNAL, "fetching etcd {} from {}", order.version, order.source);
        (self.ended, self.pause) = (None, (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE));
        let folder = state_dir.join(FETCHED);
        let work = on_thread(async move || fetch(&order, &folder).await);
        self.task.start(waking(wake, with_error_as_text(work)));
    }

    /// What this node has to fetch etcd with. The pins are read afresh, so a new one takes no restart.
    pub fn observe(
        &mut self,
        Options { etcd_source, etcd_sha256sums, .. }: &Options,
    ) -> Option<Arc<Fetching>> {
        if etcd_source.is_none() && etcd_sha256sums.is_none() {
            return None;
        }
        if let Some(outcome) = self.task.collect() {
            (self.failure, self.ended) = (outcome.err(), Some(Instant::now()));
            self.failure.iter().for_each(|why| tracing::warn!("cannot fetch etcd: {why}"));
        }
        let may_retry = self.ended.is_some_and(|ended| ended.elapsed() >= self.pause);
        let last = self.order.clone().map(|order| Fetch { order, failure: self.failure.clone(), may_retry });
        let pins = etcd_sha256sums.as_deref().map_or(Ok(BTreeMap::new()), |path| {
            read_pins(path).map_err(|error| format!("--etcd-sha256sums {}: {error}", path.display()))
        });
        Some(Arc::new(Fetching { source: etcd_source.clone(), pins, last }))
    }
}

fn read_pins(path: &Path) -> Result<BTreeMap<Version, String>> {
    let mut bytes = vec![];
    open_within(path, LARGEST_SUMS)?.read_to_end(&mut bytes)?;
    let pins = spec::read_sha256sums(&String::from_utf8_lossy(&bytes)).map_err(anyhow::Error::msg)?;
    Ok(spec::pinned(&pins, spec::this_architecture())
        .map(|(version, sha256)| (version, sha256.into()))
        .collect())
}

/// Opens a plain file of at most `limit` bytes. Opening a pipe would hang.
fn open_within(path: &Path, limit: u64) -> Result<impl Read + use<>> {
    let file = path.metadata()?;
    ensure!(file.is_file() && file.len() <= limit, "it is not a file of at most {} MiB", limit >> 20);
    Ok(fs::File::open(path)?.take(limit))
}

async fn fetch(order: &FetchOrder, folder: &Path) -> Result<()> {
    let work = fresh_folder(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    // The member's data may be on this disk, and must not find it full.
    room_for(&DataDir(folder.into()), LARGEST_ARCHIVE + LARGEST_UNPACKED)?;
    // It has no name, so what is unpacked is what was checked.
    let mut archive = tempfile::tempfile_in(&work)?;
    let found = tokio::time::timeout(DOWNLOAD_LIMIT, download::download(order, &mut archive)).await;
    let found = found.context("the download has not ended after an hour")??;
    ensure!(
        found == order.sha256,
        "the archive's SHA-256 is {found}, and the pinned one is {}",
        order.sha256
    );

    let programs = work.path().join("programs");
    archive.rewind()?;
    unpack::unpack(archive, &programs).context("cannot unpack the archive")?;
    let version = ask_version(&programs.join("etcd")).await.map_err(|why| anyhow!("its etcd {why}"))?;
    ensure!(version == order.version, "the archive holds etcd {version}");

    // Whatever is there does not run, or it would not have been fetched again.
    let place = folder.join(version.to_string());
    unless_absent(fs::remove_dir_all(&place))?;
    fs::rename(programs, &place).and_then(|()| sync_folder(folder))?;
    tracing::info!(target: JOURNAL, "fetched etcd {version} into {}", place.display());
    Ok(())
}

/// A folder for one attempt, after deleting what earlier ones left. One that was cancelled may still be writing.
fn fresh_folder(folder: &Path) -> std::io::Result<tempfile::TempDir> {
    let partial = folder.join(PARTIAL);
    fs::remove_dir_all(&partial).ok();
    create_private_dir(&partial)?;
    tempfile::tempdir_in(partial)
}
