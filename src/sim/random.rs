//! Random runs. Each seed draws its own few faults and themes, so that rare mixtures are common somewhere.

use fastrand::Rng;
use strum::IntoEnumIterator;

use super::Checked;
use super::event::{Command, Ending, Event, Fault, LocalFault, RecoveryKind, TlsEvent};
use super::host::Phase;
use super::run::Run;
use super::settle::Fate;
use super::state::*;
use super::themes::Theme;
use crate::model::{Call, Step};
use crate::spec::Security;

/// Runs the schedule of this seed, and settles the cluster.
pub fn play(seed: u64) -> Checked<Fate> {
    Scheduler::new(seed, false).play()
}

/// Runs the same schedule as `play`, and returns its trace.
pub fn replay(seed: u64) -> String {
    let mut scheduler = Scheduler::new(seed, true);
    let outcome =
        scheduler.play().map_or_else(|broken| format!("BROKEN: {broken:?}"), |fate| format!("{fate:?}"));
    let Scheduler { setup, themes, run, .. } = scheduler;
    format!("seed {seed}: {setup:?} {themes:?}\n{}\n{outcome}", run.trace())
}

/// Draws the events of one run from its seed.
struct Scheduler {
    rng: Rng,
    setup: Setup,
    run: Run,
    themes: Vec<Theme>,
    faults: Vec<Fault>,
    /// One event in so many is trouble.
    calm: u32,
    /// A warden that is held up between its phases, and for how many more events.
    paused: Option<(usize, u32)>,
}

impl Scheduler {
    fn new(seed: u64, traced: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.choice([2, 3, 3, 4, 4, 5, 6]).unwrap();
        let versions = [WITHOUT_LEARNERS, WITH_HANDOVER_ONLY, WITH_LEARNERS, WITH_LENIENT_ADDS];
        let version = rng.choice(versions).unwrap();
        let boot_members = rng.choice([0, 1, 1, 1, 3]).unwrap();
        let mut setup = Setup { version, nodes, boot_members, size: rng.usize(1..=nodes.min(5)) };
        let faults = Fault::iter().filter(|_| rng.u8(..4) == 0).collect();
        let odds = rng.choice([4, 8, 8]).unwrap();
        let mut themes: Vec<_> = Theme::iter().filter(|_| rng.u8(..odds) == 0).collect();
        // These two model certificates and standalone members in a cluster whose scheme stays.
        if themes.contains(&Theme::Certificates) || themes.contains(&Theme::Migrations) {
            themes.retain(|theme| *theme != Theme::Transport);
        }
        let calm = rng.choice([6, 15, 40]).unwrap();
        // Records are cleared only when no spare's warden is left.
        if themes.contains(&Theme::Migrations) && rng.bool() {
            (setup.nodes, setup.size) = (nodes.min(3), nodes.min(3));
        }
        let mut sim = Sim::new(setup);
        if setup.boot_members == 0 && themes.contains(&Theme::Migrations) {
            sim.found_standalone();
        }
        if themes.contains(&Theme::Transport) {
            let is_auto = setup.boot_members == 0 && rng.u8(..3) > 0;
            let first = if is_auto { Security::AutoTls } else { Security::Http };
            sim.begin_without_tls(first, setup.boot_members > 0 && rng.u8(..4) == 0);
        }
        Self { rng, setup, run: Run::new(sim, traced), themes, faults, calm, paused: None }
    }

    fn has(&self, theme: Theme) -> bool {
        self.themes.contains(&theme)
    }

    fn play(&mut self) -> Checked<Fate> {
        if self.run.sim.tip.is_none() {
            self.race_to_found()?;
        }
        if self.rng.bool() {
            self.run.run_until_quiet()?;
        }
        if self.has(Theme::Disasters) {
            self.run.settle()?;
            if self.rng.u8(..8) == 0 {
                self.fork()?;
            }
        }
        if self.has(Theme::Downgrades) && self.setup.version.minor >= 5 {
            self.begin_downgrade()?;
        }
        if self.has(Theme::Certificates) {
            self.begin_rotation()?;
        }
        self.run.apply(Event::Periodic(self.has(Theme::Divergence)))?;
        // A change of CA takes many more events.
        let most = if self.has(Theme::Certificates) { 1200 } else { 400 };
        for _ in 0..self.rng.usize(30..most) {
            let events = self.next_events();
            self.apply_all(events)?;
        }
        self.run.settle()
    }

    fn apply_all(&mut self, events: impl IntoIterator<Item = Event>) -> Checked {
        events.into_iter().try_for_each(|event| self.run.apply(event).map(drop))
    }

    /// Forks the cluster: two groups of nodes each begin an epoch while the other is off.
    fn fork(&mut self) -> Checked {
        let (nodes, border) = (self.setup.nodes, self.rng.usize(1..self.setup.nodes));
        for part in [0..border, border..nodes] {
            let power =
                |it| if part.contains(&it) { Event::Mend(it) } else { Event::Fault(Fault::PowerOff, it) };
            self.apply_all((0..nodes).map(power))?;
            self.run.apply(Event::Person(Command::Recovery(RecoveryKind::RestoreUnaware), part.start))?;
            for _ in 0..self.rng.usize(..20) {
                let turns = part.clone().map(|node| Event::Turn(node, Ending::Clean));
                self.apply_all(turns.chain([Event::Raft(0)]))?;
            }
        }
        Ok(())
    }

