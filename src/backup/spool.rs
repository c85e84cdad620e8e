//! Buffering a snapshot on a local disk, so that a slow destination does not hold etcd's stream open.
//!
//! For as long as a snapshot streams, etcd keeps a read transaction open and reuses no page, so its file
//! grows with every write. The stream therefore goes to a local disk, and the destination reads it there.

use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::channel::mpsc;
use futures::future::{self, BoxFuture};
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt};
use hyper::body::Bytes;
use tokio::task::spawn_blocking;

use super::folder::Source;
use super::local::{Directory, Writer};
use crate::problem::Problem;

/// How long in all a destination may keep etcd waiting, where no local disk has room for the snapshot.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

/// The same bytes, and the work that takes them from etcd. The two must be run side by side.
type Relay = (Source, BoxFuture<'static, Result<()>>);

/// Buffers `source` in the first of `dirs` that has room, or else passes it through memory. A destination on
/// the same disk as one of them is just as fast, so it gets no buffer.
pub fn relay(source: Source, destination: Option<&Path>, dirs: &[PathBuf]) -> Relay {
    let disk = |path: &Path| Some(path.metadata().ok()?.dev());
    if destination.and_then(disk).is_some_and(|theirs| dirs.iter().any(|dir| disk(dir) == Some(theirs))) {
        return (source, future::ok(()).boxed());
    }
    match dirs.iter().find_map(|dir| Directory(dir.clone()).scratch(source.size).ok()) {
        Some(spool) => through_disk(source, spool),
        None => through_memory(source, LONGEST_HOLD),
    }
}

fn through_disk(Source { size, mut chunks }: Source, mut spool: Writer) -> Relay {
    let ((written, unread), file) = (mpsc::unbounded(), spool.file.clone());
    let fill = async move {
        let mut offset = 0;
        while let Some(batch) = chunks.try_next().await? {
            let length = batch.len();
            spool.write(batch).await?;
            written.unbounded_send((offset, length))?;
            offset += length as u64;
        }
        Ok(())
    };
    let read = move |(offset, length): (u64, usize)| {
        let (file, mut batch) = (file.clone(), vec![0; length]);
        let read =
            spawn_blocking(move || file.read_exact_at(&mut batch, offset).map(|()| Bytes::from(batch)));
        async { read.await?.context("cannot read the snapshot back from the local disk") }
    };
    (Source { size, chunks: unread.then(read).boxed() }, fill.boxed())
}

fn through_memory(Source { size, mut chunks }: Source, mut hold_left: Duration) -> Relay {
    let (mut sender, unread) = mpsc::channel(1);
    let too_slow = Problem::new(
        "the destination is slower than etcd, and no local disk has room to hold the snapshot meanwhile",
        "make room for one snapshot in the state directory",
    );
    let fill = async move {
        while let Some(batch) = chunks.try_next().await? {
            let began = Instant::now();
            tokio::time::timeout(hold_left, sender.send(batch)).await.map_err(|_| too_slow.clone())??;
            hold_left = hold_left.saturating_sub(began.elapsed());
        }
        Ok(())
    };
    (Source { size, chunks: unread.map(Ok).boxed() }, fill.boxed())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn source() -> Source {
        let chunks = futures::stream::iter(0..100).map(|byte| Ok(Bytes::from(vec![byte; 3])));
        Source { size: 300, chunks: chunks.boxed() }
    }

    async fn bytes(source: Source) -> Vec<u8> {
        source.chunks.try_collect::<Vec<_>>().await.unwrap().concat()
    }

    #[tokio::test]
    async fn the_stream_ends_before_the_destination_has_read_a_byte() {
        let dir = tempfile::tempdir().unwrap();
        let (relayed, fill) = relay(source(), None, &[dir.path().join("missing"), dir.path().into()]);
        fill.await.unwrap();
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
        assert_eq!(bytes(relayed).await, bytes(source()).await);
    }

    #[tokio::test]
    async fn with_no_room_a_quick_destination_is_served_and_a_stalled_one_is_given_up() {
        let (relayed, fill) = through_memory(source(), Duration::from_hours(1));
        let (read, filled) = tokio::join!(bytes(relayed), fill);
        assert!(filled.is_ok() && read == bytes(source()).await);
        let (_unread, fill) = through_memory(source(), Duration::from_millis(1));
        assert!(fill.await.unwrap_err().to_string().contains("make room"));
    }
}
