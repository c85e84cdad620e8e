//! The gateway's listener, which may have to take turns at its address with a static pod's etcd.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::{Gateway, Options, relay};
use crate::accept::accept;
use crate::etcd::listens_at;

/// The pace at which the address is tried. A client that redials into the gap backs off for a second.
const BIND_EVERY: Duration = Duration::from_millis(2);
/// The paces at which the manifests are read: a kubelet stops an etcd much sooner than it starts one.
const WHILE_YIELDING: Duration = Duration::from_millis(20);
const WHILE_LISTENING: Duration = Duration::from_millis(200);

pub async fn serve(listener: TcpListener, gateway: &Rc<Gateway>) {
    tracing::info!("listening on {}", gateway.options.listen);
    loop {
        let (client, _) = accept(|| listener.accept()).await;
        spawn_local(relay::serve(client, gateway.clone()));
    }
}

/// Listens whenever none of the manifests needs the address. Open connections outlast the listener.
pub async fn serve_in_turns(gateway: &Rc<Gateway>) {
    let Options { listen, yield_to, .. } = &gateway.options;
    loop {
        while is_needed(*listen, yield_to).await {
            sleep(WHILE_YIELDING).await;
        }
        let needed = async {
            while !is_needed(*listen, yield_to).await {
                sleep(WHILE_LISTENING).await;
            }
        };
        tokio::select! {
            () = needed => tracing::info!("leaving {listen} to etcd"),
            () = async { serve(bind(*listen).await, gateway).await } => {}
        }
    }
}

async fn is_needed(address: SocketAddr, manifests: &[PathBuf]) -> bool {
    for manifest in manifests {
        if tokio::fs::read_to_string(manifest).await.is_ok_and(|text| listens_at(&text, address)) {
            return true;
        }
    }
    false
}

async fn bind(address: SocketAddr) -> TcpListener {
    tracing::info!("taking {address} over as soon as it is free");
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(_) => sleep(BIND_EVERY).await,
        }
    }
}
