//! What a directory and a prefix of a bucket have in common.

use std::path::Path;

use anyhow::Result;
use async_trait::async_trait;
use futures::stream::BoxStream;
use hyper::body::Bytes;

/// The size of a batch: large enough to go to another thread at no cost, small enough to stay in cache.
pub const BATCH: usize = 512 << 10;

/// A snapshot as a stream of batches.
pub struct Source {
    /// The announced size, too little for a packed file. Only the checksum says whether all of it came.
    pub size: u64,
    pub chunks: BoxStream<'static, Result<Bytes>>,
}

/// What becomes of a file that has a draft's name by the time that the draft is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Replace,
    /// The draft fails with [`TryAgain`].
    Keep,
}

/// A failed write that will go differently if it is begun anew.
#[derive(Debug, thiserror::Error)]
pub enum TryAgain {
    #[error("another backup has taken its name")]
    NameTaken,
    #[error("the server takes no checksums")]
    NoChecksums,
}

/// A flat set of named files.
#[async_trait]
pub trait Folder: Send + Sync {
    /// Where `name` is, as an operator would give it to a command.
    fn locate(&self, name: &str) -> String;

    /// Its local path. `None` if it is not in this host's file system.
    fn path(&self) -> Option<&Path>;

    /// The folder of that name within it, which need not exist.
    fn child(&self, name: &str) -> Result<Box<dyn Folder>>;

    /// The files directly in it, with their sizes. A folder that does not exist has none.
    async fn list(&self) -> Result<Vec<(String, u64)>>;

    /// The names that sort after `start`.
    async fn list_after(&self, start: &str) -> Result<Vec<String>> {
        Ok(self.list().await?.into_iter().map(|(name, _)| name).filter(|name| **name > *start).collect())
    }

    async fn read(&self, name: &str) -> Result<Source>;

    /// Begins to write a file of about `size` bytes.
    async fn draft(&self, name: &str, size: u64, existing: Existing) -> Result<Box<dyn Draft>>;

    /// Writes a small file, whole or not at all.
    async fn put(&self, name: &str, bytes: Bytes) -> Result<()>;

    async fn delete(&self, name: &str) -> Result<()>;

    /// Deletes the drafts that killed writers left, where the folder's owner has no rule for that.
    fn sweep(&self) {}
}

/// A file being written, which nobody sees until it is published atomically.
#[async_trait]
pub trait Draft: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    async fn publish(self: Box<Self>) -> Result<()>;

    async fn discard(self: Box<Self>);
}
