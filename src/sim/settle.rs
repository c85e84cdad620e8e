//! The end of every run: mend what can be mended, then demand convergence, and that no more steps follow.
//!
//! A person is at hand, who finishes what they began and does what `status` advises.
//! Anything more takes an [`Exemption`], and the cluster must converge after that too.

use std::sync::Arc;

use super::event::{Command, Ending, Event, Fault, RecoveryKind, TlsEvent};
use super::exemption::Exemption;
use super::host::Host;
use super::run::Run;
use super::{Checked, tally};
use crate::model::Entry;
use crate::spec::Version;

pub const MAX_ROUNDS: usize = 500;
/// The most recoveries that one run may take, which is more than any schedule has reason for.
const MAX_RECOVERIES: usize = 4;

/// How a run ended that broke no promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Converged,
    /// It was left to a person, first for this reason.
    Rescued(Exemption),
}

impl Run {
    /// Runs the wardens until they have nothing more to do, with no time passing.
    pub fn run_until_quiet(&mut self) -> Checked<bool> {
        for round in 0..MAX_ROUNDS {
            let mut progressed = self.apply(Event::Raft(round))?;
            for host in 0..self.sim.hosts.len() {
                progressed |= self.apply(Event::Mend(host))? | self.apply(Event::Expire(host))?;
                if self.sim.hosts[host].warden.is_some() && !self.sim.hosts[host].is_idle() {
                    self.apply(Event::Decide(host))?;
                    self.apply(Event::Act(host, Ending::Clean))?;
                    progressed = true;
                }
                let acted = self.apply(Event::Turn(host, Ending::Clean))?;
                // A start that fails at once is tried again for ever, as it should be.
                let at = &self.sim.hosts[host];
                let is_on_trial = at.node_state.open_probation().is_some();
                progressed |= acted && (at.process.is_some() || !at.has_just_launched() || is_on_trial);
            }
            progressed |= self.apply(Event::Land(0))?;
            if !progressed {
                return Ok(round > 0);
            }
        }
        Err("the wardens never fall silent".into())
    }

    /// Mends every fault, and runs until the cluster has converged, with such help as the manual allows.
    pub fn settle(&mut self) -> Checked<Fate> {
        self.apply(Event::Periodic(false))?;
        let (mut fate, mut recoveries) = (Fate::Converged, 0);
        for _ in 0..MAX_ROUNDS / 5 {
            self.run_until_quiet()?;
            if self.finish_what_was_begun()? {
                continue;
            }
            self.apply(Event::AgesPass)?;
            if self.run_until_quiet()? {
                continue;
            }
            if self.sim.is_adoption_barred() {
                tally::note(&Exemption::MigrationRefused);
                return Ok(Fate::Rescued(Exemption::MigrationRefused));
            }
            let beyond_wardens = self.sim.beyond_wardens();
            if beyond_wardens.is_none() && self.follow_advice()? {
                continue;
            }
            let doomed = self.sim.hosts.iter().position(Host::runs_without_files);
            let exemption = if self.sim.is_full_without_warden() {
                self.apply(Event::ByHand)?;
                Exemption::AlarmLeft
            } else if let Some(host) = doomed {
                // etcd does not run for ever without its files.
                self.apply(Event::Fault(Fault::KillMember, host))?;
                Exemption::RunsWithoutFiles
            } else if let Some(exemption) = beyond_wardens {
                recoveries += 1;
                if recoveries > MAX_RECOVERIES || !self.recover_or_restore()? {
                    let refusals = self.sim.refusals();
                    return Err(format!("no recover or restore ends {exemption:?}\n{refusals}").into());
                }
                exemption
            } else {
                return self.sim.judge().map(|()| fate);
            };
            tally::note(&exemption);
            if fate == Fate::Converged {
                fate = Fate::Rescued(exemption);
            }
        }
        Err("the wardens never fall silent".into())
    }

