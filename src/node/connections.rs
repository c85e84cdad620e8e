//! How a warden reaches the cluster, which changes with its certificates.

use std::sync::Arc;

use super::certificates::Certificates;
use crate::etcd::{Dialer, Pool};
use crate::pki::{PeerKey, TlsSet};
use crate::problem::Problem;
use crate::store::Signer;
use crate::store::signature::Checksum;

/// The connections to etcd's client and peer ports, and the signer of the records.
pub struct Connections {
    pub pool: Pool,
    pub peer_dialer: Dialer,
    pub signer: Arc<dyn Signer>,
}

impl Connections {
    /// Connections that dial with `set`. With no set, `lack` is the error of each dial that needs TLS.
    pub fn new(set: Option<&TlsSet>, lack: &Problem) -> Self {
        let lacking = || Dialer::new(Err(lack.clone()));
        Self {
            pool: Pool::new(set.map_or_else(lacking, |set| set.operator.dialer())),
            peer_dialer: set.map_or_else(lacking, |set| set.peer.dialer()),
            signer: signer(set, None),
        }
    }

    pub fn with(certificates: &Certificates) -> Self {
        let lack =
            certificates.problem.as_deref().unwrap_or("it takes TLS, and the spec names no TLS secrets");
        Self {
            signer: signer(certificates.in_use(), certificates.offered()),
            ..Self::new(certificates.in_use(), &Problem::without_fix(lack))
        }
    }

    /// Updates the signer alone, after a change of the secrets that leaves the connections as they are.
    pub fn refresh_signer(&mut self, certificates: &Certificates) {
        self.signer = signer(certificates.in_use(), certificates.offered());
    }
}

fn signer(set: Option<&TlsSet>, offered: Option<&TlsSet>) -> Arc<dyn Signer> {
    match set {
        Some(set) => Arc::new(PeerKey::new(set, offered)),
        None => Arc::new(Checksum),
    }
}
