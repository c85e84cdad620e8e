//! Before etcd 3.4 an add that lands late puts a voter in the list, which nobody may be there to start.

use super::*;

#[test]
fn a_spare_is_not_drained_while_a_voter_may_yet_be_added_at_its_address() -> Checked {
    with_an_unanswered_add(3)?.drain_refused(3)?.then(AgesPass)?.drain(3)?.end()
}

#[test]
fn one_of_two_is_not_restarted_while_a_third_voter_may_yet_be_added() -> Checked {
    let tuned = with_an_unanswered_add(2)?.ask(Command::Tune { is_fatal: false }, 0)?;
    tuned.never(restart)?.then(AgesPass)?.until(restart)?.end()
}

#[test]
fn a_second_unanswered_add_at_one_address_is_waited_for_anew() -> Checked {
    let forgotten = with_an_unanswered_add(3)?.then(Event::Vanish(0))?.then(AgesPass)?;
    leave_an_add_unanswered(forgotten)?.drain_refused(1)?.end()
}

#[test]
fn a_late_second_voter_is_refilled_when_its_node_is_reimaged_before_it_is_recorded() -> Checked {
    let ran = with_an_unanswered_add(1)?.then(Event::Land(0))?.until(first_start)?.act(1)?.raft()?;
    let reimaged = ran.fault(Reimage, 1)?.mend(1)?;
    reimaged.work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_removed_member_with_no_data_makes_way_for_a_late_second_voter() -> Checked {
    let grown = with_an_unanswered_add(1)?.scale(2)?.work()?.then(AgesPass)?;
    let removed = grown.fault(WipeUnderRunningMember, 1)?.until(remove)?.act(0)?;
    let stranded = removed.fault(KillMember, 1)?.then(Event::Land(0))?;
    stranded.expect("a pause", |sim| !sim.has_quorum()).work()?.expect("quorum", Sim::has_quorum).end()
}

#[test]
fn a_node_that_has_seen_its_own_unstarted_entry_finds_a_first_voter_that_serves_nobody() -> Checked {
    let added = Script::cluster(WITHOUT_LEARNERS, 2, 1)?.scale(2)?.until(add)?.act(0)?;
    let has_looked = added.fault(Reimage, 1)?.mend(1)?.alone(1)?;
    has_looked.fault(KillMember, 0)?.work()?.expect("quorum", Sim::has_quorum).end()
}
