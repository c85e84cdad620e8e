//! Defragmenting this node's member. It serves nothing meanwhile, so this goes as a restart does:
//! take the disruption slot, hand over, check the quorum again, call, and give the slot back.

use std::time::Duration;

use super::fitness::{can_step_down, may_pause, require_room, require_safe_version};
use super::step;
use crate::model::{
    Cluster, DefragRequest, Guard, MaintenanceStep, MaintenanceWait, Member, Purpose, Step, Wait, World,
};
use crate::plan::disruption::{self, Disruption};
use crate::plan::request::{Refusal, RequestDecision};
use crate::plan::{Decision, gateway, membership};
use crate::problem::Problem;

/// The least time between two defragmentations that nobody asked for.
const REST: Duration = Duration::from_mins(10);
/// How long the leader lets bloated followers go first, so that leadership moves once. They may never go.
const FOLLOWERS_FIRST: Duration = Duration::from_mins(2);

pub fn under_way(world: &World) -> Decision {
    if !world.jobs.defrag.is_running() {
        return None;
    }
    let name = world.node_state.member.as_ref()?.name.clone();
    Some(Err(MaintenanceWait::Defragmenting { name }.into()))
}

/// The next step of a defragmentation, if one was asked for or the member is bloated.
pub fn when_due(cluster: Cluster) -> Decision {
    let (member, jobs) = (cluster.own_member()?, &cluster.world.jobs);
    let asked = asked(cluster, member);
    let is_due = cluster.is_bloated(member) && !cluster.spec.paused && jobs.defrag.rest_left(REST).is_zero();
    under_way(cluster.world).or_else(|| match cluster.state.hold_on(member.id) {
        Some(hold) if hold.purpose != Purpose::Defrag => None,
        Some(_) => Some(with_slot(cluster, member, asked.unwrap_or(false))),
        None if let Some(allow_pause) = asked => Some(on_request(cluster, member, allow_pause)),
        None => is_due.then(|| by_threshold(cluster, member)),
    })
}

/// Whether the request for this member allows a pause. `None` if there is no request.
fn asked(cluster: Cluster, member: &Member) -> Option<bool> {
    match cluster.state.maintenance.defrag.get(&member.id)? {
        DefragRequest::Asked { allow_pause } => Some(*allow_pause),
        DefragRequest::Failed(_) => None,
    }
}

fn on_request(cluster: Cluster, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    if let Err(wait) = require_room(cluster, member).and_then(|()| may_pause(cluster, member, allow_pause)) {
        return Ok(conclude(cluster, member, &Err(wait.explained())));
    }
    after_followers(cluster, member, |other| asked(cluster, other).is_some())?;
    disruption::take(cluster, member, Disruption::Defrag { allow_pause }).map(Step::Commit)
}

fn by_threshold(cluster: Cluster, member: &Member) -> Result<Step, Wait> {
    require_safe_version(member)?;
    may_pause(cluster, member, false)?;
    let still_yields = cluster.world.jobs.bloated_for < Some(FOLLOWERS_FIRST);
    after_followers(cluster, member, |other| still_yields && cluster.is_bloated(other))?;
    disruption::take(cluster, member, Disruption::Defrag { allow_pause: false }).map(Step::Commit)
}

/// The leader waits for any follower that is due too, so that leadership moves once.
fn after_followers(cluster: Cluster, member: &Member, is_due: impl Fn(&Member) -> bool) -> Result<(), Wait> {
    let mut others =
        cluster.assigned().filter(|other| other.id != member.id && cluster.warden(other.id).is_some());
    let Some(follower) = others.find(|other| cluster.leads(member) && is_due(other)) else { return Ok(()) };
    Err(MaintenanceWait::DefragQueued { name: member.label(), after: follower.label() }.into())
}

/// The next step while this member holds the slot.
/// A warden that finds the slot taken by its last run calls again: only an answer proves that etcd is done.
fn with_slot(cluster: Cluster, member: &Member, allow_pause: bool) -> Result<Step, Wait> {
    let jobs = &cluster.world.jobs;
    if let Some(state) = cluster.trouble(member) {
        return Err(Wait::CatchingUp { name: member.label(), state });
    }
    if jobs.slot_used
        && let Some(outcome) = jobs.defrag.outcome()
    {
        return Ok(conclude(cluster, member, outcome));
    }
    if let Err(wait) = disruption::may_stop(cluster, member, Disruption::Defrag { allow_pause }) {
        let note = format!("put off defragmenting {}: {wait}", member.label());
        return Ok(disruption::give_back(cluster, member.id, Purpose::Defrag, note));
    }
    gateway::await_gateways(cluster, member)?;
    let leads = cluster.view.leader().ok_or(Wait::NoLeader)? == member.id;
    if !leads || !Guard::DefragmentOnlyFollowers.is_on() || (allow_pause && !can_step_down(cluster)) {
        return step(MaintenanceStep::Defragment(member.id));
    }
    membership::hand_over(cluster, member.id).map(Step::Call).ok_or(Wait::NoLeader)
}

fn conclude(cluster: Cluster, member: &Member, outcome: &Result<(), String>) -> Step {
    let commit = cluster.edit_state(|state| {
        disruption::release(state, member.id, Purpose::Defrag);
        let requests = &mut state.maintenance.defrag;
        requests.retain(|id, _| cluster.view.member(*id).is_some());
        if let (Some(_), Err(why)) = (requests.remove(&member.id), outcome) {
            requests.insert(member.id, DefragRequest::Failed(why.clone()));
        }
    });
    Step::Commit(commit.noting(match outcome {
        Ok(()) => format!("defragmented {}", member.label()),
        Err(why) => format!("did not defragment {}: {why}", member.label()),
    }))
}

/// The `defrag` command: records a request, and each member's own warden does the rest.
pub fn request(cluster: Cluster, allow_pause: bool, warnings: &mut Vec<String>) -> RequestDecision {
    if let Some(alarm) = cluster.view.alarm() {
        let what = "no request can be recorded; `etcd-warden status` shows what is being done about it";
        return Err(Refusal::Invalid(format!("etcd's {alarm} alarm is raised, so {what}")));
    }
    cluster.require_unpaused()?;
    let (with_warden, without_warden): (Vec<_>, Vec<_>) =
        cluster.view.voters().partition(|voter| cluster.warden(voter.id).is_some());
    let first = with_warden.first().ok_or(Problem::without_fix("no member has a warden to defragment it"))?;
    if cluster.view.voters().count() <= 2 {
        may_pause(cluster, first, allow_pause).map_err(|wait| Refusal::Invalid(wait.explained()))?;
    }
    for voter in without_warden {
        warnings.push(format!("{} is left out: no warden runs beside it", voter.label()));
    }
    if let Some(version) = cluster.view.oldest_version().filter(|version| version.has_risky_defrag()) {
        warnings.push(format!("on etcd {version} a defragmentation has been known to damage data"));
    }
    let requests = with_warden.iter().map(|voter| (voter.id, DefragRequest::Asked { allow_pause })).collect();
    let commit = cluster.edit_state(|state| state.maintenance.defrag = requests);
    Ok(Some(Step::Commit(commit.noting("asked to defragment".into()))))
}
