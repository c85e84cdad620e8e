//! What `status` and the log say of the upkeep.

use std::fmt;

use super::{Chore, divergence};
use crate::plan::*;
use crate::spec::{Bytes, Version};

const RAISE: &str = "raise ETCD_QUOTA_BACKEND_BYTES in pod.etcdEnv, with `etcd-warden apply -f FILE`";

/// As with [`Wait`], the variant's name is public surface.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
#[cfg_attr(test, derive(strum::VariantNames))]
pub enum UpkeepWait {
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

impl UpkeepWait {
    pub fn fix(&self) -> Option<String> {
        Some(match self {
            Self::DefragWouldPause { .. } => "at a quiet time, etcd-warden defrag --allow-pause".into(),
            Self::DefragRisky { .. } => "upgrade etcd, or take a backup and run `etcd-warden defrag`".into(),
            Self::NoRoomToDefrag { .. } => "make room on that disk".into(),
            Self::NoSpace(cause) => match &**cause {
                Wait::Upkeep(Self::DefragRisky { .. }) => RAISE.into(),
                Wait::Upkeep(Self::NoRoomToDefrag { .. }) => format!("make room on that disk, or {RAISE}"),
                Wait::Upkeep(Self::ChoreFailed { .. }) => format!("mend that, or {RAISE}"),
                Wait::Upkeep(cause) => cause.fix()?,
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

/// What `status` puts first: an alarm, or why a member is silent.
pub fn headline(scene: Option<Scene>, plan: &Plan) -> Option<Wait> {
    let own = plan.upkeep[0].clone().and_then(Result::err);
    let Some(scene) = scene.filter(|scene| scene.view.alarm().is_none()) else { return own };
    let hold = scene.ledger.slot.as_ref().filter(|hold| hold.purpose == Purpose::Defrag)?;
    let is_at_it = matches!(scene.condition(hold.member)?, Condition::Answering | Condition::Defragmenting);
    let name = scene.view.member(hold.member).filter(|_| is_at_it && scene.troubles().len() <= 1)?.label();
    Some(UpkeepWait::Defragmenting { name }.into())
}

pub fn warnings(scene: Scene, plan: &Plan) -> Vec<String> {
    // Waiting for another member's turn is the upkeep going well.
    let is_queueing = |wait: &Wait| {
        use UpkeepWait::{DefragQueued, Defragmenting};
        matches!(wait, Wait::Upkeep(Defragmenting { .. } | DefragQueued { .. }))
            || scene.ledger.slot.is_some()
    };
    let waits = plan.upkeep.iter().flatten().filter_map(|verdict| verdict.as_ref().err());
    let waits = waits.filter(|wait| !is_queueing(wait) && scene.view.alarm().is_none());
    let waits = waits.map(|wait| format!("upkeep is held up: {}", wait.explained()));
    let Divergence { outvoted, split } = divergence(scene);
    let outvoted = outvoted.iter().filter_map(|id| scene.view.member(*id)).map(|member| {
        let name = member.label();
        format!("the data of {name} differs from the majority's, so no backup is taken from it\n  fix: etcd-warden member replace {name}")
    });
    let split = split.then(|| {
        "the members' data differs and no majority agrees, so no backup is pruned\n  \
         fix: `etcd-warden member replace` the member that you trust least, or restore a backup"
            .into()
    });
    let failed = scene.own_member().zip(scene.world.chores.defrag.outcome()).and_then(|(own, outcome)| {
        Some(format!("the last defragmentation of {} failed: {}", own.label(), outcome.as_ref().err()?))
    });
    let blind = scene.spec.defrag.as_ref().and(scene.view.oldest_version()).filter(|oldest| oldest.minor < 4);
    let blind = blind.map(|version| {
        format!("defrag: has no effect, because etcd {version} does not tell its size in use\n  fix: run `etcd-warden defrag` now and then")
    });
    waits.chain(outvoted).chain([split, failed, blind, about_backups(scene)].into_iter().flatten()).collect()
}

fn about_backups(scene: Scene) -> Option<String> {
    let (backup, chores) = (scene.spec.backup.as_ref()?, &scene.world.chores);
    let own = chores.backup.outcome().and_then(|outcome| outcome.as_ref().err());
    if let Some(why) = own.or(scene.ledger.upkeep.backup_failure.as_ref()) {
        return Some(format!("the last scheduled backup failed {why}"));
    }
    let Sighting { record, watched_for, .. } = chores.last_backup.as_ref()?;
    if *watched_for > backup.overdue_after() {
        return Some(format!("overdue: the last scheduled backup is of {:.0}", record.time));
    }
    Some(format!("old backups were not pruned on {}: {}", record.node, record.unpruned.as_ref()?))
}

impl fmt::Display for Chore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Compact { revision, .. } => write!(f, "compacting the history to revision {revision}"),
            Self::Defragment(_) => f.write_str("defragmenting this node's member"),
            Self::Disarm { alarm, .. } => write!(f, "disarming the {alarm} alarm"),
            Self::HoldBack(_) => f.write_str("holding back the spec until the NOSPACE alarm is lifted"),
            Self::Compare(_) => f.write_str("comparing the members' hashes"),
            Self::BackUp(_) => f.write_str("taking a scheduled backup"),
        }
    }
}
