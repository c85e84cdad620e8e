//! Whether a new member could run on this node. The messages go into the node's registration,
//! so they name no figure that changes by the second.

use std::collections::BTreeMap;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use nix::unistd::{AccessFlags, access};

use crate::agent::host::Listeners;
use crate::etcd::{DataDir, Dialer, peer_reachable};
use crate::model::{Member, MemberId, Site, View};

const MIB: u64 = 1 << 20;
const LOG_SEGMENT: u64 = 64 * MIB;
/// The space that etcd allocates for its log before it writes anything.
const LOG_SPACE: u64 = 2 * LOG_SEGMENT;
const REDIAL_EVERY: Duration = Duration::from_secs(10);
const REDIAL_WHILE_UNREACHABLE: Duration = Duration::from_secs(2);

/// What is wrong with the ports or the disk for a new member, if anything.
pub fn obstacle(ports: &Ports, data: &DataDir, view: Option<&View>) -> Option<String> {
    ports.obstacle().or_else(|| writable(data).and_then(|()| has_free(data, space_to_join(view))).err())
}

/// The free bytes that a new member needs.
/// A joiner holds the snapshot that it is sent beside the database that it makes from it.
pub fn space_to_join(view: Option<&View>) -> u64 {
    let probes = view.iter().flat_map(|view| &view.members).filter_map(|member| member.probe.as_ref().ok());
    let database = probes.map(|probe| probe.db_size).max().unwrap_or_default();
    database.saturating_mul(2).saturating_add(LOG_SPACE)
}

/// Why the member could not listen at its new addresses, if anything is in the way.
/// The member's own process may still hold the addresses that it keeps.
pub fn obstacle_to_move(from: &Site, to: &Site) -> Option<String> {
    let held: Vec<_> = listeners(from).map(|(address, _)| address).collect();
    Ports::probe(listeners(to).filter(|(address, _)| !held.contains(address))).obstacle()
}

/// The addresses that a member listens on, each with the flag that sets its port.
pub fn listeners(site: &Site) -> impl Iterator<Item = (SocketAddr, &'static str)> + use<> {
    let Listeners { peer, clients, metrics } = Listeners::at(site);
    let clients = clients.into_iter().map(|address| (address, "--client-port"));
    clients.chain([(peer, "--peer-port"), (metrics, "--metrics-port")])
}

/// The addresses that could not be listened on.
pub struct Ports(Vec<(SocketAddr, &'static str, io::Error)>);

impl Ports {
    pub fn probe(listeners: impl Iterator<Item = (SocketAddr, &'static str)>) -> Self {
        Self(
            listeners
                .filter_map(|(address, flag)| Some((address, flag, TcpListener::bind(address).err()?)))
                .collect(),
        )
    }

    pub fn is_in_use(&self, wanted: SocketAddr) -> bool {
        self.0
            .iter()
            .any(|(address, _, error)| *address == wanted && error.kind() == io::ErrorKind::AddrInUse)
    }

    fn obstacle(&self) -> Option<String> {
        let (address, flag, error) = self.0.first()?;
        Some(format!("cannot listen on {address}: {error}; free it, or change {flag}"))
    }
}

fn writable(data: &DataDir) -> Result<(), String> {
    let existing = data.nearest_existing();
    access(existing, AccessFlags::W_OK).map_err(|error| {
        format!("cannot write to {}: {}; change --data-dir", existing.display(), error.desc())
    })
}

/// Checks that the disk has room for `bytes`, and for the next segment of a running member's log.
pub fn room_for(data: &DataDir, bytes: u64) -> Result<(), String> {
    has_free(data, bytes.saturating_add(LOG_SEGMENT))
}

fn has_free(data: &DataDir, bytes: u64) -> Result<(), String> {
    let needed = bytes.div_ceil(LOG_SEGMENT).saturating_mul(LOG_SEGMENT);
    match data.free_space() {
        Ok(free) if free >= needed => Ok(()),
        Ok(_) => Err(format!(
            "the disk of {} has less than {} MiB free; make room on it",
            data.0.display(),
            needed / MIB
        )),
        Err(error) => Err(format!("cannot measure the disk of {}: {error}", data.0.display())),
    }
}

/// Which members this node cannot reach as a peer.
#[derive(Default)]
pub struct Reach {
    pub unreachable_peers: BTreeMap<MemberId, String>,
    dialled: Option<(Vec<MemberId>, Instant)>,
}

impl Reach {
    pub fn is_untried(&self) -> bool {
        self.dialled.is_none()
    }

    /// Dials the started members' peer URLs, unless the last results are recent enough.
    pub async fn refresh(&mut self, dialer: &Dialer, site: &Site, view: &View, must_be_fresh: bool) {
        let members: Vec<_> = view.members.iter().filter(|member| member.has_started()).collect();
        let ids: Vec<_> = members.iter().map(|member| member.id).collect();
        let interval =
            if self.unreachable_peers.is_empty() { REDIAL_EVERY } else { REDIAL_WHILE_UNREACHABLE };
        if !must_be_fresh
            && self.dialled.as_ref().is_some_and(|(dialled, at)| *dialled == ids && at.elapsed() < interval)
        {
            return;
        }
        let dials =
            members.iter().map(async |member| Some((member.id, dial(dialer, site, member).await.err()?)));
        self.unreachable_peers = futures::future::join_all(dials).await.into_iter().flatten().collect();
        self.dialled = Some((ids, Instant::now()));
    }
}

async fn dial(dialer: &Dialer, site: &Site, member: &Member) -> Result<(), String> {
    let name = member.label();
    for url in &member.peer_urls {
        if !url.starts_with(&format!("{}://", site.scheme())) {
            return Err(format!(
                "{name} has the peer URL {url}, and this node would use {}; set TLS in the spec to match",
                site.scheme()
            ));
        }
        peer_reachable(dialer, url)
            .await
            .map_err(|error| format!("cannot reach {name} at its peer URL {url}: {error}"))?;
    }
    Ok(())
}
