//! Restarting a running member by choice: take the disruption slot, hand over, restart, give the slot back.

use super::launch;
use crate::model::{
    Capability, Cluster, ClusterView, Commit, Hold, Launch, Member, OwnMember, Purpose, Settings, Step, Wait,
    World,
};
use crate::plan::{Decision, membership, quorum, rollout, tls};

/// The next step of a restart, if the member needs one: for a new address, new settings or new certificates.
pub fn when_due(world: &World, own: &OwnMember) -> Decision {
    let has_moved = !own.settings.site.suits_same_member(&world.node.site);
    if let Some(obstacle) = world.local.obstacle.clone().filter(|_| has_moved) {
        return Some(Err(Wait::LocalObstacle(obstacle)));
    }
    if tls::is_shut_out(world, own) {
        return Some(Ok(Step::Launch(Launch::Restart)));
    }
    let Some(cluster) = Cluster::current(world) else { return without_quorum(world, own, has_moved) };
    let member = cluster.view.member(own.id)?;
    let is_pressing = has_moved || own.outdated || must_give_up_leadership(cluster, member);
    let is_well = member.is_healthy() && world.local.rollout.is_steady;
    if let Some(probation) = world.node_state.probation.as_ref().filter(|_| !is_pressing) {
        // A member that no peer can dial still looks healthy, over the connections that it opens itself.
        let has_passed = is_well && world.local.rollout.failed_dial.is_none();
        return has_passed.then(|| Ok(rollout::probation::conclude(cluster, own, probation)));
    }
    let settings = rollout::own_turn(cluster, own);
    let is_due = is_pressing || settings.is_some() || world.node_state.reload.is_some();
    match cluster.state.hold_on(own.id) {
        Some(hold) if hold.purpose == Purpose::Drain => stay_out_of_the_lead(cluster, member),
        Some(_) if is_due => Some(restart(cluster, own, member, settings)),
        Some(_) => is_well
            .then(|| Ok(give_back(cluster, format!("{} is healthy after its turn to restart", own.name)))),
        None if !is_due => None,
        None if cluster.spec.paused && !cluster.state.is_leaving(own.id) => Some(Err(Wait::Paused)),
        None if cluster.view.voters().count() <= 2 && membership::can_grow(cluster) => {
            Some(Err(Wait::Busy("adding a member, so that the restart needs no pause".into())))
        }
        None if is_pressing => Some(take_slot(cluster, member, Purpose::Restart).map(Step::Commit)),
        None => {
            let turn = rollout::may_take_turn(cluster, member)
                .and_then(|()| take_slot(cluster, member, Purpose::Restart));
            // Waiting for another member's restart is the rollout going well.
            let is_queueing = |wait: &Wait| {
                matches!(wait, Wait::RollingOut(_) | Wait::SlotHeld { purpose: Purpose::Restart, .. })
            };
            Some(turn.map(Step::Commit)).filter(|turn| !turn.as_ref().is_err_and(is_queueing))
        }
    }
}

/// Without quorum, a member restarts only if it is the only one, and has moved or is outdated.
/// The only voter cannot be reached at an address that its host no longer has, and restarting it risks nobody
/// else.
fn without_quorum(world: &World, own: &OwnMember, has_moved: bool) -> Decision {
    let members = &world.node_state.cluster.as_ref()?.members;
    let is_alone = members.iter().all(|member| member.id == own.id);
    match world.cluster_view {
        ClusterView::Unreachable if is_alone && has_moved => {
            Some(Ok(Step::SaveState(launch::moved_here(world))))
        }
        ClusterView::Unreachable if is_alone && own.outdated => Some(Ok(Step::Launch(Launch::Restart))),
        _ => {
            let (listed, new) =
                (members.iter().find(|member| member.id == own.id)?, world.node.site.peer_url());
            (!listed.listens_at(&new))
                .then(|| Err(Wait::AddressChanged { old: listed.peer_urls.join(","), new }))
        }
    }
}

fn leads(cluster: Cluster, member: &Member) -> bool {
    cluster.view.leader() == Some(member.id)
}

/// Whether a leader that is being removed must restart to give up leadership, and safely can.
/// Before etcd 3.3 a graceful stop is the only way to hand over.
fn must_give_up_leadership(cluster: Cluster, member: &Member) -> bool {
    cluster.state.is_leaving(member.id)
        && leads(cluster, member)
        && !cluster.view.all_have(Capability::MoveLeader)
        && quorum::may_stop(cluster, member).is_ok()
}

fn stay_out_of_the_lead(cluster: Cluster, member: &Member) -> Decision {
    let must_move = leads(cluster, member) && cluster.view.all_have(Capability::MoveLeader);
    must_move.then(|| membership::hand_over(cluster, member.id)).flatten().map(|call| Ok(Step::Call(call)))
}

/// A member may take the disruption slot only if no operation is in flight, it may be disrupted, and quorum
/// allows it to stop. A restart may go ahead during the member's own removal.
pub fn take_slot(cluster: Cluster, member: &Member, purpose: Purpose) -> Result<Commit, Wait> {
    let only_own_removal = purpose == Purpose::Restart
        && matches!(cluster.state.removals(), [removal] if removal.member == member.id);
    if let Some(task) = cluster.state.task().filter(|_| !only_own_removal) {
        return Err(Wait::Busy(task.to_string()));
    }
    quorum::may_disrupt(cluster, member)?;
    match purpose {
        Purpose::Restart => quorum::may_restart(cluster, member)?,
        Purpose::Drain | Purpose::Defrag => quorum::may_stop(cluster, member)?,
    }
    let node = cluster.world.node.name.clone();
    let note = format!("{node} took the disruption slot for a {purpose}");
    let hold = Hold { node, member: member.id, purpose, since: cluster.world.now };
    Ok(cluster.edit_state(|state| state.slot = Some(hold)).noting(note))
}

/// The next step of a restart that holds the slot. It gives up if quorum no longer allows it.
fn restart(cluster: Cluster, own: &OwnMember, member: &Member, new: Option<Settings>) -> Result<Step, Wait> {
    let world = cluster.world;
    // The evidence must be fresh at the stop, not just at the grant. Holding on would block repairs.
    if let Err(wait) = quorum::may_restart(cluster, member) {
        let put_off = || give_back(cluster, format!("put off the restart of {}: {wait}", member.label()));
        return Ok(rollout::probation::take_back(world, own, member).unwrap_or_else(put_off));
    }
    if !own.settings.site.suits_same_member(&world.node.site) {
        return Ok(Step::SaveState(launch::moved_here(world)));
    }
    stay_out_of_the_lead(cluster, member).unwrap_or_else(|| {
        Ok(match new.filter(|_| world.node_state.probation.is_none()) {
            Some(settings) => Step::SaveState(rollout::switch_to(world, own, settings)),
            None => Step::Launch(Launch::Restart),
        })
    })
}

fn give_back(cluster: Cluster, note: String) -> Step {
    Step::Commit(cluster.edit_state(|state| state.slot = None).noting(note))
}
