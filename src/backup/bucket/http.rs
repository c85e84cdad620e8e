//! object_store's transport, on the HTTP and TLS stack that is linked already. It follows no redirect.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::{Response, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{Client, connect};
use hyper_util::rt::TokioExecutor;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpResponseBody, HttpService,
};
use object_store::{ClientOptions, Error, RetryConfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::{Instant, sleep};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// The read and write timeout. A slow link may take as long as it needs: only silence is a failure.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const RETRIES: usize = 3;
pub const RETRY_WITHIN: Duration = Duration::from_secs(20);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_ANSWER: usize = 1 << 20;

/// A pool of connections, which its clones share.
#[derive(Clone, Debug)]
pub struct Connector(HttpClient);

#[derive(Debug)]
struct Transport(Client<TimeoutConnector<HttpsConnector<connect::HttpConnector>>, HttpRequestBody>);

pub fn retry() -> RetryConfig {
    RetryConfig { max_retries: RETRIES, retry_timeout: RETRY_WITHIN, ..RetryConfig::default() }
}

/// An error of the kind that object_store's own requests give.
pub fn failure(source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "HTTP", source: source.into() }
}

fn refusal(response: &Response<Bytes>) -> Error {
    let source = format!("{}: {}", response.status(), String::from_utf8_lossy(response.body())).into();
    let path = String::new();
    match response.status() {
        StatusCode::NOT_FOUND => Error::NotFound { path, source },
        StatusCode::PRECONDITION_FAILED => Error::Precondition { path, source },
        _ => failure(source),
    }
}

impl Connector {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which no provider requires")]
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
        Ok(Self::through(Transport(Client::builder(TokioExecutor::new()).build(connector))))
    }

    /// A connector that hands each request to `service`.
    pub fn through(service: impl HttpService + 'static) -> Self {
        Self(HttpClient::new(service))
    }

    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.0.execute(request).await
    }

    /// Makes a request that object_store has no call for, and retries as it does, so it must be idempotent.
    pub async fn exchange(&self, request: HttpRequest) -> object_store::Result<Response<Bytes>> {
        let deadline = Instant::now() + RETRY_WITHIN;
        let mut pauses = (0..RETRIES).map(|retry| FIRST_PAUSE * (1 << retry));
        loop {
            let error = match self.send_and_read(request.clone()).await {
                Ok(response) => match response.status().as_u16() {
                    // With 308, Google asks for the next chunk of an upload.
                    200..300 | 308 => return Ok(response),
                    408 | 429 | 500.. => refusal(&response),
                    _ => return Err(refusal(&response)),
                },
                Err(error) => error,
            };
            sleep(pauses.next().filter(|_| Instant::now() < deadline).ok_or(error)?).await;
        }
    }

    async fn send_and_read(&self, request: HttpRequest) -> object_store::Result<Response<Bytes>> {
        let (head, body) = self.send(request).await.map_err(failure)?.into_parts();
        let body = Limited::new(body, LONGEST_ANSWER).collect().await.map_err(failure)?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// The CAs to trust: the given ones, or else the host's. The image has none, so there they are Mozilla's.
fn roots(authorities: Option<&str>) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    if let Some(pem) = authorities {
        let given: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        roots.add_parsable_certificates(given.context("the CA bundle is not PEM")?);
        ensure!(!roots.is_empty(), "the CA bundle holds no certificate");
    } else if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
    }
    Ok(roots)
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.0.request(request).await.map_err(|error| {
            let kind = if error.is_connect() { HttpErrorKind::Connect } else { HttpErrorKind::Interrupted };
            HttpError::new(kind, error)
        })?;
        let broke_off = |error| HttpError::new(HttpErrorKind::Interrupted, error);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(broke_off))))
    }
}
