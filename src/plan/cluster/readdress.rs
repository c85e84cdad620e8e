//! Telling the cluster that a member now listens elsewhere.

use super::{Proposal, call_as_owner, finish, leader};
use crate::plan::*;

/// Only once the process listens there, and never for a learner: etcd would make it a voter.
fn pending(scene: Scene, voter: &Member) -> Option<Readdress> {
    let report = scene
        .report(voter.id)
        .filter(|report| matches!(report.condition, Condition::Starting | Condition::Answering))?;
    let peer_url = report.site.peer_url();
    scene.view.member_at(&peer_url).is_none().then_some(Readdress { member: voter.id, peer_url })
}

pub fn propose(scene: Scene) -> Proposal {
    scene
        .view
        .voters()
        .find_map(|voter| pending(scene, voter))
        .map(|readdress| Ok(Task::Readdress(readdress)))
}

pub fn advance(scene: Scene, readdress: &Readdress) -> Result<Step, Wait> {
    let Readdress { member, peer_url } = readdress.clone();
    match scene.view.member(member) {
        Some(voter) if voter.listens_at(&peer_url) => {
            Ok(finish(scene, format!("moved {} to {peer_url}", voter.label())))
        }
        Some(voter) if pending(scene, voter).as_ref() == Some(readdress) => {
            Ok(call_as_owner(scene, Call::Readdress { via: leader::via(scene, None)?, member, peer_url }))
        }
        _ => Ok(finish(scene, format!("gave up moving member {member} to {peer_url}"))),
    }
}
