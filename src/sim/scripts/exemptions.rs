//! The cases that the manual leaves to a person, each ending as it says,
//! and those next to them that it does not.

use crate::sim::Checked;
use crate::sim::event::{Command, Ending, Event, Fault};
use crate::sim::exemption::Exemption;
use crate::sim::script::{Script, add, remove, restart};
use crate::sim::settle::Fate::Rescued;
use crate::sim::state::{Sim, WITH_LEARNERS, WITHOUT_LEARNERS};
use crate::sim::tally::has_occurred;

#[test]
fn a_lost_majority_takes_a_person() -> Checked {
    let lost = Script::cluster(WITH_LEARNERS, 3, 3)?.fault(Fault::Wipe, 1)?.fault(Fault::Wipe, 2)?;
    lost.end_as(Rescued(Exemption::MajorityLost))
}

#[test]
fn one_of_two_is_refilled_though_the_cluster_is_paused() -> Checked {
    let paused = Script::cluster(WITH_LEARNERS, 2, 2)?.ask(Command::Pause(true), 0)?.work()?;
    let refilled = paused.fault(Fault::Wipe, 1)?.work()?.expect("quorum", Sim::has_quorum);
    refilled.expect("the pause to last", |sim| sim.spec().paused).end()
}

#[test]
fn one_of_two_is_not_refilled_from_a_member_that_has_restarted() -> Checked {
    let wiped = Script::cluster(WITH_LEARNERS, 2, 2)?.fault(Fault::Wipe, 1)?;
    wiped.fault(Fault::KillMember, 0)?.end_as(Rescued(Exemption::RefillUnsafe))
}

#[test]
fn a_member_that_missed_the_commit_of_its_partners_removal_takes_a_person() -> Checked {
    let removed = Script::cluster(WITH_LEARNERS, 2, 2)?.scale(1)?.until(remove)?.resume()?;
    let unaware = removed.fault(Fault::KillMemberUnaware, 0)?.fault(Fault::Destroy, 1)?;
    unaware.end_as(Rescued(Exemption::RemovalUnheard))
}

#[test]
fn an_add_is_not_waited_for_beyond_replace_after() -> Checked {
    let on_its_way = Script::cluster(WITHOUT_LEARNERS, 4, 3)?.scale(4)?.until(add)?;
    let given_up = on_its_way.then(Event::Act(0, Ending::Delayed))?.scale(3)?.work()?;
    let drained = given_up.then(Event::AgesPass)?.drain(1)?;
    drained.expect("a risk to quorum", |_| has_occurred(Exemption::LateAdd)).end()
}

#[test]
fn a_member_that_never_serves_on_new_settings_is_put_back_though_another_is_down() -> Checked {
    let tuned = Script::cluster(WITH_LEARNERS, 3, 3)?.ask(Command::Tune { is_fatal: false }, 0)?;
    let starting = tuned.until(restart)?.act(1)?.fault(Fault::PowerOff, 2)?.then(Event::AgesPass)?;
    starting.alone(1)?.expect("a risk to quorum", |_| has_occurred(Exemption::PutBackAnyway)).end()
}
