//! The traps of the design, each as a short script. With every guard on, a script must end well.
//! With the guard that it names off, it must break a promise.

use std::panic::catch_unwind;

use strum::IntoEnumIterator;

use super::*;
use crate::sim::Broken;

fn voters(sim: &Sim) -> usize {
    sim.voters().count()
}

/// The second voter's host goes down, and the first waits for it for longer than it has patience.
fn second_voter_vanishes(script: Script) -> Checked<Script> {
    script.fault(PowerOff, 1)?.work()?.then(AWhilePasses)?.work()
}

fn trap_for(guard: Guard) -> Checked<Script> {
    let (new, old) = (WITH_LEARNERS, WITHOUT_LEARNERS);
    match guard {
        Guard::JoinAsLearner | Guard::HandOverFirst => Script::unsettled(new, 1, 1, 1).work(),
        Guard::NewCaGoesByStages
        | Guard::StageAwaitsRestarts
        | Guard::GatesAwaitConfirmation
        | Guard::DropOnlyUnusedCa
        | Guard::JoinerKeepsUp => super::tls::trap_for(guard),
        Guard::ModeAwaitsMembers | Guard::ModeAwaitsClients | Guard::ListedBeforeNextRestart => {
            super::transport::trap_for(guard)
        }
        Guard::SeveralLearnersOnlyIfAllAllow
        | Guard::LateLearnerCounts
        | Guard::RaiseOnlyWithCleanLog
        | Guard::KeepLimitUntilSnapshot => super::learners::trap_for(guard),
        Guard::BootNeedsSuccessor => Script::unsettled(new, 1, 3, 3).work(),
        Guard::MajorityAfterRemoval => {
            let recorded = three()?.scale(2)?.until(remove)?;
            recorded.fault(RestartWarden, 0)?.fault(PowerOff, 1)?.work()
        }
        Guard::RemovalSafeEitherWay => {
            let removing = Script::cluster(old, 2, 2)?.scale(1)?.until(remove)?;
            let on_its_way = removing.then(Event::Act(0, Ending::Delayed))?;
            let stays = on_its_way.leading_node();
            on_its_way.fault(WipeUnderRunningMember, stays)?.turn(stays)?.work()
        }
        Guard::MajorityAfterStop => three()?.fault(PowerOff, 2)?.drain_refused(1),
        Guard::HolderCountsAsDown | Guard::AddOnlyWhenAllHealthy => {
            Script::cluster(old, 4, 3)?.drain(1)?.scale(4)?.work()
        }
        Guard::OneHolderAtATime => cluster(5, 5)?.drain(1)?.drain_refused(2),
        Guard::UnansweredAddCounts => with_an_unanswered_add(3)?.drain_refused(1),
        Guard::PromoteOnlyCaughtUp => cluster(2, 1)?.scale(2)?.until(first_start)?.fault(PowerOff, 1)?.work(),
        Guard::ReplaceOnlyOverdue => cluster(4, 3)?.fault(PowerOff, 2)?.work(),
        Guard::CountOnlyWithQuorum => {
            let dark = cluster(4, 3)?.fault(PowerOff, 2)?.work()?.fault(PowerOff, 1)?.work()?;
            dark.then(AgesPass)?.mend(1)?.turn(1)?.work()
        }
        Guard::JoinerAwaitsClearance => {
            let added = Script::cluster(old, 2, 1)?.scale(2)?.until(add)?.act(0)?;
            let uncleared = added.fault(KillWarden, 0)?.never(first_start)?;
            // What would follow, had it started: an entry is committed, and the first does not hear of that.
            let events = [Event::Act(1, Ending::Clean), Event::Raft(0), Event::Fault(KillMemberUnaware, 0)];
            let unstarted = events.into_iter().try_fold(uncleared, Script::refused)?;
            second_voter_vanishes(unstarted.mend(0)?)
        }
        Guard::UndoOnlyUncleared => {
            let started = Script::cluster(old, 2, 1)?.scale(2)?.until(first_start)?.act(1)?;
            second_voter_vanishes(started.raft()?.fault(KillMemberUnaware, 0)?)
        }
        Guard::RefillOnlyPair => three()?.fault(PowerOff, 2)?.fault(Wipe, 1)?.work(),
        Guard::RefillAfterStepDown => cluster(2, 2)?.fault(Wipe, 1)?.refused(Event::Turn(1, Ending::Clean)),
        Guard::RefillOnlyResolved => {
            let promoted = cluster(3, 2)?.scale(3)?.until(promote)?.act(0)?;
            promoted.fault(CutOffUnaware, 1)?.fault(CutOff, 0)?.fault(Wipe, 0)?.work()
        }
        Guard::VoterStartsEmptyOnce => {
            let started = Script::cluster(old, 4, 3)?.scale(4)?.until(first_start)?.act(3)?;
            started.raft()?.fault(Wipe, 3)?.work()
        }
        Guard::RetireNeedsQuorum => {
            let added = cluster(4, 3)?.scale(4)?.until(add)?.act(0)?;
            let started = added.fault(CutOffUnaware, 2)?.until(first_start)?.act(3)?;
            started.fault(CutOff, 3)?.work()
        }
        Guard::OneMinorAtATime
        | Guard::ClusterVersionFirst
        | Guard::PatchFloors
        | Guard::SnapshotBeforeUpgrade
        | Guard::DownOnlyAsEtcdAllows
        | Guard::StorageVersionFirst
        | Guard::NoJoinDuringDowngrade
        | Guard::FetchBeforeStopping
        | Guard::FailureIsPutBack
        | Guard::FailureHaltsRollout => super::rollout::trap_for(guard),
        Guard::FenceBeforeEntering
        | Guard::AssumeDownForEachAbsentNode
        | Guard::RecoverOnlyWithoutQuorum
        | Guard::NewestSurvivor
        | Guard::OneRecoveryAtATime
        | Guard::RestartCallsOff
        | Guard::FollowOnlyWithQuorum
        | Guard::FollowOnlyDescendant
        | Guard::FenceOutlastsSilence => super::bad_days::trap_for(guard),
        Guard::UnreadableIsNotLost => three()?.fault(Unreadable, 2)?.work(),
        Guard::MajorityDuringDefrag | Guard::DefragmentOnlyFollowers | Guard::NospaceInTurns => {
            super::maintenance::trap_for(guard)
        }
        Guard::FoundOnlyAlone => {
            let founded =
                Script::unsettled(new, 2, 0, 1).fault(KillWarden, 1)?.ask(Command::Init, 0)?.work()?;
            founded.mend(1)?.fault(CutOff, 1)?.refused(Event::Person(Command::Init, 1))?.work()
        }
    }
}