    /// Runs the command on the first node that takes it.
    fn ask_anywhere(&mut self, command: Command) -> Checked<bool> {
        for node in self.sim.nodes() {
            if self.apply(Event::Person(command, node))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn finish_what_was_begun(&mut self) -> Checked<bool> {
        let sim = &self.sim;
        let is_held = sim.slot_holder().is_some();
        let commands = [
            (sim.tip.is_none() && sim.hosts.iter().all(|at| !at.node_state.founding), Command::Init),
            (is_held, Command::ClearSlot),
            (sim.spec().paused, Command::Pause(false)),
            (is_held || sim.hosts.iter().any(|at| at.node_state.drained), Command::Undrain),
        ];
        let mut progressed = self.tend_certificates()?;
        progressed |= self.reopen_nodes()?;
        for (_, command) in commands.into_iter().filter(|(is_due, _)| *is_due) {
            progressed |= self.ask_anywhere(command)?;
        }
        Ok(progressed)
    }

    /// Opens the nodes again that were cordoned or retired, so that the spec can be met.
    /// A cordon calls off a move to a node that will never be ready.
    fn reopen_nodes(&mut self) -> Checked<bool> {
        let mut progressed = false;
        for host in self.sim.nodes() {
            let (Some(state), name) = (self.sim.state(), &self.sim.hosts[host].node.name) else { break };
            if state.exclusions.contains_key(name) {
                progressed |= self.ask_anywhere(Command::UncordonNode(host))?;
            } else if state.open_destinations().any(|(_, node)| node == name) {
                progressed |= self.ask_anywhere(Command::CordonNode(host))?;
            }
        }
        Ok(progressed)
    }

    /// Applies the fix that `status` gives where the spec cannot be met.
    fn follow_advice(&mut self) -> Checked<bool> {
        for place in self.sim.suspects() {
            if self.ask_anywhere(Command::Remove(place))? {
                return Ok(true);
            }
        }
        let sim = &self.sim;
        let Some(tip) = sim.writable_tip() else { return Ok(false) };
        let halt = tip.records().desired.as_ref().and_then(|it| tip.state()?.halt_of(it.generation));
        let is_halted = halt.is_some() && !(sim.is_rolled_out() && sim.is_secured());
        let (minor, living) = (sim.cluster_minor(tip), sim.living().count());
        let dead = tip.members.iter().position(|member| sim.host_running(member.id).is_none());
        let is_pivoting =
            tip.members.iter().any(|it| tip.state().is_some_and(|state| state.boot_members.contains(&it.id)));
        let is_standalone = |host: &usize| sim.hosts[*host].is_standalone();
        let is_stray = |it: &Arc<Entry>| {
            let is_owned = tip.state().is_none_or(|state| state.is_assigned(it.id));
            !it.is_voter() && !is_owned && sim.hosts.iter().all(|host| host.data_id() != Some(it.id))
        };
        if let Some(place) = tip.members.iter().position(is_stray) {
            let mut is_removed = false;
            self.edit(|sim| is_removed = sim.remove_with_etcdctl(place));
            Ok(is_removed)
        } else if let Some(host) = sim.slot_holder().into_iter().chain(sim.nodes()).find(is_standalone) {
            self.adopt(host, dead)
        } else if sim.lacks_room_for_rollout() {
            self.ask_anywhere(Command::RaiseQuota)
        } else if is_halted {
            Ok(self.ask_anywhere(Command::Tune { is_fatal: false })?
                || self.ask_anywhere(Command::Pause(true))?)
        } else if sim.spec().version.is_some_and(|wanted| {
            wanted.minor() < Version::new(3, minor, 0).lowest_downgrade()
                || (wanted.minor() < minor && is_pivoting)
        }) {
            self.ask_anywhere(Command::SetMinor(minor))
        } else if sim.size() > living {
            // A dead voter holds up all that is voluntary, until it has a spare or the size is lower.
            if dead.is_none() && !sim.hosts.iter().any(Host::runs_without_files) {
                sim.judge_membership()?;
            }
            self.ask_anywhere(Command::Scale(living))
        } else {
            Ok(false)
        }
    }

    /// Takes the next step towards an `adopt`, which needs every voter healthy and room in the size.
    fn adopt(&mut self, host: usize, dead: Option<usize>) -> Checked<bool> {
        let (members, is_member) = (self.sim.members().count(), self.sim.is_member(&self.sim.hosts[host]));
        match dead {
            _ if !is_member => self.apply(Event::Person(Command::Dismantle, host)),
            _ if self.sim.hosts.iter().any(Host::runs_without_files) => Ok(false),
            Some(place) => self.ask_anywhere(Command::Remove(place)),
            None if self.sim.size() < members && self.ask_anywhere(Command::Scale(members))? => Ok(true),
            None => self.apply(Event::Person(Command::Adopt, host)),
        }
    }

    /// Runs `recover`, or failing that `restore`, after dismantling each etcd that no warden would stop.
    fn recover_or_restore(&mut self) -> Checked<bool> {
        for host in 0..self.sim.hosts.len() {
            if self.apply(Event::Person(Command::Dismantle, host))? {
                self.apply(Event::Mend(host))?;
            }
        }
        Ok(self.ask_anywhere(Command::Recovery(RecoveryKind::Recover))?
            || self.ask_anywhere(Command::Recovery(RecoveryKind::Restore))?)
    }

    /// Delivers the secrets, and confirms the gates as a person would.
    fn tend_certificates(&mut self) -> Checked<bool> {
        let mut progressed = false;
        for host in self.sim.nodes() {
            let supply =
                if self.sim.loan(host).is_some() { TlsEvent::Lend(host) } else { TlsEvent::Deliver(host) };
            progressed |= self.apply(Event::Tls(TlsEvent::Relent(host)))?;
            progressed |= self.apply(Event::Tls(supply))?;
            progressed |= self.apply(Event::Tls(TlsEvent::Confirm(host)))?;
        }
        Ok(progressed)
    }
}
