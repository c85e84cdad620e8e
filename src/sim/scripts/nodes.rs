//! Retiring hosts, written out.

use super::*;
use crate::sim::event::RecoveryKind;

fn has_members_on<const N: usize>(nodes: [usize; N]) -> impl Fn(&Sim) -> bool {
    move |sim| sim.nodes().filter(|node| sim.is_member(&sim.hosts[*node])).eq(nodes)
}

#[test]
fn a_retired_node_stays_out_through_a_growth_and_a_restore_and_is_wiped_only_at_the_end() -> Checked {
    let wipe = Event::Person(Command::WipeNode, 1);
    let moving = cluster(4, 3)?.ask(Command::RetireNode(1), 0)?.until(remove)?;
    let moved = moving.expect("a successor", has_members_on([0, 1, 2, 3])).refused(wipe)?.resume()?.work()?;
    let grown = moved.scale(4)?.work()?.expect("no member there", has_members_on([0, 2, 3])).then(wipe)?;
    let restored =
        grown.ask(Command::Recovery(RecoveryKind::Restore), 2)?.work()?.then(AWhilePasses)?.work()?;
    let is_new = |sim: &Sim| sim.state().is_some_and(|state| state.epoch.number == 1);
    restored.expect("a new epoch", is_new).expect("no member there", has_members_on([0, 2, 3])).end()
}

#[test]
fn a_dead_host_is_retired_with_no_wait_for_replace_after() -> Checked {
    let asked = cluster(4, 3)?.fault(Destroy, 2)?.work()?.ask(Command::RetireNode(2), 0)?;
    let replaced = asked.work()?.then(AWhilePasses)?.work()?;
    replaced.expect("three voters", |sim| sim.connected().len() == 3 && sim.members().count() == 3).end()
}

#[test]
fn a_member_moves_to_the_node_that_was_named() -> Checked {
    cluster(5, 3)?
        .ask(Command::MoveOwnMember(4), 1)?
        .work()?
        .expect("the move", has_members_on([0, 2, 4]))
        .end()
}
