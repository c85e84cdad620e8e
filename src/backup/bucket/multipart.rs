//! A draft that is sent in parts, and shows only once they are put together.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};

use super::http::RETRY_WITHIN;
use super::site::Site;
use crate::backup::folder::{Draft, Existing, TryAgain};

/// The size of an upload's parts: S3's minimum. Its 10,000 parts hold 48 GiB, far more than etcd does.
const PART: usize = 5 << 20;
/// How many parts are sent at once. With the one being filled, they are all the memory that an upload takes.
const PARTS_IN_FLIGHT: usize = 3;

struct Upload {
    parts: WriteMultipart,
    site: Site,
    /// The key that must still be free when the upload completes, if it may replace nothing.
    reserved: Option<(Arc<dyn ObjectStore>, Path)>,
}

pub async fn begin(
    store: Arc<dyn ObjectStore>,
    site: &Site,
    key: Path,
    existing: Existing,
) -> Result<Box<dyn Draft>> {
    let upload = store.put_multipart(&key).await.map_err(|error| site.explain_write(&error))?;
    Ok(Box::new(Upload {
        parts: WriteMultipart::new_with_chunk_size(upload, PART),
        site: site.clone(),
        reserved: (existing == Existing::Keep).then_some((store, key)),
    }))
}

#[async_trait]
impl Draft for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let room = self.parts.wait_for_capacity(PARTS_IN_FLIGHT).await;
        room.map_err(|error| self.site.explain_write(&error))?;
        self.parts.put(bytes);
        Ok(())
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        // For a server that ignores the condition on the upload's completion.
        if let Some((store, key)) = &self.reserved
            && store.head(key).await.is_ok()
        {
            self.discard().await;
            return Err(TryAgain::NameTaken.into());
        }
        let Self { parts, site, .. } = *self;
        parts.finish().await.map(drop).map_err(|error| site.explain_write(&error))
    }

    async fn discard(self: Box<Self>) {
        tokio::time::timeout(RETRY_WITHIN, self.parts.abort()).await.ok();
    }
}
