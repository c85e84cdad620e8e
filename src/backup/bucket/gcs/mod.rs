//! Google Cloud Storage. object_store authenticates, lists, reads and deletes, and `upload` writes.

mod metadata;
mod settings;
mod upload;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hyper::body::Bytes;
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::path::Path;
use object_store::{ObjectStore, StaticCredentialProvider};

use self::metadata::MetadataServer;
pub use self::settings::VOCABULARY;
use self::settings::{Credentials, Settings};
use self::upload::Uploader;
use super::http::{Connector, retry};
use super::{Access, Bucket, Site};
use crate::backup::folder::{Draft, Existing};
use crate::problem::Problem;
use crate::spec::Provider;

pub struct Client {
    store: GoogleCloudStorage,
    uploader: Uploader,
}

impl Client {
    pub fn open(bucket: &str, access: &Access) -> Result<Self> {
        let Settings { credentials, endpoint, authorities } = Settings::resolve(access)?;
        let connector = Connector::trusting(authorities.as_deref())?;
        let builder = GoogleCloudStorageBuilder::new()
            .with_bucket_name(bucket)
            .with_base_url(&endpoint)
            .with_http_connector(connector.clone())
            .with_retry(retry());
        let builder = match credentials {
            Credentials::Token(bearer) => {
                builder.with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer })))
            }
            Credentials::ServiceAccount(key) => builder.with_service_account_key(key),
            Credentials::User(path) => builder.with_application_credentials(path),
            Credentials::Metadata(url) => {
                builder.with_credentials(Arc::new(MetadataServer::at(&url, connector.clone())))
            }
        };
        // Only a key file can be at fault here, and the error may quote from it.
        let damaged = |_| Problem::new("the key for Google Cloud Storage is damaged", "copy its file again");
        let store = builder.build().map_err(damaged)?;
        let site = Site::new(Provider::Gcs, bucket, &endpoint);
        Ok(Self { uploader: Uploader { site, connector, credentials: store.credentials().clone() }, store })
    }
}

#[async_trait]
impl Bucket for Client {
    fn site(&self) -> &Site {
        &self.uploader.site
    }

    fn store(&self) -> &dyn ObjectStore {
        &self.store
    }

    async fn authenticate(&self) -> object_store::Result<()> {
        self.store.credentials().get_credential().await.map(drop)
    }

    async fn draft(&self, key: Path, existing: Existing) -> Result<Box<dyn Draft>> {
        let upload = self.uploader.begin(&key, existing).await;
        Ok(Box::new(upload.map_err(|error| self.site().explain_write(&error))?))
    }

    async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        self.uploader.put(key, bytes).await.map_err(|error| self.site().explain("write to", &error))
    }
}
