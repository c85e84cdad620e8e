//! How the members' two ports are secured, where that differs from what `TLS` implies.

use serde::{Deserialize, Serialize};

use super::{Result, Spec, SpecError, is_default};

/// The security of each port. Both default to `mutualTLS` with `TLS`, and to `http` without.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Transport {
    /// Between members: `http`, `autoTLS`, `serverTLS` or `mutualTLS`.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub peers: Option<Security>,
    /// From clients: `http`, `autoTLS`, `serverTLS` or `mutualTLS`.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub clients: Option<Security>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(into = "String", try_from = "String")]
pub enum Security {
    #[strum(serialize = "http")]
    Http,
    /// etcd signs its own certificate, and nobody verifies it.
    #[strum(serialize = "autoTLS")]
    AutoTls,
    /// The member shows a certificate, and asks for none.
    #[strum(serialize = "serverTLS")]
    ServerTls,
    #[strum(serialize = "mutualTLS")]
    MutualTls,
}

impl From<Security> for String {
    fn from(security: Security) -> Self {
        security.to_string()
    }
}

impl TryFrom<String> for Security {
    type Error = strum::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl Security {
    pub fn takes_secrets(self) -> bool {
        matches!(self, Self::ServerTls | Self::MutualTls)
    }

    fn weakness(self) -> Option<&'static str> {
        match self {
            Self::Http => Some("is plain HTTP"),
            Self::AutoTls => Some("has certificates that nobody verifies"),
            Self::ServerTls => Some("asks for no certificate"),
            Self::MutualTls => None,
        }
    }
}

impl Spec {
    /// The security of the peer port and of the client port.
    pub fn security(&self) -> [Security; 2] {
        let default = if self.tls.is_some() { Security::MutualTls } else { Security::Http };
        [self.transport.peers, self.transport.clients].map(|given| given.unwrap_or(default))
    }

    fn security_by_field(&self) -> impl Iterator<Item = (&'static str, Security)> {
        ["transport.peers", "transport.clients"].into_iter().zip(self.security())
    }

    pub(super) fn check_transport(&self) -> Result<()> {
        match self.security_by_field().find(|(_, security)| security.takes_secrets()) {
            Some((field, security)) if self.tls.is_none() => {
                let cause = format!("{security} takes certificates, and the spec names none");
                Err(SpecError::new(cause, "add TLS.static or TLS.caSecret").at(field))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn transport_warnings(&self) -> Vec<String> {
        const RISK: &str = "anyone who can reach them can read and write every key";
        if self.tls.is_none() && self.security() == [Security::Http; 2] {
            return vec![format!("TLS: not set, so members serve plain HTTP, and {RISK}")];
        }
        let warning = |(field, security): (_, Security)| {
            Some(format!("{field}: that port of the members {}, so {RISK}", security.weakness()?))
        };
        self.security_by_field().filter_map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Security::{AutoTls, Http, MutualTls};
    use crate::spec::read_bytes;

    #[test]
    fn a_port_follows_tls_unless_it_is_named_and_cannot_take_secrets_that_are_not() {
        let read = |fields: &str| {
            let reading = read_bytes(format!("{{size: 3, {fields}}}").as_bytes(), "spec");
            reading.map(|it| (it.cluster.spec.security(), it.warnings.len())).map_err(|it| it.to_string())
        };
        assert_eq!(read("TLS: {caSecret: ca}"), Ok(([MutualTls; 2], 0)));
        assert_eq!(read("TLS: {caSecret: ca}, transport: {clients: http}"), Ok(([MutualTls, Http], 1)));
        assert_eq!(read("transport: {peers: autoTLS}"), Ok(([AutoTls, Http], 2)));
        let refusal = read("transport: {clients: serverTLS}").unwrap_err();
        assert!(refusal.contains("transport.clients") && refusal.contains("add TLS.static"), "{refusal}");
        assert!(read("transport: {peers: https}").unwrap_err().contains("mutualTLS"));
    }
}
