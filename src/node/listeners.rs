//! The addresses that a member listens on.

use std::net::SocketAddr;

use crate::model::Site;

pub struct Listeners {
    pub peer: SocketAddr,
    pub clients: Vec<SocketAddr>,
    pub metrics: SocketAddr,
}

impl Listeners {
    pub fn at(site: &Site) -> Self {
        let local = site.loopback();
        let mut clients = vec![(site.ip, site.client_port).into(), (local, site.client_port).into()];
        clients.dedup();
        Self { peer: (site.ip, site.peer_port).into(), clients, metrics: (local, site.metrics_port).into() }
    }
}
