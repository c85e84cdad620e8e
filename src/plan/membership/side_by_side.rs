//! Adding several learners before the first is promoted.
//!
//! etcd refuses an add for 5 s after a voter has joined, and never refuses a promotion for that reason. So the
//! adds go first. The learners then start one at a time: the leader sends one snapshot at most, and two that
//! start together each wait 7 s for the other's version.

use super::operation::via;
use super::{Proposal, heal, placement, scale};
use crate::model::{
    Call, Capability, Cluster, ClusterState, Commit, Join, Learners, Member, Role, Step, Task, Wait,
};
use crate::plan::{Decision, format, max_learners};
use crate::spec::Spec;

/// Whether the wardens may record several learners, and can bring the log to a snapshot in seconds afterwards.
fn is_possible(cluster: Cluster) -> bool {
    snapshot_count(cluster) <= Spec::DEFAULT_SNAPSHOT_COUNT
        && cluster.view.all_have(Capability::MaxLearners)
        && format::is_all_new(cluster.world)
}

fn snapshot_count(cluster: Cluster) -> u64 {
    let running = cluster.assigned().filter_map(|member| cluster.report(member.id)?.settings.as_ref());
    running.map(|settings| settings.as_spec().snapshot_count()).fold(cluster.spec.snapshot_count(), u64::max)
}

/// Records that `added` is in the member list. It starts now, unless another is to be added or to start first.
pub fn after_add(cluster: Cluster, state: &mut ClusterState, added: Join) {
    let owner = cluster.world.caller.owner;
    state.continue_operation(owner, Task::Join(added.clone()));
    let next = next_join(Cluster { state, ..cluster }).filter(|_| added.role == Role::Learner);
    if next.is_none() && state.waiting_joins().is_empty() {
        return;
    }
    state.learners.get_or_insert_default().waiting.push(added);
    match next {
        Some(task) => state.begin_operation(owner, task),
        None => state.end_operation(),
    }
}

fn next_join(cluster: Cluster) -> Option<Task> {
    let learners = cluster.view.members.iter().filter(|member| !member.is_voter()).count();
    let has_room = is_possible(cluster) && learners < max_learners::shared(cluster)?;
    let is_repair_due = matches!(heal::next_repair(cluster), Some(Ok(_)));
    scale::grow(cluster).filter(|_| has_room && !is_repair_due && !cluster.spec.paused)?.ok()
}

/// The commit that spares `join` the wait for a late add, if there is such a wait and every member takes both.
pub fn allow_for_others(cluster: Cluster, join: &Join) -> Result<Option<Commit>, Wait> {
    let Err(wait) = max_learners::await_other_learners(cluster, join) else { return Ok(None) };
    max_learners::shared(cluster).filter(|_| is_possible(cluster)).ok_or(wait)?;
    Ok(Some(cluster.edit_state(|state| state.learners = Some(Learners::default()))))
}

/// A boot member has the lowest limit. It leaves for its first successor if two more can then join at once.
pub fn dismiss_boot_early(cluster: Cluster) -> Proposal {
    let saves_time = max_learners::is_raised_by_pivot(cluster)
        && is_possible(cluster)
        && cluster.assigned().count() == 1
        && cluster.spec.size >= 3
        && placement::ready_spares(cluster).count() >= 2;
    scale::dismiss_boot(cluster).filter(|proposal| saves_time && proposal.is_ok())
}

/// Ends the record of several learners, once every member has a snapshot that is newer than their adds.
/// etcd has no call for one. It takes it after a number of entries, so the coordinator commits those.
pub fn conclude(cluster: Cluster) -> Decision {
    let learners = cluster.state.learners.as_ref()?;
    let Cluster { view, .. } = cluster;
    let applied = |member: &Member| member.probe.as_ref().ok().map(|probe| probe.applied);
    let newest = view.members.iter().filter_map(applied).max()?;
    let record = |learners| cluster.edit_state(|state| state.learners = learners);
    if view.members.iter().any(|member| !member.is_voter())
        || max_learners::late_learners(cluster).count() > 1
    {
        let reopen = || Step::Commit(record(Some(Learners::default())));
        return Some(learners.last_index.map(|_| reopen()).ok_or_else(max_learners::awaiting_snapshot));
    }
    let Some(last_index) = learners.last_index else {
        return Some(Ok(Step::Commit(record(Some(Learners { last_index: Some(newest), waiting: vec![] })))));
    };
    let count = snapshot_count(cluster);
    let due = Some(last_index.saturating_add(count).saturating_add(1));
    Some(if view.members.iter().all(|member| applied(member) >= due) {
        Ok(Step::Commit(record(None)))
    } else if Some(newest) < due && count <= Spec::DEFAULT_SNAPSHOT_COUNT && view.alarm().is_none() {
        via(cluster, None).map(|via| Step::Call(Call::AdvanceLog { via }))
    } else {
        Err(max_learners::awaiting_snapshot())
    })
}
