//! Where a node's member and warden listen.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    /// What others dial: a host name, or an IP address in its canonical form.
    pub host: String,
    /// The address that `host` resolved to, so that a member starts without DNS.
    pub ip: IpAddr,
    pub tls: bool,
    pub client_port: u16,
    pub peer_port: u16,
    pub metrics_port: u16,
    pub warden_port: u16,
}

impl Site {
    pub fn client_url(&self) -> String {
        self.url(self.client_port)
    }

    pub fn peer_url(&self) -> String {
        self.url(self.peer_port)
    }

    pub fn warden_url(&self) -> String {
        self.url(self.warden_port)
    }

    /// The loopback address that clients on the node itself can always use.
    /// A node whose own address is one has no other, so that several nodes can share a machine.
    pub fn loopback(&self) -> IpAddr {
        if self.ip.is_loopback() { self.ip } else { Ipv4Addr::LOCALHOST.into() }
    }

    /// Whether a member would listen at the same addresses.
    pub fn suits_same_member(&self, other: &Self) -> bool {
        let of_member =
            |site: &Self| (site.ip, site.tls, site.client_port, site.peer_port, site.metrics_port);
        self.host == other.host && of_member(self) == of_member(other)
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    fn url(&self, port: u16) -> String {
        let (scheme, host) = (self.scheme(), &self.host);
        let host = if host.contains(':') { &format!("[{host}]") } else { host };
        format!("{scheme}://{host}:{port}")
    }
}
