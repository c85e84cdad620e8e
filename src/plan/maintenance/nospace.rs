//! Lifting a NOSPACE alarm, under which etcd takes no write and grants no lease.
//!
//! So there is no slot, and nobody coordinates. The turn is instead something that every warden can see:
//! it belongs to the lowest ID whose file fills its quota, and passes on only when that file fits again.
//! Each member's own warden takes its turn, because only that one knows its disk and can restart it.

use std::time::Duration;

use super::{compaction, defrag, disarm, fitness, quota, step};
use crate::model::{
    Alarm, Capability, Cluster, Commit, DefragRequest, Guard, Job, JoinStage, MaintenanceStep,
    MaintenanceWait, Member, MemberId, Probe, Records, Role, Step, Task, Wait, World,
};
use crate::plan::{Decision, disruption, membership, quorum};

/// How long an alarm, or a member's health, must have lasted before anything is done.
/// Longer than evidence stays fresh, so that whatever was decided before has begun or has lapsed.
const SETTLE: Duration = Duration::from_secs(4);
/// For how long writes stay off for the sake of a silent voter, or of a majority to spare.
const MAX_WAIT: Duration = Duration::from_mins(1);
const MIN_REST: Duration = Duration::from_secs(5);
/// A job rests this many times as long as it took, so retries take a tenth of a member's time at most.
const REST_FACTOR: u32 = 10;

/// The next step under NOSPACE: each full member has its turn, and then the alarm is disarmed.
pub fn lift_nospace(cluster: Cluster) -> Result<Step, Wait> {
    next_step(cluster).map_err(|wait| match wait {
        Wait::Maintenance(full @ MaintenanceWait::QuotaExceeded { .. }) => full.into(),
        other => MaintenanceWait::NoSpace(other.into()).into(),
    })
}

fn next_step(cluster: Cluster) -> Result<Step, Wait> {
    if let Some(wait) = defrag::under_way(cluster.world) {
        return wait;
    }
    if cluster.view.voters().any(|voter| may_be_having_its_turn(cluster, voter)) {
        return Err(Wait::VoterUnhealthy { act: "go on".into(), troubles: cluster.view.troubles() });
    }
    if alarmed_for(cluster) < SETTLE || healthy(cluster).any(|(voter, _)| quota::of(cluster, voter).is_none())
    {
        return Err(MaintenanceWait::Sizing.into());
    }
    match turn(cluster) {
        None => advance_join(cluster).unwrap_or_else(|| conclude(cluster)),
        Some((member, probe)) if cluster.is_own(member) => take_turn(cluster, member, probe),
        Some((member, probe)) => Err(await_other(cluster, member, probe)),
    }
}

fn alarmed_for(cluster: Cluster) -> Duration {
    cluster.world.jobs.alarm.map_or(Duration::ZERO, |(_, lasted)| lasted)
}

fn max_wait(cluster: Cluster) -> Duration {
    MAX_WAIT.min(cluster.spec.replace_after())
}

/// Whether an unhealthy voter may be silent for its turn, so that the others must wait.
/// A voter that stays silent is passed over. If it returns with a full file, it raises an alarm of its own.
fn may_be_having_its_turn(cluster: Cluster, voter: &Member) -> bool {
    let World { jobs, clocks, .. } = cluster.world;
    let silent_for = jobs.silent.get(&voter.id).copied().max(clocks.unreachable_for(voter.id));
    // 0.1.0 tells neither its turn nor anything of its records.
    let is_at_it = cluster.peer_status_on(voter).is_some_and(|peer| peer.has_turn || peer.records.is_none());
    !voter.is_healthy() && (is_at_it || silent_for.unwrap_or_default() < max_wait(cluster))
}

/// Whether this node's member may be silent on purpose. New settings on which it stays silent are put back.
pub fn has_turn(world: &World) -> bool {
    world.jobs.defrag.is_running() || world.node_state.open_probation().is_some()
}

fn healthy(cluster: Cluster<'_>) -> impl Iterator<Item = (&Member, &Probe)> {
    cluster.view.healthy_voters().filter_map(|voter| Some((voter, voter.probe.as_ref().ok()?)))
}

fn is_full(cluster: Cluster, member: &Member, probe: &Probe) -> bool {
    quota::of(cluster, member).is_some_and(|quota| quota::fills(probe, quota))
}