/// Words of the promise that the trap must break, so that it cannot fail for some other reason.
fn harm_without(guard: Guard) -> &'static str {
    use Guard::*;
    match guard {
        MajorityAfterRemoval
        | RemovalSafeEitherWay
        | MajorityAfterStop
        | HolderCountsAsDown
        | UnansweredAddCounts
        | JoinAsLearner
        | AddOnlyWhenAllHealthy
        | PromoteOnlyCaughtUp
        | MajorityDuringDefrag => "promise 1",
        OneHolderAtATime | NospaceInTurns => "promise 3",
        FenceBeforeEntering | AssumeDownForEachAbsentNode | OneRecoveryAtATime | FenceOutlastsSilence => {
            "promise 4"
        }
        RetireNeedsQuorum | RestartCallsOff | FollowOnlyWithQuorum | FollowOnlyDescendant => "promise 5",
        BootNeedsSuccessor | ReplaceOnlyOverdue | CountOnlyWithQuorum | UnreadableIsNotLost => "promise 6",
        JoinerAwaitsClearance | UndoOnlyUncleared | NewestSurvivor => "acknowledged writes are lost",
        RefillOnlyPair | RefillOnlyResolved | VoterStartsEmptyOnce => "no memory of what it acknowledged",
        SeveralLearnersOnlyIfAllAllow
        | LateLearnerCounts
        | RaiseOnlyWithCleanLog
        | KeepLimitUntilSnapshot => "other members than the rest",
        RefillAfterStepDown => "raft panics",
        HandOverFirst => "without a handover",
        FoundOnlyAlone => "a second cluster",
        DefragmentOnlyFollowers => "the leader is defragmented",
        NewCaGoesByStages
        | StageAwaitsRestarts
        | GatesAwaitConfirmation
        | DropOnlyUnusedCa
        | JoinerKeepsUp => "refuses",
        ModeAwaitsClients => "refuses the API server",
        ModeAwaitsMembers | ListedBeforeNextRestart => "cannot dial",
        RecoverOnlyWithoutQuorum => "a cluster with quorum is recovered",
        OneMinorAtATime => "does not run as the spec asks",
        ClusterVersionFirst => "is started in a cluster on",
        PatchFloors => "below its floor",
        SnapshotBeforeUpgrade => "with no snapshot",
        DownOnlyAsEtcdAllows | StorageVersionFirst => "cannot start in a cluster on",
        NoJoinDuringDowngrade => "cannot join during a downgrade",
        FetchBeforeStopping => "before every node has fetched",
        FailureIsPutBack | FailureHaltsRollout => "never fall silent",
    }
}

