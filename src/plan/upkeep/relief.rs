//! Lifting a NOSPACE alarm, under which etcd takes no write and grants no lease.
//!
//! So there is no slot, and nobody coordinates. The turn is instead something that every warden can see:
//! it belongs to the lowest ID whose file fills its quota, and passes on only when that file has shrunk.
//! Each member's own warden compacts and defragments it, because only that one knows its disk.

use std::time::Duration;

use super::{Chore, UpkeepWait, chore, defrag, disarm};
use crate::plan::guard::Guard;
use crate::plan::*;

/// Longer than evidence stays fresh, so that whatever was decided before the alarm has begun or has lapsed.
const SETTLE: Duration = Duration::from_secs(4);
/// etcd counts the request too, and takes ones of up to 1.5 MiB.
const LEAST_HEADROOM: u64 = 2 << 20;
const LEAST_REST: Duration = Duration::from_secs(5);
/// A member whose live data is too large spends no more than a tenth of its time on trying again.
const REST_FACTOR: u32 = 10;

pub fn relieve(scene: Scene) -> Result<Step, Wait> {
    next_step(scene).map_err(|wait| match wait {
        Wait::Upkeep(full @ UpkeepWait::QuotaExceeded { .. }) => full.into(),
        other => UpkeepWait::NoSpace(other.into()).into(),
    })
}

fn next_step(scene: Scene) -> Result<Step, Wait> {
    let chores = &scene.world.chores;
    if let Some(wait) = defrag::under_way(scene.world) {
        return wait;
    }
    // One that does not answer may be having its turn.
    if !scene.view.voters().all(Member::is_healthy) {
        return Err(Wait::VoterUnhealthy { act: "go on".into(), troubles: scene.view.troubles() });
    }
    let is_settled = chores.alarm.is_some_and(|(_, lasted)| lasted >= SETTLE);
    if !is_settled || scene.view.voters().any(|voter| !chores.quotas.contains_key(&voter.id)) {
        return Err(UpkeepWait::Sizing.into());
    }
    match turn(scene) {
        None => {
            let note = "disarmed the NOSPACE alarm: every member is below its quota".into();
            disarm(
                scene,
                Alarm::NoSpace,
                scene.edit_ledger(|ledger| ledger.upkeep.defrag.extend(stragglers(scene))).noting(note),
            )
        }
        Some((member, probe)) if is_own(scene, member) => shrink(scene, member, probe),
        Some((member, probe)) => Err(await_other(scene, member, probe)),
    }
}

/// Members that were not far behind the full ones. They are done the ordinary way, once there is a slot again.
fn stragglers(scene: Scene) -> Vec<(MemberId, DefragRequest)> {
    let is_large = |voter: &&Member| {
        let quota = scene.world.chores.quotas.get(&voter.id).copied().unwrap_or(u64::MAX);
        voter.probe.as_ref().is_ok_and(|probe| probe.db_size >= quota / 2 && !defrag::is_risky(probe.version))
    };
    let large =
        scene.seated().filter(|member| member.is_voter() && scene.view.voters().count() > 2).filter(is_large);
    large.map(|voter| (voter.id, DefragRequest::Asked { allow_pause: false })).collect()
}

fn is_own(scene: Scene, member: &Member) -> bool {
    scene.own_member().is_some_and(|own| own.id == member.id)
}

fn turn(scene: Scene<'_>) -> Option<(&Member, &Probe)> {
    let full = scene.view.voters().filter_map(|voter| Some((voter, fills_quota(scene, voter)?)));
    full.min_by_key(|(voter, _)| (Guard::ReliefInTurns.is_on() || !is_own(scene, voter), voter.id))
}

pub fn awaits_other_warden(scene: Scene) -> bool {
    turn(scene).is_some_and(|(member, _)| !is_own(scene, member))
}

fn fills_quota<'a>(scene: Scene, member: &'a Member) -> Option<&'a Probe> {
    let quota = *scene.world.chores.quotas.get(&member.id)?;
    let headroom = (quota / 50).max(LEAST_HEADROOM).min(quota / 2);
    member.probe.as_ref().ok().filter(|probe| probe.db_size >= quota - headroom)
}

fn await_other(scene: Scene, member: &Member, probe: &Probe) -> Wait {
    match scene.ledger.seats.get(&member.id) {
        Some(seat) if scene.world.testimonies.iter().any(|peer| peer.node == seat.node && peer.overfull) => {
            quota_exceeded(scene, member, probe)
        }
        Some(seat) => {
            Wait::WardenToAct { node: seat.node.clone(), what: "compact and defragment its member" }
        }
        None => UpkeepWait::Unkept { name: member.label() }.into(),
    }
}

fn quota_exceeded(scene: Scene, member: &Member, probe: &Probe) -> Wait {
    let quota = scene.world.chores.quotas.get(&member.id).copied().unwrap_or_default();
    UpkeepWait::QuotaExceeded { name: member.label(), size: probe.db_size, quota }.into()
}

/// Whether this node's member has been compacted and defragmented, and fills its quota even so.
pub fn is_overfull(world: &World) -> bool {
    let has_tried =
        matches!(world.chores.relief, Some((_, true))) && world.chores.defrag.outcome() == Some(&Ok(()));
    has_tried && Scene::current(world).and_then(|scene| fills_quota(scene, scene.own_member()?)).is_some()
}

/// The size in use is no guide here: etcd brings it up to date only when it writes.
fn shrink(scene: Scene, member: &Member, probe: &Probe) -> Result<Step, Wait> {
    let chores = &scene.world.chores;
    let compact = || chore(Chore::Compact { member: member.id, revision: probe.revision });
    let failed = |act, why: &String| {
        Err(UpkeepWait::ChoreFailed { act, name: member.label(), why: why.clone() }.into())
    };
    match (chores.relief, chores.compaction.outcome(), chores.defrag.outcome()) {
        _ if chores.compaction.is_running() => Err(UpkeepWait::Compacting.into()),
        (None, ..) => compact(),
        (_, Some(Err(_)), _) if has_rested(&chores.compaction) => compact(),
        (_, Some(Err(why)), _) => failed("compact", why),
        (Some((_, false)), ..) => defragment(scene, member),
        (.., Some(Err(_))) if has_rested(&chores.defrag) => compact(),
        (.., Some(Err(why))) => failed("defragment", why),
        // Somebody has deleted keys since, or leases have run out.
        (Some((compacted, _)), ..) if probe.revision > compacted && has_rested(&chores.defrag) => compact(),
        _ => Err(quota_exceeded(scene, member, probe)),
    }
}

fn has_rested<T>(job: &Job<T>) -> bool {
    let took = if let Job::Ended { took, .. } = job { *took } else { Duration::ZERO };
    job.rest_left(took.saturating_mul(REST_FACTOR).max(LEAST_REST)).is_zero()
}

/// Writes are refused already, so with one voter or two the pause is worth its price.
fn defragment(scene: Scene, member: &Member) -> Result<Step, Wait> {
    if let Some(join) =
        scene.ledger.join().filter(|join| join.role == Role::Voter && join.stage == JoinStage::Adding)
    {
        return Err(Wait::Busy(Task::Join(join.clone()).to_string()));
    }
    // No warden uses its hold under the alarm. A person who has drained a node still may.
    let slot = scene.ledger.slot.clone().filter(|hold| hold.purpose == Purpose::Drain);
    let ledger = Ledger { slot, ..scene.ledger.clone() };
    let scene = Scene { ledger: &ledger, ..scene };
    defrag::may_defragment(scene, member, true)?;
    defrag::step_down_or_call(scene, member, true)
}
