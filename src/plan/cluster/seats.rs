//! Keeps the ledger's account of who owns which member in step with the member list.

use crate::plan::{Commit, MemberId, Scene, Seat};

pub fn tidy(scene: Scene) -> Option<Commit> {
    let ledger = scene.ledger;
    let is_member = |id: &MemberId| scene.view.member(*id).is_some();
    let mut named =
        ledger.seats.keys().chain(&ledger.condemned).chain(ledger.slot.iter().map(|hold| &hold.member));
    let claim = unrecorded_claim(scene);
    if claim.is_none() && named.all(is_member) {
        return None;
    }
    Some(scene.edit_ledger(|ledger| {
        ledger.seats.retain(|id, _| is_member(id));
        ledger.condemned.retain(is_member);
        ledger.slot.take_if(|hold| !is_member(&hold.member));
        ledger.seats.extend(claim);
    }))
}

/// A member belongs to the node that has it, whatever that node is now called.
fn unrecorded_claim(scene: Scene) -> Option<(MemberId, Seat)> {
    scene.nodes().find_map(|claimant| {
        let id = scene.view.member(claimant.member.as_ref()?.id)?.id;
        let seat = scene.seat_on(&scene.keeper(id).unwrap_or(claimant).node.name);
        (scene.ledger.seats.get(&id) != Some(&seat)).then_some((id, seat))
    })
}
