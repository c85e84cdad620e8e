//! The three identities of a node: what each is for, and what its files are called.

use std::fmt;

use crate::spec::SecretNames;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Peer,
    Server,
    Operator,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Usage {
    Server,
    Client,
}

/// What goes into a role's certificate when it is issued here.
pub(super) struct Profile {
    pub common_name: &'static str,
    pub usages: &'static [Usage],
    pub names_hosts: bool,
}

/// The keys of a secret that hold the certificate, the private key and the CA bundle.
pub(super) type Layout = [&'static str; 3];

const CERT_MANAGER: Layout = ["tls.crt", "tls.key", "ca.crt"];

impl Role {
    pub const ALL: [Self; 3] = [Self::Peer, Self::Server, Self::Operator];

    pub fn profile(self) -> Profile {
        use Usage::{Client, Server};
        let (common_name, usages, names_hosts): (_, &[_], _) = match self {
            Self::Peer => ("etcd-peer", &[Server, Client], true),
            // etcd's JSON gateway dials its own gRPC port with the server certificate.
            Self::Server => ("etcd-server", &[Server, Client], true),
            Self::Operator => ("etcd-warden", &[Client], false),
        };
        Profile { common_name, usages, names_hosts }
    }

    /// etcd-operator's layout, in which files are written.
    pub fn layout(self) -> Layout {
        match self {
            Self::Peer => ["peer.crt", "peer.key", "peer-ca.crt"],
            Self::Server => ["server.crt", "server.key", "server-ca.crt"],
            Self::Operator => ["etcd-client.crt", "etcd-client.key", "etcd-client-ca.crt"],
        }
    }

    /// Every layout that is read, the preferred one first.
    pub fn accepted_layouts(self) -> [Layout; 3] {
        let before_0_4 = match self {
            Self::Peer => ["peer-crt.pem", "peer-key.pem", "peer-ca-crt.pem"],
            Self::Server => ["client-crt.pem", "client-key.pem", "client-ca-crt.pem"],
            Self::Operator => ["etcd-crt.pem", "etcd-key.pem", "etcd-ca-crt.pem"],
        };
        [self.layout(), before_0_4, CERT_MANAGER]
    }

    pub fn secret(self, names: &SecretNames) -> &str {
        match self {
            Self::Peer => &names.peer,
            Self::Server => &names.server,
            Self::Operator => &names.operator,
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Server => "serverAuth",
            Self::Client => "clientAuth",
        })
    }
}
