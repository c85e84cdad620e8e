//! The cases that the manual leaves to a person, each ending as it says, and near ones that it does not.

use super::*;

#[test]
fn a_lost_majority_takes_a_person() -> Checked {
    three()?.faults(Wipe, [1, 2])?.end_as(Rescued(Exemption::MajorityLost))
}

#[test]
fn one_of_two_is_refilled_though_the_cluster_is_paused() -> Checked {
    let paused = cluster(2, 2)?.ask(Command::Pause(true), 0)?.work()?;
    let refilled = paused.fault(Wipe, 1)?.work()?.expect("quorum", Sim::has_quorum);
    refilled.expect("the pause to last", |sim| sim.spec().paused).end()
}

#[test]
fn one_of_two_is_not_refilled_from_a_member_that_has_restarted() -> Checked {
    let wiped = cluster(2, 2)?.fault(Wipe, 1)?;
    wiped.fault(KillMember, 0)?.end_as(Rescued(Exemption::RefillUnsafe))
}

#[test]
fn a_member_that_missed_the_commit_of_its_partners_removal_takes_a_person() -> Checked {
    let removed = cluster(2, 2)?.scale(1)?.until(remove)?.resume()?;
    let unaware = removed.fault(KillMemberUnaware, 0)?.fault(Destroy, 1)?;
    unaware.end_as(Rescued(Exemption::RemovalUnheard))
}

#[test]
fn an_add_is_not_waited_for_beyond_replace_after() -> Checked {
    let drained = with_an_unanswered_add(3)?.then(AgesPass)?.drain(1)?;
    drained.expect("a risk to quorum", |_| has_occurred(Exemption::LateAdd)).end()
}

#[test]
fn a_member_that_never_serves_on_new_settings_is_put_back_though_another_is_down() -> Checked {
    let tuned = three()?.ask(Command::Tune { is_fatal: false }, 0)?;
    let starting = tuned.until(restart)?.act(1)?.fault(PowerOff, 2)?.then(AgesPass)?;
    starting.alone(1)?.expect("a risk to quorum", |_| has_occurred(Exemption::PutBackAnyway)).end()
}
