//! Deriving a site from the addresses and the TLS flags of a standalone etcd.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result, ensure};

use super::Found;
use super::options::is_on;
use crate::agent::start::{Flags, address, site};
use crate::model::{Addresses, Endpoint, Modes, Site, covers};
use crate::problem::Problem;
use crate::spec::{Security, variable_of};

impl Found {
    /// The site, and the security of the peer port and of the client port. `flags` give the default ports.
    pub(super) fn site(&mut self, flags: &Flags) -> Result<(Site, [Security; 2])> {
        let (peers, clients) = ("http://localhost:2380", "http://localhost:2379");
        let mut advertise_peer = self.endpoints("initial-advertise-peer-urls", peers);
        let advertise_client = self.endpoints("advertise-client-urls", clients);
        let [listen_peer, listen_client, listen_metrics] =
            [("peer", peers), ("client", clients), ("metrics", "")]
                .map(|(port, default)| self.listeners(port, default));
        advertise_peer.sort_by_key(|it| it.tls != Some(true));
        let peer =
            advertise_peer.first().context("initial-advertise-peer-urls has no http or https URL")?.clone();
        ensure!(!listen_peer.is_empty(), "listen-peer-urls has no http or https URL");

        let own = OwnAddress::among(&peer, &advertise_client, &listen_peer, &listen_client)?;
        let has_tls = [peer.tls == Some(true), own.tls];
        let security = [self.security("peer-", has_tls[0]), self.security("", has_tls[1])];
        let probed = listen_metrics.iter().find(|it| it.tls == Some(false));
        let ports =
            [own.port, peer.port, probed.map_or(flags.metrics_port(), |it| it.port), flags.warden_port()];
        let has_secrets = security.into_iter().any(Security::takes_secrets);
        let site = Site::new(own.host.clone(), own.ip, ports).secured(has_secrets, Modes::from(security));

        let mut given = Addresses {
            advertise_peer: self.following_the_spec(
                "initial-advertise-peer-urls",
                advertise_peer,
                has_tls[0],
            ),
            advertise_client: self.following_the_spec("advertise-client-urls", advertise_client, own.tls),
            listen_peer: self.following_the_spec("listen-peer-urls", listen_peer, has_tls[0]),
            listen_client: self.following_the_spec("listen-client-urls", listen_client, own.tls),
            listen_metrics: listen_metrics
                .into_iter()
                .map(|it| Endpoint { tls: it.tls.filter(|tls| *tls), ..it })
                .collect(),
        };
        if !own.is_served {
            given.listen_client.push(Endpoint::at(own.ip, own.port));
            if security[1] != Security::MutualTls {
                let why = format!(
                    "the wardens need it to listen at {} too, where it would admit anyone",
                    site.client_url()
                );
                self.findings.lose("listen-client-urls", why);
            }
        }
        let site = site.clone().with_addresses(without_defaults(given, &site));
        site::check(&site).context("a warden's flags cannot say where it listens")?;
        Ok((site, security))
    }

    /// The flag's URLs. One that is neither http nor https is recorded as lost.
    fn endpoints(&mut self, flag: &str, default: &str) -> Vec<Endpoint> {
        let list = self.options.take(flag).unwrap_or(default.into());
        let parse = |url: &str| {
            let endpoint = url.parse::<Endpoint>().ok().filter(|it| it.tls.is_some());
            if endpoint.is_none() {
                self.findings.lose(flag, format!("{url} is no http or https URL"));
            }
            endpoint
        };
        list.split(',').map(str::trim).filter(|url| !url.is_empty()).filter_map(parse).collect()
    }

    /// etcd listens on IP addresses, and on `localhost`.
    fn listeners(&mut self, port: &str, default: &str) -> Vec<Endpoint> {
        let mut listeners = self.endpoints(&format!("listen-{port}-urls"), default);
        let local = listeners.iter_mut().filter(|it| it.host == "localhost");
        local.for_each(|it| it.host = Ipv4Addr::LOCALHOST.to_string());
        listeners
    }

    /// Leaves a scheme only on the plain endpoints of a port with TLS, so that the rest follow a later edit.
    fn following_the_spec(
        &mut self,
        flag: &str,
        mut endpoints: Vec<Endpoint>,
        has_tls: bool,
    ) -> Vec<Endpoint> {
        for lost in endpoints.extract_if(.., |it| it.tls == Some(true) && !has_tls) {
            self.findings
                .lose(flag, format!("{lost} has TLS, and the address that the others dial has none"));
        }
        endpoints.iter_mut().for_each(|it| _ = it.tls.take_if(|tls| *tls == has_tls));
        endpoints
    }

