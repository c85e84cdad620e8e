//! One schedule for each seed. A seed draws its own few kinds of fault, so that rare mixtures are common somewhere.

use fastrand::Rng;
use strum::IntoEnumIterator;

use super::Checked;
use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::rebuild::Deed;
use super::run::Run;
use super::settle::Fate;
use super::state::*;
use super::tls::TlsEvent;
use crate::plan::Step;

pub fn play(seed: u64) -> Checked<Fate> {
    Scheduler::new(seed, false).play()
}

/// The same run, told event by event.
pub fn replay(seed: u64) -> String {
    let mut scheduler = Scheduler::new(seed, true);
    let outcome =
        scheduler.play().map_or_else(|broken| format!("BROKEN: {broken}"), |fate| format!("{fate:?}"));
    format!(
        "seed {seed}: {:?}\n{}\n{outcome}",
        scheduler.setup,
        scheduler.run.trace.unwrap_or_default().join("\n")
    )
}

/// A settled cluster loses hosts, and a person restores and recovers it, also at the worst moments.
/// Returns how many epochs ended, and the trace.
pub fn play_bad_day(seed: u64, traced: bool) -> (Checked<usize>, String) {
    let mut scheduler = Scheduler::new(seed, traced);
    scheduler.faults.extend([Fault::Destroy, Fault::PowerOff]);
    scheduler.commands = [Deed::Restore, Deed::Recover, Deed::Recover].map(Command::Rebuild).into();
    scheduler.commands.push(Command::Scale(scheduler.setup.nodes));
    let mut play = || {
        scheduler.run.settle()?;
        for _ in 0..scheduler.rng.usize(100..400) {
            let event = scheduler.next_event();
            scheduler.run.apply(event)?;
        }
        scheduler.run.settle_with_help().map(|_| scheduler.run.sim.past.epochs.superseded.len())
    };
    let outcome = play();
    (
        outcome.clone(),
        format!("bad day {seed}:\n{}\n{outcome:?}", scheduler.run.trace.unwrap_or_default().join("\n")),
    )
}

struct Scheduler {
    rng: Rng,
    setup: Setup,
    run: Run,
    faults: Vec<Fault>,
    commands: Vec<Command>,
    /// One event in so many is trouble.
    calm: u32,
    /// Its certificates change too, which takes many more events.
    rotates: bool,
    /// A warden that is held up between its phases, and for how many more events.
    paused: Option<(usize, u32)>,
}

