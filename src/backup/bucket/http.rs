//! object_store's transport, on the HTTP and TLS stack that is linked already. It follows no redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http_body_util::BodyExt;
use hyper::header::{HeaderValue, IF_NONE_MATCH};
use hyper::{Method, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::TokioExecutor;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpResponseBody, HttpService,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::backup::folder::Existing;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The read and write timeout. A slow link may take as long as it needs: only silence is a failure.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Connector {
    client: Client<TimeoutConnector<HttpsConnector<connect::HttpConnector>>, HttpRequestBody>,
    /// With `Keep`, an upload completes only if its name is free, which object_store cannot ask for.
    existing: Existing,
}

impl Connector {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which S3 does not require")]
    pub fn trusting(authorities: Option<&str>) -> Result<Self> {
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots(authorities)?)
            .with_no_client_auth();
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        let mut connector = TimeoutConnector::new(https);
        connector.set_connect_timeout(Some(CONNECT_LIMIT));
        connector.set_read_timeout(Some(LONGEST_SILENCE));
        connector.set_write_timeout(Some(LONGEST_SILENCE));
        connector.set_reset_reader_on_write(true);
        let client = Client::builder(TokioExecutor::new()).build(connector);
        Ok(Self { client, existing: Existing::Replace })
    }

    pub fn with(&self, existing: Existing) -> Self {
        Self { existing, ..self.clone() }
    }

    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.request(request).await.map_err(|error| {
            let kind = if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Interrupted };
            HttpError::new(kind, error)
        })?;
        let broke_off = |error| HttpError::new(HttpErrorKind::Interrupted, error);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(broke_off))))
    }
}

/// The CAs to trust: the given ones, or else the host's. The image has none, so there they are Mozilla's.
fn roots(authorities: Option<&str>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = authorities {
        let given: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        roots.add_parsable_certificates(given.context("the CA bundle for S3 is not PEM")?);
        ensure!(!roots.is_empty(), "the CA bundle for S3 holds no certificate");
    } else if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Ok(roots)
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let completes_upload = request.method() == Method::POST
            && request.uri().query().is_some_and(|it| it.starts_with("uploadId="));
        if completes_upload && self.existing == Existing::Keep {
            let mut conditional = request.clone();
            conditional.headers_mut().insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
            let response = self.send(conditional).await?;
            // Not every server has conditional writes.
            if ![StatusCode::NOT_IMPLEMENTED, StatusCode::BAD_REQUEST].contains(&response.status()) {
                return Ok(response);
            }
        }
        self.send(request).await
    }
}
