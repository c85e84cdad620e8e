//! Putting a gateway between a static pod's member and the API server beside it.

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::observer::POLL_INTERVAL;
use super::standalone::Place;
use crate::etcd::{MemberConfig, canonical_url, listens_at};
use crate::fs::{folder_of, remove_durably};
use crate::gateway::BEFORE_RELEASE;
use crate::gateway::control::{self, Request};
use crate::model::{Listeners, Site};
use crate::plan::adopt::Migration;
use crate::problem::Problem;
use crate::runtime::static_pod::GatewayPod;

/// The name by which `--without` does without it.
pub const SETTING: &str = "gateway";
const START_LIMIT: Duration = Duration::from_mins(1);

/// The address that a gateway would take over: the pod's own on loopback, unless that is the only one it has.
pub fn address(place: &Place, site: &Site) -> Option<SocketAddr> {
    let Place::Pod { manifest, .. } = place else { return None };
    let address = SocketAddr::new(site.loopback(), site.client_port);
    // It relays to the node's own address, so only clients that could use that are its to take.
    let Listeners { clients, .. } = site.listeners();
    let mut schemes = clients.iter().filter(|it| it.address == address).map(|it| it.tls).peekable();
    let is_alike =
        schemes.peek().is_some() && schemes.all(|tls| tls == site.modes().clients_listen_with_tls());
    (address.ip() != site.ip && is_alike && listens_at(&std::fs::read_to_string(manifest).ok()?, address))
        .then_some(address)
}

/// Starts the gateway's pod beside `manifest`, and waits until it answers. It listens once the member has stopped.
pub async fn start(
    address: SocketAddr,
    manifest: &Path,
    migration: &Migration,
    config: &MemberConfig,
    state_dir: &Path,
) -> Result<()> {
    let mut voters: Vec<_> = migration.known.members.iter().filter(|member| member.has_voted()).collect();
    // This node's is about to stop.
    voters.sort_by_key(|voter| voter.id == migration.member.id);
    let urls =
        voters.iter().filter_map(|voter| voter.client_urls.iter().find_map(|url| canonical_url(url).ok()));
    let (pod, began) = (GatewayPod::in_dir(folder_of(manifest)), Instant::now());
    remove_durably(&state_dir.join(BEFORE_RELEASE))?;
    pod.write(config, address, &urls.collect::<Vec<_>>(), manifest, state_dir)?;
    while control::ask(state_dir, &Request::Report).await.is_none() {
        if began.elapsed() >= START_LIMIT {
            let message = format!("the gateway of {} does not start", pod.path().display());
            pod.remove(state_dir)?;
            let state_dir = state_dir.display();
            bail!(Problem::new(
                message,
                format!("mount {state_dir} without noexec, or pass --without {SETTING}")
            ));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Whether a gateway runs here that an operator has set up. Two cannot share a state directory.
pub async fn has_other(manifest_dir: &Path, state_dir: &Path) -> bool {
    GatewayPod::in_dir(manifest_dir).address().is_none()
        && control::ask(state_dir, &Request::Report).await.is_some()
}
