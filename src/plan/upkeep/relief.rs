//! Lifting a NOSPACE alarm, under which etcd takes no write and grants no lease.
//!
//! So there is no slot, and nobody coordinates. The turn is instead something that every warden can see:
//! it belongs to the lowest ID whose file fills its quota, and passes on only when that file fits again.
//! Each member's own warden takes its turn, because only that one knows its disk and can restart it.

use std::time::Duration;

use super::{Chore, UpkeepWait, chore, compaction, defrag, disarm, quota};
use crate::plan::guard::Guard;
use crate::plan::*;

/// Longer than evidence stays fresh, so that whatever was decided before has begun or has lapsed.
const SETTLE: Duration = Duration::from_secs(4);
/// For how long writes stay off for the sake of a silent voter, or of a majority to spare.
const PATIENCE: Duration = Duration::from_mins(1);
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
    if let Some(wait) = defrag::under_way(scene.world) {
        return wait;
    }
    if scene.view.voters().any(|voter| may_be_having_its_turn(scene, voter)) {
        return Err(Wait::VoterUnhealthy { act: "go on".into(), troubles: scene.view.troubles() });
    }
    if alarmed_for(scene) < SETTLE || healthy(scene).any(|(voter, _)| quota::of(scene, voter).is_none()) {
        return Err(UpkeepWait::Sizing.into());
    }
    match turn(scene) {
        None => advance_join(scene).unwrap_or_else(|| conclude(scene)),
        Some((member, probe)) if scene.is_own(member) => take_turn(scene, member, probe),
        Some((member, probe)) => Err(await_other(scene, member, probe)),
    }
}

fn alarmed_for(scene: Scene) -> Duration {
    scene.world.chores.alarm.map_or(Duration::ZERO, |(_, lasted)| lasted)
}

fn patience(scene: Scene) -> Duration {
    PATIENCE.min(scene.spec.replace_after())
}

/// A voter that stays silent is passed over. If it returns with a full file, it raises an alarm of its own.
fn may_be_having_its_turn(scene: Scene, voter: &Member) -> bool {
    let World { chores, clocks, .. } = scene.world;
    let silent_for = chores.silent.get(&voter.id).copied().max(clocks.unreachable_for(voter.id));
    // 0.1.0 tells neither its turn nor anything of its records.
    let is_at_it = scene.testimony_on(voter).is_some_and(|peer| peer.has_turn || peer.records.is_none());
    !voter.is_healthy() && (is_at_it || silent_for.unwrap_or_default() < patience(scene))
}

/// Whether this node's member may be silent on purpose. New settings on which it stays silent are put back.
pub fn has_turn(world: &World) -> bool {
    world.chores.defrag.is_running() || world.memory.probation.as_ref().is_some_and(|it| it.failure.is_none())
}

fn healthy(scene: Scene<'_>) -> impl Iterator<Item = (&Member, &Probe)> {
    let voters = scene.view.voters().filter(|voter| voter.is_healthy());
    voters.filter_map(|voter| Some((voter, voter.probe.as_ref().ok()?)))
}

fn is_full(scene: Scene, member: &Member, probe: &Probe) -> bool {
    quota::of(scene, member).is_some_and(|quota| quota::fills(probe, quota))
}

/// Members that no warden has come last, so that they hold up no other.
fn turn(scene: Scene<'_>) -> Option<(&Member, &Probe)> {
    healthy(scene).filter(|(voter, probe)| is_full(scene, voter, probe)).min_by_key(|(voter, _)| {
        let is_unkept = !scene.ledger.seats.contains_key(&voter.id);
        (Guard::ReliefInTurns.is_on() || !scene.is_own(voter), is_unkept, voter.id)
    })
}

/// etcd does not defragment a learner, and a full one raises the alarm again at the first write. So that write
/// is spent on its join, until it has been withdrawn or has its turn as a voter.
fn advance_join(scene: Scene) -> Verdict {
    let is_full_learner = |member: &Member| {
        let quota = quota::of(scene, member).unwrap_or(scene.spec.quota());
        !member.is_voter() && member.probe.as_ref().is_ok_and(|probe| quota::fills(probe, quota))
    };
    if !scene.seated().any(is_full_learner) {
        return None;
    }
    if !scene.is_steward() {
        let leader = || scene.testimony_on(scene.view.member(scene.view.leader()?)?).map(|peer| &peer.node);
        let node = scene.records.coordinator.as_ref().map(|it| &it.node).or_else(leader)?.clone();
        let is_there = scene.peers().any(|peer| peer.node == node);
        return is_there
            .then_some(Err(Wait::WardenToAct { node, what: "finish the join of a full learner" }));
    }
    match cluster::coordinate(scene)?.ok()? {
        Step::Commit(commit) => Some(disarm(scene, Alarm::NoSpace, commit)),
        call @ Step::Call(_) => Some(Ok(call)),
        _ => None,
    }
}

fn conclude(scene: Scene) -> Result<Step, Wait> {
    let spec = quota::to_record(scene)?.unwrap_or_default();
    let said = ["disarmed the NOSPACE alarm: the members are below their quotas"];
    let note = said.into_iter().chain(spec.note.as_deref()).collect::<Vec<_>>().join("; ");
    // After a raise nothing has been compacted, so there is nothing to give back.
    let stragglers = stragglers(scene).into_iter().filter(|_| spec.desired.is_none());
    let ledger = scene.edit_ledger(|ledger| ledger.upkeep.defrag.extend(stragglers)).ledger;
    disarm(scene, Alarm::NoSpace, Commit { ledger, ..spec }.noting(note))
}

