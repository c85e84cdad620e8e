//! The traps of the design, each as a short script. With every guard on, a script must end well.
//! With the guard that it names off, it must break a promise.

use super::Checked;
use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::script::{Script, add, first_start, promote, remove};
use super::state::{Sim, WITH_LEARNERS, WITHOUT_LEARNERS};
use crate::plan::{Guard, Launch, Step};

fn voters(sim: &Sim) -> usize {
    sim.tip.iter().flat_map(|tip| tip.voters()).count()
}

/// The second voter has run, the first has not heard so, and then both go down.
fn second_voter_runs_briefly(script: Script) -> Checked<Script> {
    let started = script.until(first_start)?.then(Event::Act(1, Ending::Clean))?.then(Event::Raft(0))?;
    let down = started.then(Event::Fault(Fault::KillMemberUnaware, 0))?.fault(Fault::PowerOff, 1)?;
    down.then(Event::Mend(0))?.work()?.then(Event::AWhilePasses)?.work()
}

pub fn trap_for(guard: Guard) -> Checked<Script> {
    let (new, old) = (WITH_LEARNERS, WITHOUT_LEARNERS);
    match guard {
        Guard::JoinAsLearner | Guard::HandOverFirst => Script::unsettled(new, 1, 1, 1).work(),
        Guard::NewCaGoesByStages
        | Guard::StageAwaitsRestarts
        | Guard::GatesAwaitAPerson
        | Guard::DropOnlyUnusedCa
        | Guard::JoinerKeepsUp => super::tls::trap_for(guard),
        Guard::BootNeedsSuccessor => Script::unsettled(new, 1, 3, 3).work(),
        Guard::MajorityAfterRemoval => {
            let recorded = Script::cluster(new, 3, 3)?.scale(2)?.until(remove)?;
            recorded.fault(Fault::RestartWarden, 0)?.fault(Fault::PowerOff, 1)?.work()
        }
        Guard::RemovalSafeEitherWay => {
            let on_its_way =
                Script::cluster(old, 2, 2)?.scale(1)?.until(remove)?.then(Event::Act(0, Ending::Delayed))?;
            let stays = on_its_way.leading_node();
            on_its_way
                .fault(Fault::WipeUnderRunningMember, stays)?
                .then(Event::Turn(stays, Ending::Clean))?
                .work()
        }
        Guard::MajorityAfterStop => Script::cluster(new, 3, 3)?.fault(Fault::PowerOff, 2)?.drain(1),
        Guard::HolderCountsAsDown | Guard::AddOnlyWhenAllHealthy => {
            Script::cluster(old, 4, 3)?.drain(1)?.scale(4)?.work()
        }
        Guard::OneHolderAtATime => Script::cluster(new, 5, 5)?.drain(1)?.drain(2),
        Guard::LooseAddCounts => {
            let on_its_way =
                Script::cluster(old, 4, 3)?.scale(4)?.until(add)?.then(Event::Act(0, Ending::Delayed))?;
            on_its_way.scale(3)?.work()?.drain(1)
        }
        Guard::PromoteOnlyCaughtUp => {
            Script::cluster(new, 2, 1)?.scale(2)?.until(first_start)?.fault(Fault::PowerOff, 1)?.work()
        }
        Guard::ReplaceOnlyOverdue => Script::cluster(new, 4, 3)?.fault(Fault::PowerOff, 2)?.work(),
        Guard::CountOnlyWithQuorum => {
            let dark = Script::cluster(new, 4, 3)?
                .fault(Fault::PowerOff, 2)?
                .work()?
                .fault(Fault::PowerOff, 1)?
                .work()?;
            dark.then(Event::AgesPass)?.then(Event::Mend(1))?.then(Event::Turn(1, Ending::Clean))?.work()
        }
        Guard::JoinerAwaitsClearance => second_voter_runs_briefly(
            Script::cluster(old, 2, 1)?
                .scale(2)?
                .until(add)?
                .then(Event::Act(0, Ending::Clean))?
                .fault(Fault::KillWarden, 0)?,
        ),
        Guard::UndoOnlyUncleared => second_voter_runs_briefly(Script::cluster(old, 2, 1)?.scale(2)?),
        Guard::RefillOnlyPair => {
            Script::cluster(new, 3, 3)?.fault(Fault::PowerOff, 2)?.fault(Fault::Wipe, 1)?.work()
        }
        Guard::RefillAfterStepDown => {
            Script::cluster(new, 2, 2)?.fault(Fault::Wipe, 1)?.then(Event::Turn(1, Ending::Clean))
        }
        Guard::RefillOnlyResolved => {
            let promoted =
                Script::cluster(new, 3, 2)?.scale(3)?.until(promote)?.then(Event::Act(0, Ending::Clean))?;
            promoted.fault(Fault::CutOffUnaware, 1)?.fault(Fault::CutOff, 0)?.fault(Fault::Wipe, 0)?.work()
        }
        Guard::VoterStartsEmptyOnce => {
            let started = Script::cluster(old, 4, 3)?
                .scale(4)?
                .until(first_start)?
                .then(Event::Act(3, Ending::Clean))?;
            started.then(Event::Raft(0))?.fault(Fault::Wipe, 3)?.work()
        }
        Guard::RetireNeedsQuorum => {
            let added =
                Script::cluster(new, 4, 3)?.scale(4)?.until(add)?.then(Event::Act(0, Ending::Clean))?;
            let started = added
                .fault(Fault::CutOffUnaware, 2)?
                .until(first_start)?
                .then(Event::Act(3, Ending::Clean))?;
            started.fault(Fault::CutOff, 3)?.work()
        }
        Guard::OneMinorAtATime
        | Guard::ClusterVersionFirst
        | Guard::PatchFloors
        | Guard::SnapshotBeforeUpgrade
        | Guard::DownOnlyWhileMixed
        | Guard::FailureIsPutBack
        | Guard::FailureHaltsRollout => super::rollout::trap_for(guard),
        Guard::FenceBeforeEntering
        | Guard::WordForEachAbsentee
        | Guard::RecoverOnlyWithoutQuorum
        | Guard::NewestSurvivor
        | Guard::OneRebuildAtATime
        | Guard::RestartCallsOff
        | Guard::FollowOnlyWithQuorum
        | Guard::FollowOnlyDescendant
        | Guard::FenceOutlastsSilence => super::bad_days::trap_for(guard),
        Guard::UnreadableIsNotLost => Script::cluster(new, 3, 3)?.fault(Fault::Unreadable, 2)?.work(),
        Guard::MajorityDuringDefrag | Guard::DefragmentOnlyFollowers | Guard::ReliefInTurns => {
            super::upkeep::trap_for(guard)
        }
        Guard::FoundOnlyAlone => {
            let founded = Script::unsettled(new, 2, 0, 1)
                .fault(Fault::KillWarden, 1)?
                .then(Event::Person(Command::Init, 0))?
                .work()?;
            founded
                .then(Event::Mend(1))?
                .fault(Fault::CutOff, 1)?
                .then(Event::Person(Command::Init, 1))?
                .work()
        }
    }
}

