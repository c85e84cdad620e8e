//! Whether a new member could run on this node. The messages go into the node's registration,
//! so they name no figure that changes by the second.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};

use nix::unistd::{AccessFlags, access};

use super::Host;
use crate::etcd::DataDir;
use crate::model::{LOG_SEGMENT, LOG_SPACE, Listeners, Site, View, overlap};

const MIB: u64 = 1 << 20;

/// What is wrong with the ports or the disk for a new member, if anything.
pub fn obstacle(ports: &Ports, host: &Host, view: Option<&View>) -> Option<String> {
    let unfit = |dir: &DataDir, flag, bytes| writable(dir, flag).and_then(|()| has_free(dir, bytes)).err();
    ports
        .obstacle()
        .or_else(|| unfit(&host.data, "--data-dir", space_to_join(view)))
        .or_else(|| unfit(&DataDir(host.wal_dir.clone()?), "--wal-dir", LOG_SPACE))
}

/// The free bytes that a new member needs.
/// A joiner holds the snapshot that it is sent beside the database that it makes from it.
pub fn space_to_join(view: Option<&View>) -> u64 {
    let database =
        view.into_iter().flat_map(View::probes).map(|probe| probe.db_size).max().unwrap_or_default();
    database.saturating_mul(2).saturating_add(LOG_SPACE)
}

/// Why the member could not listen at its new addresses, if anything is in the way.
/// The member's own process may still hold the addresses that it keeps.
pub fn obstacle_to_move(from: &Site, to: &Site, gateway: Option<SocketAddr>) -> Option<String> {
    let held: Vec<_> = listeners(from, gateway).map(|(address, _)| address).collect();
    let is_own = |address| {
        held.iter().any(|it| overlap(*it, address)) && gateway.is_none_or(|it| !overlap(it, address))
    };
    Ports::probe(listeners(to, gateway).filter(|(address, _)| !is_own(*address))).obstacle()
}

/// The addresses that a member listens on, each with the flag that sets it. It leaves out the gateway's.
pub fn listeners(
    site: &Site,
    gateway: Option<SocketAddr>,
) -> impl Iterator<Item = (SocketAddr, &'static str)> + use<> {
    let (Listeners { peers, clients, metrics }, given) =
        (site.listeners(), site.addresses.clone().unwrap_or_default());
    let ports = [
        (clients, if given.listen_client.is_empty() { "--client-port" } else { "--listen-client" }),
        (peers, if given.listen_peer.is_empty() { "--peer-port" } else { "--listen-peer" }),
        (metrics, if given.listen_metrics.is_empty() { "--metrics-port" } else { "--listen-metrics" }),
    ];
    let each = ports.into_iter().flat_map(|(mut listeners, flag)| {
        // One socket serves both schemes.
        listeners.dedup_by_key(|it| it.address);
        listeners.into_iter().map(move |it| (it.address, flag))
    });
    each.filter(move |(address, _)| Some(*address) != gateway)
}

/// The addresses that could not be listened on.
#[derive(Default)]
pub struct Ports(Vec<(SocketAddr, &'static str, io::Error)>);

impl Ports {
    pub fn probe(listeners: impl Iterator<Item = (SocketAddr, &'static str)>) -> Self {
        let try_bind = |(address, flag)| Some((address, flag, TcpListener::bind(address).err()?));
        Self(listeners.filter_map(try_bind).collect())
    }

    pub fn is_in_use(&self, wanted: SocketAddr) -> bool {
        self.0.iter().any(|(address, _, error)| *address == wanted && error.kind() == ErrorKind::AddrInUse)
    }

    fn obstacle(&self) -> Option<String> {
        let (address, flag, error) = self.0.first()?;
        Some(format!("cannot listen on {address}: {error}; free it, or change {flag}"))
    }
}

pub(super) fn writable(data: &DataDir, flag: &str) -> Result<(), String> {
    let existing = data.nearest_existing();
    access(existing, AccessFlags::W_OK)
        .map_err(|error| format!("cannot write to {}: {}; change {flag}", existing.display(), error.desc()))
}

/// Checks that the disk has room for `bytes`, and for the next segment of a running member's log.
pub fn room_for(data: &DataDir, bytes: u64) -> anyhow::Result<()> {
    has_free(data, bytes.saturating_add(LOG_SEGMENT)).map_err(anyhow::Error::msg)
}

fn has_free(data: &DataDir, bytes: u64) -> Result<(), String> {
    let (path, needed) = (data.0.display(), bytes.div_ceil(LOG_SEGMENT).saturating_mul(LOG_SEGMENT));
    match data.free_space() {
        Ok(free) if free >= needed => Ok(()),
        Ok(_) => Err(format!("the disk of {path} has less than {} MiB free; make room on it", needed / MIB)),
        Err(error) => Err(format!("cannot measure the disk of {path}: {error}")),
    }
}
