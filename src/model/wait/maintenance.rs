//! Why maintenance of the database is not going on.

use super::Wait;
use crate::spec::{Bytes, Version};

const RAISE: &str = "raise ETCD_QUOTA_BACKEND_BYTES in pod.etcdEnv, with `etcd-warden apply -f FILE`";

/// A reason to wait that concerns maintenance. As with [`Wait`], the variant's name is public surface.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum MaintenanceWait {
    #[error("defragmenting {name}")]
    Defragmenting { name: String },
    #[error("{name} leads, so it is defragmented after {after}")]
    DefragQueued { name: String, after: String },
    #[error("defragmenting {name} would pause the cluster: {why}")]
    DefragWouldPause { name: String, why: &'static str },
    #[error("{name} is not defragmented, because on etcd {version} that can damage data")]
    DefragRisky { name: String, version: Version },
    #[error("defragmenting {name} takes {} free on the disk of {node}", Bytes(*.needed))]
    NoRoomToDefrag { name: String, node: String, needed: u64 },
    #[error("cannot {act} {name}: {why}")]
    ChoreFailed { act: &'static str, name: String, why: String },
    #[error("etcd refuses writes under a NOSPACE alarm; to lift it, {0}")]
    NoSpace(Box<Wait>),
    #[error("looking at the members' sizes and quotas")]
    Sizing,
    #[error("saving a snapshot and compacting the history")]
    Compacting,
    #[error("{name} must be defragmented, and has no warden to do it")]
    Unkept { name: String, url: String, revision: i64 },
    #[error(
        "etcd refuses writes under a NOSPACE alarm, and the live data itself fills the quota: \
         compacted and defragmented, {name} takes {} of {}", Bytes(*.size), Bytes(*.quota)
    )]
    QuotaExceeded { name: String, size: u64, quota: u64 },
    #[error("etcd refuses writes under a CORRUPT alarm, and {}", blame(.outvoted))]
    Corrupt { outvoted: Vec<String> },
    #[error("{name} is not removed: the members' data differs, and no majority says whose is right")]
    NoMajorityAgrees { name: String },
    #[error("no healthy voter that agrees with the majority can give a snapshot")]
    NoBackupSource,
}

fn blame(outvoted: &[String]) -> String {
    match outvoted {
        [] => "no majority has been found to outvote a member".into(),
        names => format!("the data of {} differs from the majority's", names.join(" and ")),
    }
}

impl MaintenanceWait {
    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::DefragWouldPause { .. } => "at a quiet time, etcd-warden defrag --allow-pause".into(),
            Self::DefragRisky { .. } => "upgrade etcd, or take a backup and run `etcd-warden defrag`".into(),
            Self::NoRoomToDefrag { .. } => "make room on that disk".into(),
            Self::NoSpace(cause) => match &**cause {
                Wait::Maintenance(Self::DefragRisky { .. }) => RAISE.into(),
                Wait::Maintenance(Self::NoRoomToDefrag { .. }) => {
                    format!("make room on that disk, or {RAISE}")
                }
                Wait::Maintenance(Self::ChoreFailed { .. }) => format!("mend that, or {RAISE}"),
                Wait::Maintenance(cause) => cause.fix()?,
                Wait::WardenToAct { node, .. } => {
                    format!(
                        "if this lasts, see `etcd-warden status` on {node}, and start its warden if it is down"
                    )
                }
                _ => return None,
            },
            Self::Unkept { url, revision, .. } => {
                format!(
                    "etcdctl --endpoints {url} compact --physical {revision}; etcdctl --endpoints {url} defrag"
                )
            }
            Self::QuotaExceeded { .. } => format!("{RAISE}; or delete keys, which etcd still allows"),
            Self::NoMajorityAgrees { .. } => {
                "`etcd-warden member remove` the member that you trust least".into()
            }
            Self::Corrupt { outvoted } => match outvoted.first() {
                Some(name) => format!("etcd-warden member replace {name}"),
                None => "if that stays so, restore a backup, or accept the data with `etcdctl alarm disarm`"
                    .into(),
            },
            _ => return None,
        })
    }
}
