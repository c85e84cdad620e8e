//! The end of every run: mend what can be mended, then demand convergence, then silence.

use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::machine::{Machine, majority};
use super::run::Run;
use super::state::{Disk, Host, Phase, Power, Sim};
use super::{Checked, require};
use crate::plan::*;

const MOST_ROUNDS: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Converged,
    /// The faults destroyed the data of so many voters that only a person can go on.
    MajorityDestroyed,
}

impl Run {
    /// Runs the wardens until they have nothing more to do, with no time passing.
    pub fn run_until_quiet(&mut self) -> Checked<bool> {
        for round in 0..MOST_ROUNDS {
            let mut stirred = self.apply(Event::Raft(round))?;
            for host in 0..self.sim.hosts.len() {
                stirred |= self.apply(Event::Mend(host))? | self.apply(Event::Expire(host))?;
                if self.sim.hosts[host]
                    .warden
                    .as_ref()
                    .is_some_and(|warden| !matches!(warden.phase, Phase::Idle))
                {
                    stirred |=
                        self.apply(Event::Decide(host))? | self.apply(Event::Act(host, Ending::Clean))?;
                }
                let acted = self.apply(Event::Turn(host, Ending::Clean))?;
                // A start that fails at once is tried again for ever, as it should be.
                let at = &self.sim.hosts[host];
                let has_failed =
                    at.process.is_none() && at.warden.as_ref().is_some_and(|warden| warden.just_launched);
                stirred |= acted
                    && (!has_failed || at.memory.probation.as_ref().is_some_and(|it| it.failure.is_none()));
            }
            stirred |= self.apply(Event::Land(0))?;
            if !stirred {
                return Ok(round > 0);
            }
        }
        Err("the wardens never fall silent".into())
    }

    /// etcd does not run for ever without its files. The wardens may rightly be waiting on one that still does.
    fn end_doomed_members(&mut self) -> Checked<bool> {
        let is_doomed =
            |host: &usize| self.sim.hosts[*host].process.as_ref().is_some_and(|process| process.unlinked);
        self.sim
            .nodes()
            .find(is_doomed)
            .map_or(Ok(false), |host| self.apply(Event::Fault(Fault::KillMember, host)))
    }

    pub fn settle(&mut self) -> Checked<Fate> {
        for _ in 0..MOST_ROUNDS / 10 {
            self.run_until_quiet()?;
            let mut stirred = self.do_tls_chores()?;
            for host in self.sim.nodes() {
                let holder =
                    self.sim.tip.as_ref().and_then(|tip| Some(tip.ledger()?.slot.as_ref()?.node.clone()));
                let is_abandoned = self
                    .sim
                    .hosts
                    .iter()
                    .any(|at| Some(&at.node.name) == holder.as_ref() && at.power == Power::Destroyed);
                let founds = self.sim.tip.is_none() && self.sim.hosts.iter().all(|at| !at.memory.founding);
                let chores = [
                    founds.then_some(Command::Init),
                    is_abandoned.then_some(Command::ClearSlot),
                    Some(Command::Pause(false)),
                    Some(Command::Undrain),
                ];
                for chore in chores.into_iter().flatten() {
                    stirred |= self.apply(Event::Person(chore, host))?;
                }
            }
            if !stirred {
                self.apply(Event::AgesPass)?;
                if !self.run_until_quiet()? && !self.end_doomed_members()? && !self.relieve_by_hand()? {
                    return self.sim.judge();
                }
            }
        }
        Err("the wardens never fall silent".into())
    }
}