impl Scheduler {
    fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.choice([2, 3, 3, 4, 4, 5, 6]).unwrap();
        let setup = Setup {
            version: rng
                .choice([WITHOUT_LEARNERS, WITH_HANDOVER_ONLY, WITH_LEARNERS, WITH_LENIENT_ADDS])
                .unwrap(),
            nodes,
            boot_members: rng.choice([0, 1, 1, 1, 3]).unwrap(),
            size: rng.usize(1..=nodes.min(5)),
        };
        let faults = Fault::iter().filter(|_| rng.u8(..4) == 0).collect();
        let minor = |above| Command::SetMinor(setup.version.minor + above);
        let kinds: [&[Command]; _] = [
            &[minor(0), minor(1), minor(1), minor(2)],
            &[Command::Tune { is_fatal: false }, Command::Tune { is_fatal: true }],
            &[Command::Scale(1), Command::Scale(2), Command::Scale(3), Command::Scale(nodes)],
            &[Command::Drain, Command::Drain, Command::Drain, Command::Undrain],
            &[Command::ReplaceOwnMember],
            &[Command::Pause(true), Command::Pause(false)],
            &[Command::Scale(setup.size + 1), Command::Scale(setup.size.max(2) - 1)],
        ];
        let commands = kinds.into_iter().filter(|_| rng.u8(..5) < 2).flatten().copied().collect();
        let calm = rng.choice([6, 15, 40]).unwrap();
        Self {
            rng,
            setup,
            run: Run::new(Sim::new(setup), traced),
            faults,
            commands,
            calm,
            rotates: seed % 8 == 5,
            paused: None,
        }
    }

    fn play(&mut self) -> Checked<Fate> {
        if self.setup.boot_members == 0 {
            self.race_to_found()?;
        }
        if self.rng.bool() {
            self.run.run_until_quiet()?;
        }
        if self.rotates {
            self.begin_rotation()?;
        }
        for _ in 0..self.rng.usize(if self.rotates { 100..1200 } else { 30..300 }) {
            let event = self.next_event();
            self.run.apply(event)?;
        }
        self.run.settle()
    }

    /// No warden stays down here: a host with nothing listening looks like one that never had a cluster.
    fn race_to_found(&mut self) -> Checked {
        for _ in 0..40 {
            let node = self.rng.usize(..self.setup.nodes);
            let event = match self.rng.u8(..12) {
                0..2 => Event::Person(Command::Init, node),
                2 => Event::Fault(self.rng.choice([Fault::CutOff, Fault::RestartWarden]).unwrap(), node),
                3..5 => Event::Mend(node),
                5 => Event::Raft(0),
                _ => self.next_phase(node),
            };
            self.run.apply(event)?;
        }
        self.run.run_until_quiet().map(drop)
    }

    fn begin_rotation(&mut self) -> Checked {
        self.run.settle()?;
        self.calm *= 4;
        let events = [TlsEvent::Secure, TlsEvent::Issue(self.rng.choice([1, 2, 2, 2]).unwrap())];
        events.into_iter().try_for_each(|event| self.run.apply(Event::Tls(event)).map(drop))
    }

    fn next_event(&mut self) -> Event {
        if self.rotates && self.rng.u8(..10) == 0 {
            let node = self.rng.usize(..self.setup.nodes);
            return Event::Tls(match self.rng.u8(..60) {
                0 => TlsEvent::Issue(self.rng.u64(1..=3)),
                1..30 => TlsEvent::Deliver(node),
                _ => TlsEvent::Confirm(node),
            });
        }
        self.paused = self.paused.and_then(|(node, left)| Some((node, left.checked_sub(1)?)));
        let (node, host) = (self.rng.usize(..self.setup.nodes), self.rng.usize(..self.run.sim.hosts.len()));
        let is_calling = |node: &usize| matches!(self.run.sim.hosts[*node].pending(), Some(Step::Call(_)));
        let caller = self
            .run
            .sim
            .nodes()
            .find(is_calling)
            .filter(|caller| self.paused.is_none_or(|(paused, _)| paused != *caller));
        // The moments around a membership change are the ones that matter.
        let is_delicate =
            caller.is_some() || !self.run.sim.in_flight.is_empty() || !self.run.sim.has_quorum();
        if self.rng.u32(..if is_delicate { self.calm / 2 } else { self.calm }) == 0 {
            return self.trouble(node, host);
        }
        match (self.rng.u8(..40), caller) {
            (0..6, Some(caller)) => Event::Act(
                caller,
                self.rng.choice([Ending::Crash, Ending::ReplyLost, Ending::Delayed]).unwrap(),
            ),
            (6, Some(caller)) => {
                self.paused = Some((caller, self.rng.u32(20..200)));
                Event::Fault(Fault::Lapse, caller)
            }
            (0..6, _) => Event::Raft(host),
            (6..9, _) => Event::Expire(node),
            (9..11, _) => Event::Mend(host),
            _ if self.paused.is_some_and(|(paused, _)| paused == node) => Event::Raft(host),
            _ => self.next_phase(node),
        }
    }

    fn next_phase(&mut self, node: usize) -> Event {
        match (self.run.sim.hosts[node].warden.as_ref().map(|warden| &warden.phase), self.rng.u8(..6)) {
            (Some(Phase::Decided { .. }), _) => Event::Act(node, Ending::Clean),
            (Some(Phase::Read { .. }), _) | (_, 0..2) => Event::Decide(node),
            (_, 2) => Event::Read(node),
            _ => Event::Turn(node, Ending::Clean),
        }
    }

    fn trouble(&mut self, node: usize, host: usize) -> Event {
        let flight = self.rng.usize(..self.run.sim.in_flight.len().max(1));
        match (self.rng.u8(..20), self.rng.choice(&self.faults), self.rng.choice(&self.commands)) {
            (0..9, Some(fault), _) => Event::Fault(*fault, host),
            (0..15, _, Some(command)) => Event::Person(*command, node),
            (15, ..) => Event::AWhilePasses,
            (19, ..) if self.commands.contains(&Command::Defrag) && self.rng.bool() => Event::FillUp,
            (16, ..) => Event::AgesPass,
            (17, ..) => Event::Act(node, Ending::Crash),
            (18, ..) if self.rng.bool() => Event::Vanish(flight),
            _ => Event::Land(flight),
        }
    }
}
