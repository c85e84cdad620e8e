//! Applying an event to the model.

use std::time::Duration;

use super::event::{Ending, Event};
use super::exemption::Exemption;
use super::host::Phase;
use super::keyspace::lease_of;
use super::state::Sim;
use super::time::A_WHILE;
use super::{Checked, tally};
use crate::model::*;

impl Sim {
    /// Applies the event. Returns whether it was possible and took effect.
    pub fn apply(&mut self, event: Event) -> Checked<bool> {
        let phase = |host: usize| self.hosts[host].warden.as_ref().map(|warden| &warden.phase);
        let is_idle = |host: usize| self.hosts[host].is_idle();
        match event {
            Event::Read(host) if is_idle(host) => self.read(host),
            Event::Decide(host) if matches!(phase(host), Some(Phase::Idle | Phase::Read(_))) => {
                return self.decide(host);
            }
            Event::Act(host, ending) if self.hosts[host].pending().is_some() => {
                return Ok(self.act(host, ending)? || ending != Ending::Clean);
            }
            Event::Turn(host, ending) if is_idle(host) => {
                let fits = self.decide(host)? && (ending == Ending::Clean || self.can_end_so(host, ending));
                return Ok(fits && (self.act(host, ending)? || ending != Ending::Clean));
            }
            Event::Turn(host, Ending::Clean) if self.hosts[host].migrator.is_some() => {
                return self.advance_migration(host);
            }
            Event::Raft(first) => return self.run_raft(first),
            Event::Expire(host) => return Ok(self.expire(host, false)),
            Event::Land(flight) if flight < self.in_flight.len() && self.has_quorum() => {
                self.land_late(flight)
            }
            Event::Vanish(flight) if flight < self.in_flight.len() => drop(self.in_flight.remove(flight)),
            Event::Mend(host) => return Ok(std::mem::take(&mut self.has_auth) | self.mend(host)?),
            Event::Tamper(tampering) => return Ok(self.tamper(tampering)),
            Event::FillUp => return Ok(self.fill_up()),
            Event::ByHand => self.shrink_and_disarm(),
            Event::Periodic(is_on) => return Ok(std::mem::replace(&mut self.periodic, is_on) != is_on),
            Event::AWhilePasses => self.pass_time(A_WHILE),
            Event::MinutesPass => self.pass_time(Duration::from_mins(4)),
            Event::AgesPass => self.pass_time(FOREVER),
            Event::Tls(event) => return self.apply_tls(event),
            Event::Fault(fault, host) => return Ok(self.inject(fault, host)),
            Event::Local(fault, host) => return Ok(self.inject_local(fault, host)),
            Event::Person(command, host) => return self.command(command, host),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn land_late(&mut self, flight: usize) {
        let flight = self.in_flight.remove(flight);
        let is_overdue = flight.age >= self.replace_after();
        if is_overdue && self.excuses_overdue(&flight.call) {
            return;
        }
        if self.land(&flight.call, flight.admitted)
            && is_overdue
            && let Call::Add { peer_url, role: Role::Voter, .. } = &flight.call
            && let Some(host) =
                self.hosts.iter_mut().find(|it| it.drained && it.node.site.peer_url() == *peer_url)
        {
            // Its drain was granted on the strength of there being no voter for it to start.
            tally::note(&Exemption::LateAdd);
            host.drained = false;
        }
    }

    fn can_end_so(&self, host: usize, ending: Ending) -> bool {
        ending == Ending::Crash || matches!(self.hosts[host].pending(), Some(Step::Call(_)))
    }

    /// Ends the lapsed leases of the host's wardens, and returns whether there were any.
    pub fn expire(&mut self, host: usize, even_if_alive: bool) -> bool {
        let at = &self.hosts[host];
        let can_renew = !even_if_alive && self.quorum_read(host).is_some_and(|tip| !at.resigns(tip));
        let renewed = at.run().filter(|_| can_renew);
        let Some(tip) = self.quorate_tip() else { return false };
        let Records { coordinator, nodes, .. } = tip.records();
        let coordinator = coordinator.iter().map(|it| (&it.node, it.run));
        let holders = coordinator.chain(nodes.iter().map(|it| (&it.node.name, it.run)));
        let lapsed = holders.filter(|(node, run)| **node == at.node.name && renewed != Some(*run));
        let leases: Vec<_> = lapsed.map(|(_, run)| lease_of(run)).collect();
        if leases.is_empty() {
            return false;
        }
        self.append(|next| next.edit_keys(|keys| leases.iter().for_each(|lease| keys.revoke(*lease))));
        true
    }
}
