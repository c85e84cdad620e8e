//! Where a node's member and warden listen.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Addresses, Endpoint, Listener, Listeners, Mode, Modes, covers};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    /// What others dial: a host name, or an IP address in its canonical form.
    pub host: String,
    /// The address that `host` resolved to, so that a member starts without DNS.
    pub ip: IpAddr,
    /// The warden has certificates, and serves its port with them.
    pub tls: bool,
    pub client_port: u16,
    pub peer_port: u16,
    pub metrics_port: u16,
    pub warden_port: u16,
    /// The modes of the member's ports, unless `tls` implies them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modes: Option<Modes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub addresses: Option<Arc<Addresses>>,
}

impl Site {
    /// A site without TLS, with the ports for clients, peers, metrics and the warden.
    pub fn new(host: String, ip: IpAddr, ports: [u16; 4]) -> Self {
        let [client_port, peer_port, metrics_port, warden_port] = ports;
        let (tls, modes, addresses) = Default::default();
        Self { host, ip, tls, client_port, peer_port, metrics_port, warden_port, modes, addresses }
    }

    pub fn secured(&self, tls: bool, modes: Modes) -> Self {
        let modes = Some(modes).filter(|modes| *modes != Modes::both(Mode::implied(tls)));
        Self { tls, modes, ..self.clone() }
    }

    pub fn with_addresses(self, addresses: Addresses) -> Self {
        Self { addresses: (addresses != Addresses::default()).then(|| addresses.into()), ..self }
    }

    pub fn modes(&self) -> Modes {
        self.modes.unwrap_or(Modes::both(Mode::implied(self.tls)))
    }

    /// The client URL that wardens dial.
    pub fn client_url(&self) -> String {
        Endpoint::at(&self.host, self.client_port).url(self.modes().clients_listen_with_tls())
    }

    /// The peer URL by which the member is added and known.
    pub fn peer_url(&self) -> String {
        self.peer_urls().swap_remove(0)
    }

    pub fn warden_url(&self) -> String {
        Endpoint::at(&self.host, self.warden_port).url(self.tls)
    }

    /// Every client URL that the member advertises, beginning with [`Self::client_url`].
    pub fn client_urls(&self) -> Vec<String> {
        let own = Endpoint::at(&self.host, self.client_port);
        let endpoints = [&own].into_iter().chain(self.given(|it| &it.advertise_client));
        distinct(endpoints.flat_map(|it| self.client_schemes().iter().map(|tls| it.url(*tls))))
    }

    pub fn peer_urls(&self) -> Vec<String> {
        distinct(self.advertised_peers().iter().map(|it| it.url(self.modes().peers_listen_with_tls())))
    }

    /// The hosts that the peer certificate has to name.
    pub fn peer_hosts(&self) -> Vec<String> {
        distinct(self.advertised_peers().into_iter().map(|it| it.host))
    }

    /// Every name and address by which the member may be known. etcd matches a peer's certificate against its
    /// source address, whatever name it advertises.
    pub fn hosts(&self) -> Vec<String> {
        let given = [self.given(|it| &it.advertise_client), self.given(|it| &it.listen_peer)].concat();
        let given = given.into_iter().filter(|it| !it.is_wildcard()).map(|it| it.host);
        distinct([self.host.clone(), self.ip.to_string()].into_iter().chain(self.peer_hosts()).chain(given))
    }

    pub fn listeners(&self) -> Listeners {
        let modes = self.modes();
        let listen = |given: &[Endpoint], default: &[SocketAddr], schemes: &[bool]| {
            let default = default.iter().filter(|_| given.is_empty()).map(|address| (*address, None));
            let all = given.iter().filter_map(|it| Some((it.address()?, it.tls))).chain(default);
            distinct(all.flat_map(|(address, own)| {
                schemes.iter().map(move |tls| Listener { address, tls: own.unwrap_or(*tls) })
            }))
        };
        let peers = [(self.ip, self.peer_port).into()];
        let clients = [self.ip, self.loopback()].map(|ip| (ip, self.client_port).into());
        let mut metrics = listen(self.given(|it| &it.listen_metrics), &[], &[false]);
        // etcd serves metrics with the client port's certificate, and exits if there is none.
        metrics.retain(|it| !it.tls || modes.clients_listen_with_tls());
        if !metrics.iter().any(|it| !it.tls && covers(it.address, self.metrics_address())) {
            metrics.insert(0, Listener { address: self.metrics_address(), tls: false });
        }
        Listeners {
            peers: listen(self.given(|it| &it.listen_peer), &peers, &[modes.peers_listen_with_tls()]),
            clients: listen(self.given(|it| &it.listen_client), &clients, self.client_schemes()),
            metrics,
        }
    }

    /// Where the member shows its health to the node itself, with no certificate.
    pub fn metrics_address(&self) -> SocketAddr {
        (self.loopback(), self.metrics_port).into()
    }

    /// The loopback address that clients on the node itself use.
    /// A node whose own address is one has no other, so that several nodes can share a machine.
    pub fn loopback(&self) -> IpAddr {
        if self.ip.is_loopback() { self.ip } else { Ipv4Addr::LOCALHOST.into() }
    }

    /// Whether a member would listen at the same addresses, and in the same way.
    pub fn suits_same_member(&self, other: &Self) -> bool {
        let of_member =
            |site: &Self| (site.ip, site.modes(), site.client_port, site.peer_port, site.metrics_port);
        (&self.host, &self.addresses) == (&other.host, &other.addresses)
            && of_member(self) == of_member(other)
    }

    /// Whether the wardens' dials of either would reach the same sockets.
    pub fn is_same_place(&self, other: &Self) -> bool {
        let of_place = |site: &Self| (site.ip, site.client_port, site.peer_port, site.warden_port);
        self.host == other.host && of_place(self) == of_place(other)
    }

    fn given(&self, list: fn(&Addresses) -> &[Endpoint]) -> &[Endpoint] {
        self.addresses.as_deref().map(list).unwrap_or_default()
    }

    fn advertised_peers(&self) -> Vec<Endpoint> {
        match self.given(|it| &it.advertise_peer) {
            [] => vec![Endpoint::at(&self.host, self.peer_port)],
            given => given.into(),
        }
    }

    /// Whether the client port has TLS, for each scheme that it serves. etcd tells the two apart on one port.
    fn client_schemes(&self) -> &'static [bool] {
        match self.modes().clients {
            Mode::Http => &[false],
            Mode::HttpOrTls => &[true, false],
            _ => &[true],
        }
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(vec![], |mut all, item| {
        all.extend((!all.contains(&item)).then_some(item));
        all
    })
}
