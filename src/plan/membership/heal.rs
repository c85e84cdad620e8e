//! Which members are beyond saving. A repair is a removal; growing back to size does the rest.
//! The order is forced: etcd refuses even a learner while one of three voters is down.

use super::{Proposal, first_open, placement, removal, scale};
use crate::model::{Cause, Cluster, Guard, Member, Purpose, Removal, Step, Task, Wait};

pub fn repair(cluster: Cluster) -> Proposal {
    Some(next_repair(cluster)?.map(Task::from))
}

/// Begins a repair ahead of `blocked` removals, which may be blocked by the very member that needs it.
pub fn overtake(cluster: Cluster, blocked: &[Removal]) -> Option<Step> {
    if cluster.spec.paused {
        return None;
    }
    let repair = next_repair(cluster)?.ok()?;
    let note = format!("began removing {} ahead of a blocked removal, because {}", repair.name, repair.cause);
    Some(removal::record(cluster, [blocked, &[repair]].concat(), note))
}

/// The first removal of a member beyond saving that may begin, or else why none may.
pub fn next_repair(cluster: Cluster) -> Option<Result<Removal, Wait>> {
    let members = cluster.view.members.iter().filter(|member| !cluster.state.is_leaving(member.id));
    first_open(members.filter_map(|member| {
        Some(diagnose(cluster, member)?.and_then(|cause| removal::propose(cluster, member, cause)))
    }))
}

fn diagnose(cluster: Cluster, member: &Member) -> Option<Result<Cause, Wait>> {
    let is_assigned = cluster.state.is_assigned(member.id);
    let is_joining = cluster.state.joins().any(|join| member.listens_at(&join.peer_url));
    let landed_late = !member.has_started()
        && member.peer_urls.iter().any(|url| cluster.state.unanswered_adds.contains_key(url));
    if is_joining {
        None
    } else if cluster.has_lost_data(member.id) {
        Some(Ok(Cause::DataLost))
    } else if landed_late || (is_assigned && !member.is_voter()) {
        Some(Ok(Cause::FailedJoin))
    } else if cluster.state.condemned.contains(&member.id)
        && (!member.is_healthy() || cluster.is_outvoted(member.id))
    {
        Some(Ok(Cause::Requested))
    } else if is_assigned || (cluster.is_boot(member.id) && !cluster.spec.keeps_boot_members()) {
        judge_absence(cluster, member)
    } else {
        None
    }
}

/// An unreachable member is removed only after `replaceAfter`, and only if it is surplus or there is a node
/// for its successor. One whose node is drained is left alone.
fn judge_absence(cluster: Cluster, member: &Member) -> Option<Result<Cause, Wait>> {
    let away_for = cluster.world.clocks.unreachable_for(member.id)?;
    if let Some(hold) = cluster.state.hold_on(member.id).filter(|hold| hold.purpose == Purpose::Drain) {
        return Some(Err(Wait::behind(hold)));
    }
    let (name, error) = (member.label(), cluster.trouble(member).unwrap_or_default());
    let replace_after = cluster.spec.replace_after();
    Some(if away_for < replace_after && Guard::ReplaceOnlyOverdue.is_on() {
        let after = humantime::format_duration(replace_after).to_string();
        Err(Wait::NotYetOverdue { name, error, after })
    } else if scale::has_surplus(cluster)
        || placement::ready_spare(cluster).is_ok()
        || is_replaceable(cluster, member)
    {
        Ok(Cause::Unreachable)
    } else {
        Err(Wait::NoSpare { name, error, nodes: placement::unfit_nodes(cluster) })
    })
}

/// Whether its own node will do for its successor: the member is stalled, and nothing is wrong with the node.
fn is_replaceable(cluster: Cluster, member: &Member) -> bool {
    cluster.report(member.id).is_some_and(|report| report.replaceable)
        && cluster.warden(member.id).is_some_and(|warden| placement::unfit(cluster, warden).is_none())
}