    fn security(&self, prefix: &str, has_tls: bool) -> Security {
        let value = |flag: &str| {
            self.options.0.get(&variable_of(&format!("{prefix}{flag}"))).filter(|it| !it.is_empty())
        };
        // From etcd 3.4 a CA alone makes it ask for a certificate. Before, peers show theirs all the same.
        let is_implied = self.spec.version.is_none_or(|it| it.minor() >= 4) || !prefix.is_empty();
        let asks = value("client-cert-auth").is_some_and(|it| is_on(it))
            || (is_implied && value("trusted-ca-file").is_some());
        match (has_tls, value("cert-file").is_some(), asks) {
            (false, ..) => Security::Http,
            (true, false, _) => Security::AutoTls,
            (true, true, false) => Security::ServerTls,
            (true, true, true) => Security::MutualTls,
        }
    }
}

/// The client address at which the wardens are to dial the member.
struct OwnAddress {
    host: String,
    ip: IpAddr,
    port: u16,
    tls: bool,
    /// Whether the member listens there already.
    is_served: bool,
}

impl OwnAddress {
    /// The first advertised address that is this host's own, or else the peers' host.
    /// Others are common: a load balancer's name, loopback, or `0.0.0.0`.
    fn among(
        peer: &Endpoint,
        advertised: &[Endpoint],
        to_peers: &[Endpoint],
        to_clients: &[Endpoint],
    ) -> Result<Self> {
        let bound = |listeners: &[Endpoint]| {
            let ips = listeners.iter().filter_map(Endpoint::address).map(|it| it.ip());
            ips.filter(|ip| !ip.is_unspecified()).min_by_key(IpAddr::is_loopback)
        };
        let ip_of = |it: &Endpoint| match it.address() {
            Some(address) => Some(address.ip()),
            None if it.host == peer.host => bound(to_peers).or_else(|| address::of_name(&it.host, None)),
            None => address::of_name(&it.host, None),
        };
        let is_alone = ip_of(peer).is_some_and(|ip| ip.is_loopback());
        let at = |it: &Endpoint| {
            let ip = ip_of(it).filter(|ip| !ip.is_unspecified() && (is_alone || !ip.is_loopback()))?;
            let serving = to_clients
                .iter()
                .filter(|own| own.address().is_some_and(|own| covers(own, (ip, it.port).into())));
            let listener = serving.max_by_key(|own| own.tls);
            let tls = listener.unwrap_or(it).tls == Some(true);
            Some(Self { host: it.host.clone(), ip, port: it.port, tls, is_served: listener.is_some() })
        };
        let on_peers_host = to_clients.iter().map(|it| Endpoint { host: peer.host.clone(), ..it.clone() });
        let candidates = advertised.iter().cloned().chain(on_peers_host).filter_map(|it| at(&it));
        let best = candidates.min_by_key(|it| {
            (!address::is_on_this_host(it.ip), !it.is_served, !it.tls, it.host != peer.host)
        });
        let message = "none of the addresses that it advertises is one of this host";
        Ok(best.ok_or_else(|| {
            Problem::new(message, "add this host's own to advertise-client-urls, and restart etcd")
        })?)
    }
}

/// Empties each list that says no more than `site` does without it, so that the ordinary case stores none.
fn without_defaults(mut given: Addresses, site: &Site) -> Addresses {
    let (peer, client) =
        (Endpoint::at(&site.host, site.peer_port), Endpoint::at(&site.host, site.client_port));
    if given.advertise_peer == [peer] {
        given.advertise_peer.clear();
        if given.listen_peer == [Endpoint::at(site.ip, site.peer_port)] {
            given.listen_peer.clear();
        }
    }
    given.advertise_client.retain(|it| *it != client);
    let usual = [site.ip, site.loopback()].map(|ip| Endpoint::at(ip, site.client_port));
    if given.listen_client.iter().all(|it| usual.contains(it)) {
        given.listen_client.clear();
    }
    given.listen_metrics.retain(|it| *it != Endpoint::at(site.loopback(), site.metrics_port));
    given
}
