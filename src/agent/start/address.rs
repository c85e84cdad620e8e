//! This node's address: as others dial it, and as an IP address to listen on.

use std::net::{IpAddr, ToSocketAddrs};

use anyhow::{Result, bail};

use crate::model::Site;
use crate::problem::BadInput;

/// Returns the host name or address that others dial, and the IP address to listen on.
/// `last` is where this node's member has been listening. It is preferred, because a member must start even
/// with DNS down, and a new default route is no reason to move it.
pub fn resolve(given: Option<&str>, last: Option<&Site>) -> Result<(String, IpAddr)> {
    let host = match (given, last) {
        (Some(given), _) => given.trim().trim_start_matches('[').trim_end_matches(']').to_lowercase(),
        (None, Some(last)) if is_on_this_host(last.ip) => last.host.clone(),
        (None, _) => default_route_address()
            .ok_or(BadInput("this host has no default route; pass --address".into()))?
            .to_string(),
    };
    match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => {
            bail!(BadInput(format!("--address {ip} is nothing that others can dial; give this node's own")))
        }
        Ok(ip) => Ok((ip.to_string(), ip)),
        Err(_) => {
            let known = last.filter(|last| last.host == host).map(|last| last.ip);
            let ip = of_name(&host, known);
            let ip = ip.ok_or_else(|| BadInput(format!("--address {host:?} resolves to no address of this host; give an IP address or a name, with no port")))?;
            Ok((host, ip))
        }
    }
}

/// The address of this host that has the name: the `known` one if the host still has it, or else by DNS.
pub fn of_name(name: &str, known: Option<IpAddr>) -> Option<IpAddr> {
    known.filter(|ip| !ip.is_unspecified() && is_on_this_host(*ip)).or_else(|| look_up(name))
}

pub fn is_on_this_host(ip: IpAddr) -> bool {
    std::net::TcpListener::bind((ip, 0)).is_ok()
}

/// Resolves to an address of this host. Loopback comes last: Debian lists the host's name as 127.0.1.1.
fn look_up(host: &str) -> Option<IpAddr> {
    let found = (host, 0).to_socket_addrs().ok()?.map(|address| address.ip());
    found.filter(|ip| is_on_this_host(*ip)).min_by_key(|ip| (ip.is_loopback(), ip.is_ipv6()))
}

fn default_route_address() -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/net/route").ok()?;
    let interface = routes.lines().find_map(|route| {
        route.split_once("\t00000000\t").map(|(name, _)| name).filter(|name| !name.contains('\t'))
    })?;
    let mut addresses =
        nix::ifaddrs::getifaddrs().ok()?.filter(|address| address.interface_name == interface);
    addresses.find_map(|address| Some(address.address?.as_sockaddr_in()?.ip().into()))
}
