//! Azure Blob Storage. A draft is a block blob's uncommitted blocks, which Azure drops after a week.

mod settings;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hyper::Request;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HeaderValue, IF_NONE_MATCH};
use object_store::azure::{AzureAuthorizer, AzureCredential, AzureCredentialProvider, MicrosoftAzure};
use object_store::client::{
    HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

use self::settings::Settings;
pub use self::settings::VOCABULARY;
use super::http::{Connector, failure, retry};
use super::{Access, Bucket, Site, multipart};
use crate::backup::folder::{Draft, Existing};
use crate::spec::Provider;

pub struct Client {
    site: Site,
    account: String,
    connector: Connector,
    replacing: MicrosoftAzure,
    keeping: MicrosoftAzure,
}

/// Commits a blob only if its name is free, which object_store cannot ask for.
#[derive(Debug)]
struct Keeping {
    account: String,
    connector: Connector,
    credentials: AzureCredentialProvider,
}

impl Client {
    pub fn open(container: &str, access: &Access) -> Result<Self> {
        let Settings { builder, account, endpoint, authorities } = Settings::resolve(access)?;
        let connector = Connector::trusting(authorities.as_deref())?;
        let site = Site::new(Provider::Abs, container, &endpoint);
        let builder = builder
            .with_account(&account)
            .with_container_name(container)
            .with_endpoint(endpoint)
            .with_retry(retry());
        let unusable = |error| site.explain("use", &error);
        let replacing = builder.clone().with_http_connector(connector.clone()).build().map_err(unusable)?;
        let credentials = replacing.credentials().clone();
        let builder = builder.with_credentials(credentials.clone());
        let keeping = Keeping { account: account.clone(), connector: connector.clone(), credentials };
        let keeping = builder.with_http_connector(Connector::through(keeping)).build().map_err(unusable)?;
        Ok(Self { site, account, connector, replacing, keeping })
    }
}

#[async_trait]
impl Bucket for Client {
    fn site(&self) -> &Site {
        &self.site
    }

    fn store(&self) -> &dyn ObjectStore {
        &self.replacing
    }

    async fn authenticate(&self) -> object_store::Result<()> {
        self.replacing.credentials().get_credential().await.map(drop)
    }

    async fn draft(&self, key: Path, existing: Existing) -> Result<Box<dyn Draft>> {
        let store = if existing == Existing::Keep { &self.keeping } else { &self.replacing };
        multipart::begin(Arc::new(store.clone()), &self.site, key, existing).await
    }

    async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        let put = self.replacing.put(key, bytes.into()).await;
        put.map(drop).map_err(|error| self.site.explain("write to", &error))
    }

    /// object_store would send a batch of one, whose answer does not say why a deletion was refused.
    async fn delete(&self, key: &Path) -> object_store::Result<()> {
        let mut url = Url::parse(&self.site.endpoint).map_err(failure)?;
        if let Ok(mut path) = url.path_segments_mut() {
            path.push(&self.site.bucket).extend(key.parts());
        }
        let mut request = Request::delete(url.as_str()).body(HttpRequestBody::empty()).map_err(failure)?;
        let credential = self.replacing.credentials().get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).try_authorize(&mut request)?;
        self.connector.exchange(request).await.map(drop)
    }
}

#[async_trait]
impl HttpService for Keeping {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.uri().query().is_some_and(|query| query.split('&').any(|it| it == "comp=blocklist")) {
            request.headers_mut().insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
            let unsigned = |error| HttpError::new(HttpErrorKind::Request, error);
            let credential = self.credentials.get_credential().await.map_err(unsigned)?;
            // Only a key's signature covers that header.
            if matches!(*credential, AzureCredential::AccessKey(_)) {
                request.headers_mut().remove(AUTHORIZATION);
                AzureAuthorizer::new(&credential, &self.account)
                    .try_authorize(&mut request)
                    .map_err(unsigned)?;
            }
        }
        self.connector.send(request).await
    }
}
