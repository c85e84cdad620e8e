//! The hosts and the validity that certificates are issued with.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use rustls::pki_types::ServerName;

use super::profile::Profiles;
use super::{PkiError, Result};
use crate::spec::Span;

/// What the certificates that are issued together have in common.
pub(super) struct Terms {
    /// Addresses and DNS names, normalised so that another spelling is not taken for a new host.
    pub hosts: BTreeSet<String>,
    pub now: Timestamp,
    pub validity: Duration,
}

impl Terms {
    pub fn new(hosts: &[impl AsRef<str>], now: Timestamp, validity: Option<Duration>) -> Result<Self> {
        let profiles = Profiles::get()?;
        let mut hosts = parse_hosts(hosts)?;
        hosts.extend(usable_hosts(&profiles.loopback));
        Ok(Self { hosts, now, validity: check_validity(validity.unwrap_or(profiles.validity))? })
    }
}

pub(super) fn check_validity(validity: Duration) -> Result<Duration> {
    if (Duration::from_secs(1)..=Duration::from_hours(100 * 366 * 24)).contains(&validity) {
        return Ok(validity);
    }
    let subject = format!("a validity of {}", Span(validity));
    Err(PkiError::new(subject, "is out of range", "choose from 1s to 100 years"))
}

/// Parses and normalises the hosts. An empty item, as a trailing comma makes, is skipped.
pub(super) fn parse_hosts(hosts: &[impl AsRef<str>]) -> Result<BTreeSet<String>> {
    hosts.iter().map(|host| host.as_ref().trim()).filter(|host| !host.is_empty()).map(normalise).collect()
}

/// A certificate's names, normalised, but for those that no handshake could match.
pub(super) fn usable_hosts<'a>(names: impl IntoIterator<Item = &'a String>) -> BTreeSet<String> {
    names.into_iter().filter_map(|host| normalise(host).ok()).collect()
}

pub(super) fn parse_host(host: &str) -> Result<ServerName<'_>> {
    ServerName::try_from(host).map_err(|_| {
        let fix = "give a host such as 192.0.2.11 or master-1.example.com, with no scheme or port";
        PkiError::new(format!("{host:?}"), "is neither an IP address nor a DNS name", fix)
    })
}

fn normalise(host: &str) -> Result<String> {
    let spell = |name: ServerName| name.to_str().trim_end_matches('.').to_ascii_lowercase();
    if let Some(Ok(domain @ ServerName::DnsName(_))) = host.strip_prefix("*.").map(parse_host) {
        return Ok(format!("*.{}", spell(domain)));
    }
    parse_host(host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)).map(spell)
}
