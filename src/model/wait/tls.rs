//! Why new certificates are not in force yet.

use crate::model::{ClientGate, Stage};

/// A reason to wait that concerns certificates. As with `Wait`, the variant's name is public surface.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr, strum::EnumDiscriminants)]
#[strum_discriminants(name(TlsReason), derive(strum::IntoStaticStr))]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum TlsWait {
    #[error("waiting for a fresh handshake to show the new certificates on {}", .nodes.join(", "))]
    LeavesNotServed { nodes: Vec<String>, lack: Vec<String> },
    #[error("{node} went back to its former certificates, because {why}")]
    CertificatesPutBack { node: String, why: String },
    #[error(
        "the secrets on {} hold another CA than the cluster runs on{}, which is not used until they are on {} too",
        .have.join(", "), in_brackets(.files), .lack.join(", ")
    )]
    NewCaPending { files: String, have: Vec<String>, lack: Vec<String> },
    #[error("changing the CA, at the stage {stage} ({})", .behind.join("; "))]
    RotatingCa { stage: Stage, behind: Vec<String>, absent: Option<String> },
    #[error("the members trust the new CA, and keep their old certificates until every client trusts it too")]
    ClientsTrust { client_dir: String },
    #[error("the members serve certificates from the new CA, and trust the old one until no client needs it")]
    ClientsReissued { client_dir: String },
    #[error("the cluster trusts a CA whose certificate this node lacks")]
    CaMissing,
    #[error("the cluster does not trust the CA of this node's secrets")]
    CaNotTrusted,
    #[error("the move to TLS begins with usable secrets from one CA on {}", .nodes.join(", "))]
    SecretsAwaited { nodes: Vec<String> },
    #[error("moving to TLS: {stage} ({})", .behind.join("; "))]
    MovingToTls { stage: String, behind: Vec<String>, unowned: Option<String> },
    #[error(
        "the members keep their self-signed certificates until every client that verifies them trusts the CA too"
    )]
    ClientsKnowCa { client_dir: String },
    #[error("the members serve mutual TLS, and admit clients without a certificate until all have one")]
    ClientsMoved { client_dir: String },
}

fn in_brackets(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(" (in {text})") }
}

impl TlsWait {
    /// The gate at which it waits for the operator's confirmation, if it does.
    pub fn gate(&self) -> Option<String> {
        Some(match self {
            Self::ClientsTrust { .. } => Stage::ClientsTrust.to_string(),
            Self::ClientsReissued { .. } => Stage::ClientsReissued.to_string(),
            Self::ClientsKnowCa { .. } => ClientGate::ClientsKnowCa.to_string(),
            Self::ClientsMoved { .. } => ClientGate::ClientsMoved.to_string(),
            _ => return None,
        })
    }

    /// Whether some node has other secrets than it should.
    pub fn is_a_fault(&self) -> bool {
        matches!(self, Self::NewCaPending { .. } | Self::CaMissing | Self::CaNotTrusted)
    }

    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::LeavesNotServed { lack, .. } if lack.is_empty() => return None,
            Self::LeavesNotServed { lack, .. } => format!(
                "bring the new secrets to {}, where a certificate is still in use that another node has replaced",
                lack.join(", ")
            ),
            Self::CertificatesPutBack { .. } => {
                "correct the secrets, or put the old ones back; these are tried again now and then, or when that warden restarts".into()
            }
            Self::NewCaPending { .. } => {
                "to change the CA, give every member's node the new secrets and a running warden; otherwise put the old secrets back".into()
            }
            Self::RotatingCa { absent, .. } => {
                format!("if its node will not return as it was: etcd-warden member replace {}", absent.as_ref()?)
            }
            Self::ClientsTrust { client_dir } => format!(
                "restart each API server and other client with {client_dir}/etcd-client-ca.crt as its CA file, \
                 then run `etcd-warden pki rotate-ca --confirm clients-trust`"
            ),
            Self::ClientsReissued { client_dir } => format!(
                "restart each API server and other client with a certificate from the new CA, such as \
                 {client_dir}/etcd-client.crt, then run `etcd-warden pki rotate-ca --confirm clients-reissued`"
            ),
            Self::SecretsAwaited { .. } => {
                "give each of them the secrets and a running warden; `etcd-warden status` there says what it lacks".into()
            }
            Self::MovingToTls { unowned, .. } => {
                format!("adopt {}, or remove it; a boot member leaves once it has a successor", unowned.as_ref()?)
            }
            Self::ClientsKnowCa { client_dir } => format!(
                "add {client_dir}/etcd-client-ca.crt to what each such client trusts, \
                 then run `etcd-warden pki confirm clients-know-ca`"
            ),
            Self::ClientsMoved { client_dir } => format!(
                "restart each API server and other client with https URLs and a certificate, such as the one in \
                 {client_dir}, then run `etcd-warden pki confirm clients-moved`"
            ),
            Self::CaMissing => "give this node the secrets that the members' nodes have".into(),
            Self::CaNotTrusted => "wait if the cluster is changing to that CA; otherwise give this node secrets from the cluster's own".into(),
        })
    }
}