/// Members that were not far behind the full ones. They are done the ordinary way, once there is a slot again.
fn stragglers(scene: Scene) -> Vec<(MemberId, DefragRequest)> {
    let needs_no_pause = healthy(scene).count() > 2 && version::can_move_leader(scene.view);
    let large = healthy(scene).filter(|(voter, probe)| {
        let is_large = quota::of(scene, voter).is_some_and(|quota| probe.db_size >= quota / 2);
        let is_kept = scene.ledger.seats.contains_key(&voter.id);
        needs_no_pause && is_large && is_kept && !defrag::is_risky(probe.version)
    });
    large.map(|(voter, _)| (voter.id, DefragRequest::Asked { allow_pause: false })).collect()
}

fn await_other(scene: Scene, member: &Member, probe: &Probe) -> Wait {
    let Some(seat) = scene.ledger.seats.get(&member.id) else {
        let (url, revision) = (member.client_urls.join(","), probe.revision);
        return UpkeepWait::Unkept { name: member.label(), url, revision }.into();
    };
    let awaiting = |what| Wait::WardenToAct { node: seat.node.clone(), what };
    if quota::raised(scene, probe).is_some() {
        awaiting("restart its member with the higher quota")
    } else if let Err(risk) = defrag::is_safe(member) {
        risk
    } else if scene.testimony_on(member).is_some_and(|peer| peer.overfull) {
        quota_exceeded(scene, member, probe)
    } else {
        awaiting("compact and defragment its member")
    }
}

fn quota_exceeded(scene: Scene, member: &Member, probe: &Probe) -> Wait {
    let quota = quota::of(scene, member).unwrap_or_default();
    UpkeepWait::QuotaExceeded { name: member.label(), size: probe.db_size, quota }.into()
}

/// Whether this node's member has been compacted and defragmented, and fills its quota even so.
pub fn is_overfull(world: &World) -> bool {
    let has_tried =
        matches!(world.chores.relief, Some((_, true))) && world.chores.defrag.outcome() == Some(&Ok(()));
    let is_own_full =
        |scene: Scene| healthy(scene).any(|(it, probe)| scene.is_own(it) && is_full(scene, it, probe));
    has_tried && Scene::current(world).is_some_and(is_own_full)
}

/// A higher quota goes first, since it costs no history.
fn take_turn(scene: Scene, member: &Member, probe: &Probe) -> Result<Step, Wait> {
    if scene.world.chores.compaction.is_running() {
        return Err(UpkeepWait::Compacting.into());
    }
    match quota::raised(scene, probe).and_then(|quota| quota::restart_with(scene.world, quota)) {
        Some(Ok(restart)) => disrupt(scene, member, restart),
        Some(Err(failure)) => shrink(scene, member, probe).map_err(|wait| match wait {
            Wait::Upkeep(UpkeepWait::QuotaExceeded { .. } | UpkeepWait::DefragRisky { .. }) => failure,
            other => other,
        }),
        None => shrink(scene, member, probe),
    }
}

/// The size in use is no guide here: etcd brings it up to date only when it writes.
fn shrink(scene: Scene, member: &Member, probe: &Probe) -> Result<Step, Wait> {
    defrag::is_safe(member)?;
    let chores = &scene.world.chores;
    // Nothing is put under the alarm, so one snapshot holds all that any of its compactions discards.
    let compact = || {
        let snapshot_of = compaction::source(scene).filter(|_| !chores.has_snapshot);
        chore(Chore::Compact { member: member.id, revision: probe.revision, snapshot_of })
    };
    let failed = |act, why: &String| {
        Err(UpkeepWait::ChoreFailed { act, name: member.label(), why: why.clone() }.into())
    };
    match (chores.relief, chores.compaction.outcome(), chores.defrag.outcome()) {
        (None, ..) => compact(),
        (_, Some(Err(_)), _) if has_rested(&chores.compaction) => compact(),
        (_, Some(Err(why)), _) => failed("compact", why),
        (Some((_, false)), ..) => {
            defrag::has_room(scene, member)?;
            disrupt(scene, member, Step::Chore(Chore::Defragment(member.id)))
        }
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

/// Takes a step that silences this node's member for a while, once it may and the member does not lead.
fn disrupt(scene: Scene, member: &Member, step: Step) -> Result<Step, Wait> {
    // The others may have passed over a member that has only just returned.
    if scene.world.chores.healthy_for < Some(SETTLE) {
        return Err(UpkeepWait::Sizing.into());
    }
    // No warden uses its hold under the alarm. A person who has drained a node still may.
    let slot = scene.ledger.slot.clone().filter(|hold| hold.purpose == Purpose::Drain);
    let ledger = Ledger { slot, ..scene.ledger.clone() };
    // Nor can a warden take back what it last said of its member, so only the probes count.
    let records = Records { nodes: vec![], ..scene.records.clone() };
    let scene = Scene { ledger: &ledger, records: &records, ..scene };
    defrag::is_in_order(scene, member)?;
    // Nothing that would give a majority to spare can be recorded. So in the end reads pause, for writes to return.
    if alarmed_for(scene) < patience(scene) {
        may_stop_at_once(scene, member)?;
    }
    let leads = scene.view.leader().ok_or(Wait::NoLeader)? == member.id;
    let hands_over = leads && version::can_move_leader(scene.view) && Guard::DefragmentOnlyFollowers.is_on();
    Ok(cluster::hand_over(scene, member.id).filter(|_| hands_over).map_or(step, Step::Call))
}

fn may_stop_at_once(scene: Scene, member: &Member) -> Result<(), Wait> {
    match scene.ledger.join().filter(|join| join.role == Role::Voter && join.stage == JoinStage::Adding) {
        Some(join) => Err(Wait::Busy(Task::Join(join.clone()).to_string())),
        None => quorum::may_restart(scene, member),
    }
}
