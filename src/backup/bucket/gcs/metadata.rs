//! Tokens from Google's metadata server. object_store's own client would first try a file in `$HOME`, and
//! after a failure would dial a fixed address, whichever one it was given.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hyper::Request;
use object_store::client::HttpRequestBody;
use object_store::gcp::GcpCredential;
use object_store::{CredentialProvider, Result};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::super::http::{Connector, failure};

/// The server has a new token five minutes before the old one expires, so asking earlier is of no use.
const RENEW_BEFORE: Duration = Duration::from_mins(4);

pub struct MetadataServer {
    url: String,
    connector: Connector,
    /// The last token, and when to renew it.
    token: Mutex<Option<(Arc<GcpCredential>, Instant)>>,
}

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u32,
}

impl MetadataServer {
    pub fn at(base: &str, connector: Connector) -> Self {
        let url = format!("{base}/computeMetadata/v1/instance/service-accounts/default/token");
        Self { url, connector, token: Mutex::default() }
    }

    async fn fetch(&self) -> Result<Token> {
        let request =
            Request::get(&self.url).header("Metadata-Flavor", "Google").body(HttpRequestBody::empty());
        let answer = self.connector.exchange(request.map_err(failure)?).await?;
        let token = serde_json::from_slice::<Token>(answer.body()).ok();
        let token = token.filter(|token| token.access_token.chars().all(|c| c.is_ascii_graphic()));
        token.ok_or_else(|| failure("the metadata server's answer holds no token"))
    }
}

impl std::fmt::Debug for MetadataServer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.url)
    }
}

#[async_trait]
impl CredentialProvider for MetadataServer {
    type Credential = GcpCredential;

    async fn get_credential(&self) -> Result<Arc<GcpCredential>> {
        let mut last = self.token.lock().await;
        if let Some((token, _)) = last.as_ref().filter(|(_, renewal)| Instant::now() < *renewal) {
            return Ok(token.clone());
        }
        let Token { access_token, expires_in } = self.fetch().await?;
        let life = Duration::from_secs(expires_in.into());
        let renewal = Instant::now() + life.saturating_sub(RENEW_BEFORE).max(life / 2);
        Ok(last.insert((Arc::new(GcpCredential { bearer: access_token }), renewal)).0.clone())
    }
}
