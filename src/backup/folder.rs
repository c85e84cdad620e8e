//! What a directory and an S3 prefix have in common.

use anyhow::Result;
use async_trait::async_trait;
use hyper::body::Bytes;

use super::copy::Source;

#[async_trait]
pub trait Folder: Send + Sync {
    /// Where `name` is, as a person would give it to a command.
    fn locate(&self, name: &str) -> String;

    /// The files directly in it, with their sizes. A folder that does not exist has none.
    async fn list(&self) -> Result<Vec<(String, u64)>>;

    async fn read(&self, name: &str) -> Result<Source>;

    async fn draft(&self, name: &str, size: u64) -> Result<Box<dyn Draft>>;

    async fn delete(&self, name: &str) -> Result<()>;
}

/// A file that nobody sees until it is published, at a stroke.
#[async_trait]
pub trait Draft: Send {
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    async fn publish(self: Box<Self>) -> Result<()>;

    async fn discard(self: Box<Self>);
}