#[test]
fn a_failed_add_of_a_second_voter_is_undone() -> Checked {
    let added = Script::cluster(WITHOUT_LEARNERS, 2, 1)?.scale(2)?.until(add)?.fault(Fault::PowerOff, 1)?;
    let stranded =
        added.then(Event::Act(0, Ending::Clean))?.work()?.expect("a pause", |sim| !sim.has_quorum());
    let undone = stranded.then(Event::AWhilePasses)?.work()?;
    undone.expect("one voter, with quorum", |sim| sim.has_quorum() && voters(sim) == 1).end().map(drop)
}

#[test]
fn a_paused_coordinators_add_lands_after_the_join_was_given_up() -> Checked {
    let paused = Script::cluster(WITH_LEARNERS, 3, 2)?.scale(3)?.until(add)?.fault(Fault::Lapse, 0)?;
    let given_up = paused.then(Event::Person(Command::Scale(2), 1))?.work()?;
    let stray = given_up
        .then(Event::Act(0, Ending::Clean))?
        .expect("a stray", |sim| sim.tip.iter().all(|tip| tip.members.len() == 3));
    stray.work()?.expect("no stray", |sim| sim.tip.iter().all(|tip| tip.members.len() == 2)).end().map(drop)
}

#[test]
fn a_repair_overtakes_a_removal_that_it_blocks() -> Checked {
    let recorded =
        Script::cluster(WITH_LEARNERS, 3, 3)?.scale(2)?.until(remove)?.fault(Fault::RestartWarden, 0)?;
    let repaired = recorded.fault(Fault::Wipe, 1)?.work()?;
    repaired
        .expect("two healthy voters", |sim| voters(sim) == 2 && sim.connected().len() == 2)
        .end()
        .map(drop)
}

