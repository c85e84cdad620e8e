//! The rig's own line to etcd, so that its evidence does not pass through a warden.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use etcd_client::{Channel, Client, ConnectOptions, GetOptions};
use etcd_warden::lab::{ClientFiles, Lab};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::{Endpoint, Uri};

const LONGEST_CALL: Duration = Duration::from_mins(1);
const PAGE: i64 = 5000;

#[derive(Clone)]
pub struct Connector {
    first: ClientConfig,
    files: ClientFiles,
}

impl Connector {
    pub fn new(lab: &Lab) -> Result<Self> {
        let first = lab.client_config()?.context("the lab has no TLS")?;
        Ok(Self { first, files: lab.client_files.clone() })
    }

    fn tls(&self) -> TlsConnector {
        let mut config = self.files.config().unwrap_or_else(|| self.first.clone());
        config.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(config).into()
    }

    /// Connects on first use, and again after a failure.
    pub async fn client(&self, url: &str) -> Result<Client> {
        let connector = self.clone();
        let dial = tower::service_fn(move |uri: Uri| {
            let tls = connector.tls();
            async move {
                let (host, port) = uri.host().zip(uri.port_u16()).context("no host and port")?;
                let tcp = TcpStream::connect((host, port)).await?;
                tcp.set_nodelay(true)?;
                anyhow::Ok(TokioIo::new(tls.connect(ServerName::try_from(host.to_owned())?, tcp).await?))
            }
        });
        // The connector does the TLS, so tonic must not try to.
        let endpoint = Endpoint::from_shared(url.replacen("https://", "http://", 1))?.timeout(LONGEST_CALL);
        // A member that has had no quorum since it started answers no handshake.
        let channel =
            Channel::Tonic(endpoint.connect_timeout(LONGEST_CALL).connect_with_connector_lazy(dial));
        Ok(Client::from_channel(channel, Some(ConnectOptions::new())).await?)
    }
}

pub async fn connect(lab: &Lab, host: u8) -> Result<Client> {
    Connector::new(lab)?.client(&lab.client_url(lab.node(host))).await
}

/// etcd's own hash of the history up to `revision`. Before 3.3 it has none, and the keys are hashed here.
pub async fn hash(client: &mut Client, revision: i64, minor: u32) -> Result<u64> {
    if minor >= 3 {
        return Ok(client.hash_kv(revision).await?.hash().into());
    }
    let (mut hasher, mut from) = (DefaultHasher::new(), vec![0]);
    loop {
        let options = GetOptions::new().with_from_key().with_serializable();
        let page = client.get(from.clone(), Some(options.with_revision(revision).with_limit(PAGE))).await?;
        for pair in page.kvs() {
            (pair.key(), pair.value(), pair.mod_revision()).hash(&mut hasher);
            from = [pair.key(), &[0]].concat();
        }
        if !page.more() {
            return Ok(hasher.finish());
        }
    }
}
