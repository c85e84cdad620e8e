//! A snapshot as a stream of batches.

use anyhow::{Context, Result};
use futures::stream::{self, BoxStream, StreamExt};
use hyper::body::Bytes;

use crate::etcd::Client;

/// The size of a batch: large enough that handing it to another thread costs nothing, and small enough to
/// stay in the cache.
pub const BATCH: usize = 512 << 10;

/// A stream of a snapshot's bytes.
pub struct Source {
    /// The announced size, which for a packed file is too little. Only the checksum says whether all of it
    /// came.
    pub size: u64,
    pub chunks: BoxStream<'static, Result<Bytes>>,
}

impl Source {
    pub async fn member(client: &Client) -> Result<Self> {
        let snapshot = client.snapshot().await.context("the member gives no snapshot")?;
        let size = snapshot.size;
        let chunks = stream::try_unfold(snapshot, async |mut snapshot| {
            let batch = snapshot.read(BATCH).await.context("the member's snapshot broke off")?;
            Ok((!batch.is_empty()).then(|| (batch.into(), snapshot)))
        });
        Ok(Self { size, chunks: chunks.fuse().boxed() })
    }
}
