//! How the ports are secured at present, which during a move to mutual TLS is not yet what the spec says.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Site, World};
use crate::spec::{Security, Spec};

/// How one port is run: with a [`Security`] of the spec, or half-way between two.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumString,
)]
#[serde(into = "&str", try_from = "String")]
#[strum(serialize_all = "camelCase")]
pub enum Mode {
    Http,
    /// The client port and the warden port take both. The peer port cannot, so it listens plain and dials both.
    HttpOrTls,
    AutoTls,
    /// Auto-TLS, with the peer certificate in the place of the self-signed one. Such a member verifies nobody
    /// and passes verification, so it gets along with both kinds.
    IssuedAutoTls,
    ServerTls,
    MutualTls,
}

/// The modes of a member's two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Modes {
    pub peers: Mode,
    pub clients: Mode,
}

/// A move to mutual TLS, as the cluster state records it from the edit of the spec until its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TransportChange {
    pub from: Modes,
    /// What members are to run now. Each runs this or the stage before, and any two of those get along.
    pub stage: Modes,
    /// The mode of the warden port. Unless it is `Http`, wardens also sign with their keys, and unless it is
    /// `MutualTls` they also believe a checksum.
    pub wardens: Mode,
    /// The operator has confirmed the gate that ends this stage.
    pub confirmed: bool,
}

/// What only the operator can know about the clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ClientGate {
    /// No client trusts only a member's self-signed certificate.
    ClientsKnowCa,
    /// Every client connects with TLS and a certificate of its own.
    ClientsMoved,
}

/// How a node listens, dials and signs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Posture {
    pub wardens: Mode,
    /// The modes of a new member.
    pub members: Modes,
    /// The modes that an older member may still have.
    pub oldest: Modes,
}

impl Mode {
    /// The mode of every port where only `TLS` decides.
    pub fn implied(has_tls: bool) -> Self {
        if has_tls { Self::MutualTls } else { Self::Http }
    }

    pub fn is_auto(self) -> bool {
        matches!(self, Self::AutoTls | Self::IssuedAutoTls)
    }

    fn reads_secrets(self) -> bool {
        !matches!(self, Self::Http | Self::AutoTls)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http => "plain HTTP",
            Self::HttpOrTls => "plain HTTP and TLS",
            Self::AutoTls => "auto-TLS",
            Self::IssuedAutoTls => "auto-TLS with the CA's certificates",
            Self::ServerTls => "TLS without client certificates",
            Self::MutualTls => "mutual TLS",
        })
    }
}

impl TryFrom<String> for Mode {
    type Error = strum::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Security> for Mode {
    fn from(security: Security) -> Self {
        match security {
            Security::Http => Self::Http,
            Security::AutoTls => Self::AutoTls,
            Security::ServerTls => Self::ServerTls,
            Security::MutualTls => Self::MutualTls,
        }
    }
}

impl Modes {
    pub fn both(mode: Mode) -> Self {
        Self { peers: mode, clients: mode }
    }

    pub fn of(spec: &Spec) -> Self {
        spec.security().into()
    }

    pub fn reads_secrets(self) -> bool {
        self.peers.reads_secrets() || self.clients.reads_secrets()
    }

    pub fn peers_listen_with_tls(self) -> bool {
        !matches!(self.peers, Mode::Http | Mode::HttpOrTls)
    }

    pub fn clients_listen_with_tls(self) -> bool {
        self.clients != Mode::Http
    }

    /// Whether the peer port, and whether the client port, shows a certificate from the secrets.
    pub fn show_leaves(self) -> [bool; 2] {
        [self.peers.reads_secrets() && self.peers_listen_with_tls(), self.clients.reads_secrets()]
    }
}

impl fmt::Display for Modes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { peers, clients } = self;
        if peers == clients { peers.fmt(f) } else { write!(f, "{peers} for peers, {clients} for clients") }
    }
}

impl From<[Security; 2]> for Modes {
    fn from([peers, clients]: [Security; 2]) -> Self {
        Self { peers: peers.into(), clients: clients.into() }
    }
}

impl TransportChange {
    /// A change that has not left what `spec` says yet.
    pub fn from_spec(spec: &Spec) -> Self {
        let (from, wardens) = (Modes::of(spec), Mode::implied(spec.tls.is_some()));
        Self { from, stage: from, wardens, confirmed: false }
    }

    /// Whether anything depends on the certificates yet.
    pub fn has_begun(&self) -> bool {
        self.wardens != Mode::Http
    }
}

impl Posture {
    pub fn of(spec: &Spec, change: Option<TransportChange>) -> Self {
        let change = change.unwrap_or_else(|| TransportChange::from_spec(spec));
        Self { wardens: change.wardens, members: change.stage, oldest: change.from }
    }

    /// The posture of a cluster in which every member is like the one at `site`.
    pub fn like(site: &Site) -> Self {
        Self { wardens: Mode::implied(site.tls), members: site.modes(), oldest: site.modes() }
    }

    pub fn implied(has_tls: bool) -> Self {
        let mode = Mode::implied(has_tls);
        Self { wardens: mode, members: Modes::both(mode), oldest: Modes::both(mode) }
    }

    /// `site` in this posture. A member that is `running` keeps its modes: they change only in its turn, since
    /// members that all came back from a power cut with a new scheme could not find each other.
    pub fn site(self, site: &Site, running: Option<&Site>) -> Site {
        site.secured(self.wardens != Mode::Http, running.map_or(self.members, Site::modes))
    }
}

impl Default for Posture {
    fn default() -> Self {
        Self::implied(true)
    }
}

impl World {
    /// The move to mutual TLS that this node goes by. It follows none that it has not saved.
    pub fn transport_change(&self) -> Option<TransportChange> {
        match &self.node_state.cluster {
            Some(known) => known.transport,
            None => self.cluster_view.any()?.state()?.transport,
        }
    }

    /// `None` for a node that has seen no spec.
    pub fn posture(&self) -> Option<Posture> {
        let saved = self.node_state.cluster.as_ref().map(|known| &*known.desired.spec);
        Some(Posture::of(saved.or(self.spec())?, self.transport_change()))
    }

    /// Whether this node uses certificates, or is to have them ready.
    pub fn needs_certificates(&self) -> bool {
        self.node.site.tls || self.spec().is_some_and(|spec| spec.tls.is_some())
    }
}
