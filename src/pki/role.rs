//! The three identities of a node: what each is for, and what its files are called.

use crate::spec::SecretNames;

/// What an identity is for: traffic between members, the client port, or the warden as a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Peer,
    Server,
    Operator,
}

/// An extended key usage: the end of a connection at which a certificate may be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, strum::Display)]
pub(super) enum Usage {
    #[serde(rename = "serverAuth")]
    #[strum(to_string = "serverAuth")]
    Server,
    #[serde(rename = "clientAuth")]
    #[strum(to_string = "clientAuth")]
    Client,
}

/// The keys of a secret that hold the certificate, the private key and the CA bundle.
pub(super) type Layout = [&'static str; 3];

pub(super) const CERT_MANAGER: Layout = ["tls.crt", "tls.key", "ca.crt"];

impl Role {
    pub const ALL: [Self; 3] = [Self::Peer, Self::Server, Self::Operator];

    /// etcd-operator's layout, in which files are written.
    pub fn layout(self) -> Layout {
        match self {
            Self::Peer => ["peer.crt", "peer.key", "peer-ca.crt"],
            Self::Server => ["server.crt", "server.key", "server-ca.crt"],
            Self::Operator => ["etcd-client.crt", "etcd-client.key", "etcd-client-ca.crt"],
        }
    }

    /// Every layout that is read, the preferred one first.
    pub fn accepted_layouts(self) -> [Layout; 4] {
        let before_0_4 = match self {
            Self::Peer => ["peer-crt.pem", "peer-key.pem", "peer-ca-crt.pem"],
            Self::Server => ["client-crt.pem", "client-key.pem", "client-ca-crt.pem"],
            Self::Operator => ["etcd-crt.pem", "etcd-key.pem", "etcd-ca-crt.pem"],
        };
        let kubeadm = match self {
            Self::Peer => ["peer.crt", "peer.key", "ca.crt"],
            Self::Server => ["server.crt", "server.key", "ca.crt"],
            Self::Operator => ["healthcheck-client.crt", "healthcheck-client.key", "ca.crt"],
        };
        [self.layout(), before_0_4, CERT_MANAGER, kubeadm]
    }

    pub fn secret(self, names: &SecretNames) -> &str {
        match self {
            Self::Peer => &names.peer,
            Self::Server => &names.server,
            Self::Operator => &names.operator,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pki::Authority;

    #[test]
    fn the_manual_lists_every_layout() {
        let manual = [include_str!("../../pki/README.md"), include_str!("../../docs/reference.md")].concat();
        let of_roles = Role::ALL.into_iter().flat_map(Role::accepted_layouts).map(|it| it.join("` `"));
        for layout in of_roles.chain(Authority::LAYOUTS.map(|it| it.join("` `"))) {
            assert!(manual.contains(&layout), "{layout}");
        }
    }
}
