//! Growing, shrinking and the pivot. A member that must move gets its successor first, and then leaves.

use super::{Proposal, first_open, placement, removal, side_by_side};
use crate::model::{Capability, Cause, Cluster, Guard, Join, JoinStage, Member, Role, Task, Wait};
use crate::plan::{max_learners, quorum, rollout};

/// Whether too few members are staying. One that no warden owns counts, though it is never the surplus.
pub fn is_short(cluster: Cluster) -> bool {
    let is_staying = |id| !cluster.is_boot(id) && !cluster.is_unwanted(id);
    cluster.view.members.iter().filter(|member| is_staying(member.id)).count() < cluster.spec.size
}

pub fn can_grow(cluster: Cluster) -> bool {
    is_short(cluster) && placement::ready_spare(cluster).is_ok()
}

pub fn has_surplus(cluster: Cluster) -> bool {
    cluster.assigned().count() > cluster.spec.size
}

pub fn grow(cluster: Cluster) -> Proposal {
    is_short(cluster).then(|| {
        // A pivot to an older etcd is refused before it begins. Later, a wrong version must block no repair.
        if cluster.state.assignments.is_empty() {
            rollout::may_begin(cluster)?;
        }
        let spare =
            placement::ready_spare(cluster).map_err(|wait| match (&wait, remove_condemned(cluster)) {
                // That says why the member's own node will not do either.
                (Wait::NotEnoughNodes { .. }, Some(Err(closer @ Wait::NeedsSpare { .. }))) => closer,
                _ => wait,
            })?;
        may_add(cluster)?;
        let join = Join {
            name: format!("{}-{:04}", cluster.desired.name, cluster.state.next_ordinal),
            node: spare.node.name.clone(),
            peer_url: spare.node.site.peer_url(),
            role: joining_role(cluster),
            stage: JoinStage::Checking,
        };
        side_by_side::allow_for_others(cluster, &join).map(|_| Task::Join(join))
    })
}

fn joining_role(cluster: Cluster) -> Role {
    let has_learners = cluster.view.all_have(Capability::Learners) && Guard::JoinAsLearner.is_on();
    if has_learners { Role::Learner } else { Role::Voter }
}

/// A member may be added only if quorum allows it. A second voter also needs the first one's warden to be
/// there, unless the first is a boot member.
pub fn may_add(cluster: Cluster) -> Result<(), Wait> {
    quorum::may_add(cluster)?;
    // Once a second voter is added, only the first member's own warden can clear it or undo the add.
    let mut voters = cluster.view.voters();
    let (Some(first), None) = (voters.next(), voters.next()) else { return Ok(()) };
    if joining_role(cluster) == Role::Learner
        || cluster.is_boot(first.id)
        || cluster.warden(first.id).is_some()
    {
        return Ok(());
    }
    let (node, what) = match cluster.state.node_of(first.id) {
        Some(node) => (node.clone(), "come back before a second voter is added"),
        None => (format!("the host of {}", first.label()), "adopt it before a second voter is added"),
    };
    Err(Wait::WardenToAct { node, what })
}

pub fn shrink(cluster: Cluster) -> Proposal {
    if !has_surplus(cluster) {
        return None;
    }
    let member = placement::most_expendable(cluster)?;
    let cause = if cluster.state.condemned.contains(&member.id) { Cause::Requested } else { Cause::Surplus };
    Some(removal::propose(cluster, member, cause).map(Task::from))
}

/// With no spare node, a condemned member goes first, and its own node is the place for its successor.
pub fn remove_condemned(cluster: Cluster) -> Proposal {
    if can_grow(cluster) {
        return None;
    }
    let condemned = cluster.state.condemned.iter().filter_map(|id| cluster.view.member(*id));
    let propose = |member| {
        may_replace_in_place(cluster, member)
            .and_then(|()| removal::propose(cluster, member, Cause::Requested))
    };
    Some(first_open(condemned.map(propose))?.map(Task::from))
}

/// A healthy member makes way for its own successor only if that is likely to come, and only one at a time.
fn may_replace_in_place(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    if member.probe.is_err() || !is_short(cluster) || cluster.is_boot(member.id) {
        return Ok(());
    }
    let members = cluster.view.members.iter().filter(|other| !cluster.is_boot(other.id));
    let why = if members.count() < cluster.spec.size {
        "the cluster is below its size"
    } else if !cluster.state.is_assigned(member.id) {
        "no warden has adopted it"
    } else if cluster.state.destinations.contains_key(&member.id) {
        "it is to move to another node"
    } else if cluster.is_misplaced(member.id)
        || cluster.warden(member.id).is_some_and(|warden| cluster.misfit(&warden.node).is_some())
    {
        "its node takes no new member"
    } else if rollout::lags(cluster, member) {
        "its node has not yet run a member as the spec now asks"
    } else {
        return Ok(());
    };
    Err(Wait::NeedsSpare { name: member.label(), why })
}

/// A boot member may leave only for a dependable successor, one for each, as far as the size calls for them.
/// Unhealthy ones go first, and the leader last.
pub fn dismiss_boot(cluster: Cluster) -> Proposal {
    if cluster.spec.keeps_boot_members() {
        return None;
    }
    let present = cluster.view.members.iter().filter(|member| cluster.is_boot(member.id));
    let next = present.clone().min_by_key(|boot| (boot.is_healthy(), cluster.leads(boot)))?;

    let gone = cluster.state.boot_members.len() - present.count();
    let successors = cluster.assigned().filter(|it| it.is_voter() && quorum::is_dependable(cluster, it));
    if successors.count() < (gone + 1).min(cluster.spec.size) && Guard::BootNeedsSuccessor.is_on() {
        // A learner that no warden owns counts as the successor, and no warden promotes it.
        let stranger =
            cluster.view.members.iter().find(|it| !it.is_voter() && !cluster.state.is_assigned(it.id));
        return Some(Err(
            stranger.map_or(Wait::NoSuccessor { name: next.label() }, max_learners::behind_learner)
        ));
    }
    Some(removal::propose(cluster, next, Cause::Pivot).map(Task::from))
}
