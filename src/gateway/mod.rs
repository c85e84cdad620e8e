//! The gateway: one local address that relays TCP to whichever voter is best, so that clients need no list.
//!
//! It is a process of its own, and goes by what the node has stored. `plan::gateway` makes its decisions.

pub mod control;
mod health;
mod listener;
mod records;
mod relay;
mod table;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook_tokio::Signals;
use tokio::net::TcpListener;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::sleep;

use self::table::Table;
use crate::fs::create_private_dir;
use crate::model::NodeState;
use crate::plan::gateway::routes::{Backend, backends};
use crate::store::{NODE_STATE, RECORDS_COPY, StateDir};

/// The file with the last node state of a released node that has no member, whose API server needs a gateway.
pub const BEFORE_RELEASE: &str = "before-release.json";
/// How often the stored state is read with no warden to ask for it.
const REREAD_EVERY: Duration = Duration::from_secs(1);

pub struct Options {
    pub state_dir: PathBuf,
    pub listen: SocketAddr,
    /// The client URLs to relay to until the node knows a cluster.
    pub endpoints: Vec<String>,
    /// The manifests of static pods whose etcd has the first claim to `listen`.
    pub yield_to: Vec<PathBuf>,
}

struct Gateway {
    options: Options,
    table: Table,
}

/// Relays connections until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<()> {
    let Options { state_dir, listen, endpoints, yield_to } = &options;
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let listener = if yield_to.is_empty() { Some(TcpListener::bind(listen).await) } else { None };
    let listener =
        listener.transpose().with_context(|| format!("cannot listen on {listen} (check --listen)"))?;
    let socket = create_private_dir(state_dir).and_then(|()| control::bind(state_dir));
    let socket = socket.with_context(|| format!("cannot use {} (check --state-dir)", state_dir.display()))?;

    let table = Table::default();
    table.replace(endpoints.iter().filter_map(|url| Backend::at(url)).collect());
    let gateway = Rc::new(Gateway { options, table });
    gateway.reread().await;
    if gateway.table.routes().is_empty() {
        let why = StateDir::peek_node_state(&gateway.options.state_dir).err();
        let why = why.map_or("this node knows no cluster yet".into(), |error| error.to_string());
        tracing::warn!("there is no member to relay to, and no --endpoints: {why}");
    }
    sd_notify::notify(&[sd_notify::NotifyState::Ready]).ok();

    let serve = async {
        spawn_local(control::serve(socket, gateway.clone()));
        spawn_local(health::watch(gateway.clone()));
        let accept = async {
            match listener {
                Some(listener) => listener::serve(listener, &gateway).await,
                None => listener::serve_in_turns(&gateway).await,
            }
        };
        tokio::select! {
            _ = signals.next() => {}
            () = gateway.follow_state() => {}
            () = accept => {}
        }
        tracing::info!("stopping; each connection is closed between two requests");
        gateway.table.close_all().await;
    };
    LocalSet::new().run_until(serve).await;
    Ok(())
}

impl Gateway {
    async fn follow_state(&self) {
        loop {
            sleep(REREAD_EVERY).await;
            self.reread().await;
        }
    }

    /// Takes the voters from the stored state. If that names none or cannot be read, the last ones stay.
    async fn reread(&self) {
        let dir = self.options.state_dir.clone();
        // On a thread, so that a disk that hangs holds no connection up. Any format will do, since the warden
        // may be of a later release.
        let read = tokio::task::spawn_blocking(move || {
            let known =
                |name| StateDir::peek_any_format(&dir, name).filter(|it: &NodeState| it.cluster.is_some());
            let node_state = known(NODE_STATE).or_else(|| known(BEFORE_RELEASE))?;
            Some(backends(&node_state, StateDir::peek_any_format(&dir, RECORDS_COPY).as_ref()))
        });
        if let Some(stored) = read.await.ok().flatten().filter(|stored| !stored.is_empty()) {
            self.table.replace(stored);
        }
    }
}
