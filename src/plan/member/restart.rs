//! Restarting a running member by choice: take the disruption slot, hand over, restart, give the slot back.

use super::launch;
use crate::model::{
    Capability, Cluster, ClusterView, Guard, Launch, Member, OwnMember, Purpose, Settings, Step, Wait, World,
};
use crate::plan::disruption::{self, Disruption};
use crate::plan::{Decision, format, gateway, quorum, rollout, tls, transport};

/// The next step of a restart, if the member needs one: for a new address, new settings or new certificates.
pub fn when_due(world: &World, own: &OwnMember) -> Decision {
    let has_moved = !own.settings.site.suits_same_member(&world.node.site);
    if has_moved && let Some(obstacle) = &world.local.obstacle {
        return Some(Err(Wait::LocalObstacle(obstacle.clone())));
    }
    if tls::is_shut_out(world, own) {
        return Some(Ok(Step::Launch(Launch::Restart)));
    }
    let Some(cluster) = Cluster::current(world) else { return without_quorum(world, own, has_moved) };
    let member = cluster.view.member(own.id)?;
    // The member list follows the registration, so a node that cannot register would move out of reach.
    if has_moved && let Err(wait) = format::may_register(world, format::needed_by(&world.node.site)) {
        return Some(Err(wait));
    }
    let is_pressing = has_moved || own.outdated || must_give_up_leadership(cluster, member);
    let is_well = member.is_healthy() && world.local.rollout.is_steady;
    if !is_pressing && let Some(probation) = &world.node_state.probation {
        // A member that no peer can dial still looks healthy, over the connections that it opens itself.
        // The slot is kept until a new scheme is in the member list, for the same reason.
        let is_listed = own.settings.site.modes() == probation.other.site.modes()
            || member.is_listed_as(&own.settings.site)
            || !Guard::ListedBeforeNextRestart.is_on();
        let has_passed = is_well && is_listed && world.local.rollout.failed_dial.is_none();
        return has_passed.then(|| Ok(rollout::probation::conclude(cluster, own, probation)));
    }
    let settings = rollout::own_turn(cluster, own).or_else(|| transport::own_turn(cluster, own));
    let is_due = is_pressing || settings.is_some() || world.node_state.reload.is_some();
    let take_slot = |disruption| disruption::take(cluster, member, disruption).map(Step::Commit);
    match cluster.state.hold_on(own.id) {
        Some(hold) if hold.purpose == Purpose::Drain => stay_out_of_the_lead(cluster, member),
        Some(_) if is_due => Some(restart(cluster, own, member, settings)),
        Some(hold) => is_well.then(|| {
            let note = format!("{} is healthy after its turn to restart", own.name);
            Ok(disruption::give_back(cluster, own.id, hold.purpose, note))
        }),
        None if !is_due => None,
        None if is_pressing => Some(take_slot(Disruption::PressingRestart)),
        None => match take_slot(Disruption::Restart) {
            // Waiting for another member's restart is the rollout going well.
            Err(Wait::RollingOut(_) | Wait::SlotHeld { purpose: Purpose::Restart, .. }) => None,
            // Gateways would give up on a member that took this long with the slot.
            Ok(take) => rollout::replay::advance_log(cluster, own).or(Some(Ok(take))),
            turn => Some(turn),
        },
    }
}

/// Without quorum, a member restarts only if it has moved or is outdated, and is alone, so risks no other.
/// The only voter cannot be reached at an address that its host no longer has.
fn without_quorum(world: &World, own: &OwnMember, has_moved: bool) -> Decision {
    let members = &world.node_state.cluster.as_ref()?.members;
    let is_alone = members.iter().all(|member| member.id == own.id);
    match world.cluster_view {
        ClusterView::Unreachable if is_alone && has_moved => Some(Ok(launch::move_here(world))),
        ClusterView::Unreachable if is_alone && own.outdated => Some(Ok(Step::Launch(Launch::Restart))),
        _ => {
            let listed = members.iter().find(|member| member.id == own.id)?;
            let new = world.node.site.peer_url();
            (!listed.listens_at(&new))
                .then(|| Err(Wait::AddressChanged { old: listed.peer_urls.join(","), new }))
        }
    }
}

/// Whether a leader that is being removed must restart to give up leadership, and safely can.
/// Before etcd 3.3 a graceful stop is the only way to hand over.
fn must_give_up_leadership(cluster: Cluster, member: &Member) -> bool {
    cluster.state.is_leaving(member.id)
        && cluster.leads(member)
        && !cluster.view.all_have(Capability::MoveLeader)
        && quorum::may_stop(cluster, member).is_ok()
}

fn stay_out_of_the_lead(cluster: Cluster, member: &Member) -> Decision {
    disruption::step_down(cluster, member).ok()?.map(|call| Ok(Step::Call(call)))
}

/// The next step of a restart that holds the slot. It gives up if quorum no longer allows it.
fn restart(cluster: Cluster, own: &OwnMember, member: &Member, new: Option<Settings>) -> Result<Step, Wait> {
    let world = cluster.world;
    if let Err(wait) = disruption::may_stop(cluster, member, Disruption::Restart) {
        let note = format!("put off the restart of {}: {wait}", member.label());
        let put_off = || disruption::give_back(cluster, own.id, Purpose::Restart, note);
        return Ok(rollout::probation::take_back(world, own, member).unwrap_or_else(put_off));
    }
    if !own.settings.site.suits_same_member(&world.node.site) {
        return Ok(launch::move_here(world));
    }
    if let Some(advance) = rollout::replay::advance_log(cluster, own) {
        return advance;
    }
    gateway::await_gateways(cluster, member)?;
    stay_out_of_the_lead(cluster, member).unwrap_or_else(|| {
        Ok(match (new, &world.node_state.probation) {
            (Some(settings), None) => Step::SaveState(rollout::switch_to(world, own, settings)),
            _ => Step::Launch(Launch::Restart),
        })
    })
}
