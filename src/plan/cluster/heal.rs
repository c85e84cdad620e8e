//! Which members are beyond saving. A repair is a removal; growing back to size does the rest.
//! The order is forced: etcd refuses even a learner while one of three voters is down.

use super::{Proposal, first_open, placement, removal, scale};
use crate::plan::guard::Guard;
use crate::plan::*;

pub fn repair(scene: Scene) -> Proposal {
    Some(next_repair(scene)?.map(|removal| Task::Remove(vec![removal])))
}

pub fn next_repair(scene: Scene) -> Option<Result<Removal, Wait>> {
    let members = scene.view.members.iter().filter(|member| !scene.ledger.is_leaving(member.id));
    first_open(members.filter_map(|member| {
        Some(diagnose(scene, member)?.and_then(|cause| removal::propose(scene, member, cause)))
    }))
}

fn diagnose(scene: Scene, member: &Member) -> Option<Result<Cause, Wait>> {
    let is_seated = scene.ledger.seats.contains_key(&member.id);
    let is_joining = scene.ledger.join().is_some_and(|join| member.listens_at(&join.peer_url));
    let landed_late =
        !member.has_started() && member.peer_urls.iter().any(|url| scene.ledger.loose_adds.contains_key(url));
    if is_joining {
        None
    } else if scene.has_lost_data(member.id) {
        Some(Ok(Cause::DataLost))
    } else if landed_late || (is_seated && !member.is_voter()) {
        Some(Ok(Cause::FailedJoin))
    } else if scene.ledger.condemned.contains(&member.id)
        && (!member.is_healthy() || scene.is_outvoted(member.id))
    {
        Some(Ok(Cause::Requested))
    } else if is_seated || (scene.is_boot(member.id) && !scene.spec.keeps_boot_members()) {
        judge_absence(scene, member)
    } else {
        None
    }
}

fn judge_absence(scene: Scene, member: &Member) -> Option<Result<Cause, Wait>> {
    let away_for = scene.world.clocks.unreachable_for(member.id)?;
    if let Some(hold) = scene.ledger.hold_on(member.id).filter(|hold| hold.purpose == Purpose::Drain) {
        return Some(Err(Wait::behind(hold)));
    }
    let (name, error) = (member.label(), scene.trouble(member).unwrap_or_default());
    let patience = scene.spec.replace_after();
    Some(if away_for < patience && Guard::ReplaceOnlyOverdue.is_on() {
        Err(Wait::NotYetOverdue { name, error, after: humantime::format_duration(patience).to_string() })
    } else if scale::has_surplus(scene)
        || placement::ready_spare(scene).is_ok()
        || is_replaceable(scene, member)
    {
        Ok(Cause::Unreachable)
    } else {
        Err(Wait::NoSpare { name, error, nodes: placement::unfit_nodes(scene) })
    })
}

/// Its own node is the place for its successor: the member gets nowhere, and nothing is wrong with the node.
fn is_replaceable(scene: Scene, member: &Member) -> bool {
    scene.report(member.id).is_some_and(|report| report.replaceable)
        && scene.keeper(member.id).is_some_and(|keeper| placement::unfit(scene, keeper).is_none())
}