    /// Lets several nodes run `init` at once.
    /// No warden stays down here: a host with nothing listening looks like one that never had a cluster.
    fn race_to_found(&mut self) -> Checked {
        for _ in 0..40 {
            let node = self.rng.usize(..self.setup.nodes);
            let event = match self.rng.u8(..12) {
                0..2 => Event::Person(Command::Init, node),
                2 => Event::Fault(self.rng.choice([Fault::CutOff, Fault::RestartWarden]).unwrap(), node),
                3..5 => Event::Mend(node),
                5 => Event::Raft(0),
                6 if self.has(Theme::Misconfiguration) => Event::Local(LocalFault::NoSpec, node),
                _ => self.next_phase(node),
            };
            self.run.apply(event)?;
        }
        self.run.run_until_quiet().map(drop)
    }

    /// Asks for 3.5, after an upgrade if the cluster is on that.
    fn begin_downgrade(&mut self) -> Checked {
        for minor in [self.setup.version.minor + 1, 5] {
            self.run.run_until_quiet()?;
            let is_needless = minor == 7 && self.rng.bool();
            self.apply_all((!is_needless).then_some(Event::Person(Command::SetMinor(minor), 0)))?;
        }
        Ok(())
    }

    fn begin_rotation(&mut self) -> Checked {
        self.run.settle()?;
        self.calm *= 3;
        if self.rng.u8(..4) == 0 {
            return self.run.apply(Event::Tls(TlsEvent::SwapCa)).map(drop);
        }
        let events = [TlsEvent::Secure, TlsEvent::Issue(self.rng.choice([1, 2, 2, 2]).unwrap())];
        self.apply_all(events.map(Event::Tls))
    }

    fn next_events(&mut self) -> Vec<Event> {
        let (node, host) = (self.rng.usize(..self.setup.nodes), self.rng.usize(..self.run.sim.hosts.len()));
        if self.has(Theme::Certificates) && self.rng.u8(..10) == 0 {
            return vec![Event::Tls(match self.rng.u8(..60) {
                0 => TlsEvent::Issue(self.rng.u64(1..=3)),
                1..5 => TlsEvent::Refuse(node),
                5..8 => TlsEvent::Relent(node),
                8..34 => TlsEvent::Deliver(node),
                _ => TlsEvent::Confirm(node),
            })];
        }
        self.paused = self.paused.and_then(|(node, left)| Some((node, left.checked_sub(1)?)));
        let sim = &self.run.sim;
        let is_calling = |node: &usize| matches!(sim.hosts[*node].pending(), Some(Step::Call(_)));
        let caller =
            sim.nodes().find(is_calling).filter(|it| self.paused.is_none_or(|(paused, _)| paused != *it));
        // The moments around a membership change are the ones that matter.
        let is_delicate = caller.is_some() || !sim.in_flight.is_empty() || !sim.has_quorum();
        if self.rng.u32(..if is_delicate { self.calm / 2 } else { self.calm }) == 0 {
            return self.trouble(node, host);
        }
        vec![match (self.rng.u8(..40), caller) {
            (0..6, Some(caller)) => Event::Act(caller, self.rng.choice(Ending::TROUBLED).unwrap()),
            (6, Some(caller)) => {
                self.paused = Some((caller, self.rng.u32(20..200)));
                Event::Fault(Fault::Lapse, caller)
            }
            (30..36, Some(caller))
                if (self.has(Theme::Scaling) || self.setup.size == 2)
                    && let Some(joiner) = self.joiner_of(caller) =>
            {
                let (vanishes, adds) =
                    (Event::Fault(Fault::PowerOff, joiner), Event::Act(caller, Ending::Clean));
                return vec![vanishes, adds, Event::Raft(0), Event::AWhilePasses];
            }
            (0..6, _) => Event::Raft(host),
            (6..9, _) => Event::Expire(node),
            (9..11, _) => Event::Mend(host),
            _ if self.paused.is_some_and(|(paused, _)| paused == node) => Event::Raft(host),
            _ => self.next_phase(node),
        }]
    }

    /// The node whose member this warden is about to add.
    fn joiner_of(&self, caller: usize) -> Option<usize> {
        let Some(Step::Call(Call::Add { peer_url, .. })) = self.run.sim.hosts[caller].pending() else {
            return None;
        };
        self.run.sim.hosts.iter().position(|host| host.node.site.peer_url() == *peer_url)
    }

    fn next_phase(&mut self, node: usize) -> Event {
        match (self.run.sim.hosts[node].warden.as_ref().map(|warden| &warden.phase), self.rng.u8(..6)) {
            (None, _) => Event::Turn(node, Ending::Clean),
            (Some(Phase::Decided { .. }), _) => Event::Act(node, Ending::Clean),
            (Some(Phase::Read(_)), _) | (_, 0..2) => Event::Decide(node),
            (_, 2) => Event::Read(node),
            _ => Event::Turn(node, Ending::Clean),
        }
    }

    fn trouble(&mut self, node: usize, host: usize) -> Vec<Event> {
        let flight = self.rng.usize(..self.run.sim.in_flight.len().max(1));
        vec![match (self.rng.u8(..28), self.rng.choice(&self.faults), self.rng.choice(&self.themes)) {
            (0..9, Some(fault), _) => Event::Fault(*fault, host),
            (0..20, _, Some(theme)) => return theme.draw(&mut self.rng, self.setup, node),
            (20..22, ..) => Event::AWhilePasses,
            (22, ..) => Event::MinutesPass,
            (23, ..) => Event::AgesPass,
            (24, ..) => Event::Act(node, Ending::Crash),
            (25, ..) if self.rng.bool() => Event::Vanish(flight),
            _ => Event::Land(flight),
        }]
    }
}
