//! Backups under a prefix of a bucket: in S3, Google Cloud Storage or Azure Blob Storage.

mod access;
mod azure;
mod gcs;
mod http;
mod multipart;
mod s3;
mod site;

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

pub use self::access::{Access, secret_keys};
pub use self::http::Connector;
use self::site::Site;
use super::check::require_replaceable;
use super::folder::{Draft, Existing, Folder, Source};
use crate::spec::Provider;

/// A client for one bucket: what the providers do differently. Listing and reading are the same for all.
#[async_trait]
trait Bucket: Send + Sync {
    fn site(&self) -> &Site;

    fn store(&self) -> &dyn ObjectStore;

    /// Obtains the credentials, unless it has valid ones.
    async fn authenticate(&self) -> object_store::Result<()>;

    async fn draft(&self, key: Path, existing: Existing) -> Result<Box<dyn Draft>>;

    async fn put(&self, key: &Path, bytes: Bytes) -> Result<()>;

    async fn delete(&self, key: &Path) -> object_store::Result<()> {
        self.store().delete(key).await
    }
}

/// A folder in a bucket. It shares its connections and its token with its children.
pub struct Prefix {
    bucket: Arc<dyn Bucket>,
    prefix: Path,
}

impl Prefix {
    /// Reads the credentials, but does not touch the network.
    pub fn open(provider: Provider, bucket: &str, prefix: &str, access: &Access) -> Result<Self> {
        let bucket: Arc<dyn Bucket> = match provider {
            Provider::S3 => Arc::new(s3::Client::open(bucket, access)?),
            Provider::Gcs => Arc::new(gcs::Client::open(bucket, access)?),
            Provider::Abs => Arc::new(azure::Client::open(bucket, access)?),
        };
        let prefix =
            Path::parse(prefix).with_context(|| format!("{prefix:?} is no prefix for {provider}"))?;
        Ok(Self { bucket, prefix })
    }

    fn key(&self, name: &str) -> Result<Path> {
        let key = Path::parse(format!("{}/{name}", self.prefix));
        key.with_context(|| format!("{name:?} is no name for {}", self.bucket.site().provider))
    }

    /// A request would obtain the credentials too, but a failure would then be blamed on the bucket.
    async fn authenticated(&self) -> Result<&dyn Bucket> {
        self.bucket.authenticate().await.map_err(|error| self.bucket.site().explain_identity(&error))?;
        Ok(&*self.bucket)
    }
}

#[async_trait]
impl Folder for Prefix {
    fn locate(&self, name: &str) -> String {
        let Site { provider, bucket, .. } = self.bucket.site();
        let slash = if self.prefix.as_ref().is_empty() { "" } else { "/" };
        format!("{}://{bucket}/{}{slash}{name}", provider.scheme(), self.prefix)
    }

    fn path(&self) -> Option<&std::path::Path> {
        None
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self { prefix: self.key(name)?, bucket: self.bucket.clone() }))
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let bucket = self.authenticated().await?;
        let listing = bucket.store().list_with_delimiter(Some(&self.prefix)).await;
        let objects = listing.map_err(|error| bucket.site().explain("list", &error))?.objects;
        Ok(objects.iter().filter_map(|it| Some((it.location.filename()?.into(), it.size))).collect())
    }

    async fn list_after(&self, start: &str) -> Result<Vec<String>> {
        let bucket = self.authenticated().await?;
        let objects = bucket.store().list_with_offset(Some(&self.prefix), &self.key(start)?);
        // Not every server heeds the offset.
        let names = objects.try_filter_map(async |it| {
            Ok(it.location.filename().filter(|name| *name > start).map(String::from))
        });
        names.try_collect().await.map_err(|error| bucket.site().explain("list", &error))
    }

    async fn read(&self, name: &str) -> Result<Source> {
        let bucket = self.authenticated().await?;
        let (site, act) = (bucket.site().clone(), format!("read {name} from"));
        let failed = move |error| site.explain(&act, &error);
        let object = bucket.store().get(&self.key(name)?).await.map_err(&failed)?;
        Ok(Source { size: object.meta.size, chunks: object.into_stream().map_err(failed).boxed() })
    }

    async fn draft(&self, name: &str, _: u64, existing: Existing) -> Result<Box<dyn Draft>> {
        let (bucket, key) = (self.authenticated().await?, self.key(name)?);
        if existing == Existing::Replace
            && let Ok(old) = bucket.store().head(&key).await
        {
            require_replaceable(&self.locate(name), Some(old.size))?;
        }
        bucket.draft(key, existing).await
    }

    async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.authenticated().await?.put(&self.key(name)?, bytes).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let bucket = self.authenticated().await?;
        match bucket.delete(&self.key(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(bucket.site().explain(&format!("delete {name} from"), &error)),
        }
    }
}

/// What the integration tests need to use a folder on a real server.
#[cfg(feature = "test-support")]
pub mod folders {
    pub use super::super::folder::{Existing, Folder, TryAgain};
    pub use super::{Access, Prefix};
    pub use crate::spec::Provider;
}
