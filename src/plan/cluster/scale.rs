//! Growing and shrinking. A member that must move gets its successor first, and is then the surplus.

use super::{Proposal, first_open, placement, removal};
use crate::plan::guard::Guard;
use crate::plan::*;

/// Members that no warden owns count towards the size, but are never the surplus.
pub fn is_short(scene: Scene) -> bool {
    let staying =
        scene.view.members.iter().filter(|member| !scene.is_boot(member.id) && !scene.is_unwanted(member.id));
    staying.count() < scene.spec.size
}

pub fn can_grow(scene: Scene) -> bool {
    is_short(scene) && placement::ready_spare(scene).is_ok()
}

pub fn has_surplus(scene: Scene) -> bool {
    scene.seated().count() > scene.spec.size
}

pub fn grow(scene: Scene) -> Proposal {
    is_short(scene).then(|| {
        // A pivot to an older etcd is refused before it begins. Later, a wrong version must block no repair.
        if scene.ledger.seats.is_empty() {
            rollout::may_begin(scene)?;
        }
        let spare = placement::ready_spare(scene).map_err(|wait| match (&wait, remove_condemned(scene)) {
            // That says why the member's own node will not do either.
            (Wait::NotEnoughNodes { .. }, Some(Err(closer @ Wait::NeedsSpare { .. }))) => closer,
            _ => wait,
        })?;
        may_add(scene)?;
        Ok(Task::Join(Join {
            name: format!("{}-{:04}", scene.desired.name, scene.ledger.next_ordinal),
            node: spare.node.name.clone(),
            peer_url: spare.node.site.peer_url(),
            role: joining_role(scene),
            stage: JoinStage::Checking,
        }))
    })
}

pub fn joining_role(scene: Scene) -> Role {
    if version::has_learners(scene.view) && Guard::JoinAsLearner.is_on() {
        Role::Learner
    } else {
        Role::Voter
    }
}

pub fn may_add(scene: Scene) -> Result<(), Wait> {
    quorum::may_add(scene)?;
    // Once a second voter is added, only the first member's own warden can clear it or undo the add.
    let mut voters = scene.view.voters();
    let (Some(first), None) = (voters.next(), voters.next()) else { return Ok(()) };
    if joining_role(scene) == Role::Learner || scene.is_boot(first.id) || scene.keeper(first.id).is_some() {
        return Ok(());
    }
    let (node, what) = match scene.ledger.seats.get(&first.id) {
        Some(seat) => (seat.node.clone(), "come back before a second voter is added"),
        None => (format!("the host of {}", first.label()), "adopt it before a second voter is added"),
    };
    Err(Wait::WardenToAct { node, what })
}

pub fn shrink(scene: Scene) -> Proposal {
    let member = placement::most_expendable(scene).filter(|_| has_surplus(scene))?;
    let cause = if scene.ledger.condemned.contains(&member.id) { Cause::Requested } else { Cause::Surplus };
    Some(removal::propose(scene, member, cause).map(|removal| Task::Remove(vec![removal])))
}

/// With no spare node, a condemned member's own node is the place for its successor.
pub fn remove_condemned(scene: Scene) -> Proposal {
    if can_grow(scene) {
        return None;
    }
    let condemned = scene.ledger.condemned.iter().filter_map(|id| scene.view.member(*id));
    let propose = |member| {
        may_replace_in_place(scene, member).and_then(|()| removal::propose(scene, member, Cause::Requested))
    };
    Some(first_open(condemned.map(propose))?.map(|removal| Task::Remove(vec![removal])))
}

/// A healthy member makes way for its own successor only if that is likely to come, and only one at a time.
fn may_replace_in_place(scene: Scene, member: &Member) -> Result<(), Wait> {
    if member.probe.is_err() || !is_short(scene) || scene.is_boot(member.id) {
        return Ok(());
    }
    let why = if scene.view.members.iter().filter(|other| !scene.is_boot(other.id)).count() < scene.spec.size
    {
        "the cluster is below its size"
    } else if !scene.ledger.seats.contains_key(&member.id) {
        "no warden has adopted it"
    } else if scene.is_misplaced(member.id)
        || scene.keeper(member.id).is_some_and(|keeper| scene.misfit(&keeper.node).is_some())
    {
        "its node no longer fits the spec"
    } else if rollout::lags(scene, member) {
        "its node has not yet run a member as the spec now asks"
    } else {
        return Ok(());
    };
    Err(Wait::NeedsSpare { name: member.label(), why })
}
