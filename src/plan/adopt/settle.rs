//! The records at the end of an adoption or a release, and after the last warden.

use super::{Migration, MigrationStatus, MigrationStep, PASSING_TROUBLE, Side};
use crate::model::{Cluster, ClusterState, Commit, NodeState, Purpose, Wait, World};
use crate::plan::request::Refusal;
use crate::plan::{disruption, no_quorum};
use crate::problem::Problem;

/// Ends a migration that has worked: records or drops the assignment, and gives the slot back.
pub fn succeed(
    world: &World,
    migration: &Migration,
    status: &MigrationStatus,
) -> Result<MigrationStep, Wait> {
    let (id, name, node) = (migration.member.id, &migration.member.name, &world.node.name);
    let node_state = match migration.to {
        Side::Standalone => NodeState::default(),
        Side::Warden => NodeState {
            cluster: Some(migration.known.clone()),
            member: Some(migration.member.clone()),
            ..NodeState::default()
        },
    };
    let Some(cluster) = Cluster::current(world) else {
        // A warden records its own assignment. One that is left behind could get a released member replaced.
        let records = world.cluster_view.current().and_then(|view| view.records.as_ref().ok());
        // A spare that was away takes records that this command has cleared for lost ones.
        let has_no_records = records.is_some_and(|records| !records.is_set_aside || status.has_cleared);
        let may_end = has_no_records || (migration.to == Side::Warden && status.waited >= PASSING_TROUBLE);
        return may_end.then(|| MigrationStep::Conclude(node_state.into())).ok_or_else(|| no_quorum(world));
    };
    let mut state = without_hold(cluster, migration);
    let note = match migration.to {
        Side::Warden => {
            state.assignments.entry(id).or_insert_with(|| cluster.assignment_on(node));
            format!("adopted {name} ({id}) on {node}")
        }
        Side::Standalone => {
            state.assignments.remove(&id);
            format!("released {name} ({id}) on {node}")
        }
    };

    let may_be_reset = |id: &_| cluster.reset_members().any(|it| it == *id);
    state.assignments.retain(|id, _| cluster.view.member(*id).is_some() || may_be_reset(id));
    Ok(record(cluster, state, note, status).unwrap_or(MigrationStep::Conclude(node_state.into())))
}

/// Ends a migration that has failed, and gives the slot back.
/// Without quorum the slot stays taken, until the node's warden, another try or `undrain` gives it back.
pub fn fail(
    world: &World,
    migration: &Migration,
    why: &str,
    status: &MigrationStatus,
) -> Result<MigrationStep, Wait> {
    let conclude = MigrationStep::Conclude(world.node_state.clone().into());
    match Cluster::current(world) {
        // The slot is then the warden's own.
        _ if world.node_state.probation.is_some() => Ok(conclude),
        Some(cluster) if cluster.view.alarm().is_none() => {
            let cause = why.lines().next().unwrap_or_default();
            let note = format!("left {} as it was: {cause}", migration.member.name);
            Ok(record(cluster, without_hold(cluster, migration), note, status).unwrap_or(conclude))
        }
        _ if status.waited >= PASSING_TROUBLE || world.cluster_view.current().is_some() => Ok(conclude),
        _ => Err(no_quorum(world)),
    }
}

fn without_hold(cluster: Cluster, migration: &Migration) -> ClusterState {
    let mut state = cluster.state.clone();
    disruption::release(&mut state, migration.member.id, Purpose::Restart);
    state
}

/// The step that writes `state`, or deletes the records if no warden is left. `None` if nothing changes.
fn record(
    cluster: Cluster,
    state: ClusterState,
    note: String,
    status: &MigrationStatus,
) -> Option<MigrationStep> {
    if !status.has_cleared && nobody_is_left(Cluster { state: &state, ..cluster }) {
        return Some(MigrationStep::Clear);
    }
    (state != *cluster.state).then(|| {
        MigrationStep::Commit(Commit { state: Some(state), note: Some(note), ..Commit::default() }.into())
    })
}

/// Whether the records may be deleted: no member is assigned, nothing is in flight, no other warden is there.
/// A warden that is still running would open the records again.
pub fn nobody_is_left(cluster: Cluster) -> bool {
    cluster.state.is_idle()
        && cluster.assigned().next().is_none()
        && cluster.nodes().all(|it| it.node.name == cluster.world.node.name)
}

/// A node that remembers no member may leave only if the cluster has none on it, and none on its way there.
pub fn may_leave(world: &World) -> Result<(), Refusal> {
    let here = &world.node.name;
    if world.node_state.founding || world.node_state.recovery.is_under_way() {
        return Err(Wait::Busy("founding or restoring the cluster".into()).into());
    }
    if world.node_state.cluster.is_some() && world.cluster_view.current().is_none() {
        return Err(no_quorum(world).into());
    }
    let Some(cluster) = Cluster::current(world) else { return Ok(()) };
    if cluster.state.has_join_on(here) {
        disruption::await_operation(cluster)?;
    }
    if cluster.state.has_member_on(here) {
        let message = format!("the cluster has a member on {here}, which this node does not remember");
        return Err(Problem::new(message, "start its warden first").into());
    }
    Ok(())
}
