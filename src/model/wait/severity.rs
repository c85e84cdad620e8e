//! Which reasons to wait take a person.

use serde::{Deserialize, Serialize};

use super::{MaintenanceWait, TlsWait, Wait};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    /// It is part of an operation, or the operator has asked for it.
    #[default]
    Info,
    /// The cluster serves, and somebody should look.
    Warning,
    /// The cluster takes no writes, or this warden cannot tell.
    Error,
}

impl Wait {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Tls(wait) => wait.severity(),
            Self::Maintenance(wait) => wait.severity(),
            Self::NoQuorum { .. } | Self::AccessDenied(_) | Self::EpochConflict { .. } => Severity::Error,
            Self::Looking
            | Self::Paused
            | Self::LooseAdd { .. }
            | Self::SlotHeld { .. }
            | Self::Cordoned { .. }
            | Self::ClientsConnecting { .. }
            | Self::GatewayDraining { .. }
            | Self::Busy(_)
            | Self::StorageVersion { .. }
            | Self::RollingOut(_)
            | Self::FetchingEtcd { trouble: None, .. }
            | Self::WardenToAct { .. }
            | Self::CatchingUp { .. }
            | Self::LinksClosing { .. }
            | Self::NoLeader
            | Self::NoSuccessor { .. }
            | Self::SecondVoter { .. }
            | Self::Rebuilding(_)
            | Self::Fenced { .. } => Severity::Info,
            _ => Severity::Warning,
        }
    }
}

impl TlsWait {
    fn severity(&self) -> Severity {
        match self {
            Self::LeavesNotServed { .. } | Self::RotatingCa { .. } | Self::MovingToTls { .. }
                if self.fix().is_none() =>
            {
                Severity::Info
            }
            _ => Severity::Warning,
        }
    }
}

impl MaintenanceWait {
    fn severity(&self) -> Severity {
        match self {
            Self::Defragmenting { .. } | Self::DefragQueued { .. } | Self::Sizing | Self::Compacting => {
                Severity::Info
            }
            Self::NoSpace(_) | Self::QuotaExceeded { .. } | Self::Corrupt { .. } => Severity::Error,
            _ => Severity::Warning,
        }
    }
}
