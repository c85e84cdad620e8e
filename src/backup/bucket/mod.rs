//! Backups under a prefix of an S3 bucket. A draft is a multipart upload, which shows only once completed.

mod access;
mod http;
mod site;

use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder, Checksum};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};

pub use self::access::{Access, secret_keys};
use self::http::Connector;
use self::site::Site;
use super::check::require_replaceable;
use super::folder::{Draft, Existing, Folder, Source, TryAgain};
use crate::spec::Provider;

/// The size of an upload's parts: S3's minimum. Its 10,000 parts hold 48 GiB, far more than etcd does.
const PART: usize = 5 << 20;
/// How many parts are sent at once. With the one being filled, they are all the memory that an upload takes.
const PARTS_IN_FLIGHT: usize = 3;
const RETRIES: usize = 3;
const RETRY_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Prefix {
    store: AmazonS3,
    builder: AmazonS3Builder,
    connector: Connector,
    prefix: Path,
    site: Site,
}

struct Upload {
    parts: WriteMultipart,
    site: Site,
    /// The key that must still be free when the upload completes, if it may replace nothing.
    reserved: Option<(AmazonS3, Path)>,
}

impl Prefix {
    pub fn open(provider: Provider, bucket: &str, prefix: &str, access: &Access) -> Result<Self> {
        anyhow::ensure!(provider == Provider::S3, "this build cannot reach {provider}");
        let settings = access.resolve()?;
        let connector = Connector::trusting(settings.authorities.as_deref())?;
        let retry = RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..Default::default() };
        // Not `from_env`, and never without keys: either would have it ask the host's metadata service.
        let mut builder = AmazonS3Builder::new()
            .with_access_key_id(settings.key_id)
            .with_secret_access_key(settings.secret_key)
            .with_bucket_name(bucket)
            .with_region(settings.region)
            .with_endpoint(&settings.endpoint)
            .with_disable_bulk_delete(true)
            .with_http_connector(connector.clone())
            .with_retry(retry);
        if let Some(token) = settings.token {
            builder = builder.with_token(token);
        }
        let site = Site::new(bucket, &settings.endpoint);
        let prefix = Path::parse(prefix).with_context(|| format!("{prefix:?} is no prefix for S3"))?;
        let store = builder.clone().build().map_err(|error| site.explain("use", &error))?;
        Ok(Self { store, builder, connector, prefix, site })
    }

    /// A client for writes. It sends checksums, which Object Lock requires, until the server refuses one.
    fn writer(&self, existing: Existing) -> Result<AmazonS3> {
        let mut builder = self.builder.clone().with_http_connector(self.connector.with(existing));
        if self.site.takes_checksums() {
            builder = builder.with_checksum_algorithm(Checksum::SHA256);
        }
        builder.build().map_err(|error| self.site.explain("use", &error))
    }

    fn key(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix)).with_context(|| format!("{name:?} is no name for S3"))
    }
}

#[async_trait]
impl Folder for Prefix {
    fn locate(&self, name: &str) -> String {
        let slash = if self.prefix.as_ref().is_empty() { "" } else { "/" };
        format!("s3://{}/{}{slash}{name}", self.site.bucket, self.prefix)
    }

    fn path(&self) -> Option<&std::path::Path> {
        None
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self { prefix: self.key(name)?, ..self.clone() }))
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let objects = listing.map_err(|error| self.site.explain("list", &error))?.objects;
        Ok(objects.iter().filter_map(|it| Some((it.location.filename()?.into(), it.size))).collect())
    }

    async fn read(&self, name: &str) -> Result<Source> {
        let (site, act) = (self.site.clone(), format!("read {name} from"));
        let failed = move |error| site.explain(&act, &error);
        let object = self.store.get(&self.key(name)?).await.map_err(&failed)?;
        Ok(Source { size: object.meta.size, chunks: object.into_stream().map_err(failed).boxed() })
    }

    async fn draft(&self, name: &str, _: u64, existing: Existing) -> Result<Box<dyn Draft>> {
        let (writer, key) = (self.writer(existing)?, self.key(name)?);
        if existing == Existing::Replace
            && let Ok(old) = self.store.head(&key).await
        {
            require_replaceable(&self.locate(name), Some(old.size))?;
        }
        let upload = writer.put_multipart(&key).await.map_err(|error| self.site.explain_write(&error))?;
        Ok(Box::new(Upload {
            parts: WriteMultipart::new_with_chunk_size(upload, PART),
            site: self.site.clone(),
            reserved: (existing == Existing::Keep).then_some((writer, key)),
        }))
    }

    async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let put = self.writer(Existing::Replace)?.put(&self.key(name)?, bytes.into()).await;
        put.map(drop).map_err(|error| self.site.explain_write(&error))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&self.key(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.site.explain(&format!("delete {name} from"), &error)),
        }
    }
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
