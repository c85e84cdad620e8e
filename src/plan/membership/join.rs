//! The coordinator's side of a join: check, add, clear to start, wait for catch-up, promote.

use std::time::Duration;

use super::operation::{call_as_owner, finish, is_owner, proceed, via};
use super::{heal, placement, scale, side_by_side};
use crate::model::{
    Call, Cause, Cluster, ClusterState, Condition, Guard, Join, JoinStage, Member, Probe, Removal, Step,
    Task, Wait,
};
use crate::plan::{max_learners, quorum, rollout};

/// How long a joiner gets when nothing shows that it is even running.
const SILENT_JOINER: Duration = Duration::from_secs(30);
/// The least time that a joiner gets, however short `replaceAfter` is: its warden must start it first.
const TIME_TO_START: Duration = Duration::from_secs(10);
/// The most entries that a learner may be behind when it is promoted.
/// Under load every follower trails by a few entries. etcd's own test, 90% of the log, would pass millions.
const MAX_LAG: u64 = 256;

pub fn advance(cluster: Cluster, join: &Join) -> Result<Step, Wait> {
    match join.member() {
        None => add(cluster, join),
        Some(id) => match cluster.view.member(id) {
            Some(member) => bring_in(cluster, join, member),
            None => Ok(finish(cluster, format!("gave up on {}: somebody removed it", join.name))),
        },
    }
}

/// The stages before the member is recorded: await the node's check, make the call, and note its result.
fn add(cluster: Cluster, join: &Join) -> Result<Step, Wait> {
    // The last owner may have made the call, or be about to.
    let inherited = join.stage == JoinStage::Adding && !is_owner(cluster);
    let owner = cluster.world.caller.owner;
    let edit = |change: &dyn Fn(&mut ClusterState)| {
        cluster.edit_state(|state| {
            if inherited {
                state.note_unanswered_add(join);
            }
            change(state);
        })
    };
    // A member that is there before the node has confirmed is left over from an earlier add.
    if join.stage == JoinStage::Adding
        && let Some(member) = cluster.view.member_at(&join.peer_url)
    {
        let commit = edit(&|state| {
            state.assignments.insert(member.id, cluster.assignment_on(&join.node));
            side_by_side::after_add(
                cluster,
                state,
                Join { stage: JoinStage::CatchingUp(member.id), ..join.clone() },
            );
        });
        let note = format!("added {} ({}) on {} as a {}", join.name, member.id, join.node, member.role);
        return Ok(Step::Commit(commit.noting(note)));
    }
    if let Some(why) = reason_to_give_up(cluster, join) {
        let commit = edit(&ClusterState::end_operation);
        return Ok(Step::Commit(commit.noting(format!("gave up on {} on {}: {why}", join.name, join.node))));
    }
    if inherited {
        let commit = edit(&|state| state.continue_operation(owner, at_stage(join, JoinStage::Checking)));
        return Ok(Step::Commit(commit));
    }
    if join.stage == JoinStage::Checking {
        return Err(Wait::WardenToAct { node: join.node.clone(), what: "confirm that it is ready" });
    }
    if let Some(step) = rollout::make_way_for_join(cluster) {
        return Ok(step);
    }
    scale::may_add(cluster)?;
    if let Some(commit) = side_by_side::allow_for_others(cluster, join)? {
        return Ok(Step::Commit(commit));
    }
    let Join { name, peer_url, role, .. } = join.clone();
    Ok(Step::Call(Call::Add { via: via(cluster, None)?, name, peer_url, role }))
}

fn reason_to_give_up(cluster: Cluster, join: &Join) -> Option<String> {
    let Some(spare) = cluster.node(&join.node) else { return Some("its warden is gone".into()) };
    let why = if cluster.world.caller.added.as_ref() == Some(&join.name) {
        "its add was undone"
    } else if cluster.view.member_at(&join.peer_url).is_some() {
        "an earlier add has landed at its address"
    } else if cluster.spec.paused {
        "the cluster is paused"
    } else if !scale::is_short(cluster) {
        "the cluster no longer needs it"
    } else if spare.node.site.peer_url() != join.peer_url {
        "the node's address changed"
    } else if !cluster.state.waiting_joins().is_empty() && max_learners::shared(cluster).is_none() {
        "not every member is known to take another learner"
    } else if matches!(heal::next_repair(cluster), Some(Ok(_))) {
        "a repair comes first"
    } else if cluster.world.clocks.join_stalled_for() >= patience(cluster, None) {
        "it could not be added in time"
    } else {
        return placement::unfit(cluster, spare);
    };
    Some(why.into())
}

