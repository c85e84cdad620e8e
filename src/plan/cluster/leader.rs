//! Whom to send a call to, and whom to hand leadership.

use crate::plan::{Call, MemberId, Scene, Wait, quorum};

/// The leader, whose view is the newest; or, when the call is about the leader, another healthy voter.
pub fn via(scene: Scene, about: Option<MemberId>) -> Result<MemberId, Wait> {
    let leader = scene.view.leader();
    let healthy = scene.view.voters().filter(|voter| voter.is_healthy() && Some(voter.id) != about);
    healthy.max_by_key(|voter| Some(voter.id) == leader).map(|voter| voter.id).ok_or(Wait::NoLeader)
}

/// Moves leadership from `leader` to the voter that is likeliest to stay. `None` if there is no other.
pub fn hand_over(scene: Scene, leader: MemberId) -> Option<Call> {
    let others =
        scene.view.voters().filter(|voter| voter.id != leader && quorum::is_dependable(scene, voter));
    let staying = others.filter(|voter| !scene.ledger.is_leaving(voter.id));
    let heir = staying.min_by_key(|voter| {
        (scene.is_outvoted(voter.id), scene.is_boot(voter.id), scene.is_unwanted(voter.id), &voter.name)
    })?;
    Some(Call::MoveLeader { via: leader, to: heir.id })
}
