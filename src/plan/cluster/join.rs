//! The coordinator's side of a join: check, add, clear to start, wait for catch-up, promote.

use std::time::Duration;

use super::{assign, call_as_owner, finish, heal, is_owner, leader, placement, scale};
use crate::plan::guard::Guard;
use crate::plan::*;

/// How long a joiner gets when nothing shows that it is even running.
const SILENT_JOINER: Duration = Duration::from_secs(30);
/// However short `replaceAfter` is, a joiner's warden needs a moment to start it.
const TIME_TO_START: Duration = Duration::from_secs(10);
/// Under load every follower trails by a few entries. etcd's own test, 90% of the log, would pass millions.
const MOST_LAG: u64 = 256;
/// Bounds the ledger. There is one loose add for each address at most.
const MOST_LOOSE_ADDS: usize = 64;

pub fn advance(scene: Scene, join: &Join) -> Result<Step, Wait> {
    match join.member() {
        None => add(scene, join),
        Some(id) => match scene.view.member(id) {
            Some(member) => bring_in(scene, join, member),
            None => Ok(finish(scene, format!("gave up on {}: somebody removed it", join.name))),
        },
    }
}

fn add(scene: Scene, join: &Join) -> Result<Step, Wait> {
    // The last owner may have made the call, or be about to.
    let inherited = join.stage == JoinStage::Adding && !is_owner(scene);
    let edit = |change: &dyn Fn(&mut Ledger)| {
        scene.edit_ledger(|ledger| {
            if inherited {
                note_loose_add(ledger, join);
            }
            change(ledger);
        })
    };
    // A member that is there before the node has confirmed is left over from an earlier add.
    if let Some(member) = scene.view.member_at(&join.peer_url).filter(|_| join.stage == JoinStage::Adding) {
        let commit = edit(&|ledger| {
            ledger.seats.insert(member.id, scene.seat_on(&join.node));
            assign(scene, ledger, at_stage(join, JoinStage::CatchingUp(member.id)));
        });
        let note = format!("added {} ({}) on {} as a {}", join.name, member.id, join.node, member.role);
        return Ok(Step::Commit(commit.noting(note)));
    }
    if let Some(why) = reason_to_give_up(scene, join) {
        let commit = edit(&|ledger| ledger.operation = None);
        return Ok(Step::Commit(commit.noting(format!("gave up on {} on {}: {why}", join.name, join.node))));
    }
    if inherited {
        return Ok(Step::Commit(edit(&|ledger| assign(scene, ledger, at_stage(join, JoinStage::Checking)))));
    }
    if join.stage == JoinStage::Checking {
        return Err(Wait::WardenToAct { node: join.node.clone(), what: "confirm that it is ready" });
    }
    scale::may_add(scene)?;
    let Join { name, peer_url, role, .. } = join.clone();
    Ok(Step::Call(Call::Add { via: leader::via(scene, None)?, name, peer_url, role }))
}

fn note_loose_add(ledger: &mut Ledger, join: &Join) {
    if ledger.loose_adds.len() >= MOST_LOOSE_ADDS {
        ledger.loose_adds.pop_first();
    }
    ledger.loose_adds.insert(join.peer_url.clone(), join.role);
    ledger.loose_adds_so_far = ledger.loose_adds_so_far.wrapping_add(1);
}

fn reason_to_give_up(scene: Scene, join: &Join) -> Option<String> {
    let Some(spare) = scene.node(&join.node) else { return Some("its warden is gone".into()) };
    let why = if scene.world.caller.added.as_ref() == Some(&join.name) {
        "its add was undone"
    } else if scene.view.member_at(&join.peer_url).is_some() {
        "an earlier add has landed at its address"
    } else if scene.spec.paused {
        "the cluster is paused"
    } else if !scale::is_short(scene) {
        "the cluster no longer needs it"
    } else if spare.node.site.peer_url() != join.peer_url {
        "the node's address changed"
    } else if matches!(heal::next_repair(scene), Some(Ok(_))) {
        "a repair comes first"
    } else if scene.world.clocks.join_stalled_for() >= SILENT_JOINER {
        "it could not be added in time"
    } else {
        return placement::unfit(scene, spare);
    };
    Some(why.into())
}

fn bring_in(scene: Scene, join: &Join, member: &Member) -> Result<Step, Wait> {
    if member.is_voter() && member.is_healthy() {
        return Ok(finish(scene, format!("{} on {} is a healthy voter", join.name, join.node)));
    }
    if let Some(why) = reason_to_withdraw(scene, member) {
        // One that was promoted is a member like any other, and gets the same patience.
        if member.is_voter() && member.has_started() {
            return Ok(finish(scene, format!("{} on {} is a voter, but {why}", join.name, join.node)));
        }
        let removal = Removal { member: member.id, name: join.name.clone(), cause: Cause::FailedJoin };
        let commit = scene.edit_ledger(|ledger| assign(scene, ledger, Task::Remove(vec![removal])));
        return Ok(Step::Commit(commit.noting(format!("began withdrawing {}: {why}", join.name))));
    }
    if member.is_voter() || (!is_caught_up(scene, member) && Guard::PromoteOnlyCaughtUp.is_on()) {
        let state = match scene.view.lag(member) {
            Some(lag) => format!("{lag} entries behind"),
            None => scene.trouble(member).unwrap_or_default(),
        };
        return Err(Wait::CatchingUp { name: join.name.clone(), state });
    }
    if scene.report(member.id).is_some_and(|report| report.may_restart) {
        return Err(Wait::CatchingUp { name: join.name.clone(), state: "its warden may restart it".into() });
    }
    quorum::may_promote(scene, member)?;
    let promoting = JoinStage::Promoting(member.id);
    if join.stage != promoting {
        return Ok(Step::Commit(
            scene.edit_ledger(|ledger| assign(scene, ledger, at_stage(join, promoting))),
        ));
    }
    Ok(call_as_owner(scene, Call::Promote { via: leader::via(scene, None)?, member: member.id }))
}

/// It has applied the ledger as it now stands, and so everything that was acknowledged before.
fn is_caught_up(scene: Scene, learner: &Member) -> bool {
    let has_ledger =
        |probe: &Probe| probe.revision >= scene.records.revisions.ledger && probe.leader.is_some();
    learner.probe.as_ref().is_ok_and(has_ledger) && scene.view.lag(learner).is_some_and(|lag| lag <= MOST_LAG)
}

fn reason_to_withdraw(scene: Scene, member: &Member) -> Option<String> {
    let is_running = member.probe.is_ok()
        || matches!(scene.condition(member.id), Some(Condition::Starting | Condition::Answering));
    let patience = if is_running {
        scene.spec.replace_after().max(SILENT_JOINER)
    } else {
        scene.spec.replace_after().clamp(TIME_TO_START, SILENT_JOINER)
    };
    if scene.has_lost_data(member.id) {
        Some("its data is lost".into())
    } else if scene.ledger.condemned.contains(&member.id) {
        Some("a person asked for its removal".into())
    } else if scene.world.clocks.join_stalled_for() >= patience {
        let trouble = scene.trouble(member).unwrap_or_default();
        Some(format!("it made no progress for {} ({trouble})", humantime::format_duration(patience)))
    } else {
        None
    }
}

fn at_stage(join: &Join, stage: JoinStage) -> Task {
    Task::Join(Join { stage, ..join.clone() })
}