#[test]
fn a_drain_does_not_count_on_a_member_that_is_being_removed() -> Checked {
    let held = Script::cluster(WITH_LEARNERS, 5, 5)?
        .then(Event::Person(Command::Drain, 2))?
        .fault(Fault::PowerOff, 4)?;
    let asked =
        held.then(Event::Mend(4))?.then(Event::Person(Command::ReplaceOwnMember, 4))?.until(remove)?;
    let recovered = asked.work()?.fault(Fault::PowerOff, 1)?.drain(2)?;
    recovered
        .expect("no permission", |sim| sim.hosts[0].pending().is_some() && !sim.hosts[2].drained)
        .end()
        .map(drop)
}

#[test]
fn the_slot_blocks_a_shrink_but_no_repair() -> Checked {
    let held = Script::cluster(WITH_LEARNERS, 5, 5)?
        .drain(1)?
        .scale(3)?
        .work()?
        .expect("no shrink", |sim| voters(sim) == 5);
    held.fault(Fault::Wipe, 2)?.work()?.expect("a repair", |sim| voters(sim) == 4).end().map(drop)
}

#[test]
fn a_drained_node_is_not_replaced_and_takes_no_member() -> Checked {
    let rebooting = Script::cluster(WITH_LEARNERS, 4, 3)?
        .drain(1)?
        .fault(Fault::PowerOff, 1)?
        .work()?
        .then(Event::AgesPass)?;
    rebooting
        .work()?
        .expect("no replacement", |sim| sim.hosts[3].memory.member.is_none() && voters(sim) == 3)
        .end()?;
    let spare = Script::cluster(WITH_LEARNERS, 4, 3)?.drain(3)?.scale(4)?.work()?;
    spare.expect("no growth", |sim| voters(sim) == 3).end().map(drop)
}

#[test]
fn a_join_goes_ahead_of_a_restart_that_would_pause_two_voters() -> Checked {
    let waiting = Script::cluster(WITH_LEARNERS, 4, 3)?
        .fault(Fault::Destroy, 2)?
        .fault(Fault::ChangeAddress, 1)?
        .work()?;
    let restarting = waiting.then(Event::AgesPass)?.until(|step| *step == Step::Launch(Launch::Restart))?;
    restarting
        .expect("three healthy voters", |sim| sim.connected().len() == 3 && sim.hosts[1].pending().is_some())
        .end()
        .map(drop)
}

#[test]
fn a_spare_is_not_drained_while_a_voter_may_yet_be_added_at_its_address() -> Checked {
    let on_its_way = Script::cluster(WITHOUT_LEARNERS, 4, 3)?.scale(4)?.until(add)?;
    let given_up = on_its_way.then(Event::Act(0, Ending::Delayed))?.scale(3)?.work()?;
    let refused = given_up.drain(3)?.expect("no permission", |sim| !sim.hosts[3].drained);
    let later = refused.then(Event::AgesPass)?.drain(3)?;
    later.expect("permission", |sim| sim.hosts[3].drained).end().map(drop)
}

#[test]
fn asking_to_replace_the_member_of_a_drained_node_that_is_still_up_keeps_its_hold() -> Checked {
    let drained = Script::cluster(WITH_LEARNERS, 3, 3)?.drain(1)?.fault(Fault::KillMember, 1)?;
    let asked = drained.then(Event::Person(Command::ReplaceOwnMember, 1))?;
    let is_held = |ledger: &crate::plan::Ledger| !ledger.condemned.is_empty() && ledger.slot.is_some();
    asked.expect("the hold", |sim| sim.tip.iter().flat_map(|tip| tip.ledger()).all(is_held)).end().map(drop)
}
