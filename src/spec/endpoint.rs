//! Validation of the boot member's client URL.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::error::{SpecError, malformed};
use super::names::is_subdomain;

/// Accepts `http(s)://host:port` and nothing more. A URL parser would also take a default port, a
/// path, credentials and `10.1` for an address, each of which is a mistake here.
pub(super) fn check(endpoint: &str) -> Result<(), SpecError> {
    let authority = endpoint.strip_prefix("https://").or_else(|| endpoint.strip_prefix("http://"));
    if authority.and_then(|it| it.rsplit_once(':')).is_some_and(|(host, port)| is_host(host) && is_port(port))
    {
        return Ok(());
    }
    let fix =
        "write the boot member's client URL, such as https://192.0.2.1:12379 or http://[2001:db8::1]:12379";
    Err(malformed(endpoint, "of the form http(s)://HOST:PORT", fix))
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        address.parse::<Ipv6Addr>().is_ok()
    } else if host.chars().all(|c| c.is_ascii_digit() || c == '.') {
        host.parse::<Ipv4Addr>().is_ok()
    } else {
        is_subdomain(&host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase())
    }
}

fn is_port(port: &str) -> bool {
    !port.starts_with('+') && port.parse::<u16>().is_ok_and(|port| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_and_names_are_accepted() {
        for text in ["http://192.0.2.1:80", "https://[2001:db8::1]:2379", "https://Boot.example.com.:2379"] {
            assert_eq!(check(text), Ok(()));
        }
    }

    #[test]
    fn anything_but_scheme_host_and_port_is_refused() {
        let texts = "boot:2379 unix://boot:2379 http://boot http://:2379 http://boot:0 http://boot:70000
            http://::1:2379 http://10.1:2379 http://u:p@boot:2379 http://boot:2379/v3 http://a:1,http://b:1";
        for text in texts.split_whitespace() {
            assert!(check(text).is_err(), "{text}");
        }
    }
}
