//! Keeping this node's member running while it is one. A start from its data needs only this node's disk.

use super::{clone, data, launch, learner_restart, pair, restart};
use crate::model::{Guard, Launch, Lifecycle, OwnMember, PairDecision, Process, Step, Wait, World};
use crate::plan::{Decision, maintenance, rollout, tls};

/// Retires this node's member once it is removed, reports its data lost, starts it, or restarts it.
pub fn keep(world: &World, own: &OwnMember) -> Decision {
    if let Process::Unknown(error) = &world.local.process {
        return Some(Err(Wait::LocalUnknown(error.clone())));
    }
    if let Some(step) = pair::make_way(world, own) {
        return Some(step);
    }
    // Only a quorum shows a removal: a member that lags has a list from before this one was added.
    let seen = &world.cluster_view;
    let view = if Guard::RetireNeedsQuorum.is_on() { seen.current() } else { seen.any() };
    if own.lifecycle == Lifecycle::Removed {
        return data::missing_mount(world).or(view.map(|_| Ok(data::retire(world, own.name.clone()))));
    }
    if view.is_some_and(|view| view.member(own.id).is_none()) {
        let removed = world.node_state.with_member(|own| own.lifecycle = Lifecycle::Removed);
        return Some(Ok(Step::SaveState(removed)));
    }
    if let Some(decision) = clone::stand_back(world).or_else(|| data::missing_mount(world)) {
        return Some(decision);
    }
    // Before any decision on the data: a new etcd may call damaged what the old one can open.
    if let Some(step) = rollout::probation::rescue(world, own) {
        return Some(Ok(step));
    }
    if let Some(why) = data::loss(world, own) {
        // A member that runs on without its files can still pass them to a second voter.
        let rescue = pair::refill(world, own).or_else(|| pair::decide_on_second(world, own));
        return Some(rescue.unwrap_or(Err(Wait::DataLost { name: own.name.clone(), why })));
    }
    if let Some(wait) = data::unusable_directory(world) {
        return Some(Err(wait));
    }
    if let Some(PairDecision::Undoing(_)) = world.node_state.pair_decision {
        return Some(Ok(Step::ForceAlone));
    }
    match (world.local.process.is_up(), world.local.has_data()) {
        (_, true) if own.lifecycle != Lifecycle::Established => Some(Ok(Step::Seal)),
        (false, true) => Some(launch::start(world, own, Launch::Resume)),
        (false, false) => first_start(world, own),
        (true, true) => pair::decide_on_second(world, own)
            .or_else(|| learner_restart::restart(world, own).map(Ok))
            .or_else(|| restart_unless_blocked(world, own)),
        (true, false) => None,
    }
}

/// Maintenance waits for a healthy member, which one that is shut out becomes only by its restart.
fn restart_unless_blocked(world: &World, own: &OwnMember) -> Decision {
    let is_blocked = maintenance::blocks_restart(world) && !tls::is_shut_out(world, own);
    if is_blocked { None } else { restart::when_due(world, own) }
}

/// Starts a member that has no data yet. A second try takes a quorum's view, or a partner that has no leader.
/// The member list is read afresh for each try: etcd refuses to join with an outdated one.
fn first_start(world: &World, own: &OwnMember) -> Decision {
    let view = world.cluster_view.any().filter(|view| view.member(own.id).is_some())?;
    // A stale view may hide a promotion, and a leader remembers what an earlier try acknowledged.
    let trusted = own.lifecycle == Lifecycle::Unborn
        || world.cluster_view.current().is_some()
        || view.partner_of(own.id).is_some_and(|first| !first.has_leader());
    trusted.then(|| launch::start_empty(world, own, view))
}
