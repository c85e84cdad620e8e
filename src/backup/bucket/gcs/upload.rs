//! Writes through Google's JSON API. object_store has only the XML API's multipart uploads. Those take no
//! precondition, so they may replace a file, and fake-gcs-server does not have them.

use async_trait::async_trait;
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, LOCATION, RANGE};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use object_store::Result;
use object_store::gcp::GcpCredentialProvider;
use object_store::path::Path;
use url::form_urlencoded::byte_serialize;

use super::super::Site;
use super::super::http::{Connector, RETRY_WITHIN, failure};
use crate::backup::folder::{Draft, Existing};

/// The size of an upload's chunks, which must be a multiple of 256 KiB. They are sent one at a time.
const CHUNK: usize = 8 << 20;

#[derive(Clone)]
pub struct Uploader {
    pub site: Site,
    pub connector: Connector,
    pub credentials: GcpCredentialProvider,
}

/// A resumable upload. The object shows once a chunk has stated the total size.
pub struct Upload {
    uploader: Uploader,
    url: String,
    /// How many bytes the server has stored. `pending` follows them.
    stored: usize,
    pending: Vec<u8>,
}

impl Uploader {
    fn url(&self, query: &str) -> String {
        format!("{}/upload/storage/v1/b/{}/o?{query}", self.site.endpoint, self.site.bucket)
    }

    fn post(&self, key: &Path, query: &str) -> Builder {
        let name: String = byte_serialize(key.as_ref().as_bytes()).collect();
        Request::post(self.url(&format!("{query}&name={name}")))
    }

    async fn send(&self, mut request: Builder, body: Bytes) -> Result<Response<Bytes>> {
        let token = &self.credentials.get_credential().await?.bearer;
        if !token.is_empty() {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = request.header(CONTENT_LENGTH, body.len()).body(body.into());
        self.connector.exchange(request.map_err(failure)?).await
    }

    pub async fn put(&self, key: &Path, bytes: Bytes) -> Result<()> {
        let request = self.post(key, "uploadType=media").header(CONTENT_TYPE, "application/octet-stream");
        require_complete(&self.send(request, bytes).await?)
    }

    pub async fn begin(&self, key: &Path, existing: Existing) -> Result<Upload> {
        let condition = if existing == Existing::Keep { "&ifGenerationMatch=0" } else { "" };
        let answer =
            self.send(self.post(key, &format!("uploadType=resumable{condition}")), Bytes::new()).await?;
        // Only the session's query is taken, so that the data and the token go to no other host.
        let session = answer.headers().get(LOCATION).and_then(|url| url.to_str().ok()?.split_once('?'));
        let (_, query) = session.ok_or_else(|| failure("the server began no upload"))?;
        Ok(Upload { uploader: self.clone(), url: self.url(query), stored: 0, pending: Vec::new() })
    }
}

fn require_complete(answer: &Response<Bytes>) -> Result<()> {
    let incomplete = || failure(format!("the server did not complete the upload: {}", answer.status()));
    answer.status().is_success().then_some(()).ok_or_else(incomplete)
}

fn content_range(start: usize, length: usize, is_last: bool) -> String {
    let end = start + length;
    let range = if length == 0 { "*".into() } else { format!("{start}-{}", end - 1) };
    format!("bytes {range}/{}", if is_last { end.to_string() } else { "*".into() })
}

/// How many bytes the server says that it has, which may be fewer than it was sent.
fn stored_by(answer: &Response<Bytes>) -> Option<usize> {
    answer
        .headers()
        .get(RANGE)?
        .to_str()
        .ok()?
        .strip_prefix("bytes=0-")?
        .parse::<usize>()
        .ok()?
        .checked_add(1)
}

impl Upload {
    /// Sends one chunk, and returns whether the upload is complete. What the server did not take stays pending.
    async fn send(&mut self, is_last: bool) -> Result<bool> {
        let pending = Bytes::from(std::mem::take(&mut self.pending));
        let chunk = if is_last { pending.clone() } else { pending.slice(..CHUNK) };
        let (range, sent) = (content_range(self.stored, chunk.len(), is_last), chunk.len());
        let answer = self.uploader.send(Request::put(&self.url).header(CONTENT_RANGE, range), chunk).await?;
        if is_last && answer.status().is_success() {
            return Ok(true);
        }
        let taken = stored_by(&answer).and_then(|stored| stored.checked_sub(self.stored));
        let taken = taken.filter(|taken| (1..=sent).contains(taken));
        let taken = taken.ok_or_else(|| failure("the server took none of the upload's next chunk"))?;
        self.stored += taken;
        self.pending = pending.slice(taken..).into();
        Ok(false)
    }
}

#[async_trait]
impl Draft for Upload {
    async fn write(&mut self, bytes: Bytes) -> anyhow::Result<()> {
        self.pending.extend_from_slice(&bytes);
        while self.pending.len() > CHUNK {
            self.send(false).await.map_err(|error| self.uploader.site.explain_write(&error))?;
        }
        Ok(())
    }

    async fn publish(mut self: Box<Self>) -> anyhow::Result<()> {
        while !self.send(true).await.map_err(|error| self.uploader.site.explain_write(&error))? {}
        Ok(())
    }

    async fn discard(self: Box<Self>) {
        let cancel = self.uploader.send(Request::delete(&self.url), Bytes::new());
        tokio::time::timeout(RETRY_WITHIN, cancel).await.ok();
    }
}
