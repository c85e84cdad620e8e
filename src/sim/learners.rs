//! `--max-learners`: each member judges an add by its own limit, and again whenever it replays its log.

use super::exemption::Exemption;
use super::host::Host;
use super::machine::Machine;
use super::state::Sim;
use super::{Checked, require, tally};
use crate::model::*;
use crate::spec::Spec;

/// The entries that one `AdvanceLog` stands for, so that a snapshot takes two.
const BATCH: u64 = Spec::DEFAULT_SNAPSHOT_COUNT / 2 + 1;

/// What the log holds since the last snapshot, of adds that met a learner.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct SecondLearners {
    pub accepted: bool,
    pub refused: bool,
    /// The empty entries that have been committed in all, and since the last such add.
    pub padding: u64,
    since: u64,
}

impl SecondLearners {
    pub fn advance(&mut self) {
        (self.padding, self.since) = (self.padding + BATCH, self.since + BATCH);
        if self.since > Spec::DEFAULT_SNAPSHOT_COUNT {
            self.take_snapshot();
        }
    }

    pub fn take_snapshot(&mut self) {
        *self = Self { padding: self.padding, ..Self::default() };
    }
}

impl Host {
    fn allows_several_learners(&self) -> bool {
        self.process.as_ref().and_then(|it| it.settings.as_ref()?.max_learners).is_some()
    }
}

impl Machine {
    pub fn meets_a_learner(&self, call: &Call) -> bool {
        matches!(call, Call::Add { role: Role::Learner, peer_url, .. } if !self.is_taken(peer_url))
            && self.members.iter().any(|member| !member.is_voter())
    }
}

impl Sim {
    /// Commits an add that meets a learner, with the leader's verdict. Returns whether that is to accept it.
    pub fn add_second_learner(&mut self, call: &Call) -> bool {
        let tip = self.tip.clone().expect("a cluster");
        let leader = self.leader.and_then(|id| self.host_running(id));
        let accepted = tip.after(call).filter(|_| leader.is_some_and(Host::allows_several_learners));
        let is_accepted = accepted.is_some();
        let mut next = accepted.unwrap_or_else(|| tip.next());
        let log = &mut next.second_learners;
        *if is_accepted { &mut log.accepted } else { &mut log.refused } = true;
        log.since = 0;
        self.commit(next);
        is_accepted
    }

    /// Whether an add that the wardens have stopped allowing for would set the members at odds.
    pub fn excuses_overdue(&self, call: &Call) -> bool {
        let is_excused = self.tip.as_ref().is_some_and(|tip| tip.meets_a_learner(call))
            && self.hosts.iter().filter_map(Host::own).any(|own| own.settings.max_learners.is_some());
        Exemption::LateAdd.when(is_excused).iter().for_each(tally::note);
        is_excused
    }

    /// Checks that no running member judges an add in its log otherwise than the leader did.
    pub fn check_learners(&self) -> Checked {
        self.hosts.iter().filter(|at| at.process.is_some() && self.is_member(at)).try_for_each(|at| {
            let log = at.applied().map(|applied| applied.second_learners).unwrap_or_default();
            let is_at_odds = if at.allows_several_learners() { log.refused } else { log.accepted };
            require(!is_at_odds, || format!("promise 1: {} has other members than the rest", at.node.name))
        })
    }
}
