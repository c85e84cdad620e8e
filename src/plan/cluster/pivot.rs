//! When a boot member may leave.

use super::{Proposal, removal};
use crate::plan::guard::Guard;
use crate::plan::{Cause, Scene, Task, Wait, quorum};

/// Each boot member leaves for one successor, as far as the size calls for successors.
pub fn dismiss_boot(scene: Scene) -> Proposal {
    if scene.spec.keeps_boot_members() {
        return None;
    }
    let leader = scene.view.leader();
    let present = scene.view.members.iter().filter(|member| scene.is_boot(member.id));
    let next = present.clone().min_by_key(|boot| (boot.is_healthy(), Some(boot.id) == leader))?;

    let gone = scene.ledger.boot_members.len() - present.count();
    let successors =
        scene.seated().filter(|member| member.is_voter() && quorum::is_dependable(scene, member)).count();
    if successors < (gone + 1).min(scene.spec.size) && Guard::BootNeedsSuccessor.is_on() {
        return Some(Err(Wait::NoSuccessor { name: next.label() }));
    }
    Some(removal::propose(scene, next, Cause::Pivot).map(|removal| Task::Remove(vec![removal])))
}
