//! Before etcd 3.4 an add that lands late puts a voter in the list, which nobody may be there to start.

use crate::sim::Checked;
use crate::sim::event::{Command, Ending, Event, Fault};
use crate::sim::script::{Script, add, first_start, remove, restart};
use crate::sim::state::{Sim, WITHOUT_LEARNERS};

/// The size is raised by one, the add goes unanswered, and the size is put back.
fn leave_an_add_unanswered(script: Script) -> Checked<Script> {
    let size = script.sim().size();
    script.scale(size + 1)?.until(add)?.then(Event::Act(0, Ending::Delayed))?.scale(size)?.work()
}

fn with_an_unanswered_add(size: usize) -> Checked<Script> {
    leave_an_add_unanswered(Script::cluster(WITHOUT_LEARNERS, size + 1, size)?)
}

#[test]
fn a_spare_is_not_drained_while_a_voter_may_yet_be_added_at_its_address() -> Checked {
    with_an_unanswered_add(3)?.drain_refused(3)?.then(Event::AgesPass)?.drain(3)?.end()
}

#[test]
fn one_of_two_is_not_restarted_while_a_third_voter_may_yet_be_added() -> Checked {
    let tuned = with_an_unanswered_add(2)?.ask(Command::Tune { is_fatal: false }, 0)?;
    tuned.never(restart)?.then(Event::AgesPass)?.until(restart)?.end()
}

#[test]
fn a_second_unanswered_add_at_one_address_is_waited_for_anew() -> Checked {
    let forgotten = with_an_unanswered_add(3)?.then(Event::Vanish(0))?.then(Event::AgesPass)?;
    leave_an_add_unanswered(forgotten)?.drain_refused(1)?.end()
}

#[test]
fn a_late_second_voter_is_refilled_when_its_node_is_reimaged_before_it_is_recorded() -> Checked {
    let ran =
        with_an_unanswered_add(1)?.then(Event::Land(0))?.until(first_start)?.act(1)?.then(Event::Raft(0))?;
    let reimaged = ran.fault(Fault::Reimage, 1)?.then(Event::Mend(1))?;
    reimaged.work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_removed_member_with_no_data_makes_way_for_a_late_second_voter() -> Checked {
    let grown = with_an_unanswered_add(1)?.scale(2)?.work()?.then(Event::AgesPass)?;
    let removed = grown.fault(Fault::WipeUnderRunningMember, 1)?.until(remove)?.act(0)?;
    let stranded = removed.fault(Fault::KillMember, 1)?.then(Event::Land(0))?;
    stranded.expect("a pause", |sim| !sim.has_quorum()).work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_node_that_has_seen_its_own_unstarted_entry_finds_a_first_voter_that_serves_nobody() -> Checked {
    let added = Script::cluster(WITHOUT_LEARNERS, 2, 1)?.scale(2)?.until(add)?.act(0)?;
    let has_looked = added.fault(Fault::Reimage, 1)?.then(Event::Mend(1))?.alone(1)?;
    has_looked.fault(Fault::KillMember, 0)?.work()?.expect("quorum", Sim::has_quorum).end()
}
