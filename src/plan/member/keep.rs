//! Keeping this node's member running, for as long as it is a member.
//! Starting it from its data needs nothing but this node's disk.

use std::sync::Arc;

use super::{clone, learner_restart, pair, restart};
use crate::model::{
    ClusterView, Data, Guard, Launch, Lifecycle, Member, NodeState, OwnMember, PairDecision, Process, Step,
    View, Wait, World,
};
use crate::plan::{Decision, maintenance, rollout, tls};

/// Decides for this node's member: retire it once it is removed, report its data lost, start it, or restart
/// it.
pub fn keep(world: &World, own: &OwnMember) -> Decision {
    if let Process::Unknown(error) = &world.local.process {
        return Some(Err(Wait::LocalUnknown(error.clone())));
    }
    if let Some(step) = pair::make_way(world, own) {
        return Some(step);
    }
    // Only a quorum shows a removal: a member that lags has a list from before this one was added.
    let view = if Guard::RetireNeedsQuorum.is_on() {
        world.cluster_view.current()
    } else {
        world.cluster_view.any()
    };
    if own.lifecycle == Lifecycle::Removed {
        return missing_mount(world).or(view.map(|_| Ok(retire(world, own.name.clone()))));
    }
    if view.is_some_and(|view| view.member(own.id).is_none()) {
        return Some(Ok(Step::SaveState(
            world.node_state.with_member(|own| own.lifecycle = Lifecycle::Removed),
        )));
    }
    if let Some(decision) = clone::stand_back(world).or_else(|| missing_mount(world)) {
        return Some(decision);
    }
    // Before any decision on the data: a new etcd may call damaged what the old one can open.
    if let Some(step) = rollout::probation::rescue(world, own) {
        return Some(Ok(step));
    }
    if let Some(why) = loss(world, own) {
        // A member that runs on without its files can still pass them to a second voter.
        let rescue = pair::refill(world, own).or_else(|| pair::decide_on_second(world, own));
        return Some(rescue.unwrap_or(Err(Wait::DataLost { name: own.name.clone(), why })));
    }
    if let Some(wait) = unusable_directory(world) {
        return Some(Err(wait));
    }
    if let Some(PairDecision::Undoing(_)) = world.node_state.pair_decision {
        return Some(Ok(Step::ForceAlone));
    }
    let has_data = matches!(world.local.data, Data::Holds { .. });
    match (world.local.process.is_up(), has_data) {
        (_, true) if own.lifecycle != Lifecycle::Established => Some(Ok(Step::Seal)),
        (false, true) => Some(start(world, own, Launch::Resume)),
        (false, false) => first_start(world, own),
        (true, true) => {
            pair::decide_on_second(world, own)
                .or_else(|| learner_restart::restart(world, own).map(Ok))
                .or_else(|| {
                    // Maintenance waits for a healthy member, which one that is shut out becomes only by its
                    // restart.
                    let may_restart = !maintenance::blocks_restart(world) || tls::is_shut_out(world, own);
                    restart::when_due(world, own).filter(|_| may_restart)
                })
        }
        (true, false) => None,
    }
}

/// Waits while the data directory's file system is not mounted.
pub fn missing_mount(world: &World) -> Decision {
    match &world.local.data {
        Data::Unreadable(why) if world.local.is_unmounted => Some(Err(Wait::NotMounted(why.clone()))),
        _ => None,
    }
}

fn unusable_directory(world: &World) -> Option<Wait> {
    match (&world.local.data, world.cluster_id()?) {
        (Data::Unreadable(error), _) => Some(Wait::LocalUnknown(error.clone())),
        (&Data::Holds { cluster: found, .. }, expected) if found != expected => {
            Some(Wait::ForeignData { found, expected })
        }
        _ => None,
    }
}

