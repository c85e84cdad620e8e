//! S3, and the servers that imitate it.

mod settings;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hyper::body::Bytes;
use hyper::header::{HeaderValue, IF_NONE_MATCH};
use hyper::{Method, StatusCode};
use object_store::aws::{AmazonS3, Checksum};
use object_store::client::{HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use self::settings::Settings;
pub use self::settings::VOCABULARY;
use super::http::{Connector, retry};
use super::{Access, Bucket, Site, multipart};
use crate::backup::folder::{Draft, Existing, TryAgain};
use crate::spec::Provider;

pub struct Client {
    site: Site,
    plain: Writers,
    /// These send checksums, which Object Lock requires. They are used until the server refuses one.
    checked: Writers,
}

struct Writers {
    replacing: AmazonS3,
    keeping: AmazonS3,
}

/// Completes an upload only if its name is free, which object_store cannot ask for.
#[derive(Debug)]
struct Keeping(Connector);

impl Client {
    pub fn open(bucket: &str, access: &Access) -> Result<Self> {
        let Settings { builder, endpoint, authorities } = Settings::resolve(access)?;
        let connector = Connector::trusting(authorities.as_deref())?;
        let site = Site::new(Provider::S3, bucket, &endpoint);
        let builder = builder
            .with_bucket_name(bucket)
            .with_endpoint(endpoint)
            .with_disable_bulk_delete(true)
            .with_http_connector(connector.clone())
            .with_retry(retry());
        let unusable = |error| site.explain("use", &error);
        let credentials = builder.clone().build().map_err(unusable)?.credentials().clone();
        let plain = builder.with_credentials(credentials);
        let keeping = Connector::through(Keeping(connector));
        let [plain, checked] =
            [plain.clone(), plain.with_checksum_algorithm(Checksum::SHA256)].map(|builder| {
                let replacing = builder.clone().build()?;
                Ok(Writers { replacing, keeping: builder.with_http_connector(keeping.clone()).build()? })
            });
        Ok(Self { plain: plain.map_err(unusable)?, checked: checked.map_err(unusable)?, site })
    }

    fn writer(&self, existing: Existing) -> &AmazonS3 {
        let writers = if self.site.takes_checksums() { &self.checked } else { &self.plain };
        if existing == Existing::Keep { &writers.keeping } else { &writers.replacing }
    }
}

#[async_trait]
impl Bucket for Client {
    fn site(&self) -> &Site {
        &self.site
    }

    fn store(&self) -> &dyn ObjectStore {
        &self.plain.replacing
    }

    async fn authenticate(&self) -> object_store::Result<()> {
        self.plain.replacing.credentials().get_credential().await.map(drop)
    }

    async fn draft(&self, key: Path, existing: Existing) -> Result<Box<dyn Draft>> {
        multipart::begin(Arc::new(self.writer(existing).clone()), &self.site, key, existing).await
    }

    async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        let put = self.writer(Existing::Replace).put(key, bytes.clone().into()).await;
        match put.map(drop).map_err(|error| self.site.explain_write(&error)) {
            Err(error) if matches!(error.downcast_ref(), Some(TryAgain::NoChecksums)) => {
                self.plain.replacing.put(key, bytes.into()).await.map(drop).map_err(|error| {
                    // So the checksum was not the cause, and this client may live for long.
                    self.site.resume_checksums();
                    self.site.explain("write to", &error)
                })
            }
            outcome => outcome,
        }
    }
}

#[async_trait]
impl HttpService for Keeping {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let completes_upload = request.method() == Method::POST
            && request.uri().query().is_some_and(|it| it.starts_with("uploadId="));
        if completes_upload {
            let mut conditional = request.clone();
            conditional.headers_mut().insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
            let response = self.0.send(conditional).await?;
            // Not every server has conditional writes.
            if ![StatusCode::NOT_IMPLEMENTED, StatusCode::BAD_REQUEST].contains(&response.status()) {
                return Ok(response);
            }
        }
        self.0.send(request).await
    }
}
