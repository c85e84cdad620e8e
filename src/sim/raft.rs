//! Raft, as far as safety depends on it: who can be elected, what can be committed, and who then holds it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::host::{Disk, Etcd, Host};
use super::machine::{Log, Machine, Replica, majority};
use super::state::{Sim, WITH_HANDOVER_ONLY, WITH_LENIENT_ADDS};
use super::{Checked, require};
use crate::model::*;

/// How many entries a leader appends after it has lost its quorum, so that its log is the longest and not the
/// newest. This is divided by the term, so that the earliest leader has the most.
const APPENDED_IN_VAIN: u64 = 1_000_000;

impl Sim {
    fn leading_host(&self) -> Option<&Host> {
        self.host_running(self.leader?)
    }

    /// The running members on the leader's side of any partition.
    pub fn connected(&self) -> BTreeSet<MemberId> {
        let Some(leader) = self.leading_host() else { return BTreeSet::new() };
        let is_near = |id: &MemberId| self.host_running(*id).is_some_and(|host| leader.reaches(host));
        self.members().map(|member| member.id).filter(is_near).collect()
    }

    /// Whether the host's member follows the leader and has every acknowledged entry.
    pub fn is_in_sync(&self, host: &Host) -> bool {
        let (Some(tip), Some((replica, process))) = (&self.tip, host.running()) else { return false };
        let follows =
            process.follows == self.leader && self.leading_host().is_some_and(|it| it.reaches(host));
        follows && replica.stored == tip.index && tip.member(replica.id).is_some()
    }

    pub fn host_in_sync(&self, id: MemberId) -> Option<&Host> {
        self.host_running(id).filter(|host| self.is_in_sync(host))
    }

    pub fn has_quorum(&self) -> bool {
        self.voters().filter_map(|voter| self.host_in_sync(voter)).count() >= majority(self.voters().count())
    }

    pub fn quorate_tip(&self) -> Option<&Arc<Machine>> {
        self.tip.as_ref().filter(|_| self.has_quorum())
    }

    pub fn writable_tip(&self) -> Option<&Arc<Machine>> {
        self.quorate_tip().filter(|tip| tip.alarm.is_none())
    }

    /// Commits one entry, which makes this change. The caller must have checked for quorum.
    pub fn append<T>(&mut self, change: impl FnOnce(&mut Machine) -> T) -> T {
        let mut next = self.tip.as_ref().expect("a cluster").next();
        let outcome = change(&mut next);
        self.commit(next);
        outcome
    }

    /// Commits `next` on every member that is in sync. The caller must have checked for quorum.
    pub fn commit(&mut self, next: Machine) {
        // A sole voter commits its whole log as it starts.
        let took_several = self.voters().count() > 1;
        self.log.index += 1;
        let next = Arc::new(next);
        let in_sync: Vec<_> = self.hosts.iter().map(|host| self.is_in_sync(host)).collect();
        for (host, _) in self.hosts.iter_mut().zip(in_sync).filter(|(_, in_sync)| *in_sync) {
            let Disk::Holds(replica) = &mut host.disk else { continue };
            (replica.stored, replica.log) = (next.index, self.log);
            replica.applied_before = replica.applied.replace(next.clone()).filter(|_| took_several);
        }
        self.leader.take_if(|leader| !next.is_voter(*leader));
        self.tip = Some(next);
    }

    /// Appends the new leader's first entry of its own term, which reaches those that follow it already.
    fn begin_term(&mut self) {
        self.log = Log { term: self.log.term + 1, index: self.log.index + 1 };
        for host in 0..self.hosts.len() {
            let follows = self.is_in_sync(&self.hosts[host]);
            if let (true, Disk::Holds(replica)) = (follows, &mut self.hosts[host].disk) {
                replica.log = self.log;
            }
        }
    }

    fn step_down(&mut self) {
        let leader = self.leader.take();
        self.matched.clear();
        for host in self.hosts.iter_mut().filter(|host| host.process.is_some()) {
            if let Disk::Holds(replica) = &mut host.disk
                && Some(replica.id) == leader
            {
                replica.log.index += APPENDED_IN_VAIN / replica.log.term.max(1);
            }
        }
    }

    /// The oldest etcd that a running member has.
    pub fn oldest_version(&self) -> crate::spec::Version {
        let running = self.hosts.iter().filter(|host| host.process.is_some() && self.is_member(host));
        running.map(|host| self.version_on(host)).min().unwrap_or(self.version)
    }

    pub fn can_hand_over(&self) -> bool {
        self.oldest_version() >= WITH_HANDOVER_ONLY && self.voters().count() > 1
    }

    pub fn admits(&self, call: &Call) -> bool {
        if let (Call::EnableDowngrade { minor, .. }, Some(tip)) = (call, &self.tip) {
            return tip.downgrade.is_none() && self.cluster_minor(tip) == minor + 1;
        }
        let majority_suffices = self.oldest_version() >= WITH_LENIENT_ADDS;
        self.tip.as_ref().is_some_and(|tip| tip.admits(call, &self.connected(), majority_suffices))
    }

