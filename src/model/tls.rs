//! Certificates as the planner knows them: by thumbprint, with no key and no date.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Thumbprint;
use crate::problem::Problem;
use crate::spec::Spec;

/// The CAs of each of the three secrets. They stay apart, so that a CA for clients never vouches for a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Trust {
    /// The CAs with which members verify each other.
    pub peer: Arc<BTreeSet<Thumbprint>>,
    /// The CAs with which members verify clients.
    pub server: Arc<BTreeSet<Thumbprint>>,
    /// The CAs with which clients verify members.
    pub operator: Arc<BTreeSet<Thumbprint>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(Default))]
pub struct Credentials {
    pub leaves: Thumbprint,
    /// For each CA bundle, the known CAs that issued the leaf which that bundle verifies.
    pub issuers: Trust,
    pub trust: Trust,
}

/// A leaf certificate, reduced to what etcd's settings may ask of it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Leaf {
    pub thumbprint: Thumbprint,
    pub common_name: String,
    /// Addresses, and DNS names in lower case.
    pub hosts: Vec<String>,
    pub is_rsa: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Leaves {
    pub peer: Leaf,
    pub server: Leaf,
    pub client: Leaf,
}

/// A trial of newly installed certificates, during which the former ones are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trial {
    pub former: Credentials,
    /// What new connections to and from the member have shown, once that is clear.
    pub outcome: Option<Result<(), String>>,
}

/// A set of certificates that has failed its trial, and is not due for another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rejected {
    pub leaves: Thumbprint,
    pub trust: Trust,
    pub why: String,
}

/// Certificates that a member's node is about to try, is trying, or has given up.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
    pub leaves: Thumbprint,
    /// The node asks for, or has, the turn to try them. Only one node tries at a time.
    pub claims_turn: bool,
    pub failure: Option<String>,
}

/// This node's certificates. It is empty in a cluster without TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocalTls {
    /// The copy that the member reads.
    pub installed: Option<Credentials>,
    /// The set in the secrets, if it has passed every check.
    pub offered: Option<Credentials>,
    /// The CAs whose certificates this node has.
    pub known: BTreeSet<Thumbprint>,
    /// An installed leaf, or a CA that vouches for it, has expired.
    pub expired: bool,
    /// The installed set fails a check, as when the node has a new address.
    pub is_unfit: bool,
    /// The files of the installed set have been changed or deleted.
    pub is_copy_damaged: bool,
    pub trial: Option<Trial>,
    pub rejected: Option<Rejected>,
    pub leaves: Option<Arc<Leaves>>,
    /// Specs whose revocation lists, which are files on this node, would shut its member out, and why.
    pub revoked_by: Vec<(Spec, Problem)>,
    /// The last few leaves that new secrets have replaced here.
    pub superseded: Vec<Thumbprint>,
    /// A fresh handshake on each of the member's ports has shown the installed leaf.
    pub served: bool,
    /// The member's etcd reads its leaves only as it starts, as every version does its CAs.
    pub reads_leaves_once: bool,
    /// The guidance that another warden has given, under the offered CA.
    pub heard: Option<PeerGuidance>,
    /// The peer URLs of nodes that have said, under the offered CA, that they have neither a member nor data.
    pub vacancies: Vec<String>,
    /// For messages: the secrets' CA files that differ from the installed ones.
    pub changed_files: String,
    /// For messages: where the files for clients are exported.
    pub client_dir: String,
}

/// What the cluster requires of every node's certificates at present.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Guidance {
    pub trust: Trust,
    /// The CAs whose leaves every member and every client accepts.
    pub issuers: Trust,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PeerGuidance {
    pub guidance: Guidance,
    pub has_quorum: bool,
}

/// A restart that is due, because the member's process may have read other certificates than are installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reload {
    /// It can wait for the disruption slot.
    InTurn,
    /// It cannot wait: what the member has read fails every handshake, so no quorum may ever give it a turn.
    ShutOut,
}

