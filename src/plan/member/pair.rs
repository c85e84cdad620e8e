//! Exactly two voters, one of which has no data. There is no quorum then, so etcd can record nothing,
//! and the wardens go by their own disks and by each other's peer status.

use std::time::Duration;

use super::launch;
use crate::model::{
    ClusterState, Data, Guard, JoinStage, Lifecycle, OwnMember, PairDecision, Role, Step, Task, View, Wait,
    World,
};
use crate::plan::{Decision, save};

/// How long the cluster stays down for a second voter whose warden does not show itself.
pub const SECOND_VOTER_TIMEOUT: Duration = Duration::from_secs(15);

/// The first voter's warden either clears the second to start, or undoes its add.
/// Never both: forcing out a voter that has run loses acknowledged writes.
/// This arises before etcd 3.4, where the second member is added as a voter.
pub fn decide_on_second(world: &World, own: &OwnMember) -> Decision {
    let view = world.cluster_view.stale().filter(|view| view.witness == own.id)?;
    let second = view.partner_of(own.id).filter(|second| !second.has_started())?;
    let peer_url = second.peer_urls.first()?;
    let decide = |decision| Some(Ok(save(world, |it| it.pair_decision = Some(decision))));

    let cleared = world.node_state.pair_decision == Some(PairDecision::Cleared(second.id));
    let undecided = !cleared && !matches!(world.node_state.pair_decision, Some(PairDecision::Undoing(_)));
    if undecided && world.peer_statuses.iter().any(|peer| peer.ready_at.as_ref() == Some(peer_url)) {
        return decide(PairDecision::Cleared(second.id));
    }
    let may_undo =
        (!cleared || !Guard::UndoOnlyUncleared.is_on()) && was_added_by_a_warden(world, view, peer_url);
    if may_undo && world.local.has_data() && world.clocks.stranded.total() >= SECOND_VOTER_TIMEOUT {
        return decide(PairDecision::Undoing(second.id));
    }
    Some(Err(Wait::SecondVoter { peer_url: peer_url.clone() }))
}

/// Whether a warden made the add at `peer_url`. Only such an add may be undone: a member that an operator
/// added starts without asking, and may have run already.
fn was_added_by_a_warden(world: &World, view: &View, peer_url: &str) -> bool {
    if view.records.is_ok() {
        return view.state().is_some_and(|state| state.may_have_added(peer_url));
    }
    let mut sites = world.node_state.cluster.iter().flat_map(|known| &known.sites);
    sites.any(|site| site.peer_url() == peer_url)
}

/// The second voter may start only once the first voter's warden has cleared it.
/// A boot member has no warden to undo the add, so there is nobody to ask then.
pub fn enter_as_second(world: &World) -> Decision {
    let (known, view) = world.node_state.cluster.as_ref().zip(world.cluster_view.stale())?;
    let peer_url = world.node.site.peer_url();
    let second = view.member_at(&peer_url).filter(|second| !second.has_started())?;
    let first = view.partner_of(second.id).filter(|first| first.id == view.witness)?;

    let cleared = world.peer_statuses.iter().any(|peer| peer.cleared == Some(second.id));
    if !cleared && !known.boot_members.contains(&first.id) && Guard::JoinerAwaitsClearance.is_on() {
        return Some(Err(Wait::SecondVoter { peer_url }));
    }
    // An add that lands late comes with no invitation, and the cluster is down until it is answered.
    let invitation = world.node_state.invitation.clone();
    let name = invitation.unwrap_or_else(|| format!("{}-{}", known.desired.name, second.id));
    Some(launch::take_up(world, second, name, Lifecycle::Unborn))
}

/// Retires a member that was removed for its lost data, if a late add has put a second voter at its address.
/// There is no quorum to confirm the removal then, and nothing to lose by it.
pub fn make_way(world: &World, own: &OwnMember) -> Decision {
    let view = world.cluster_view.stale().filter(|view| view.member(own.id).is_none())?;
    let second = view.member_at(&own.settings.site.peer_url()).filter(|second| !second.has_started())?;
    let is_lost = world.local.data == Data::Empty
        && matches!(own.lifecycle, Lifecycle::Established | Lifecycle::Removed);
    (is_lost && view.partner_of(second.id).is_some()).then_some(Ok(Step::Retire { set_aside_as: None }))
}

/// One of two voters that has lost its data cannot be removed, so it starts empty under its old ID.
/// That is safe only because every acknowledged write is on the other voter too.
pub fn refill(world: &World, own: &OwnMember) -> Decision {
    if world.local.data != Data::Empty || world.local.process.is_up() {
        return None;
    }
    let view = world.cluster_view.stale()?;
    let survivor = match Guard::RefillOnlyPair.is_on() {
        true => view.partner_of(own.id).filter(|survivor| survivor.id == view.witness)?,
        false => view.member(own.id).and(view.member(view.witness))?,
    };
    let wait = |until| Some(Err(Wait::AwaitingRefill { name: own.name.clone(), until }));
    // A leader remembers how much this member had, and would tell it to commit entries that it lacks.
    if survivor.has_leader() && Guard::RefillAfterStepDown.is_on() {
        return wait("the other has stepped down");
    }
    // Nothing follows a join that has not finished.
    if view.member(own.id).is_some_and(|listed| !listed.has_started()) {
        return Some(launch::start_empty(world, own, view));
    }
    let (Ok(_), Some(state)) = (&survivor.probe, view.state()) else {
        return wait("the other's records can be read");
    };
    if may_have_other_voters(view, state) && Guard::RefillOnlyResolved.is_on() {
        return wait("no change of the voters is unresolved");
    }
    // Also while the cluster is paused, since `resume` is a write.
    Some(launch::start_empty(world, own, view))
}

/// The survivor had to acknowledge any change from two voters, but may not have heard that it was committed.
/// It has applied the record that came before, though.
fn may_have_other_voters(view: &View, state: &ClusterState) -> bool {
    match state.task() {
        Some(Task::Join(join)) => {
            let has_landed = view.member_at(&join.peer_url).is_some_and(|joiner| joiner.is_voter());
            let under_way = matches!(
                (join.stage, join.role),
                (JoinStage::Promoting(_), _) | (JoinStage::Adding, Role::Voter)
            );
            under_way && !has_landed
        }
        Some(Task::Remove(removals)) => removals.iter().any(|removal| view.member(removal.member).is_some()),
        Some(Task::Readdress(_)) | None => false,
    }
}