/// The member whose turn it is: the healthy voter with the lowest ID that fills its quota.
/// Members that no warden has come last, so that they hold up no other.
fn turn(cluster: Cluster<'_>) -> Option<(&Member, &Probe)> {
    healthy(cluster).filter(|(voter, probe)| is_full(cluster, voter, probe)).min_by_key(|(voter, _)| {
        let is_unassigned = !cluster.state.is_assigned(voter.id);
        (Guard::NospaceInTurns.is_on() || !cluster.is_own(voter), is_unassigned, voter.id)
    })
}

/// Advances the join of a learner that fills its quota.
/// etcd does not defragment a learner, and a full one raises the alarm again at the first write.
/// So that write is spent on its join, until it has been withdrawn or has its turn as a voter.
fn advance_join(cluster: Cluster) -> Decision {
    let is_full_learner = |member: &Member| {
        let quota = quota::of(cluster, member).unwrap_or(cluster.spec.quota());
        !member.is_voter() && member.probe.as_ref().is_ok_and(|probe| quota::fills(probe, quota))
    };
    if !cluster.assigned().any(is_full_learner) {
        return None;
    }
    if !cluster.acts_as_coordinator() {
        let leader =
            || cluster.peer_status_on(cluster.view.member(cluster.view.leader()?)?).map(|peer| &peer.node);
        let node = cluster.records.coordinator.as_ref().map(|it| &it.node).or_else(leader)?.clone();
        let is_there = cluster.peers().any(|peer| peer.node == node);
        return is_there
            .then_some(Err(Wait::WardenToAct { node, what: "finish the join of a full learner" }));
    }
    match membership::coordinate(cluster)?.ok()? {
        Step::Commit(commit) => Some(disarm(cluster, Alarm::NoSpace, commit)),
        call @ Step::Call(_) => Some(Ok(call)),
        _ => None,
    }
}

/// Disarms the alarm, and records any higher quota with it.
fn conclude(cluster: Cluster) -> Result<Step, Wait> {
    let spec = quota::to_record(cluster)?.unwrap_or_default();
    let said = ["disarmed the NOSPACE alarm: the members are below their quotas"];
    let note = said.into_iter().chain(spec.note.as_deref()).collect::<Vec<_>>().join("; ");
    // After a raise nothing has been compacted, so there is nothing to give back.
    let stragglers = if spec.desired.is_none() { stragglers(cluster) } else { vec![] };
    let state = cluster.edit_state(|state| state.maintenance.defrag.extend(stragglers)).state;
    disarm(cluster, Alarm::NoSpace, Commit { state, ..spec }.noting(note))
}

/// Requests to defragment the members that fill half their quota or more, for when there is a slot again.
fn stragglers(cluster: Cluster) -> Vec<(MemberId, DefragRequest)> {
    let needs_no_pause = healthy(cluster).count() > 2 && cluster.view.all_have(Capability::MoveLeader);
    let large = healthy(cluster).filter(|(voter, probe)| {
        let is_large = quota::of(cluster, voter).is_some_and(|quota| probe.db_size >= quota / 2);
        let is_assigned = cluster.state.is_assigned(voter.id);
        needs_no_pause && is_large && is_assigned && !probe.version.has_risky_defrag()
    });
    large.map(|(voter, _)| (voter.id, DefragRequest::Asked { allow_pause: false })).collect()
}

fn await_other(cluster: Cluster, member: &Member, probe: &Probe) -> Wait {
    let Some(node) = cluster.state.node_of(member.id) else {
        let (url, revision) = (member.client_urls.join(","), probe.revision);
        return MaintenanceWait::Unkept { name: member.label(), url, revision }.into();
    };
    let awaiting = |what| Wait::WardenToAct { node: node.clone(), what };
    if quota::raised(cluster, probe).is_some() {
        awaiting("restart its member with the higher quota")
    } else if let Err(risk) = fitness::require_safe_version(member) {
        risk
    } else if cluster.peer_status_on(member).is_some_and(|peer| peer.overfull) {
        quota_exceeded(cluster, member, probe)
    } else {
        awaiting("compact and defragment its member")
    }
}

fn quota_exceeded(cluster: Cluster, member: &Member, probe: &Probe) -> Wait {
    let quota = quota::of(cluster, member).unwrap_or_default();
    MaintenanceWait::QuotaExceeded { name: member.label(), size: probe.db_size, quota }.into()
}

