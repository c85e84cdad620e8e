//! The warden port: probes, metrics, and this warden's status for its peers.
//! Its one mutating route stops the member for a `restore` or a `recover`.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::server::Acceptor;
use rustls::{ContentType, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_rustls::LazyConfigAcceptor;

use super::handle::Handle;
use super::metrics;
use super::request::{self, RecoveryAsk};
use crate::model::{Mode, Site, World};
use crate::node::certificates::guide::Guide;
use crate::observe::PeerStatusResponse;
use crate::pki::Identity;
use crate::plan::recovery;
use crate::store::journal;

pub const STOP_ROUTE: &str = "/stop";
pub const JOURNAL_ROUTE: &str = "/journal";
pub const DIAGNOSTICS_ROUTE: &str = "/diagnostics";
const MAX_CONNECTIONS: usize = 128;
const LONGEST_CONNECTION: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 16 << 10;
const LARGEST_CALL: usize = 256 << 10;

/// The loop's handle on the server of the warden port.
#[derive(Default)]
pub struct Port {
    security: watch::Sender<Security>,
    peer_status: watch::Sender<Option<PeerStatusResponse>>,
    served: Option<(Mode, Option<Identity>)>,
}

/// How new connections are served.
#[derive(Clone, Default)]
enum Security {
    /// They are dropped: it is not known yet whether to use TLS, or there is no certificate for it.
    #[default]
    Closed,
    Plain,
    Tls(Arc<ServerConfig>),
    /// During a move to TLS, whichever the client begins with.
    Either(Arc<ServerConfig>),
}

#[derive(Clone)]
struct Routes {
    guide: Guide,
    handle: Handle,
    peer_status: watch::Receiver<Option<PeerStatusResponse>>,
}

impl Port {
    pub fn open(site: &Site, handle: Handle, guide: Guide) -> Result<Self> {
        let address = SocketAddr::new(site.ip, site.warden_port);
        let listener = std::net::TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address} (check --address and --warden-port)"))?;
        listener.set_nonblocking(true)?;
        let port = Self::default();
        let routes = Routes { guide, handle, peer_status: port.peer_status.subscribe() };
        tokio::spawn(accept(TcpListener::from_std(listener)?, port.security.subscribe(), routes));
        Ok(port)
    }

    pub fn secure(&mut self, mode: Mode, identity: Option<&Identity>) {
        if self.served.as_ref().is_some_and(|served| (served.0, served.1.as_ref()) == (mode, identity)) {
            return;
        }
        self.served = Some((mode, identity.cloned()));
        let config = identity.and_then(|identity| identity.server_config().ok()).map(Arc::new);
        self.security.send_replace(match (mode, config) {
            (Mode::MutualTls, Some(config)) => Security::Tls(config),
            (Mode::MutualTls, None) => Security::Closed,
            (_, Some(config)) => Security::Either(config),
            (_, None) => Security::Plain,
        });
    }

    /// Updates the peer status that other wardens are given.
    /// A warden that cannot read its own state gives none: peers would take a gap in it for a fact.
    pub fn publish_status(&self, world: &World) {
        if world.node_state.too_new.is_some() {
            return;
        }
        self.peer_status.send_replace(Some(PeerStatusResponse {
            run: world.caller.owner.run,
            peer_status: world.peer_status(),
            recovery_status: Some(recovery::recovery_status(world).into()),
        }));
    }
}

async fn accept(listener: TcpListener, security: watch::Receiver<Security>, routes: Routes) {
    let mut open: Vec<(IpAddr, JoinHandle<_>)> = Vec::new();
    loop {
        let (stream, from) = crate::accept::accept(|| listener.accept()).await;
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(index) = connection_to_drop(open.iter().map(|(from, _)| *from))
        {
            open.remove(index).1.abort();
        }
        let connection = handshake_and_serve(stream, security.borrow().clone(), routes.clone());
        open.push((from.ip(), tokio::spawn(tokio::time::timeout(LONGEST_CONNECTION, connection))));
        // The loop shares this thread, and each connection gets a turn before the next may displace it.
        tokio::task::yield_now().await;
    }
}

/// The connection to drop when there are too many: the oldest of the address that has the most.
/// So a flood from one address shuts out no probe and no peer.
fn connection_to_drop(mut oldest_first: impl Iterator<Item = IpAddr> + Clone) -> Option<usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    oldest_first.clone().for_each(|from| *counts.entry(from).or_default() += 1);
    let most = counts.values().max()?;
    oldest_first.position(|from| counts.get(&from) == Some(most))
}

