//! The safety rules, by name. Only the simulation switches one off, each in turn, and must catch the harm.

/// One safety rule of the planner. The code that enforces it asks `is_on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::EnumIter))]
pub enum Guard {
    MajorityAfterRemoval,
    RemovalSafeEitherWay,
    MajorityAfterStop,
    HolderCountsAsDown,
    OneHolderAtATime,
    UnansweredAddCounts,
    JoinAsLearner,
    AddOnlyWhenAllHealthy,
    PromoteOnlyCaughtUp,
    SeveralLearnersOnlyIfAllAllow,
    LateLearnerCounts,
    RaiseOnlyWithCleanLog,
    KeepLimitUntilSnapshot,
    HandOverFirst,
    BootNeedsSuccessor,
    ReplaceOnlyOverdue,
    CountOnlyWithQuorum,
    JoinerAwaitsClearance,
    UndoOnlyUncleared,
    RefillOnlyPair,
    RefillAfterStepDown,
    RefillOnlyResolved,
    VoterStartsEmptyOnce,
    RetireNeedsQuorum,
    UnreadableIsNotLost,
    FoundOnlyAlone,
    MajorityDuringDefrag,
    DefragmentOnlyFollowers,
    NospaceInTurns,
    NewCaGoesByStages,
    StageAwaitsRestarts,
    GatesAwaitConfirmation,
    DropOnlyUnusedCa,
    JoinerKeepsUp,
    ModeAwaitsMembers,
    ModeAwaitsClients,
    ListedBeforeNextRestart,
    FenceBeforeEntering,
    AssumeDownForEachAbsentNode,
    RecoverOnlyWithoutQuorum,
    NewestSurvivor,
    OneRecoveryAtATime,
    RestartCallsOff,
    FollowOnlyWithQuorum,
    FollowOnlyDescendant,
    FenceOutlastsSilence,
    OneMinorAtATime,
    ClusterVersionFirst,
    PatchFloors,
    SnapshotBeforeUpgrade,
    DownOnlyAsEtcdAllows,
    StorageVersionFirst,
    NoJoinDuringDowngrade,
    FetchBeforeStopping,
    FailureIsPutBack,
    FailureHaltsRollout,
}

#[cfg(not(test))]
impl Guard {
    pub fn is_on(self) -> bool {
        true
    }
}

#[cfg(test)]
thread_local! {
    static SWITCHED_OFF: std::cell::Cell<Option<Guard>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Guard {
    pub fn is_on(self) -> bool {
        SWITCHED_OFF.get() != Some(self)
    }

    /// Calls `run` with this rule switched off on the current thread.
    pub fn without<T>(self, run: impl FnOnce() -> T) -> T {
        SWITCHED_OFF.set(Some(self));
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
        SWITCHED_OFF.set(None);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