/// Why the member's data is lost, if it is. An unreadable directory is not a loss.
/// Such a member can never again run under its ID: it would have forgotten what it voted for and stored.
pub fn loss(world: &World, own: &OwnMember) -> Option<String> {
    let why = match &world.local.data {
        Data::Unreadable(error) if !Guard::UnreadableIsNotLost.is_on() => error,
        Data::Unreadable(_) => return None,
        Data::Holds { cluster, member } if Some(*cluster) != world.cluster_id() || *member == own.id => {
            return None;
        }
        Data::Holds { .. } => "its data directory holds another member's data",
        Data::Damaged(exit_reason) => return Some(format!("its data is damaged: {exit_reason}")),
        Data::Empty if own.lifecycle == Lifecycle::Established => "its data directory is empty",
        Data::Remnant if own.lifecycle == Lifecycle::Established => "its write-ahead log is gone",
        Data::Empty | Data::Remnant if may_have_voted(world, own) => "it was started, and has no data",
        Data::Empty | Data::Remnant => return None,
    };
    Some(why.to_owned())
}

/// Whether a member with no data may have voted in an earlier start, and so must not start empty again.
/// A learner has no vote, and of two voters the first holds everything. Any other voter gets one try.
fn may_have_voted(world: &World, own: &OwnMember) -> bool {
    let Some((view, member)) = world.cluster_view.any().and_then(|view| Some((view, view.member(own.id)?)))
    else {
        return false;
    };
    let tried_and_gone = own.lifecycle == Lifecycle::Attempted && !world.local.process.is_up();
    let votes_among_many = member.is_voter() && view.partner_of(own.id).is_none();
    tried_and_gone && (member.has_started() || votes_among_many) && Guard::VoterStartsEmptyOnce.is_on()
}

/// Starts a member that has no data yet. A second try takes a quorum's view, or a partner that has no leader.
/// The member list is read afresh for each try: etcd refuses to join with an outdated one.
fn first_start(world: &World, own: &OwnMember) -> Decision {
    let view = world.cluster_view.any().filter(|view| view.member(own.id).is_some())?;
    // A stale view may show as a learner one that has since been promoted.
    // And a leader remembers what an earlier try acknowledged.
    let has_stepped_down = |first: &Member| !first.probe.as_ref().is_ok_and(|probe| probe.leader.is_some());
    let trusted = own.lifecycle == Lifecycle::Unborn
        || world.cluster_view.current().is_some()
        || view.partner_of(own.id).is_some_and(has_stepped_down);
    trusted.then(|| start_empty(world, own, view))
}

pub fn start_empty(world: &World, own: &OwnMember, view: &View) -> Result<Step, Wait> {
    start(world, own, Launch::Empty(view.members.iter().map(|member| member.entry.clone()).collect()))
}

fn start(world: &World, own: &OwnMember, launch: Launch) -> Result<Step, Wait> {
    match &world.local.process {
        // It may be running at the address where it is listed. One observation will do, whatever it shows.
        _ if world.cluster_view == ClusterView::Unobserved && !clone::is_listed_here(world, own) => {
            Err(Wait::Looking)
        }
        _ if own.settings.site != world.node.site => Ok(Step::SaveState(moved_here(world))),
        Process::Stopped(exit) if world.local.backing_off => {
            Err(Wait::BackingOff { name: own.name.clone(), exit: exit.clone() })
        }
        _ => Ok(Step::Launch(launch)),
    }
}

/// The node state with the member's settings moved to this node's present site.
pub fn moved_here(world: &World) -> NodeState {
    world.node_state.with_member(|own| {
        Arc::make_mut(&mut own.settings).site = world.node.site.clone();
        own.outdated = true;
    })
}

/// The step that forgets the member, and sets aside whatever may be this cluster's data.
/// The quorum that answers without this member holds whatever its data held.
pub fn retire(world: &World, name: String) -> Step {
    Step::Retire { set_aside_as: may_hold_ours(world).then_some(name) }
}

fn may_hold_ours(world: &World) -> bool {
    match &world.local.data {
        Data::Holds { cluster, .. } => Some(*cluster) == world.cluster_id(),
        Data::Remnant | Data::Damaged(_) | Data::Unreadable(_) => true,
        Data::Empty => false,
    }
}