impl Sim {
    fn judge(&self) -> Checked<Fate> {
        let tip = self.tip.as_ref().ok_or("no cluster was founded")?;
        if (!self.has_quorum() && self.is_beyond_wardens(tip)) || self.only_leavers_have_data(tip) {
            return Ok(Fate::MajorityDestroyed);
        }
        let fail = |what: &str| format!("no convergence: {what}\n{}", self.verdicts());
        require(self.has_quorum(), || fail("there is no quorum"))?;
        let ledger = tip.ledger().ok_or_else(|| fail("there are no records"))?;
        let living = || self.hosts.iter().filter(|host| !host.is_boot && host.power == Power::On);
        let in_place = |host: &&Host| {
            let entry = host.replica().and_then(|replica| tip.member(replica.id));
            self.is_in_sync(host)
                && entry.is_some_and(|entry| entry.is_voter() && entry.listens_at(&host.node.site.peer_url()))
        };
        // A dead voter with no spare to replace it holds up all that is voluntary.
        let is_out_of_nodes = living().all(|host| host.memory.member.is_some());
        if tip.voters().any(|voter| self.host_running(voter).is_none()) && is_out_of_nodes {
            return Ok(Fate::Converged);
        }
        let wanted = self.size().min(living().count());
        require(ledger.operation.is_none() && ledger.slot.is_none(), || {
            fail("an operation or a hold is left")
        })?;
        require(living().filter(in_place).count() == wanted, || {
            fail(&format!("{wanted} healthy voters are wanted"))
        })?;
        let boot = tip.members.iter().filter(|member| ledger.boot_members.contains(&member.id)).count();
        let boot_needed =
            if wanted < self.size() { ledger.boot_members.len().saturating_sub(wanted) } else { 0 };
        require(boot <= boot_needed && tip.members.len() == wanted + boot, || {
            fail("a member too many is left")
        })?;
        require(living().filter(|host| host.replica().is_some()).count() == wanted, || {
            fail("a removed member is not retired")
        })?;
        require(self.is_rotated(tip), || fail("a member does not run on the newest secrets"))?;
        require(self.is_rolled_out(tip), || fail("a member does not run as the spec asks"))?;
        Ok(Fate::Converged)
    }

    fn keeper(&self, id: MemberId) -> Option<&Host> {
        self.hosts.iter().find(|host| host.replica().is_some_and(|replica| replica.id == id))
    }

    /// Recorded removals cannot be cancelled, and the members that were to stay have been destroyed since.
    fn only_leavers_have_data(&self, tip: &Machine) -> bool {
        let Some(ledger) = tip.ledger().filter(|ledger| ledger.removals().len() > 1) else { return false };
        tip.voters().filter(|voter| self.keeper(*voter).is_some()).all(|voter| ledger.is_leaving(voter))
    }

    /// Whether the faults have left fewer than a majority with data, in a way that the design leaves to a person.
    fn is_beyond_wardens(&self, tip: &Machine) -> bool {
        let keeper = |id| self.keeper(id);
        let intact: Vec<_> = tip.voters().filter_map(keeper).collect();
        // If none of them heard that the last removal was committed, they go by the voters before it.
        let known_voters = |host: &&Host| Some(host.replica()?.applied.as_ref()?.voters().count());
        let voters =
            intact.iter().filter_map(known_voters).min().unwrap_or_default().max(tip.voters().count());
        let ([survivor], 2) = (&intact[..], tip.voters().count()) else {
            return intact.len() < majority(voters);
        };
        let Some(other) = tip.members.iter().find(|member| member.is_voter() && keeper(member.id).is_none())
        else {
            return false;
        };
        let home = self.hosts.iter().find(|host| {
            let has_it = host.memory.member.as_ref().is_some_and(|own| own.id == other.id);
            host.power == Power::On
                && matches!(host.disk, Disk::Empty)
                && (has_it || other.listens_at(&host.node.site.peer_url()))
        });
        let is_serving = survivor.process.as_ref().is_some_and(|process| process.serving);
        if !other.has_started() {
            // Nobody can undo the add to a boot member, or one whose joiner was cleared.
            let is_final = survivor.is_boot || survivor.memory.ruling == Some(Ruling::Cleared(other.id));
            let is_forgotten = self.past.lost_data.contains(&other.id)
                || home.is_none_or(|home| home.memory.member.is_none());
            return (!is_serving && is_forgotten) || (is_final && home.is_none());
        }
        let applied = survivor.replica().and_then(|replica| replica.applied.as_ref());
        let is_at_rest = applied.is_some_and(|applied| {
            let is_paused = applied.records.desired.as_ref().is_some_and(|desired| desired.spec.paused);
            let is_settled = applied.ledger().is_some_and(|ledger| ledger.operation.is_none());
            applied.voters().eq(tip.voters()) && is_settled && !is_paused
        });
        let has_moved = home.is_some_and(|home| !other.listens_at(&home.node.site.peer_url()));
        home.is_none() || has_moved || !is_serving || !is_at_rest
    }

    fn verdicts(&self) -> String {
        let wardens = self.nodes().filter(|host| self.hosts[*host].warden.is_some());
        let tell = |verdict: Verdict| {
            verdict.map_or("-".into(), |verdict| {
                verdict.map_or_else(|wait| wait.to_string(), |step| step.to_string())
            })
        };
        let lines = wardens.map(|host| (host, plan(&self.observe(host, None))));
        lines
            .map(|(host, plan)| {
                format!(
                    "  node-{host}: {} | {} | {}{}\n",
                    tell(plan.member),
                    tell(plan.cluster),
                    tell(plan.tls),
                    self.hosts[host].certificates()
                )
            })
            .collect()
    }
}
