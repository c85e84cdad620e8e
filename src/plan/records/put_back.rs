//! Putting back records that were deleted or set aside. Missing records are unknown, not empty.

use super::{has_say, members_copies, peer_statuses};
use crate::model::{Authorship, ClusterState, Commit, Records, View, Wait, World};
use crate::plan::disruption;

/// Why the records are missing, as a phrase that follows "the records in etcd".
fn why_missing(records: &Records) -> String {
    match &records.authorship {
        Authorship::Foreign(cluster) => format!("were those of cluster {cluster}"),
        Authorship::Damaged(why) => format!("were damaged ({why})"),
        _ if records.revisions.desired == 0 || records.revisions.state == 0 => "were deleted".into(),
        _ => "were not signed by a warden of this cluster".into(),
    }
}

pub fn awaited(records: &Records, node: &str) -> Wait {
    Wait::RecordsMissing { why: why_missing(records), node: node.into() }
}

/// The commit that puts this node's copy back, if it has one, once no member's node has a newer one.
pub fn from_copy(world: &World, view: &View, records: &Records) -> Result<Option<Commit>, Wait> {
    let (copy, why) = (world.records_copy(), why_missing(records));
    let own = copy.map_or(0, |copy| copy.revision);
    let mut ahead = members_copies(world).filter(|(_, theirs)| theirs.is_live || theirs.revision > own);
    if let Some((node, _)) = ahead.next() {
        return Err(awaited(records, node));
    }
    let Some(copy) = copy else { return Ok(None) };
    let here = world.node.name.as_str();
    let mut assignments = copy.state.assignments.iter().filter(|(id, _)| view.member(**id).is_some());
    if let Some((_, assignment)) = assignments.clone().next()
        && !has_say(world, here)
    {
        return Err(awaited(records, &assignment.node));
    }

    let silent = assignments.find(|(_, assignment)| {
        assignment.node != here && peer_statuses(world).all(|it| it.node != assignment.node)
    });
    let mut state = ClusterState::clone(&copy.state);
    if let Some((member, assignment)) = silent {
        disruption::presume_held(&mut state, &assignment.node, *member, world.now);
    }
    Ok(Some(Commit {
        state: Some(state),
        desired: Some(copy.desired.clone()),
        note: Some(format!("the records {why}, and were put back from this node's copy")),
        ..Commit::default()
    }))
}
