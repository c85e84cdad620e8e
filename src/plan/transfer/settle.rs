//! The records at the end of a transfer, and after the last warden.

use super::{Move, PASSING_TROUBLE, Side, Signs, Transfer};
use crate::plan::request::Refusal;
use crate::plan::{Commit, Ledger, Memory, Purpose, Scene, Wait, World, no_quorum};

pub fn succeed(world: &World, transfer: &Transfer, signs: &Signs) -> Result<Move, Wait> {
    let (id, name, node) = (transfer.member.id, &transfer.member.name, &world.node.name);
    let memory = match transfer.to {
        Side::Standalone => Memory::default(),
        Side::Warden => Memory {
            cluster: Some(transfer.known.clone()),
            member: Some(transfer.member.clone()),
            ..Memory::default()
        },
    };
    let Some(scene) = Scene::current(world) else {
        // A warden records its own seat. One that is left behind could get a released member replaced.
        let has_no_records =
            world.sight.current().is_some_and(|view| view.records.as_ref().is_ok_and(|it| !it.is_set_aside));
        let may_end = has_no_records || (transfer.to == Side::Warden && signs.waited >= PASSING_TROUBLE);
        return may_end.then(|| Move::Conclude(memory.into())).ok_or_else(|| no_quorum(world));
    };
    let mut ledger = without_hold(scene, transfer);
    let note = match transfer.to {
        Side::Warden => {
            ledger.seats.entry(id).or_insert_with(|| scene.seat_on(node));
            format!("adopted {name} ({id}) on {node}")
        }
        Side::Standalone => {
            ledger.seats.remove(&id);
            format!("released {name} ({id}) on {node}")
        }
    };

    ledger.seats.retain(|id, _| scene.view.member(*id).is_some());
    Ok(record(scene, ledger, note, signs).unwrap_or(Move::Conclude(memory.into())))
}

/// Without quorum the slot stays taken, until the node's warden, another try or `undrain` gives it back.
pub fn fail(world: &World, transfer: &Transfer, why: &str, signs: &Signs) -> Result<Move, Wait> {
    let conclude = Move::Conclude(world.memory.clone().into());
    match Scene::current(world) {
        // The slot is then the warden's own.
        _ if world.memory.probation.is_some() => Ok(conclude),
        Some(scene) if scene.view.alarm().is_none() => {
            let note = format!(
                "left {} as it was: {}",
                transfer.member.name,
                why.lines().next().unwrap_or_default()
            );
            Ok(record(scene, without_hold(scene, transfer), note, signs).unwrap_or(conclude))
        }
        _ if signs.waited >= PASSING_TROUBLE || world.sight.current().is_some() => Ok(conclude),
        _ => Err(no_quorum(world)),
    }
}

fn without_hold(scene: Scene, transfer: &Transfer) -> Ledger {
    let mut ledger = scene.ledger.clone();
    ledger.slot.take_if(|hold| hold.member == transfer.member.id && hold.purpose == Purpose::Restart);
    ledger
}

fn record(scene: Scene, ledger: Ledger, note: String, signs: &Signs) -> Option<Move> {
    if !signs.has_cleared && nobody_is_left(Scene { ledger: &ledger, ..scene }) {
        return Some(Move::Clear);
    }
    (ledger != *scene.ledger)
        .then(|| Move::Commit(Commit { ledger: Some(ledger), note: Some(note), ..Commit::default() }.into()))
}

/// A warden that is still running would open the records again.
pub fn nobody_is_left(scene: Scene) -> bool {
    let is_idle = scene.ledger.slot.is_none() && scene.ledger.operation.is_none();
    is_idle
        && scene.seated().next().is_none()
        && scene.nodes().all(|it| it.node.name == scene.world.node.name)
}

/// For a node that remembers no member.
pub fn may_leave(world: &World) -> Result<(), Refusal> {
    let here = &world.node.name;
    if world.memory.founding || world.memory.rebuild.is_under_way() {
        return Err(Wait::Busy("founding or restoring the cluster".into()).into());
    }
    if world.memory.cluster.is_some() && world.sight.current().is_none() {
        return Err(no_quorum(world).into());
    }
    let Some(scene) = Scene::current(world) else { return Ok(()) };
    match scene.ledger.task().filter(|_| scene.ledger.join().is_some_and(|join| join.node == *here)) {
        Some(task) => Err(Wait::Busy(task.to_string()).into()),
        None if scene.ledger.seats.values().any(|seat| seat.node == *here) => Err(Refusal::Invalid(format!(
            "the cluster has a member on {here}, which this node does not remember\n  fix: start its warden first"
        ))),
        None => Ok(()),
    }
}