/// Whether this node's member has been compacted and defragmented, and fills its quota even so.
pub fn is_overfull(world: &World) -> bool {
    let has_tried =
        matches!(world.jobs.nospace, Some((_, true))) && world.jobs.defrag.outcome() == Some(&Ok(()));
    let Some(cluster) = Cluster::current(world) else { return false };
    has_tried && healthy(cluster).any(|(it, probe)| cluster.is_own(it) && is_full(cluster, it, probe))
}

/// This member's turn: restart with a higher quota, which costs no history, or else shrink.
fn take_turn(cluster: Cluster, member: &Member, probe: &Probe) -> Result<Step, Wait> {
    if cluster.world.jobs.compaction.is_running() {
        return Err(MaintenanceWait::Compacting.into());
    }
    match quota::raised(cluster, probe).and_then(|quota| quota::restart_with(cluster.world, quota)) {
        Some(Ok(restart)) => disrupt(cluster, member, restart),
        Some(Err(failure)) => shrink(cluster, member, probe).map_err(|wait| match wait {
            Wait::Maintenance(
                MaintenanceWait::QuotaExceeded { .. } | MaintenanceWait::DefragRisky { .. },
            ) => failure,
            other => other,
        }),
        None => shrink(cluster, member, probe),
    }
}

/// Compacts and then defragments, and tries again after a rest.
/// The size in use is no guide here: etcd brings it up to date only when it writes.
fn shrink(cluster: Cluster, member: &Member, probe: &Probe) -> Result<Step, Wait> {
    fitness::require_safe_version(member)?;
    let jobs = &cluster.world.jobs;
    // Nothing is put under the alarm, so one snapshot holds all that any of its compactions discards.
    let compact = || {
        let snapshot_of = if jobs.has_snapshot { None } else { compaction::source(cluster) };
        step(MaintenanceStep::Compact { member: member.id, revision: probe.revision, snapshot_of })
    };
    let failed = |act, why: &String| {
        Err(MaintenanceWait::ChoreFailed { act, name: member.label(), why: why.clone() }.into())
    };
    match (jobs.nospace, jobs.compaction.outcome(), jobs.defrag.outcome()) {
        (None, ..) => compact(),
        (_, Some(Err(_)), _) if has_rested(&jobs.compaction) => compact(),
        (_, Some(Err(why)), _) => failed("compact", why),
        (Some((_, false)), ..) => {
            fitness::require_room(cluster, member)?;
            disrupt(cluster, member, Step::Maintenance(MaintenanceStep::Defragment(member.id)))
        }
        (.., Some(Err(_))) if has_rested(&jobs.defrag) => compact(),
        (.., Some(Err(why))) => failed("defragment", why),
        // Somebody has deleted keys since, or leases have run out.
        (Some((compacted, _)), ..) if probe.revision > compacted && has_rested(&jobs.defrag) => compact(),
        _ => Err(quota_exceeded(cluster, member, probe)),
    }
}

fn has_rested<T>(job: &Job<T>) -> bool {
    let took = if let Job::Ended { took, .. } = job { *took } else { Duration::ZERO };
    job.rest_left(took.saturating_mul(REST_FACTOR).max(MIN_REST)).is_zero()
}

/// Takes a step that silences this node's member for a while, once it may and the member does not lead.
fn disrupt(cluster: Cluster, member: &Member, step: Step) -> Result<Step, Wait> {
    // The others may have passed over a member that has only just returned.
    if cluster.world.jobs.healthy_for < Some(SETTLE) {
        return Err(MaintenanceWait::Sizing.into());
    }
    let state = disruption::under_nospace(cluster.state);
    // No warden can take back what it last said of its member, so only the probes count.
    let records = Records { nodes: vec![], ..cluster.records.clone() };
    let cluster = Cluster { state: &state, records: &records, ..cluster };
    fitness::require_in_order(cluster, member)?;
    // Nothing that gives a majority to spare can be recorded, so in the end reads pause to get writes back.
    if alarmed_for(cluster) < max_wait(cluster) {
        may_stop_at_once(cluster, member)?;
    }
    match disruption::step_down(cluster, member)? {
        Some(call) if Guard::DefragmentOnlyFollowers.is_on() => Ok(Step::Call(call)),
        _ => Ok(step),
    }
}

/// A member may stop without further waiting if it may restart, and no voter is being added.
fn may_stop_at_once(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    match cluster.state.join().filter(|join| join.role == Role::Voter && join.stage == JoinStage::Adding) {
        Some(join) => Err(Wait::Busy(Task::Join(join.clone()).to_string())),
        None => quorum::may_restart(cluster, member),
    }
}