#[test]
fn each_guard_is_missed_when_it_is_off() {
    let is_missed = |guard: Guard| {
        let play = || trap_for(guard)?.end();
        assert_eq!(play(), Ok(()), "the trap for {guard:?}, with every guard on");
        let Err(Broken(harm)) = guard.without(play) else { panic!("nothing misses {guard:?}") };
        let harm = harm.lines().next().unwrap_or_default();
        assert!(harm.contains(harm_without(guard)), "without {guard:?}, something else breaks: {harm}");
        println!("without {guard:?}: {harm}");
    };
    let failed: Vec<_> = Guard::iter().filter(|guard| catch_unwind(|| is_missed(*guard)).is_err()).collect();
    assert_eq!(failed, []);
}

#[test]
fn a_failed_add_of_a_second_voter_is_undone() -> Checked {
    let added = Script::cluster(WITHOUT_LEARNERS, 2, 1)?.scale(2)?.until(add)?.fault(PowerOff, 1)?;
    let stranded = added.act(0)?.work()?.expect("a pause", |sim| !sim.has_quorum());
    let undone = stranded.then(AWhilePasses)?.work()?;
    undone.expect("one voter, with quorum", |sim| sim.has_quorum() && voters(sim) == 1).end()
}

#[test]
fn a_paused_coordinators_add_lands_after_the_join_was_given_up() -> Checked {
    let paused = cluster(3, 2)?.scale(3)?.until(add)?.fault(Lapse, 0)?;
    let given_up = paused.ask(Command::Scale(2), 1)?.work()?;
    let stray = given_up.act(0)?.expect("a stray", |sim| sim.members().count() == 3);
    stray.work()?.expect("no stray", |sim| sim.members().count() == 2).end()
}

#[test]
fn a_repair_overtakes_a_removal_that_it_blocks() -> Checked {
    let recorded = three()?.scale(2)?.until(remove)?.fault(RestartWarden, 0)?;
    let repaired = recorded.fault(Wipe, 1)?.work()?;
    repaired.expect("two healthy voters", |sim| voters(sim) == 2 && sim.connected().len() == 2).end()
}

#[test]
fn a_drain_does_not_count_on_a_member_that_is_being_removed() -> Checked {
    let held = cluster(5, 5)?.ask(Command::Drain, 2)?.fault(PowerOff, 4)?;
    let recorded = held.mend(4)?.ask(Command::ReplaceOwnMember, 4)?.work()?;
    let asked = recorded.then(AWhilePasses)?.until(remove)?;
    let recovered = asked.work()?.fault(PowerOff, 1)?.drain_refused(2)?;
    recovered.expect("the removal still to come", |sim| sim.hosts[0].pending().is_some_and(remove)).end()
}

#[test]
fn the_slot_blocks_a_shrink_but_no_repair() -> Checked {
    let held = cluster(5, 5)?.drain(1)?.scale(3)?.work()?.expect("no shrink", |sim| voters(sim) == 5);
    held.fault(Wipe, 2)?.work()?.expect("a repair", |sim| voters(sim) == 4).end()
}

#[test]
fn a_drained_node_is_not_replaced_and_takes_no_member() -> Checked {
    let rebooting = cluster(4, 3)?.drain(1)?.fault(PowerOff, 1)?.work()?.then(AgesPass)?.work()?;
    rebooting.expect("no replacement", |sim| sim.hosts[3].own().is_none() && voters(sim) == 3).end()?;
    let spare = cluster(4, 3)?.drain(3)?.scale(4)?.work()?;
    spare.expect("no growth", |sim| voters(sim) == 3).end()
}

#[test]
fn a_join_goes_ahead_of_a_restart_that_would_pause_two_voters() -> Checked {
    let waiting = cluster(4, 3)?.fault(Destroy, 2)?.fault(ChangeAddress, 1)?.work()?;
    let restarting = waiting.then(AgesPass)?.until(restart)?;
    let has_joined = |sim: &Sim| sim.connected().len() == 3 && sim.hosts[1].pending().is_some();
    restarting.expect("three healthy voters", has_joined).end()
}

#[test]
fn asking_to_replace_the_member_of_a_drained_node_that_is_still_up_keeps_its_hold() -> Checked {
    let drained = three()?.drain(1)?.fault(KillMember, 1)?;
    let asked = drained.ask(Command::ReplaceOwnMember, 1)?;
    let is_held = |state: &ClusterState| !state.condemned.is_empty() && state.slot.is_some();
    asked.expect("the hold", |sim| sim.state().is_none_or(is_held)).end()
}
