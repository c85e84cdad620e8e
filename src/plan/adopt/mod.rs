//! `adopt` and `release`: passing a running member between a standalone manifest or unit and a warden.
//!
//! Both are one restart under the disruption slot, with a way back. The node's warden does not run meanwhile.

mod admit;
mod settle;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::admit::{admit, adoption, release};
pub use self::settle::{may_leave, nobody_is_left};
use super::disruption::{self, Disruption};
use super::request::Refusal;
use crate::model::{Call, Cluster, Commit, KnownCluster, Member, NodeState, OwnMember, Wait, World};

/// How long passing trouble gets: enough for an election, or for a stopped warden's lease to run out.
const PASSING_TROUBLE: Duration = Duration::from_secs(8);

/// What runs a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Side {
    Warden,
    Standalone,
}

/// An adoption or a release in progress.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Migration {
    pub to: Side,
    /// The cluster, with the spec that the records are opened with if there are none.
    pub known: Arc<KnownCluster>,
    pub member: OwnMember,
    pub phase: Phase,
}

/// How far a migration has got. Each phase is saved before it is acted on. The texts say why it has failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Nothing has been stopped.
    Queueing,
    Stopping,
    Starting,
    /// The new side is to stop.
    Reverting(String),
    /// The old side is to start.
    Restoring(String),
    /// Only the records are left to do.
    Settling(Option<String>),
}

/// What is known beyond the `World`, of the present phase.
#[derive(Clone, Debug, Default, Hash)]
pub struct MigrationStatus {
    /// Some process has the member's data open.
    pub is_running: bool,
    /// Somebody has put the standalone etcd back while it was being adopted.
    pub is_unparked: bool,
    /// This run has seen the cluster, so a member's silence is not this command's own fault.
    pub has_seen: bool,
    pub was_started: bool,
    /// The member has been healthy for a moment.
    pub is_steady: bool,
    /// How the member last ended, if it keeps exiting.
    pub failing: Option<String>,
    pub is_interrupted: bool,
    /// This run has deleted the records. If they are back, some warden is left after all.
    pub has_cleared: bool,
    pub waited: Duration,
    pub patience: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum MigrationStep {
    Commit(Box<Commit>),
    /// Delete everything under `/etcd-warden/`.
    Clear,
    HandOver(Call),
    /// Stop the old side and keep it from starting, which leads to `Starting`.
    Stop,
    /// Stop the new side and keep it from starting, which leads to `Restoring`.
    Revert(String),
    Start(Side),
    Enter(Phase),
    /// End the migration, and save this node state.
    Conclude(Box<NodeState>),
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Warden => Self::Standalone,
            Self::Standalone => Self::Warden,
        }
    }
}

impl Migration {
    fn disruption(&self) -> Disruption {
        match self.to {
            Side::Warden => Disruption::Adopt,
            Side::Standalone => Disruption::Release,
        }
    }
}

impl MigrationStatus {
    /// The reason to stop waiting for a turn. Another node's turn is worth the wait; a sick cluster is not.
    pub fn give_up(&self, refusal: &Refusal) -> Option<String> {
        let (wait, patience) = match refusal {
            Refusal::Invalid(why) => return Some(why.clone()),
            // That ends by itself after `replaceAfter`, and another run would have to count from the start.
            Refusal::Blocked(Wait::LooseAdd { .. }) => return None,
            Refusal::Blocked(wait @ (Wait::SlotHeld { .. } | Wait::Busy(_))) => (wait, self.patience),
            Refusal::Blocked(wait) => (wait, self.patience.min(PASSING_TROUBLE)),
        };
        (self.waited >= patience).then(|| wait.explained())
    }
}

pub fn next(world: &World, migration: &Migration, status: &MigrationStatus) -> Result<MigrationStep, Wait> {
    let listed = world.listed(migration.member.id);
    let state = || listed.and_then(Member::trouble).unwrap_or("it does not answer").to_owned();
    let returning = || Wait::CatchingUp { name: migration.member.name.clone(), state: state() };
    let enter = |phase| Ok(MigrationStep::Enter(phase));
    let take_turn_or = |on_giving_up: fn(Option<String>) -> Phase| {
        take_turn(world, migration).or_else(|refusal| match (status.give_up(&refusal), refusal) {
            (None, Refusal::Blocked(wait)) => Err(wait),
            (why, _) => enter(on_giving_up(why)),
        })
    };
    let is_overdue = status.waited >= status.patience;
    let is_healthy = listed.is_some_and(Member::is_healthy);
    let is_ailing = !is_healthy && (status.has_seen || !status.is_running);
    match &migration.phase {
        Phase::Queueing if status.is_interrupted => enter(Phase::Settling(Some("it was interrupted".into()))),
        Phase::Queueing => take_turn_or(Phase::Settling),
        Phase::Stopping if !status.is_running => Ok(MigrationStep::Stop),
        // A command was cut short here, perhaps long ago, so its evidence counts for nothing.
        Phase::Stopping => take_turn_or(|why| Phase::Restoring(why.unwrap_or_default())),
        Phase::Starting | Phase::Reverting(_) if status.is_unparked => {
            // Which of the two serves cannot be told.
            if is_healthy && let Some((cluster, member)) = Cluster::current(world).zip(listed) {
                disruption::may_stop(cluster, member, migration.disruption())?;
            }
            Ok(MigrationStep::Revert("somebody has put it back".into()))
        }
        Phase::Starting if !status.was_started => Ok(MigrationStep::Start(migration.to)),
        Phase::Starting if status.is_steady => enter(Phase::Settling(None)),
        Phase::Starting if let Some(why) = &status.failing => enter(Phase::Reverting(why.clone())),
        Phase::Starting if is_overdue && is_ailing => {
            let patience = humantime::format_duration(status.patience);
            enter(Phase::Reverting(format!("it was not healthy after {patience}: {}", state())))
        }
        Phase::Starting => Err(returning()),
        // It has come up after all, and the quorum may depend on it by now.
        Phase::Reverting(_) if !is_ailing => enter(Phase::Starting),
        Phase::Reverting(why) => Ok(MigrationStep::Revert(why.clone())),
        Phase::Restoring(_) if !status.was_started => Ok(MigrationStep::Start(migration.to.other())),
        Phase::Restoring(why) if status.is_steady => enter(Phase::Settling(Some(why.clone()))),
        Phase::Restoring(why) if is_overdue => {
            enter(Phase::Settling(Some(format!("{why}\nit is not healthy there either: {}", state()))))
        }
        Phase::Restoring(_) => Err(returning()),
        Phase::Settling(None) => settle::succeed(world, migration, status),
        Phase::Settling(Some(why)) => settle::fail(world, migration, why, status),
    }
}

/// Take the slot, hand leadership over, and stop, each on fresh evidence.
fn take_turn(world: &World, migration: &Migration) -> Result<MigrationStep, Refusal> {
    let slot = admit(world, migration)?;
    // While it is registered, the coordinator goes by its report of who owns the member.
    if Cluster::current(world).is_some_and(|cluster| cluster.node(&world.node.name).is_some()) {
        return Err(Wait::WardenToAct { node: world.node.name.clone(), what: "stand aside" }.into());
    }
    if let Some(commit) = slot {
        return Ok(MigrationStep::Commit(commit.into()));
    }
    let cluster = Cluster::current(world).ok_or(Wait::Looking)?;
    let member = cluster.view.member(migration.member.id).ok_or(Wait::Looking)?;
    disruption::may_stop(cluster, member, migration.disruption())?;
    Ok(disruption::step_down(cluster, member)?.map_or(MigrationStep::Stop, MigrationStep::HandOver))
}
