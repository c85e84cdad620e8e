//! Which members a gateway may relay to, and in what order.

use std::net::SocketAddr;
use std::time::Duration;

use url::Url;

use crate::model::{Capability, Departure, Entry, KnownCluster, Lifecycle, MemberId, NodeState, RecordsCopy};

/// A voter, as a gateway dials it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backend {
    /// `None` for an endpoint from the command line.
    pub id: Option<MemberId>,
    /// `HOST:PORT`, with an IP address for the host wherever the node knows one.
    pub address: String,
    pub is_local: bool,
    /// Where it shows its health to a client with no certificate. That is on loopback, so only for the local one.
    pub metrics: Option<SocketAddr>,
    pub departure: Option<Departure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Health {
    #[strum(to_string = "serves")]
    Up,
    /// It does not answer in time, or has no quorum.
    #[strum(to_string = "is not healthy")]
    Unhealthy,
    #[strum(to_string = "takes no connections")]
    Closed,
}

/// A backend, and what the gateway has seen of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub backend: Backend,
    pub health: Health,
    /// The time since its health or its departure last changed.
    pub age: Duration,
}

impl Backend {
    pub fn at(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let address = format!("{}:{}", url.host()?, url.port_or_known_default()?);
        Some(Self { id: None, address, is_local: false, metrics: None, departure: None })
    }
}

impl Route {
    pub fn is_sound(&self) -> bool {
        self.health == Health::Up && self.backend.departure.is_none()
    }

    /// Lower is better. One that is about to stop still beats one that cannot serve.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.health, self.backend.departure.is_some())
    }
}

/// The voters that the node has stored, the most wanted first. Empty until it knows a cluster.
pub fn backends(node_state: &NodeState, copy: Option<&RecordsCopy>) -> Vec<Backend> {
    let Some(known) = node_state.cluster.as_deref() else { return vec![] };
    let own = node_state.member.as_ref();
    let local = own.map(|own| {
        let (site, has_metrics) = (&own.settings.site, own.settings.version.has(Capability::MetricsPort));
        Backend {
            id: Some(own.id),
            address: SocketAddr::new(site.ip, site.client_port).to_string(),
            is_local: true,
            metrics: has_metrics.then(|| site.metrics_address()),
            departure: None,
        }
    });
    let mut voters: Vec<_> = known.members.iter().filter(|entry| entry.has_voted()).collect();
    // Each node begins after its own member, which spreads the clients. Boot members are on their way out.
    voters
        .sort_by_key(|it| (known.boot_members.contains(&it.id), Some(it.id) < own.map(|own| own.id), it.id));
    // An old line of the list may name the address at which this node's learner now listens.
    let is_elsewhere =
        |other: &Backend| local.as_ref().is_none_or(|own| own.id != other.id && own.address != other.address);
    let remote = voters.into_iter().filter_map(|entry| remote(known, entry)).filter(is_elsewhere);
    let votes = own.is_some_and(|own| own.lifecycle != Lifecycle::Removed && known.has_voter(own.id));

    let state = copy.filter(|copy| copy.cluster == known.id).map(|copy| &copy.state);
    let with_departure = |backend: Backend| {
        let departure = state.and_then(|state| state.departures().find(|(id, _)| Some(*id) == backend.id));
        Backend { departure: departure.map(|(_, departure)| departure), ..backend }
    };
    local.clone().filter(|_| votes).into_iter().chain(remote).map(with_departure).collect()
}

fn remote(known: &KnownCluster, entry: &Entry) -> Option<Backend> {
    let is_local = |url: &&String| {
        ["//127.0.0.1:", "//localhost:", "//0.0.0.0:", "//[::"].iter().any(|it| url.contains(it))
    };
    let url = entry.client_urls.iter().min_by_key(is_local)?;
    let mut backend = Backend { id: Some(entry.id), ..Backend::at(url)? };
    if let Some(site) = known.sites.iter().rfind(|site| entry.client_urls.contains(&site.client_url())) {
        backend.address = SocketAddr::new(site.ip, site.client_port).to_string();
    }
    Some(backend)
}