/// What a warden says of its node's certificates.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TlsReport {
    pub trust: Trust,
    /// The member's process was started after `trust` was installed.
    pub is_read: bool,
    /// The issuers of the installed leaves, once handshakes have shown them.
    pub serves: Option<Trust>,
    pub offered: Option<Trust>,
    pub expired: bool,
    /// The round of the rotation that the warden has seen. It will install nothing for an earlier one.
    pub round: Option<u32>,
    /// The installed leaves. Like the next two fields, it comes only from a node that has a member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaves: Option<Arc<Leaves>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<Thumbprint>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

/// A change of CA, as the cluster state records it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rotation {
    /// The CAs that every member and every client trusted already.
    pub from: Trust,
    /// Every CA that a leaf in use may be from, until the last stage.
    pub both: Trust,
    pub to: Trust,
    pub stage: Stage,
    /// The operator has confirmed this stage, which is a gate.
    pub confirmed: bool,
    /// Counts the times that the secrets changed again, and the rotation began anew.
    pub round: u32,
}

/// The stages of a change of CA, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    TrustBoth,
    ClientsTrust,
    NewLeaves,
    ClientsReissued,
    DropOld,
}

impl Leaf {
    /// Whether it names `host` by Go's rules: a wildcard is one whole label, and no common name counts.
    pub fn names(&self, host: &str) -> bool {
        let address = |text: &str| text.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
        if let Some(wanted) = address(host) {
            return self.hosts.iter().any(|own| address(own) == Some(wanted));
        }
        let host = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
        let parent = host.split_once('.').map(|(_, parent)| parent);
        let covers = |own: &str| own.strip_prefix("*.").is_some_and(|it| Some(it) == parent);
        self.hosts.iter().any(|own| *own == host || covers(own))
    }
}

impl Leaves {
    pub fn thumbprints(&self) -> [Thumbprint; 3] {
        [&self.peer, &self.server, &self.client].map(|leaf| leaf.thumbprint)
    }
}

impl Trust {
    pub fn new([peer, server, operator]: [BTreeSet<Thumbprint>; 3]) -> Self {
        Self { peer: peer.into(), server: server.into(), operator: operator.into() }
    }

    fn bundles(&self) -> [&BTreeSet<Thumbprint>; 3] {
        [&self.peer, &self.server, &self.operator]
    }

    pub fn cas(&self) -> impl Iterator<Item = &Thumbprint> {
        self.bundles().into_iter().flatten()
    }

    /// Whether each bundle has one of these issuers.
    pub fn accepts(&self, issuers: &Self) -> bool {
        self.bundles().into_iter().zip(issuers.bundles()).all(|(own, theirs)| !own.is_disjoint(theirs))
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.bundles().into_iter().zip(other.bundles()).all(|(own, theirs)| own.is_superset(theirs))
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::new([0, 1, 2].map(|bundle| self.bundles()[bundle] | other.bundles()[bundle]))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::new([0, 1, 2].map(|bundle| self.bundles()[bundle] & other.bundles()[bundle]))
    }
}

impl LocalTls {
    /// The most reliable of the peers' answers: first by quorum, then by accepting the offered secrets.
    /// A warden without quorum may be out of date, and one that has yet to hear of these secrets is.
    pub fn best_of(&self, answers: impl Iterator<Item = PeerGuidance>) -> Option<PeerGuidance> {
        let is_current = |answer: &PeerGuidance| {
            self.offered.as_ref().is_some_and(|own| answer.guidance.trust.accepts(&own.issuers))
        };
        answers.max_by_key(|answer| (answer.has_quorum, is_current(answer)))
    }

    pub fn knows(&self, trust: &Trust) -> bool {
        trust.cas().all(|ca| self.known.contains(ca))
    }
}

impl Rotation {
    pub fn guidance(&self) -> Guidance {
        let (trust, issuers) = match self.stage {
            Stage::TrustBoth | Stage::ClientsTrust => (&self.both, &self.from),
            Stage::NewLeaves | Stage::ClientsReissued => (&self.both, &self.to),
            Stage::DropOld => (&self.to, &self.to),
        };
        Guidance { trust: trust.clone(), issuers: issuers.clone() }
    }
}

impl Stage {
    /// Whether the stage waits for the operator's confirmation.
    pub fn is_gate(self) -> bool {
        matches!(self, Self::ClientsTrust | Self::ClientsReissued)
    }
}
