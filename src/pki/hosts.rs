//! The hosts that a certificate names, in normalised form.

use std::collections::BTreeSet;

use rustls::pki_types::ServerName;

use super::PkiError;

/// Addresses and DNS names, each in one spelling, so that another spelling is not taken for a new host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Hosts(BTreeSet<String>);

impl Hosts {
    /// Parses and normalises the hosts. An empty item, as a trailing comma makes, is skipped.
    pub fn parse(hosts: &[impl AsRef<str>]) -> Result<Self, PkiError> {
        let given = hosts.iter().map(|host| host.as_ref().trim()).filter(|host| !host.is_empty());
        given.map(normalise).collect::<Result<_, _>>().map(Self)
    }

    /// Adds a certificate's names, but for those that no handshake could match.
    pub fn extend<'a>(&mut self, hosts: impl IntoIterator<Item = &'a String>) {
        self.0.extend(hosts.into_iter().filter_map(|host| normalise(host).ok()));
    }

    pub fn remove(&mut self, host: &str) -> bool {
        self.0.remove(host)
    }

    pub fn iter(&self) -> impl Iterator<Item = &String> {
        self.0.iter()
    }
}

pub(super) fn parse_host(host: &str) -> Result<ServerName<'_>, PkiError> {
    ServerName::try_from(host).map_err(|_| {
        let fix = "give a host such as 192.0.2.11 or master-1.example.com, with no scheme or port";
        PkiError::new(format!("{host:?}"), "is neither an IP address nor a DNS name", fix)
    })
}

fn normalise(host: &str) -> Result<String, PkiError> {
    let spell = |name: ServerName| name.to_str().trim_end_matches('.').to_ascii_lowercase();
    if let Some(Ok(domain @ ServerName::DnsName(_))) = host.strip_prefix("*.").map(parse_host) {
        return Ok(format!("*.{}", spell(domain)));
    }
    parse_host(host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host)).map(spell)
}
