//! Whom to send a call to, and whom to hand leadership.

use crate::model::{Call, Cluster, MemberId, Wait};
use crate::plan::quorum;

/// The member to send a membership call to.
/// The leader, whose view is the newest; or, when the call is about the leader, another healthy voter.
pub fn via(cluster: Cluster, about: Option<MemberId>) -> Result<MemberId, Wait> {
    let leader = cluster.view.leader();
    let healthy = cluster.view.healthy_voters().filter(|voter| Some(voter.id) != about);
    healthy.max_by_key(|voter| Some(voter.id) == leader).map(|voter| voter.id).ok_or(Wait::NoLeader)
}

/// Moves leadership from `leader` to the voter that is likeliest to stay. `None` if there is no other.
pub fn hand_over(cluster: Cluster, leader: MemberId) -> Option<Call> {
    let others =
        cluster.view.voters().filter(|voter| voter.id != leader && quorum::is_dependable(cluster, voter));
    let staying = others.filter(|voter| !cluster.state.is_leaving(voter.id));
    let transferee = staying.min_by_key(|voter| {
        (cluster.is_outvoted(voter.id), cluster.is_boot(voter.id), cluster.is_unwanted(voter.id), &voter.name)
    })?;
    Some(Call::MoveLeader { via: leader, to: transferee.id })
}
