//! How a warden reaches the cluster, which changes with its certificates.

use std::sync::Arc;

use super::certificates::Certificates;
use crate::etcd::{Dialer, Pool};
use crate::model::{Mode, Posture};
use crate::pki::{Identity, PeerKey, TlsSet};
use crate::problem::Problem;
use crate::store::Signer;
use crate::store::signature::{Checksum, Either};

/// The connections to etcd's client and peer ports, and the signer of the records.
pub struct Connections {
    pub pool: Pool,
    pub peer_dialer: Dialer,
    pub signer: Arc<dyn Signer>,
}

impl Connections {
    /// Connections that dial with `set`. With no set, `lack` is the error of each dial that needs one.
    pub fn new(set: Option<&TlsSet>, posture: Posture, lack: &Problem) -> Self {
        let Posture { members, oldest, .. } = posture;
        let dialer = |identity: Option<&Identity>, modes: [Mode; 2]| match identity {
            _ if modes.into_iter().any(Mode::is_auto) => Identity::unverifying_dialer(identity),
            Some(identity) => identity.dialer(),
            None => Dialer::new(Err(lack.clone())),
        };
        Self {
            pool: Pool::new(dialer(set.map(|set| &set.operator), [members.clients, oldest.clients])),
            peer_dialer: dialer(set.map(|set| &set.peer), [members.peers, oldest.peers]),
            signer: signer(set, None, posture),
        }
    }

    pub fn with(certificates: &Certificates) -> Self {
        let lack =
            certificates.problem.as_deref().unwrap_or("it takes TLS, and the spec names no TLS secrets");
        Self {
            signer: signer(certificates.in_use(), certificates.offered(), certificates.posture),
            ..Self::new(certificates.in_use(), certificates.posture, &Problem::without_fix(lack))
        }
    }

    /// Replaces the connections after a change of the certificates, and keeps the password that etcd accepted.
    pub fn renew(&mut self, certificates: &Certificates) {
        let old = std::mem::replace(self, Self::with(certificates));
        self.pool.dialer.login = old.pool.dialer.login;
    }

    /// Updates the signer alone, after a change of the secrets that leaves the connections as they are.
    pub fn refresh_signer(&mut self, certificates: &Certificates) {
        self.signer = signer(certificates.in_use(), certificates.offered(), certificates.posture);
    }
}

fn signer(set: Option<&TlsSet>, offered: Option<&TlsSet>, posture: Posture) -> Arc<dyn Signer> {
    match (set.map(|set| PeerKey::new(set, offered)), posture.wardens) {
        (None, _) => Arc::new(Checksum),
        (Some(key), Mode::MutualTls) => Arc::new(key),
        (Some(key), Mode::Http) => Arc::new(Either { signs: Checksum, accepts: key }),
        (Some(key), _) => Arc::new(Either { signs: key, accepts: Checksum }),
    }
}
