//! Removing a member. A recorded removal is never cancelled, because its call may already be on its way.

use std::time::Duration;

use super::{assign, call_as_owner, first_open, heal, leader};
use crate::plan::guard::Guard;
use crate::plan::upkeep::UpkeepWait;
use crate::plan::*;

/// Applying a removal waits for the links to that member to close, and one that went dead takes 5 s to.
const LINKS_TIME_OUT: Duration = Duration::from_secs(6);

pub fn propose(scene: Scene, member: &Member, cause: Cause) -> Result<Removal, Wait> {
    // The member that the wardens would choose may be the only one whose data is right.
    let Divergence { split, outvoted } = upkeep::divergence(scene);
    let is_singled_out = outvoted.contains(&member.id) || scene.ledger.condemned.contains(&member.id);
    if split && !is_singled_out && !cause.is_repair() {
        return Err(UpkeepWait::NoMajorityAgrees { name: member.label() }.into());
    }
    let is_repair = is_repair(member, cause);
    if !is_repair {
        quorum::may_disrupt(scene, member)?;
    }
    quorum::may_remove(scene, member, is_repair)?;
    Ok(Removal { member: member.id, name: member.label(), cause })
}

fn is_repair(member: &Member, cause: Cause) -> bool {
    cause.is_repair() || (cause == Cause::Requested && !member.is_healthy())
}

pub fn advance(scene: Scene, removals: &[Removal]) -> Result<Step, Wait> {
    if let Some(done) = removals.iter().find(|removal| scene.view.member(removal.member).is_none()) {
        let left = removals.iter().filter(|removal| removal.member != done.member).cloned().collect();
        return Ok(record(scene, left, format!("removed {} ({})", done.name, done.member)));
    }
    let targets =
        removals.iter().filter_map(|removal| Some((scene.view.member(removal.member)?, removal.cause)));
    let next = first_open(targets.map(|(member, cause)| remove(scene, member, cause)));
    next.unwrap_or_else(|| Ok(record(scene, vec![], "nothing to remove".into()))).or_else(|blocked| {
        // What blocks the removal may be a member that only a repair will deal with.
        let repair =
            heal::next_repair(scene).filter(|_| !scene.spec.paused).and_then(Result::ok).ok_or(blocked)?;
        let note =
            format!("began removing {} ahead of a blocked removal, because {}", repair.name, repair.cause);
        Ok(record(scene, [removals, &[repair]].concat(), note))
    })
}

fn record(scene: Scene, removals: Vec<Removal>, note: String) -> Step {
    let commit = scene.edit_ledger(|ledger| match removals.is_empty() {
        true => ledger.operation = None,
        false => assign(scene, ledger, Task::Remove(removals)),
    });
    Step::Commit(commit.noting(note))
}

fn remove(scene: Scene, member: &Member, cause: Cause) -> Result<Step, Wait> {
    quorum::may_remove(scene, member, is_repair(member, cause))?;
    if may_hang(scene, member) {
        return Err(Wait::LinksClosing { name: member.label() });
    }
    let leads = scene.view.leader().ok_or(Wait::NoLeader)? == member.id;
    if leads && member.is_healthy() && Guard::HandOverFirst.is_on() {
        if version::can_move_leader(scene.view) {
            return leader::hand_over(scene, member.id).map(Step::Call).ok_or(Wait::NoLeader);
        }
        // An older etcd hands over only as it shuts down, which is for its own warden to ask.
        let can_restart = !scene.has_lost_data(member.id) && quorum::may_stop(scene, member).is_ok();
        if let Some(keeper) = scene.keeper(member.id).filter(|_| can_restart) {
            return Err(Wait::WardenToAct { node: keeper.node.name.clone(), what: "give up leadership" });
        }
    }
    Ok(call_as_owner(scene, Call::Remove { via: leader::via(scene, Some(member.id))?, member: member.id }))
}

/// A process that has exited has closed its links. One that is cut off or frozen has not, and writes would stall.
fn may_hang(scene: Scene, member: &Member) -> bool {
    let has_exited = matches!(scene.condition(member.id), Some(Condition::Down(_) | Condition::DataLost(_)));
    let is_out_of_touch = member.is_voter() && member.has_started() && !member.is_healthy() && !has_exited;
    is_out_of_touch && scene.world.clocks.out_of_touch_for(member.id) < LINKS_TIME_OUT
}