    /// Applies the call, and returns whether it took effect. The caller must have checked for quorum.
    pub fn land(&mut self, call: &Call, admitted: bool) -> bool {
        if let Call::MoveLeader { via, to } = *call {
            let can_lead = self.host_in_sync(to).is_some() && self.voters().any(|voter| voter == to);
            let moves = self.leader == Some(via) && can_lead;
            if moves {
                let processes = self.hosts.iter_mut().flat_map(|host| &mut host.process);
                processes.filter(|it| it.follows == Some(via)).for_each(|it| it.follows = Some(to));
                self.leader = Some(to);
                self.begin_term();
            }
            return moves;
        }
        if self.tip.as_ref().is_some_and(|tip| tip.meets_a_learner(call)) {
            return self.admits(call) && self.add_second_learner(call);
        }
        let next =
            self.tip.as_ref().and_then(|tip| tip.after(call)).filter(|_| admitted || self.admits(call));
        next.map(|next| self.commit(next)).is_some()
    }

    /// Runs raft for one election timeout. Candidates try in turn, beginning at `first`.
    pub fn run_raft(&mut self, first: usize) -> Checked<bool> {
        let before = self.progress();
        // First, so that the cluster's version lags behind a member that has just come up.
        self.follow_versions();
        if !self.leader_holds_on() {
            self.step_down();
            let hosts = self.hosts.len();
            for candidate in (0..hosts).map(|turn| (first + turn) % hosts) {
                if self.leader.is_none() {
                    self.stand_for_election(candidate)?;
                }
            }
        }
        self.replicate();
        if self.has_quorum() {
            (0..self.hosts.len()).for_each(|host| self.publish(host));
        }
        Ok(before != self.progress())
    }

    /// All that raft by itself can change.
    fn progress(&self) -> impl PartialEq + use<> {
        let of = |(replica, process): (&Replica, &Etcd)| {
            (replica.applied.as_ref().map(|applied| applied.index), process.follows, process.serving)
        };
        (self.leader, self.hosts.iter().map(|host| host.running().map(of)).collect::<Vec<_>>())
    }

    fn leader_holds_on(&self) -> bool {
        let connected = self.connected();
        self.voters().filter(|voter| connected.contains(voter)).count() >= majority(self.voters().count())
    }

    /// Runs one candidate's election. It goes by the members that it has applied, and gets the votes of those
    /// whose log is no longer than its own.
    fn stand_for_election(&mut self, candidate: usize) -> Checked {
        let host = &self.hosts[candidate];
        let (Some(tip), Some((replica, _))) = (self.tip.clone(), host.running()) else { return Ok(()) };
        let is_voter = |known: &&Arc<Machine>| known.is_voter(replica.id) && tip.is_voter(replica.id);
        let Some(known) = host.applied().filter(is_voter) else { return Ok(()) };
        let votes_for_it = |voter: &Host| {
            host.reaches(voter) && voter.replica().is_some_and(|it| it.stored <= replica.stored)
        };
        let votes =
            known.voters().filter(|voter| self.host_running(*voter).is_some_and(votes_for_it)).count();
        if votes < majority(known.voters().count()) {
            return Ok(());
        }
        let (id, held, all) = (replica.id, replica.stored, tip.index);
        require(held == all, || {
            format!("acknowledged writes are lost: {id} leads with {held} of {all} entries")
        })?;
        self.leader = Some(id);
        if !self.leader_holds_on() {
            self.leader = None;
            if let Disk::Holds(replica) = &mut self.hosts[candidate].disk {
                replica.applied = Some(tip);
            }
        } else {
            self.begin_term();
        }
        Ok(())
    }

    fn replicate(&mut self) {
        let Some(tip) = self.tip.clone() else { return };
        let leaders_side = self.leading_host().map(|host| host.cut_off);
        let leaders_set = self.leading_host().and_then(Host::serves);
        for host in &mut self.hosts {
            // A removed member that missed a change of CA is never told of its removal.
            let is_stranger = host.replica().is_some_and(|it| tip.member(it.id).is_none())
                && !host.is_heard_by(leaders_set.as_ref());
            let (Disk::Holds(replica), Some(process)) = (&mut host.disk, &mut host.process) else { continue };
            process.follows = self.leader.filter(|_| {
                leaders_side == Some(host.cut_off) && replica.cluster == tip.cluster && !is_stranger
            });
            if process.follows.is_none() {
                continue;
            }
            if tip.member(replica.id).is_none() {
                host.end_process();
                continue;
            }
            replica.log = self.log;
            if replica.applied.as_ref().is_none_or(|applied| applied.index != tip.index) {
                (replica.stored, replica.applied, replica.applied_before) =
                    (tip.index, Some(tip.clone()), None);
            }
        }
        let connected = self.connected();
        self.past.has_stored.extend(&connected);
        self.matched.extend(connected);
    }

    /// Lets a member that has caught up publish its name and client URLs, and begin to serve.
    fn publish(&mut self, host: usize) {
        let at = &self.hosts[host];
        let Some(id) = at.data_id().filter(|_| !at.is_serving() && self.is_in_sync(at)) else { return };
        if let Some(own) = at.own().filter(|_| self.members().any(|it| it.id == id && !it.has_started())) {
            let published = (own.name.clone(), vec![own.settings.site.client_url()]);
            self.append(|next| next.edit(id, |entry| (entry.name, entry.client_urls) = published));
        }
        self.hosts[host].process.iter_mut().for_each(|process| process.serving = true);
    }
}
