//! Keeps the cluster state's account of who owns which member in step with the member list.

use crate::model::{Cluster, Commit, MemberAssignment, MemberId};

/// Drops what the cluster state says of members that are gone, and records an assignment that is out of date.
pub fn tidy(cluster: Cluster) -> Option<Commit> {
    let state = cluster.state;
    let is_member = |id: &MemberId| cluster.view.member(*id).is_some();
    let mut named =
        state.assignments.keys().chain(&state.condemned).chain(state.slot.iter().map(|hold| &hold.member));
    let claim = unrecorded_claim(cluster);
    if claim.is_none() && named.all(is_member) {
        return None;
    }
    Some(cluster.edit_state(|state| {
        state.retain_members(is_member);
        state.assignments.extend(claim);
    }))
}

/// An assignment that a node's registration implies and the cluster state lacks.
/// A member belongs to the node that has it, whatever that node is now called.
fn unrecorded_claim(cluster: Cluster) -> Option<(MemberId, MemberAssignment)> {
    cluster.nodes().find_map(|claimant| {
        let id = cluster.view.member(claimant.member.as_ref()?.id)?.id;
        let assignment = cluster.assignment_on(&cluster.warden(id).unwrap_or(claimant).node.name);
        (cluster.state.assignments.get(&id) != Some(&assignment)).then_some((id, assignment))
    })
}
