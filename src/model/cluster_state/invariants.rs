//! What holds of every cluster state that a warden writes, in any release since 0.1.0.
//!
//! The member list changes apart from the cluster state, so no invariant says that a member is listed.

use std::collections::BTreeSet;

use super::{Cause, ClusterState, Join, MAX_UNANSWERED_ADDS, Removal, Task};
use crate::model::{MemberId, Rotation};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a removal is in flight, and names no member")]
    EmptyRemoval,
    #[error("member {0} is being removed twice")]
    RemovedTwice(MemberId),
    #[error("the removal of member {0} is the wardens' own choice, and has overtaken another")]
    OvertookByChoice(MemberId),
    #[error("{0} is joining, and its number could be given out again")]
    OrdinalNotUsedUp(String),
    #[error("{0} waits to start, and either has not been added or has no operation to wait for")]
    WaitsInVain(String),
    #[error("{0} unanswered adds are recorded, and the limit is {MAX_UNANSWERED_ADDS}")]
    TooManyUnansweredAdds(usize),
    #[error("the change of CA has a stage that trusts both CAs, and that leaves one out")]
    RotationDropsCa,
}

impl ClusterState {
    pub fn check(&self) -> Result<(), Violation> {
        match self.task() {
            Some(Task::Join(join)) => check_join(join, self.next_ordinal)?,
            Some(Task::Remove(removals)) => check_removals(removals)?,
            Some(Task::Readdress(_)) | None => {}
        }
        let waits_in_vain = |join: &&Join| self.operation.is_none() || join.member().is_none();
        if let Some(join) = self.waiting_joins().iter().find(waits_in_vain) {
            return Err(Violation::WaitsInVain(join.name.clone()));
        }
        if self.unanswered_adds.len() > MAX_UNANSWERED_ADDS {
            return Err(Violation::TooManyUnansweredAdds(self.unanswered_adds.len()));
        }
        if let Some(Rotation { from, both, to, .. }) = &self.rotation
            && !both.covers(&from.union(to))
        {
            return Err(Violation::RotationDropsCa);
        }
        Ok(())
    }
}

/// Names are not reused, until the counter saturates.
fn check_join(join: &Join, next_ordinal: u32) -> Result<(), Violation> {
    let ordinal = join.name.rsplit_once('-').and_then(|(_, number)| number.parse::<u32>().ok());
    if ordinal.is_some_and(|ordinal| ordinal.saturating_add(1) > next_ordinal) {
        return Err(Violation::OrdinalNotUsedUp(join.name.clone()));
    }
    Ok(())
}

/// Each removal after the first has overtaken it, as only a repair or an operator's request may.
fn check_removals(removals: &[Removal]) -> Result<(), Violation> {
    let (first, overtaking) = removals.split_first().ok_or(Violation::EmptyRemoval)?;
    let mut seen = BTreeSet::from([first.member]);
    for &Removal { member, cause, .. } in overtaking {
        if !seen.insert(member) {
            return Err(Violation::RemovedTwice(member));
        }
        if !cause.is_repair() && cause != Cause::Requested {
            return Err(Violation::OvertookByChoice(member));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{JoinStage, Owner, Role, RunId, Stage, Thumbprint, Trust};

    const OWNER: Owner = Owner { run: RunId(1), serial: 0 };

    fn join(ordinal: usize) -> Join {
        let (name, peer_url) = (format!("etcd-{ordinal:04}"), format!("http://h{ordinal}:2380"));
        Join { name, node: "n1".into(), peer_url, role: Role::Voter, stage: JoinStage::Checking }
    }

    fn removing(removals: &[(u64, Cause)]) -> Result<(), Violation> {
        let removal = |&(id, cause)| Removal { member: MemberId(id), name: format!("m{id}"), cause };
        let mut state = ClusterState::default();
        state.begin_operation(OWNER, Task::Remove(removals.iter().map(removal).collect()));
        state.check()
    }

    #[test]
    fn a_removal_names_a_member_and_none_twice() {
        assert_eq!(removing(&[(1, Cause::Surplus)]), Ok(()));
        assert_eq!(removing(&[]), Err(Violation::EmptyRemoval));
        let twice = [(1, Cause::Surplus), (1, Cause::DataLost)];
        assert_eq!(removing(&twice), Err(Violation::RemovedTwice(MemberId(1))));
    }

    #[test]
    fn only_a_repair_or_a_request_overtakes_a_removal() {
        assert_eq!(removing(&[(1, Cause::Pivot), (2, Cause::DataLost), (3, Cause::Requested)]), Ok(()));
        for cause in [Cause::Pivot, Cause::Surplus] {
            let overtaken = removing(&[(1, Cause::DataLost), (2, cause)]);
            assert_eq!(overtaken, Err(Violation::OvertookByChoice(MemberId(2))));
        }
    }

    #[test]
    fn a_join_uses_up_its_number() {
        let mut state = ClusterState { next_ordinal: 3, ..ClusterState::default() };
        state.begin_operation(OWNER, Task::Join(join(3)));
        assert_eq!(state.check(), Ok(()));
        state.continue_operation(OWNER, Task::Join(join(4)));
        assert_eq!(state.check(), Err(Violation::OrdinalNotUsedUp("etcd-0004".into())));
    }

    #[test]
    fn the_unanswered_adds_are_bounded() {
        let mut state = ClusterState::default();
        (0..=MAX_UNANSWERED_ADDS).for_each(|ordinal| state.note_unanswered_add(&join(ordinal)));
        assert_eq!(state.check(), Ok(()));
        state.unanswered_adds.insert("http://other:2380".into(), Role::Voter);
        assert_eq!(state.check(), Err(Violation::TooManyUnansweredAdds(MAX_UNANSWERED_ADDS + 1)));
    }

    #[test]
    fn a_change_of_ca_trusts_the_old_and_the_new_in_between() {
        let trust = |cas: &[u64]| Trust::new([(); 3].map(|()| cas.iter().copied().map(Thumbprint).collect()));
        let trusting = |both: &[u64]| {
            let (from, both, to) = (trust(&[1]), trust(both), trust(&[2]));
            let rotation = Rotation { from, both, to, stage: Stage::TrustBoth, confirmed: false, round: 0 };
            ClusterState { rotation: Some(rotation), ..ClusterState::default() }.check()
        };
        assert_eq!(trusting(&[1, 2, 3]), Ok(()));
        assert_eq!(trusting(&[1]), Err(Violation::RotationDropsCa));
        assert_eq!(trusting(&[2]), Err(Violation::RotationDropsCa));
    }
}
