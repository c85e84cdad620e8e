//! A node with no member: accepting an invitation, or finding that it had a member after all.

use super::launch::take_up;
use super::{clone, data, pair};
use crate::model::{Cluster, ClusterState, Data, JoinStage, Lifecycle, Member, Step, View, Wait, World};
use crate::plan::{Decision, save};

/// Takes up a listed member that is this node's, answers an invitation, or retires a removed member's data.
pub fn await_member(world: &World) -> Decision {
    if let Some(decision) = clone::stand_back(world).or_else(|| data::missing_mount(world)) {
        return Some(decision);
    }
    let view = world.cluster_view.any().filter(|view| Some(view.cluster) == world.cluster_id())?;
    let cluster = Cluster::current(world);
    if let Data::Holds { cluster: found, member } = world.local.data {
        return Some(match view.member(member) {
            _ if found != view.cluster => Err(Wait::ForeignData { found, expected: view.cluster }),
            Some(listed) if is_standalone(world, view, listed) => {
                Err(Wait::NotAdopted { name: listed.label() })
            }
            Some(listed) => take_up(world, listed, listed.label(), Lifecycle::Established),
            None => cluster.map(|_| Ok(Step::Retire { set_aside_as: Some(member.to_string()) }))?,
        });
    }
    answer_invitation(world, view).or_else(|| pair::enter_as_second(world)).or_else(|| {
        former_member(world, view).map(|lost| take_up(world, lost, lost.label(), Lifecycle::Established))
    })
}

/// Whether the member here belongs to no warden. A warden's own does not, even if its assignment was lost.
fn is_standalone(world: &World, view: &View, member: &Member) -> bool {
    let is_recorded = view.state().is_some_and(|state| {
        state.is_assigned(member.id) || state.join().is_some_and(|join| member.listens_at(&join.peer_url))
    });
    // Any pod that has the data open looks like the warden's own.
    let runs_pods = world.local.rollout.runs_pods();
    let is_named_by_a_warden =
        world.cluster_name().is_some_and(|name| member.name.starts_with(&format!("{name}-")));
    let runs_here = world.local.process.is_up() && is_named_by_a_warden && !runs_pods;
    member.has_started() && !is_recorded && !runs_here
}

/// The joiner's side of a join: accept the invitation, confirm that the node is fit, take up the member.
fn answer_invitation(world: &World, view: &View) -> Decision {
    let join = view.state()?.join()?;
    if join.node != world.node.name || join.peer_url != world.node.site.peer_url() {
        return None;
    }
    let invited = world.node_state.invitation.as_ref() == Some(&join.name);
    // The invitation is used up here, so one that is still there proves that the member has never run.
    // No quorum is needed for that, and this member may be what the quorum lacks.
    if let Some(id) = join.member() {
        let added = view.member(id)?;
        return invited.then(|| take_up(world, added, join.name.clone(), Lifecycle::Unborn));
    }
    let cluster = Cluster::current(world)?;
    let is_fit = world.obstacle().is_none() && world.local.unreachable_peers.is_empty();
    if !invited {
        // Past the check, it was this node before a reimaging that was found fit.
        let accept = || Ok(save(world, |it| it.invitation = Some(join.name.clone())));
        return (is_fit || join.stage == JoinStage::Checking).then(accept);
    }

    (join.stage == JoinStage::Checking && is_fit)
        .then(|| Ok(Step::Commit(cluster.edit_state(ClusterState::confirm_join))))
}

/// The member that this node ran before it was reimaged. One that answers is running somewhere else.
fn former_member<'a>(world: &World, view: &'a View) -> Option<&'a Member> {
    let state = view.state()?;
    let peer_url = world.node.site.peer_url();
    let is_withdrawn = |member: &Member| state.is_leaving(member.id) && !member.has_started();
    // A name alone proves little: a clone has it too, and the original may only be rebooting.
    let is_overdue = |member: &Member| {
        let away_for = world.clocks.unreachable_for(member.id);
        away_for.zip(world.spec()).is_some_and(|(away_for, spec)| away_for >= spec.replace_after())
    };
    let waits = |member: &Member| state.waiting_joins().iter().any(|join| join.member() == Some(member.id));
    let is_silent = |member: &&Member| member.probe.is_err() && !is_withdrawn(member) && !waits(member);
    view.members.iter().filter(is_silent).find(|member| match state.node_of(member.id) {
        Some(node) => member.listens_at(&peer_url) || (*node == world.node.name && is_overdue(member)),
        None => state.may_have_added(&peer_url) && member.has_started() && member.listens_at(&peer_url),
    })
}
