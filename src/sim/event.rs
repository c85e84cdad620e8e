//! Everything that can happen. Hosts are given by number.

use std::sync::Arc;
use std::time::Duration;

use super::Checked;
use super::act::{Ending, revisions};
use super::rebuild::Deed;
use super::rollout::{on_minor, tuned};
use super::state::{Disk, Phase, Power, Sim};
use super::tls::TlsEvent;
use crate::plan::request::{self, Decision};
use crate::plan::*;
use crate::spec::Spec;

/// Longer than a joiner is waited for, and shorter than `replaceAfter`.
const A_WHILE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Read(usize),
    Decide(usize),
    Act(usize, Ending),
    /// Decide and act with nothing in between.
    Turn(usize, Ending),
    Raft(usize),
    /// The lease of a warden that is dead or cut off runs out.
    Expire(usize),
    Land(usize),
    Vanish(usize),
    Mend(usize),
    /// Every member's file fills its quota, and etcd raises NOSPACE.
    FillUp,
    /// A person lifts that alarm.
    ByHand,
    AWhilePasses,
    AgesPass,
    Fault(Fault, usize),
    Person(Command, usize),
    Tls(TlsEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumIter)]
pub enum Fault {
    KillWarden,
    RestartWarden,
    /// A live warden's lease runs out, as it does for one that is paused.
    Lapse,
    KillMember,
    /// The member has stored its last entry, and has not learned that it was committed.
    KillMemberUnaware,
    CutOff,
    CutOffUnaware,
    PowerOff,
    Destroy,
    Wipe,
    WipeUnderRunningMember,
    Damage,
    Reimage,
    Unreadable,
    ChangeAddress,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Command {
    Init,
    Scale(usize),
    Pause(bool),
    ReplaceOwnMember,
    Drain,
    Undrain,
    ClearSlot,
    Defrag,
    Rebuild(Deed),
    SetMinor(u32),
    Tune { is_fatal: bool },
}

impl Sim {
    /// Returns whether it was possible, and so whether anything may have changed.
    pub fn apply(&mut self, event: Event) -> Checked<bool> {
        let phase = |host: usize| self.hosts[host].warden.as_ref().map(|warden| &warden.phase);
        let is_idle = |host| matches!(phase(host), Some(Phase::Idle));
        match event {
            Event::Read(host) if is_idle(host) => self.read(host),
            Event::Decide(host) if matches!(phase(host), Some(Phase::Idle | Phase::Read { .. })) => {
                return self.decide(host);
            }
            Event::Act(host, ending) if self.hosts[host].pending().is_some() => {
                return self.act(host, ending).map(|_| true);
            }
            Event::Turn(host, ending) if is_idle(host) => {
                let fits = self.decide(host)? && (ending == Ending::Clean || self.can_end_so(host, ending));
                return Ok(fits && (self.act(host, ending)? || ending != Ending::Clean));
            }
            Event::Raft(first) => return self.run_raft(first),
            Event::Expire(host) => return Ok(self.expire(host, false)),
            Event::Land(flight) if flight < self.in_flight.len() && self.has_quorum() => {
                let flight = self.in_flight.remove(flight);
                if self.land(&flight.call, flight.admitted)
                    && flight.ancient
                    && let Call::Add { peer_url, .. } = &flight.call
                {
                    // Not covered: nobody waits for an add for longer than `replaceAfter`.
                    self.hosts
                        .iter_mut()
                        .for_each(|host| host.drained &= host.node.site.peer_url() != *peer_url);
                }
            }
            Event::Vanish(flight) if flight < self.in_flight.len() => drop(self.in_flight.remove(flight)),
            Event::Mend(host) => return Ok(self.hosts[host].end_defragmentation(Ok(())) || self.mend(host)),
            Event::FillUp => return Ok(self.fill_up()),
            Event::ByHand => self.shrink_and_disarm(),
            Event::AWhilePasses => self.pass_time(A_WHILE),
            Event::Tls(event) => return self.apply_tls(event),
            Event::AgesPass => self.pass_time(FOREVER),
            Event::Fault(fault, host) => return Ok(self.inject(fault, host)),
            Event::Person(Command::Rebuild(deed), host) if is_idle(host) => return self.order(deed, host),
            Event::Person(command, host) if is_idle(host) => return self.command(command, host),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn can_end_so(&self, host: usize, ending: Ending) -> bool {
        ending == Ending::Crash || matches!(self.hosts[host].pending(), Some(Step::Call(_)))
    }

    fn expire(&mut self, host: usize, even_if_alive: bool) -> bool {
        let at = &self.hosts[host];
        let renewed = at.warden.as_ref().filter(|_| !even_if_alive && self.quorum_read(host).is_some());
        let is_lapsed = |node: &str, run| {
            node == at.node.name && renewed.is_none_or(|warden| warden.caller.owner.run != run)
        };
        let Some(tip) = self.tip.as_ref().filter(|_| self.has_quorum()) else { return false };
        let coordinator =
            tip.records.coordinator.as_ref().is_some_and(|last| is_lapsed(&last.node, last.run));
        if !coordinator && !tip.records.nodes.iter().any(|other| is_lapsed(&other.node.name, other.run)) {
            return false;
        }
        let mut next = tip.next();
        next.records.nodes.retain(|other| !is_lapsed(&other.node.name, other.run));
        if coordinator {
            (next.records.coordinator, next.records.revisions.coordinator) = (None, 0);
        }
        self.commit(next);
        true
    }

    /// Undoes every fault of the host that can be undone.
    fn mend(&mut self, host: usize) -> bool {
        let at = &mut self.hosts[host];
        let is_down = if at.is_boot { at.process.is_none() } else { at.warden.is_none() };
        let is_wanted = !at.is_boot
            || at.replica().zip(self.tip.as_ref()).is_some_and(|(replica, tip)| tip.is_voter(replica.id));
        if at.power == Power::Destroyed || !(at.cut_off || at.unreadable || (is_down && is_wanted)) {
            return false;
        }
        (at.power, at.cut_off, at.unreadable) = (Power::On, false, false);
        match (is_down && is_wanted, at.is_boot) {
            (true, true) => at.process = Some(Default::default()),
            (true, false) => at.start_warden(),
            (false, _) => {}
        }
        true
    }

    /// A warden in the middle of a pass is paused, and its clocks stand still.
    fn pass_time(&mut self, elapsed: Duration) {
        self.outdate_evidence();
        for host in self.nodes() {
            if self.hosts[host].warden.as_ref().is_some_and(|warden| matches!(warden.phase, Phase::Idle)) {
                let mut world = self.observe(host, None);
                self.tick(host, &mut world, Duration::ZERO);
                self.tick(host, &mut world, elapsed);
            }
        }
        if let Some(tip) = self.tip.as_ref().filter(|_| self.has_quorum()) {
            let serves = |id| {
                self.host_running(id).is_some_and(|host| {
                    self.is_in_sync(host) && host.process.as_ref().is_some_and(|p| p.serving)
                })
            };
            let absent: Vec<_> =
                tip.members.iter().map(|member| member.id).filter(|id| !serves(*id)).collect();
            self.past.long_absent.extend(absent);
        }
        if elapsed > A_WHILE {
            self.hosts.iter_mut().flat_map(|host| &mut host.process).for_each(|it| it.is_old |= !it.serving);
            // A warden that sleeps for ages finds its evidence stale; only what it had sent is still on its way.
            self.in_flight.iter_mut().for_each(|flight| flight.ancient = true);
            for host in self.nodes() {
                if let Some(Step::Call(call)) = self.hosts[host].pending().cloned() {
                    self.carry_out(host, &Step::Call(call), Revisions::default(), Ending::Delayed).ok();
                    self.hosts[host].warden.iter_mut().for_each(|warden| warden.phase = Phase::Idle);
                    self.in_flight.iter_mut().for_each(|flight| flight.ancient = true);
                }
            }
        }
    }

    fn inject(&mut self, fault: Fault, host: usize) -> bool {
        let at = &self.hosts[host];
        let id = at.replica().map(|replica| replica.id);
        let is_possible = match fault {
            _ if at.power != Power::On => false,
            Fault::KillWarden | Fault::RestartWarden => at.warden.is_some(),
            Fault::Lapse => return at.warden.is_some() && self.expire(host, true),
            Fault::KillMember => at.process.is_some(),
            Fault::KillMemberUnaware | Fault::CutOffUnaware => {
                let is_follower = fault == Fault::KillMemberUnaware || self.leader != id;
                is_follower
                    && !at.cut_off
                    && at.running().is_some_and(|(replica, _)| replica.applied_before.is_some())
            }
            Fault::CutOff => !at.cut_off,
            Fault::PowerOff => true,
            Fault::Unreadable => !at.is_boot && !at.unreadable,
            Fault::ChangeAddress => {
                at.memory.member.as_ref().is_some_and(|own| own.life == Life::Established)
                    && at.node.site.peer_port < 9
            }
            Fault::Destroy
                if self.nodes().filter(|node| self.hosts[*node].power != Power::Destroyed).count() == 1 =>
            {
                false
            }
            Fault::Destroy | Fault::Reimage => !at.is_boot && self.is_held_elsewhere(host),
            Fault::Wipe | Fault::Damage => !at.is_boot && id.is_some() && self.is_held_elsewhere(host),
            Fault::WipeUnderRunningMember => {
                !at.is_boot && at.process.is_some() && self.is_held_elsewhere(host)
            }
        };
        if !is_possible {
            return false;
        }
        for warden in self.hosts.iter_mut().filter_map(|host| host.warden.as_mut()) {
            if let Phase::Read { disturbed, .. } = &mut warden.phase {
                *disturbed = true;
            }
        }
        if matches!(
            fault,
            Fault::Destroy | Fault::Reimage | Fault::Wipe | Fault::Damage | Fault::WipeUnderRunningMember
        ) {
            self.past.lost_data.extend(id);
        }
        if matches!(
            fault,
            Fault::KillMember
                | Fault::KillMemberUnaware
                | Fault::PowerOff
                | Fault::Destroy
                | Fault::Wipe
                | Fault::Damage
                | Fault::Reimage
        ) {
            self.end_process(host);
        }
        let at = &mut self.hosts[host];
        at.was_reimaged |= fault == Fault::Reimage;
        at.draft.take_if(|_| matches!(fault, Fault::Wipe | Fault::Reimage));
        if let (Fault::KillMemberUnaware | Fault::CutOffUnaware, Disk::Holds(replica)) = (fault, &mut at.disk)
        {
            replica.applied = replica.applied_before.take();
        }
        match fault {
            Fault::KillWarden => at.warden = None,
            Fault::RestartWarden => at.start_warden(),
            Fault::CutOff | Fault::CutOffUnaware => at.cut_off = true,
            Fault::PowerOff => (at.power, at.warden) = (Power::Off, None),
            Fault::Destroy => (at.power, at.warden, at.disk) = (Power::Destroyed, None, Disk::Empty),
            Fault::Wipe => at.disk = Disk::Empty,
            Fault::Damage => at.disk = Disk::Damaged,
            Fault::WipeUnderRunningMember => {
                at.process.iter_mut().for_each(|process| process.unlinked = true)
            }
            Fault::Reimage => {
                at.tls.iter_mut().for_each(|tls| tls.installed = None);
                (at.disk, at.memory, at.warden, at.drained) = (Disk::Empty, Memory::default(), None, false)
            }
            Fault::Unreadable => at.unreadable = true,
            Fault::ChangeAddress => {
                Arc::make_mut(&mut at.node).site.peer_port += 1;
                at.start_warden();
            }
            Fault::Lapse | Fault::KillMember | Fault::KillMemberUnaware => {}
        }
        true
    }

    /// No supervisor survives the loss of the only copy, so that fault is left out.
    fn is_held_elsewhere(&self, host: usize) -> bool {
        self.hosts.iter().enumerate().filter(|(other, _)| *other != host).any(|(_, other)| {
            let is_whole = !other.process.as_ref().is_some_and(|process| process.unlinked);
            let holds_all =
                |tip: &&Arc<_>| other.replica().is_some_and(|replica| is_current_voter(tip, replica));
            is_whole && self.tip.as_ref().filter(holds_all).is_some()
        })
    }

    fn command(&mut self, command: Command, host: usize) -> Checked<bool> {
        let world = self.observe(host, None);
        let decision = match (command, Scene::current(&world)) {
            (Command::Init, _) => request::init(&world),
            (_, Some(scene)) => decide(command, scene),
            (_, None) => return Ok(false),
        };
        match (command, decision) {
            (_, Ok(Some(step))) => {
                self.check_step(host, &world, &step, false)?;
                let is_refused = step.writes_records() && self.is_alarmed();
                self.carry_out(host, &step, revisions(&world), Ending::Clean)?;
                self.hosts[host].drained &= command != Command::Undrain;
                Ok(!is_refused)
            }
            (Command::Drain, Ok(None)) if !self.hosts[host].drained => {
                self.check_drain(host)?;
                self.hosts[host].drained = true;
                Ok(true)
            }
            _ => Ok(false),
        }
    }
}

fn is_current_voter(tip: &super::machine::Machine, replica: &super::state::Replica) -> bool {
    replica.cluster == tip.cluster && replica.stored == tip.index && tip.is_voter(replica.id)
}

fn decide(command: Command, scene: Scene) -> Decision {
    let own = scene.world.memory.member.as_ref().and_then(|own| scene.view.member(own.id));
    match command {
        Command::Init | Command::Rebuild(_) => Ok(None),
        Command::Scale(size) => request::change_spec(scene, Spec { size, ..scene.spec.clone() }, true),
        Command::Pause(paused) => request::change_spec(scene, Spec { paused, ..scene.spec.clone() }, true),
        Command::SetMinor(minor) => request::change_spec(scene, on_minor(scene.spec, minor), true),
        Command::Tune { is_fatal } => request::change_spec(scene, tuned(scene.spec, is_fatal), true),
        Command::ReplaceOwnMember => own.map_or(Ok(None), |own| request::replace(scene, own)),
        Command::Defrag => upkeep::request_defrag(scene, false, &mut vec![]),
        Command::Drain => request::drain(scene),
        Command::Undrain => request::undrain(scene, None),
        Command::ClearSlot => {
            scene.ledger.slot.as_ref().map_or(Ok(None), |hold| request::undrain(scene, Some(&hold.node)))
        }
    }
}
