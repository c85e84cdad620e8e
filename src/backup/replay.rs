//! Replaying deltas onto a snapshot. The result is an ordinary snapshot, and no etcd runs for it.

use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt};
use jiff::Timestamp;
use ring::digest::{self, SHA256};
use tokio::sync::mpsc;

use super::chain::{Entry, Target};
use super::check::Snapshot;
use super::delta::{self, Delta};
use super::folder::{BATCH, Folder};
use super::identities::Identities;
use super::local::Directory;
use crate::etcd::mvcc::{Backend, Revision};
use crate::model::ClusterId;

const READS_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Replayed {
    pub revision: i64,
    /// When a warden saw it.
    pub time: Timestamp,
}

/// The deltas that lead to a target.
pub struct Route<'a> {
    pub folder: &'a dyn Folder,
    pub deltas: Vec<&'a Entry>,
    pub cluster: ClusterId,
    pub identities: &'a Identities,
}

impl Route<'_> {
    /// Each delta as it is stored, once it has matched its name.
    pub fn stored(&self) -> impl Stream<Item = Result<(&Entry, Vec<u8>)>> {
        let read = async |entry| {
            Ok((entry, delta::read(self.folder, entry).await.with_context(|| self.blame(entry))?))
        };
        futures::stream::iter(self.deltas.iter().copied()).map(read).buffered(READS_AT_ONCE)
    }

    fn blame(&self, entry: &Entry) -> String {
        format!("cannot use {}", self.folder.locate(&entry.to_string()))
    }

    /// Replaces the snapshot at `path`, which is of `revision`, with that of the target.
    pub async fn replay(
        &self,
        path: &Path,
        mut revision: i64,
        target: Target,
    ) -> Result<(Snapshot, Option<Replayed>)> {
        let (backend, (dir, _)) = (Backend::open(path)?, Directory::around(path)?);
        let (writer, draft) = dir.temporary(path.metadata()?.len())?;
        let (sender, mut later) = mpsc::channel::<Vec<Revision>>(1);
        let writing = tokio::task::spawn_blocking(move || {
            let (file, later) = (writer.file.clone(), std::iter::from_fn(|| later.blocking_recv()).flatten());
            let head = backend.extended(later, BufWriter::with_capacity(BATCH, writer))?;
            file.write_all_at(&head, 0)?;
            seal(&file)
        });
        let (mut stored, mut is_reached, mut replayed) = (std::pin::pin!(self.stored()), false, None);
        while !is_reached && let Some((entry, bytes)) = stored.try_next().await? {
            let delta = Delta::unpack(entry, &bytes, self.cluster, self.identities)
                .with_context(|| self.blame(entry))?;
            let new = delta.revisions.into_iter().filter(|it| it.number > revision);
            let new: Vec<_> = new.take_while(|it| target.includes(it.number, it.seen_at)).collect();
            if let Some(last) = new.last() {
                revision = last.number;
                replayed = Some(Replayed { revision, time: Timestamp::from_millisecond(last.seen_at)? });
            }
            // If the writer has failed, its error follows.
            is_reached = sender.send(new).await.is_err() || revision < entry.last;
        }
        drop(sender);
        let snapshot = writing.await?.context("cannot write the replayed snapshot")?;
        draft.persist(path)?;
        Ok((snapshot, replayed))
    }
}

/// Ends a database with its SHA-256, as etcd ends a snapshot.
fn seal(mut file: &std::fs::File) -> std::io::Result<Snapshot> {
    let (mut hash, mut batch, mut size) = (digest::Context::new(&SHA256), vec![0; BATCH], 0);
    while let read @ 1.. = file.read_at(&mut batch, size)? {
        hash.update(&batch[..read]);
        size += read as u64;
    }
    let digest = hash.finish();
    file.write_all(digest.as_ref())?;
    file.sync_all()?;
    Ok(Snapshot::new(size + digest.as_ref().len() as u64, digest.as_ref()))
}