async fn handshake_and_serve(stream: TcpStream, security: Security, routes: Routes) {
    match security {
        Security::Closed => {}
        Security::Plain => serve_connection(stream, true, routes).await,
        Security::Either(_) if !begins_with_tls(&stream).await => {
            serve_connection(stream, true, routes).await
        }
        Security::Tls(config) | Security::Either(config) => {
            let Ok(start) = LazyConfigAcceptor::new(Acceptor::default(), stream).await else { return };
            if Guide::is_asked(&start) {
                return routes.guide.answer(start).await.unwrap_or_default();
            }
            let Ok(stream) = start.into_stream(config).await else { return };
            let is_known = stream.get_ref().1.peer_certificates().is_some();
            serve_connection(stream, is_known, routes).await;
        }
    }
}

async fn begins_with_tls(stream: &TcpStream) -> bool {
    let mut first = [0];
    stream.peek(&mut first).await.is_ok() && ContentType::from(first[0]) == ContentType::Handshake
}

/// Serves one HTTP request. `is_known` is true without TLS, or if the client has shown a certificate.
async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, is_known: bool, routes: Routes) {
    let routes = &routes;
    let service = hyper::service::service_fn(|request: Request<Incoming>| async move {
        let (code, content_type, body) = match (request.method(), request.uri().path()) {
            (&Method::POST, STOP_ROUTE) => routes.handle_stop_request(request.into_body(), is_known).await,
            (&Method::GET | &Method::HEAD, path) => routes.show(path, is_known).await,
            _ => text(StatusCode::METHOD_NOT_ALLOWED, "read-only"),
        };
        Response::builder().status(code).header("content-type", content_type).body(Full::<Bytes>::from(body))
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.keep_alive(false).max_buf_size(LARGEST_REQUEST);
    http.serve_connection(TokioIo::new(stream), service).await.ok();
}

/// A status code, a content type and a body.
type Page = (StatusCode, &'static str, String);

fn text(code: StatusCode, body: &str) -> Page {
    (code, "text/plain; charset=utf-8", format!("{body}\n"))
}

impl Routes {
    /// Queues a peer's request to stop the member. The loop decides, which may outlast the connection.
    async fn handle_stop_request(&self, body: Incoming, is_known: bool) -> Page {
        if !is_known {
            return text(StatusCode::FORBIDDEN, "this takes a client certificate");
        }
        if body.size_hint().lower() > LARGEST_CALL as u64 {
            return text(StatusCode::PAYLOAD_TOO_LARGE, "this is too large for a call from a warden");
        }
        let body = Limited::new(body, LARGEST_CALL).collect().await.ok();
        let Some(fence) = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) else {
            return text(StatusCode::BAD_REQUEST, "this is no call from a warden");
        };
        let own = self.peer_status.borrow().as_ref().and_then(|response| response.recovery_status.clone());
        if let Some(why) = own.and_then(|own| recovery::objection(&own, &fence)) {
            return text(StatusCode::CONFLICT, &why);
        }
        match self.handle.tell(request::Request::Recovery(RecoveryAsk::Stop(Arc::new(fence)))) {
            true => text(StatusCode::ACCEPTED, "accepted"),
            false => text(StatusCode::SERVICE_UNAVAILABLE, "busy"),
        }
    }

    async fn show(&self, path: &str, is_known: bool) -> Page {
        let status = self.handle.status.borrow().clone();
        let has_quorum = status.as_ref().is_some_and(|status| status.quorum && !status.is_outdated());
        let json = |body: Option<serde_json::Result<String>>| match body {
            _ if !is_known => text(StatusCode::FORBIDDEN, "this takes a client certificate"),
            Some(Ok(body)) => (StatusCode::OK, "application/json", body),
            _ => text(StatusCode::SERVICE_UNAVAILABLE, "starting"),
        };
        match path {
            "/livez" => text(StatusCode::OK, "ok"),
            "/readyz" if has_quorum => text(StatusCode::OK, "ok"),
            "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "no quorum"),
            "/metrics" => (StatusCode::OK, metrics::CONTENT_TYPE, metrics::render(status.as_deref())),
            "/status" => json(status.as_ref().map(serde_json::to_string)),
            "/testimony" => json(self.peer_status.borrow().as_ref().map(serde_json::to_string)),
            JOURNAL_ROUTE | DIAGNOSTICS_ROUTE if !is_known => json(None),
            JOURNAL_ROUTE => json(Some(serde_json::to_string(&journal::read(&self.handle.places.state_dir)))),
            DIAGNOSTICS_ROUTE => json(Some(self.handle.diagnostics().await.map(|it| it.to_string()))),
            _ => text(StatusCode::NOT_FOUND, "try /livez, /readyz, /metrics or /status"),
        }
    }
}

#[test]
fn a_crowd_from_one_address_displaces_only_itself() {
    let from = [1, 2, 3, 2].map(|host| [127, 0, 0, host].into());
    assert_eq!(connection_to_drop(from.into_iter()), Some(1));
}
