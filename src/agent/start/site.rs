//! A node's site from its flags, refused if the member could not listen on it or the wardens not reach it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, ensure};

use super::{Flags, address};
use crate::model::{Addresses, Endpoint, Listeners, Mode, Modes, Site, covers, overlap};
use crate::problem::BadInput;

/// `last` is where this node's member has been listening, which stands in for DNS.
pub fn from_flags(flags: &Flags, last: Option<&Site>) -> Result<Site> {
    let (host, ip) = address::resolve(flags.address.as_deref(), last)?;
    let (client, peer) = (flags.client_port.unwrap_or(2379), flags.peer_port.unwrap_or(2380));
    let ports = [client, peer, flags.metrics_port(), flags.warden_port()];
    let rule = "the client, peer, metrics and warden ports must differ, and none may be 0";
    ensure!(ports.into_iter().chain([0]).collect::<BTreeSet<_>>().len() == 5, BadInput(rule.into()));
    let mut addresses = flags.addresses();
    if addresses.listen_peer.is_empty() {
        addresses.listen_peer = where_peers_dial(&addresses.advertise_peer, last)?;
    }
    let site = Site::new(host, ip, ports).with_addresses(addresses);
    check(&site)?;
    Ok(site)
}

fn where_peers_dial(advertised: &[Endpoint], last: Option<&Site>) -> Result<Vec<Endpoint>> {
    let last = last.and_then(|last| last.addresses.as_deref());
    let last = last.filter(|it| it.advertise_peer == advertised && it.listen_peer.len() == advertised.len());
    let resolve = |(index, endpoint): (usize, &Endpoint)| {
        let known = last.and_then(|last| last.listen_peer[index].address()).map(|it| it.ip());
        let found = endpoint.address().map(|it| it.ip()).or_else(|| address::of_name(&endpoint.host, known));
        let ip = found.ok_or_else(|| {
            let message = format!("--advertise-peer {endpoint} resolves to no address of this host");
            BadInput::new(message, "correct it, or say where to listen with --listen-peer")
        })?;
        Ok(Endpoint { host: ip.to_string(), ..endpoint.clone() })
    };
    advertised.iter().enumerate().map(resolve).collect()
}

/// Checks what etcd would exit on, and what would hide the member from the wardens.
pub fn check(site: &Site) -> Result<(), BadInput> {
    let Some(given) = &site.addresses else { return Ok(()) };
    check_forms(given)?;
    // With TLS, since there the listeners with a scheme of their own are told from the rest.
    let Listeners { peers, clients, metrics } = site.secured(true, Modes::both(Mode::MutualTls)).listeners();
    let own_client = SocketAddr::new(site.ip, site.client_port);
    if !clients.iter().any(|it| it.tls && covers(it.address, own_client)) {
        let message = format!("--listen-client leaves out {own_client}, where the wardens dial the member");
        return Err(BadInput::new(message, "add it, or change --address or --client-port"));
    }
    let own_peer = SocketAddr::new(site.ip, site.peer_port);
    if given.advertise_peer.is_empty() && !peers.iter().any(|it| it.tls && covers(it.address, own_peer)) {
        let message = format!("--listen-peer leaves out {own_peer}, where the other members dial");
        return Err(BadInput::new(message, "add it, or say where they are to dial with --advertise-peer"));
    }
    let first_peer = given.advertise_peer.first();
    if first_peer.is_some_and(|it| it.tls.is_some()) || peers.iter().all(|it| !it.tls) {
        let message = "http:// would keep the port that the other members dial plain, even under TLS";
        return Err(BadInput::new(
            message,
            "leave it out of --advertise-peer and --listen-peer, since the spec decides",
        ));
    }
    let clients: BTreeSet<_> = clients.iter().map(|it| it.address).collect();
    let others = peers.iter().chain(&metrics).map(|it| it.address);
    let all: Vec<_> = others.chain(clients).chain([(site.ip, site.warden_port).into()]).collect();
    for (index, one) in all.iter().enumerate() {
        if let Some(other) = all[..index].iter().find(|other| overlap(*one, **other)) {
            let message = format!("nothing can listen on both {other} and {one}");
            return Err(BadInput::new(
                message,
                "drop one or change its port; 0.0.0.0 and [::] each take every address",
            ));
        }
    }
    Ok(())
}

fn check_forms(given: &Addresses) -> Result<(), BadInput> {
    let lists = [
        ("advertise-peer", &given.advertise_peer),
        ("advertise-client", &given.advertise_client),
        ("listen-peer", &given.listen_peer),
        ("listen-client", &given.listen_client),
        ("listen-metrics", &given.listen_metrics),
    ];
    for (flag, endpoint) in lists.into_iter().flat_map(|(flag, list)| list.iter().map(move |it| (flag, it))) {
        let (cause, fix) = match flag {
            _ if flag.starts_with("listen") && endpoint.address().is_none() => {
                ("is a name", "give an IP address, or 0.0.0.0 for all")
            }
            "advertise-peer" if endpoint.is_wildcard() => {
                ("is nothing that others can dial", "give this node's own")
            }
            _ if flag != "listen-metrics" && endpoint.tls == Some(true) => {
                ("has a scheme, which the spec decides", "leave https:// out")
            }
            _ => continue,
        };
        return Err(BadInput::new(format!("--{flag} {endpoint} {cause}"), fix));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        flags: Flags,
    }

    fn site(flags: &str, last: Option<&Site>) -> Result<Site> {
        from_flags(&Run::try_parse_from(format!("run --address 127.0.0.2 {flags}").split(' '))?.flags, last)
    }

    #[test]
    fn addresses_on_which_the_member_would_exit_or_hide_are_refused() {
        for (flags, cause) in [
            ("--listen-client 127.0.0.1:2379", "leaves out 127.0.0.2:2379"),
            ("--listen-client http://127.0.0.2:2379", "leaves out 127.0.0.2:2379"),
            ("--listen-peer 127.0.0.3:2380", "leaves out 127.0.0.2:2380"),
            ("--listen-client 0.0.0.0:2379,[::]:2379", "both 0.0.0.0:2379 and [::]:2379"),
            ("--listen-metrics 0.0.0.0:2390", "and 127.0.0.2:2390"),
            ("--listen-metrics https://0.0.0.0:2381", "both 127.0.0.2:2381 and"),
            ("--listen-client localhost:2379", "is a name"),
            ("--listen-client https://0.0.0.0:2379", "leave https:// out"),
            ("--advertise-peer http://127.0.0.3:2380", "plain, even under TLS"),
            ("--advertise-peer 127.0.0.3:2380 --listen-peer http://0.0.0.0:2380", "plain, even under TLS"),
            ("--advertise-peer 0.0.0.0:2380", "nothing that others can dial"),
        ] {
            let error = site(flags, None).expect_err(flags).to_string();
            assert!(error.contains(cause), "{flags}: {error}");
        }
    }

    #[test]
    fn a_peer_name_that_has_resolved_once_needs_no_dns() -> Result<()> {
        let mut last = site("--advertise-peer 127.0.0.3:7001", None)?;
        let mut addresses = Addresses::clone(last.addresses.as_ref().unwrap());
        addresses.advertise_peer = vec![Endpoint::at("peer.invalid", 7001)];
        last = last.with_addresses(addresses);
        let now = site("--advertise-peer peer.invalid:7001", Some(&last))?;
        assert_eq!(now.listeners().peers[0].url(), "http://127.0.0.3:7001");
        assert_eq!(now.peer_urls(), ["http://peer.invalid:7001"]);
        Ok(())
    }
}
