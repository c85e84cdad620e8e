//! Backups under a prefix of an S3 bucket. A draft is a multipart upload, which shows only once it is completed.

mod access;
mod http;

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use hyper::body::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart};

pub use self::access::{Access, secret_keys};
use super::copy::Source;
use super::folder::{Draft, Folder};

/// S3's least. Its 10,000 parts then hold 48 GiB, far more than etcd does.
const PART: usize = 5 << 20;
/// With the part that is being filled, this is all the memory that an upload takes.
const PARTS_IN_FLIGHT: usize = 3;
const RETRIES: usize = 3;
const RETRY_WITHIN: Duration = Duration::from_secs(20);

pub struct Prefix {
    store: AmazonS3,
    prefix: Path,
    site: Site,
}

/// What an error needs to say where it happened.
#[derive(Clone)]
struct Site {
    bucket: String,
    endpoint: String,
}

struct Upload {
    parts: WriteMultipart,
    site: Site,
}

impl Prefix {
    pub fn open(bucket: &str, prefix: &str, access: &Access) -> Result<Self> {
        let settings = access.resolve()?;
        // Not `from_env`, and never without keys: either would have it ask the host's metadata service for some.
        let mut builder = AmazonS3Builder::new()
            .with_access_key_id(settings.key_id)
            .with_secret_access_key(settings.secret_key)
            .with_bucket_name(bucket)
            .with_region(settings.region)
            .with_endpoint(&settings.endpoint)
            .with_disable_bulk_delete(true)
            .with_http_connector(http::Connector::trusting(settings.authorities.as_deref())?)
            .with_retry(RetryConfig {
                max_retries: RETRIES,
                retry_timeout: RETRY_WITHIN,
                ..Default::default()
            });
        if let Some(token) = settings.token {
            builder = builder.with_token(token);
        }
        let site = Site { bucket: bucket.into(), endpoint: settings.endpoint };
        let prefix = Path::parse(prefix).with_context(|| format!("{prefix:?} is no prefix for S3"))?;
        Ok(Self { store: builder.build().map_err(|error| site.explain("use", &error))?, prefix, site })
    }

    fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}/{name}", self.prefix)).with_context(|| format!("{name:?} is no name for S3"))
    }
}

impl Site {
    /// The server's own words, or else the innermost cause. The layers between repeat each other.
    fn explain(&self, act: &str, error: &object_store::Error) -> anyhow::Error {
        let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let innermost = chain.last().map(ToString::to_string).unwrap_or_default();
        let element = |name| Some(innermost.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let fix = match element("Code") {
            Some("NoSuchBucket") => "create the bucket, or correct its name",
            Some("NoSuchKey") => "check the name; `backup list` shows what is there",
            Some("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "AccessDenied" | "ExpiredToken") => {
                "check the credentials, and that they may list, read, write and delete there"
            }
            Some("RequestTimeTooSkewed") => "set this host's clock",
            _ if innermost.contains("certificate") => {
                "put the server's CA in the secret's ca.crt, or in AWS_CA_BUNDLE"
            }
            _ => "check the endpoint and the region, and that the server is up",
        };
        let cause = match (element("Code"), element("Message")) {
            (Some(code), Some(message)) => format!("{code}: {message}"),
            _ => innermost.chars().filter(|c| !c.is_control()).take(300).collect(),
        };
        anyhow!("cannot {act} the bucket {} at {}: {cause}\n  fix: {fix}", self.bucket, self.endpoint)
    }
}

#[async_trait]
impl Folder for Prefix {
    fn locate(&self, name: &str) -> String {
        let slash = if self.prefix.as_ref().is_empty() { "" } else { "/" };
        format!("s3://{}/{}{slash}{name}", self.site.bucket, self.prefix)
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let listing = self.store.list_with_delimiter(Some(&self.prefix)).await;
        let objects = listing.map_err(|error| self.site.explain("list", &error))?.objects;
        Ok(objects
            .iter()
            .filter_map(|object| Some((object.location.filename()?.into(), object.size)))
            .collect())
    }

    async fn read(&self, name: &str) -> Result<Source> {
        let (site, act) = (self.site.clone(), format!("read {name} from"));
        let failed = move |error| site.explain(&act, &error);
        let object = self.store.get(&self.path(name)?).await.map_err(&failed)?;
        Ok(Source { size: object.meta.size, chunks: object.into_stream().map_err(failed).boxed() })
    }

    async fn draft(&self, name: &str, _: u64) -> Result<Box<dyn Draft>> {
        let upload = self.store.put_multipart(&self.path(name)?).await;
        let upload = upload.map_err(|error| self.site.explain("write to", &error))?;
        Ok(Box::new(Upload {
            parts: WriteMultipart::new_with_chunk_size(upload, PART),
            site: self.site.clone(),
        }))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        match self.store.delete(&self.path(name)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.site.explain(&format!("delete {name} from"), &error)),
        }
    }
}

#[async_trait]
impl Draft for Upload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let room = self.parts.wait_for_capacity(PARTS_IN_FLIGHT).await;
        room.map_err(|error| self.site.explain("write to", &error))?;
        self.parts.put(bytes);
        Ok(())
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { parts, site } = *self;
        parts.finish().await.map(drop).map_err(|error| site.explain("write to", &error))
    }

    async fn discard(self: Box<Self>) {
        tokio::time::timeout(RETRY_WITHIN, self.parts.abort()).await.ok();
    }
}
