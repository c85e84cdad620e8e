//! Connections, with or without TLS as the URL says, and plain HTTP requests over them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use url::{Host, Url};

use super::error::{Error, within};
use super::login::Login;
use crate::problem::Problem;

const HANDSHAKE_LIMIT: Duration = Duration::from_millis(1500);
const LARGEST_BODY: usize = 1 << 20;

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Opens connections with one identity: a certificate, passwords, both or neither.
#[derive(Clone)]
pub struct Dialer {
    /// The TLS configuration, or why there is no identity to dial `https` with.
    tls: Result<Arc<ClientConfig>, Problem>,
    /// The address that is dialled in place of a URL's host, which the certificate must still name.
    via: Option<IpAddr>,
    /// The user that the certificate names to etcd.
    pub(super) common_name: Option<String>,
    pub login: Login,
}

/// The URL in its one canonical spelling, so that URLs compare as text.
pub fn canonical_url(text: &str) -> Result<String, String> {
    let bad = |why: &str| {
        format!("{text:?} {why}; write it as https://HOST:PORT, with an IPv6 address in brackets")
    };
    let url = Url::parse(text.trim()).map_err(|_| bad("is not a URL"))?;
    match (url.scheme(), url.host(), url.port_or_known_default(), url.path()) {
        (scheme @ ("http" | "https"), Some(host), Some(port), "/") => Ok(format!("{scheme}://{host}:{port}")),
        ("http" | "https", ..) => Err(bad("has a path")),
        _ => Err(bad("is neither http nor https")),
    }
}

impl Dialer {
    pub fn new(tls: Result<ClientConfig, Problem>) -> Self {
        Self { tls: tls.map(Arc::new), via: None, common_name: None, login: Login::default() }
    }

    pub fn named(self, common_name: &str) -> Self {
        Self { common_name: (!common_name.is_empty()).then(|| common_name.into()), ..self }
    }

    pub fn via(self, address: IpAddr) -> Self {
        Self { via: Some(address), ..self }
    }

    pub fn has_identity(&self) -> bool {
        self.tls.is_ok()
    }

    pub async fn connect(&self, url: &str, protocol: &[u8]) -> Result<Box<dyn Stream>, Error> {
        match open(url, self.via).await? {
            (tcp, Some(host)) => Ok(Box::new(self.shake_hands(tcp, host, protocol).await?)),
            (tcp, None) => Ok(Box::new(tcp)),
        }
    }

    async fn shake_hands(
        &self,
        tcp: TcpStream,
        host: String,
        protocol: &[u8],
    ) -> Result<TlsStream<TcpStream>, Error> {
        let mut config = ClientConfig::clone(self.tls.as_ref().map_err(|why| Error::Handshake(why.clone()))?);
        config.alpn_protocols = vec![protocol.to_vec()];
        let name = ServerName::try_from(host).map_err(Error::caused_by)?;
        TlsConnector::from(Arc::new(config)).connect(name, tcp).await.map_err(Error::caused_by)
    }

    /// The leaf that a new handshake shows, in DER. A dialer that has been used would resume a session.
    pub async fn served_certificate(self, url: &str) -> Result<Vec<u8>, Error> {
        within(HANDSHAKE_LIMIT, async {
            let (tcp, host) = open(url, self.via).await?;
            let host = host.ok_or_else(|| Error::Failed(format!("{url} is not TLS")))?;
            let mut tls = self.shake_hands(tcp, host, b"http/1.1").await?;
            let leaf = tls.get_ref().1.peer_certificates().and_then(<[_]>::first).map(|leaf| leaf.to_vec());
            tls.shutdown().await.ok();
            leaf.ok_or_else(|| Error::Failed("it shows no certificate".into()))
        })
        .await
    }

    /// Makes a GET request over a connection of its own. Any status but success is an error.
    pub async fn get(&self, url: &str, path: &str, limit: Duration) -> Result<Response<Bytes>, Error> {
        self.request(Method::GET, url, path, vec![], limit).await
    }

    pub async fn request(
        &self,
        method: Method,
        url: &str,
        path: &str,
        body: Vec<u8>,
        limit: Duration,
    ) -> Result<Response<Bytes>, Error> {
        within(limit, async {
            let stream = TokioIo::new(self.connect(url, b"http/1.1").await?);
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(stream).await.map_err(Error::caused_by)?;
            let host = url.split_once("://").map_or(url, |(_, authority)| authority);
            let request = Request::builder()
                .method(method)
                .uri(path)
                .header("host", host)
                .header("connection", "close")
                .body(Full::<Bytes>::from(body));
            let exchange = async move {
                let request = request.map_err(Error::caused_by)?;
                let (head, body) = sender.send_request(request).await.map_err(Error::caused_by)?.into_parts();
                let body = Limited::new(body, LARGEST_BODY).collect().await;
                let body = body.map_err(|error| Error::from_chain(&*error))?;
                match head.status.is_success() {
                    true => Ok(Response::from_parts(head, body.to_bytes())),
                    false => Err(Error::Failed(format!("{path} answered {}", head.status))),
                }
            };
            let (response, transport) = tokio::join!(exchange, connection);
            response.map_err(|error| transport.err().map_or(error, Error::caused_by))
        })
        .await
    }
}

/// Opens a TCP connection, and returns it with the host to verify if the URL asks for TLS.
async fn open(url: &str, via: Option<IpAddr>) -> Result<(TcpStream, Option<String>), Error> {
    let url = Url::parse(url).map_err(|error| Error::Failed(format!("{url}: {error}")))?;
    let (host, port) = match (url.host(), url.port_or_known_default()) {
        (Some(Host::Ipv6(ip)), Some(port)) => (ip.to_string(), port),
        (Some(host), Some(port)) => (host.to_string(), port),
        _ => return Err(Error::Failed(format!("{url} names no host and port"))),
    };
    let tcp = TcpStream::connect((via.map_or(host.clone(), |ip| ip.to_string()), port))
        .await
        .map_err(Error::caused_by)?;
    tcp.set_nodelay(true).map_err(Error::caused_by)?;
    Ok((tcp, (url.scheme() == "https").then_some(host)))
}

#[cfg(test)]
mod tests {
    use super::canonical_url;

    #[test]
    fn spellings_of_one_address_compare_equal() {
        for text in ["https://[::1]:2380", "https://[0:0:0:0:0:0:0:1]:2380/", " HTTPS://[0000::0001]:2380 "] {
            assert_eq!(canonical_url(text).as_deref(), Ok("https://[::1]:2380"));
        }
    }

    #[test]
    fn a_bad_url_is_told_how_to_look() {
        for bad in ["master-1:2379", "https://::1:2379", "https://master-1:2379/v3", "unix:///run/etcd", ""] {
            assert!(canonical_url(bad).unwrap_err().contains("https://HOST:PORT"), "{bad}");
        }
    }
}
