//! Removing a member. A recorded removal is never cancelled, because its call may already be on its way.

use super::first_open;
use super::operation::{call_as_owner, finish, hand_over, proceed, via};
use crate::model::{
    Call, Capability, Cause, Cluster, Divergence, Guard, MaintenanceWait, Member, Removal, Step, Task, Wait,
};
use crate::plan::{gateway, links, maintenance, quorum};

/// A removal may begin only if quorum allows it. Unless it is a repair, the member must also be free to be
/// disrupted, and must not be the wardens' own choice while no majority agrees on the data.
pub fn propose(cluster: Cluster, member: &Member, cause: Cause) -> Result<Removal, Wait> {
    // The member that the wardens would choose may be the only one whose data is right.
    let Divergence { split, outvoted } = maintenance::divergence(cluster);
    let is_singled_out = outvoted.contains(&member.id) || cluster.state.condemned.contains(&member.id);
    if split && !is_singled_out && !cause.is_repair() {
        return Err(MaintenanceWait::NoMajorityAgrees { name: member.label() }.into());
    }
    let is_repair = is_repair(member, cause);
    if !is_repair {
        quorum::may_disrupt(cluster, member)?;
    }
    quorum::may_remove(cluster, member, is_repair)?;
    // Gateways hold requests back once, as soon as the removal is recorded. A wait after that would use it up.
    if member.is_healthy() {
        links::await_for_removal(cluster, member)?;
    }
    Ok(Removal { member: member.id, name: member.label(), cause })
}

fn is_repair(member: &Member, cause: Cause) -> bool {
    cause.is_repair() || (cause == Cause::Requested && !member.is_healthy())
}

pub fn advance(cluster: Cluster, removals: &[Removal]) -> Result<Step, Wait> {
    if let Some(done) = removals.iter().find(|removal| cluster.view.member(removal.member).is_none()) {
        let left = removals.iter().filter(|removal| removal.member != done.member).cloned().collect();
        return Ok(record(cluster, left, format!("removed {} ({})", done.name, done.member)));
    }
    let targets =
        removals.iter().filter_map(|removal| Some((cluster.view.member(removal.member)?, removal.cause)));
    let next = first_open(targets.map(|(member, cause)| remove(cluster, member, cause)));
    next.unwrap_or_else(|| Ok(record(cluster, vec![], "nothing to remove".into())))
}

/// Records `removals` as the operation in flight, which ends with the last of them.
pub fn record(cluster: Cluster, removals: Vec<Removal>, note: String) -> Step {
    if removals.is_empty() {
        return finish(cluster, note);
    }
    Step::Commit(proceed(cluster, Task::Remove(removals)).noting(note))
}

/// Makes the call if quorum still allows it. A healthy leader hands over first, where it can.
fn remove(cluster: Cluster, member: &Member, cause: Cause) -> Result<Step, Wait> {
    quorum::may_remove(cluster, member, is_repair(member, cause))?;
    links::await_for_removal(cluster, member)?;
    gateway::await_gateways(cluster, member)?;
    let leads = cluster.view.leader().ok_or(Wait::NoLeader)? == member.id;
    if leads && member.is_healthy() && Guard::HandOverFirst.is_on() {
        if cluster.view.all_have(Capability::MoveLeader) {
            return hand_over(cluster, member.id).map(Step::Call).ok_or(Wait::NoLeader);
        }
        // An older etcd hands over only as it shuts down, which is for its own warden to ask.
        let can_restart = !cluster.has_lost_data(member.id) && quorum::may_stop(cluster, member).is_ok();
        if can_restart && let Some(warden) = cluster.warden(member.id) {
            return Err(Wait::WardenToAct { node: warden.node.name.clone(), what: "give up leadership" });
        }
    }
    Ok(call_as_owner(cluster, Call::Remove { via: via(cluster, Some(member.id))?, member: member.id }))
}
