//! A member's addresses, where they are more than its node's own and loopback.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Host;

/// The lists of `run`'s flags of the same names. An empty one stands for the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Addresses {
    pub advertise_peer: Vec<Endpoint>,
    /// These are beside the node's own address, at which the wardens dial.
    pub advertise_client: Vec<Endpoint>,
    pub listen_peer: Vec<Endpoint>,
    pub listen_client: Vec<Endpoint>,
    /// These are beside loopback, at which the kubelet and the gateway probe.
    pub listen_metrics: Vec<Endpoint>,
}

/// `[SCHEME://]HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Endpoint {
    /// Whether it has TLS. `None` follows the spec, and so moves to TLS with the cluster.
    pub tls: Option<bool>,
    /// A name in lower case, or an IP address in its canonical form.
    pub host: String,
    pub port: u16,
}

/// A socket that etcd listens on, with one scheme.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: bool,
}

/// All that a member listens on. Neither the peers' list nor the clients' is empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Listeners {
    pub peers: Vec<Listener>,
    pub clients: Vec<Listener>,
    pub metrics: Vec<Listener>,
}

pub fn scheme(tls: bool) -> &'static str {
    if tls { "https" } else { "http" }
}

/// Whether a socket that is bound to `bound` takes connections to `address`.
/// Go listens on both IPv4 and IPv6 for either wildcard.
pub fn covers(bound: SocketAddr, address: SocketAddr) -> bool {
    bound.port() == address.port() && (bound.ip().is_unspecified() || bound.ip() == address.ip())
}

/// Whether the two cannot both be bound.
pub fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    covers(one, other) || covers(other, one)
}

impl Endpoint {
    pub fn at(host: impl ToString, port: u16) -> Self {
        Self { tls: None, host: host.to_string(), port }
    }

    /// `None` if the host is a name.
    pub fn address(&self) -> Option<SocketAddr> {
        Some(SocketAddr::new(self.host.parse().ok()?, self.port))
    }

    pub fn is_wildcard(&self) -> bool {
        self.address().is_some_and(|address| address.ip().is_unspecified())
    }

    pub fn url(&self, default_tls: bool) -> String {
        Self { tls: self.tls.or(Some(default_tls)), ..self.clone() }.to_string()
    }
}

impl Listener {
    pub fn url(&self) -> String {
        format!("{}://{}", scheme(self.tls), self.address)
    }

    /// An address at which it can be dialled from its own host.
    pub fn local_address(&self) -> SocketAddr {
        let is_wildcard = self.address.ip().is_unspecified();
        if is_wildcard { (Ipv4Addr::LOCALHOST, self.address.port()).into() } else { self.address }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tls, host, port } = self;
        tls.iter().try_for_each(|tls| write!(f, "{}://", scheme(*tls)))?;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad = || format!("{text:?} is not HOST:PORT, such as 192.0.2.1:2379 or [2001:db8::1]:2379");
        let lower = text.trim().trim_end_matches('/').to_lowercase();
        let (tls, authority) = match lower.split_once("://") {
            None => (None, &*lower),
            Some((scheme @ ("http" | "https"), rest)) => (Some(scheme == "https"), rest),
            Some(_) => return Err(bad()),
        };
        let (host, port) = authority.rsplit_once(':').ok_or_else(bad)?;
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let host = match Host::parse(host).map_err(|_| bad())? {
            Host::Domain(name) if is_plain(&name) => name,
            // The URL parser would also take `10.1` for an address.
            Host::Ipv4(_) if host.parse::<IpAddr>().is_ok() => host.into(),
            Host::Ipv6(ip) => ip.to_string(),
            _ => return Err(bad()),
        };
        Ok(Self { tls, host, port: port.parse().ok().filter(|port| *port != 0).ok_or_else(bad)? })
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_endpoint_has_one_spelling_and_nothing_but_a_scheme_a_host_and_a_port() {
        let spelt = |text: &str| text.parse::<Endpoint>().map(String::from);
        assert_eq!(spelt(" HTTP://[0:0::0001]:2379/ ").as_deref(), Ok("http://[::1]:2379"));
        assert_eq!(spelt("Etcd.Example:80").as_deref(), Ok("etcd.example:80"));
        for bad in
            "0.0.0.0 ::1:2379 a:0 a:70000 :1 10.1:1 unix://a:1 a:1/v3 u@a:1 a,b:1 a=b:1 $(x):1".split(' ')
        {
            assert!(spelt(bad).unwrap_err().contains("is not HOST:PORT"), "{bad}");
        }
    }
}