/// The stages after the add: await catch-up and promote, or withdraw a member that does not get there.
fn bring_in(cluster: Cluster, join: &Join, member: &Member) -> Result<Step, Wait> {
    if member.is_voter() && member.is_healthy() {
        let note = format!("{} on {} is a healthy voter", join.name, join.node);
        // A repair goes ahead of the learners that wait.
        let is_overtaken = !cluster.state.waiting_joins().is_empty() && !cluster.spec.paused;
        return Ok(match heal::next_repair(cluster).and_then(Result::ok).filter(|_| is_overtaken) {
            Some(repair) => Step::Commit(proceed(cluster, repair.into()).noting(note)),
            None => finish(cluster, note),
        });
    }
    if let Some(why) = reason_to_withdraw(cluster, member) {
        // One that was promoted is a member like any other, and gets the same timeout.
        if member.is_voter() && member.has_started() {
            return Ok(finish(cluster, format!("{} on {} is a voter, but {why}", join.name, join.node)));
        }
        let removal = Removal { member: member.id, name: join.name.clone(), cause: Cause::FailedJoin };
        let commit = proceed(cluster, removal.into());
        return Ok(Step::Commit(commit.noting(format!("began withdrawing {}: {why}", join.name))));
    }
    // A call to enable one may have landed late.
    if let Some(step) = rollout::make_way_for_join(cluster) {
        return Ok(step);
    }
    if member.is_voter() || (!is_caught_up(cluster, member) && Guard::PromoteOnlyCaughtUp.is_on()) {
        let state = match cluster.view.lag(member) {
            Some(lag) => format!("{lag} entries behind"),
            None => cluster.trouble(member).unwrap_or_default(),
        };
        return Err(Wait::CatchingUp { name: join.name.clone(), state });
    }
    if cluster.report(member.id).is_some_and(|report| report.may_restart) {
        return Err(Wait::CatchingUp { name: join.name.clone(), state: "its warden may restart it".into() });
    }
    quorum::may_promote(cluster, member)?;
    let promoting = JoinStage::Promoting(member.id);
    if join.stage != promoting {
        return Ok(Step::Commit(proceed(cluster, at_stage(join, promoting))));
    }
    Ok(call_as_owner(cluster, Call::Promote { via: via(cluster, None)?, member: member.id }))
}

/// A learner is caught up if it knows a leader, is at most `MAX_LAG` entries behind, and has applied the
/// cluster state as it now stands, and so everything that was acknowledged before.
fn is_caught_up(cluster: Cluster, learner: &Member) -> bool {
    let has_state =
        |probe: &Probe| probe.revision >= cluster.records.revisions.state && probe.leader.is_some();
    learner.probe.as_ref().is_ok_and(has_state) && cluster.view.lag(learner).is_some_and(|lag| lag <= MAX_LAG)
}

/// How long a join may make no progress, before its member is added or after.
pub fn patience(cluster: Cluster, member: Option<&Member>) -> Duration {
    let Some(member) = member else { return SILENT_JOINER };
    let is_running = member.probe.is_ok()
        || matches!(cluster.condition(member.id), Some(Condition::Starting | Condition::Answering));
    if is_running {
        cluster.spec.replace_after().max(SILENT_JOINER)
    } else {
        cluster.spec.replace_after().clamp(TIME_TO_START, SILENT_JOINER)
    }
}

fn reason_to_withdraw(cluster: Cluster, member: &Member) -> Option<String> {
    let timeout = patience(cluster, Some(member));
    if cluster.has_lost_data(member.id) {
        Some("its data is lost".into())
    } else if cluster.state.condemned.contains(&member.id) {
        Some("a person asked for its removal".into())
    } else if cluster.world.clocks.join_stalled_for() >= timeout {
        let trouble = cluster.trouble(member).unwrap_or_default();
        Some(format!("it made no progress for {} ({trouble})", humantime::format_duration(timeout)))
    } else {
        None
    }
}

fn at_stage(join: &Join, stage: JoinStage) -> Task {
    Task::Join(Join { stage, ..join.clone() })
}
