//! The verbs of a scenario that is written out as a script. Each says what happens, and panics if it does
//! not. A broken promise is an `Err` instead, so the two are never mistaken for each other.

use std::sync::Arc;

use strum::IntoEnumIterator;

use super::event::{Command, Ending, Event, Fault};
use super::run::Run;
use super::settle::{Fate, MAX_ROUNDS};
use super::state::{Setup, Sim};
use super::{Broken, Checked};
use crate::model::{Call, ClusterState, Commit, Guard, Launch, Node, Step, World};
use crate::spec::Version;

/// A run written out event by event. Members are on the first nodes, and node 0 leads and coordinates.
#[must_use = "a script ends with `end`"]
pub struct Script(Run);

impl Script {
    /// A run in which nothing has happened yet.
    pub fn unsettled(version: Version, nodes: usize, boot_members: usize, size: usize) -> Self {
        Self(Run::new(Sim::new(Setup { version, nodes, boot_members, size }), true))
    }

    /// A run whose cluster has pivoted from one boot member and reached its size.
    pub fn cluster(version: Version, nodes: usize, size: usize) -> Checked<Self> {
        let mut script = Self::unsettled(version, nodes, 1, size).raft()?.alone(0)?;
        script.settle(Fate::Converged)?;
        Ok(script)
    }

    fn apply(&mut self, event: Event) -> Checked<bool> {
        self.0.apply(event).map_err(|broken| self.with_trace(broken))
    }

    fn settle(&mut self, expected: Fate) -> Checked {
        let fate = self.0.settle().map_err(|broken| self.with_trace(broken))?;
        self.insist(fate == expected, &format!("{expected:?}, not {fate:?}"));
        Ok(())
    }

    fn with_trace(&self, Broken(what): Broken) -> Broken {
        Broken(format!("{what}\n{}", self.0.trace()))
    }

    /// Panics unless `holds`. With a guard off the script must differ, and only a broken promise counts.
    #[track_caller]
    fn insist(&self, holds: bool, what: &str) {
        assert!(holds || !Guard::iter().all(Guard::is_on), "expected {what}:\n{}", self.0.trace());
    }

    /// The event is possible, and takes effect.
    #[track_caller]
    pub fn then(mut self, event: Event) -> Checked<Self> {
        let happened = self.apply(event)?;
        self.insist(happened, &format!("{event:?} to take effect"));
        Ok(self)
    }

    /// The event has no effect: a command or a call is refused, or a warden takes no step.
    #[track_caller]
    pub fn refused(mut self, event: Event) -> Checked<Self> {
        let happened = self.apply(event)?;
        self.insist(!happened, &format!("{event:?} to have no effect"));
        Ok(self)
    }

    #[track_caller]
    pub fn fault(self, fault: Fault, host: usize) -> Checked<Self> {
        self.then(Event::Fault(fault, host))
    }

    #[track_caller]
    pub fn faults(mut self, fault: Fault, hosts: impl IntoIterator<Item = usize>) -> Checked<Self> {
        for host in hosts {
            self = self.fault(fault, host)?;
        }
        Ok(self)
    }

    #[track_caller]
    pub fn mend(self, host: usize) -> Checked<Self> {
        self.then(Event::Mend(host))
    }

    #[track_caller]
    pub fn raft(self) -> Checked<Self> {
        self.then(Event::Raft(0))
    }

    #[track_caller]
    pub fn turn(self, node: usize) -> Checked<Self> {
        self.then(Event::Turn(node, Ending::Clean))
    }

    #[track_caller]
    pub fn ask(self, command: Command, node: usize) -> Checked<Self> {
        self.then(Event::Person(command, node))
    }

    #[track_caller]
    pub fn scale(self, size: usize) -> Checked<Self> {
        self.ask(Command::Scale(size), 0)
    }

    /// The paused warden carries out the step that it has decided on.
    #[track_caller]
    pub fn act(self, node: usize) -> Checked<Self> {
        self.then(Event::Act(node, Ending::Clean))
    }

    /// The same for the only warden that is paused.
    #[track_caller]
    pub fn resume(self) -> Checked<Self> {
        let node = self.paused_node();
        self.act(node)
    }

    #[track_caller]
    pub fn paused_node(&self) -> usize {
        let sim = &self.0.sim;
        let paused: Vec<_> = sim.nodes().filter(|node| sim.hosts[*node].pending().is_some()).collect();
        assert_eq!(paused.len(), 1, "expected one paused warden:\n{}", self.0.trace());
        paused[0]
    }

    /// `drain` lets the node go down.
    #[track_caller]
    pub fn drain(self, node: usize) -> Checked<Self> {
        Ok(self.try_drain(node)?.expect("permission to go down", |sim| sim.hosts[node].drained))
    }

    #[track_caller]
    pub fn drain_refused(self, node: usize) -> Checked<Self> {
        Ok(self.try_drain(node)?.expect("no permission to go down", |sim| !sim.hosts[node].drained))
    }

    fn try_drain(mut self, node: usize) -> Checked<Self> {
        assert!(self.0.sim.hosts[node].is_idle(), "no warden on node {node} would hear the command");
        for _ in 0..5 {
            self.apply(Event::Person(Command::Drain, node))?;
        }
        Ok(self)
    }

    pub fn with_node(self, node: usize, change: impl FnOnce(&mut Node)) -> Self {
        self.with(|sim| change(Arc::make_mut(&mut sim.hosts[node].node)))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Sim)) -> Self {
        self.0.edit(change);
        self
    }

    pub fn with_state(self, change: impl FnOnce(&mut ClusterState)) -> Self {
        self.with(|sim| {
            let mut state = sim.state().unwrap().clone();
            change(&mut state);
            let commit = Commit { state: Some(state), ..Commit::default() };
            assert!(sim.append(|next| next.write(&commit, next.records().revisions)));
        })
    }

    pub fn sim(&self) -> &Sim {
        &self.0.sim
    }

    pub fn world(&self, node: usize) -> World {
        self.0.sim.observe(node, None)
    }

    pub fn leading_node(&self) -> usize {
        let sim = &self.0.sim;
        sim.nodes().find(|node| sim.hosts[*node].data_id().is_some_and(|id| Some(id) == sim.leader)).unwrap()
    }

    /// Lets the wardens work, with nothing mended and no time passing. Returns whether such a step came.
    fn work_until(&mut self, is_awaited: impl Fn(&Step) -> bool) -> Checked<bool> {
        for _ in 0..MAX_ROUNDS {
            let mut progressed = self.apply(Event::Raft(0))?;
            for node in self.0.sim.nodes() {
                progressed |= self.apply(Event::Expire(node))?;
                if self.0.sim.hosts[node].migrator.is_some() {
                    progressed |= self.apply(Event::Turn(node, Ending::Clean))?;
                } else if self.apply(Event::Decide(node))? {
                    if self.0.sim.hosts[node].pending().is_some_and(&is_awaited) {
                        return Ok(true);
                    }
                    let is_retry = self.0.sim.hosts[node].retries_a_start();
                    progressed |= self.apply(Event::Act(node, Ending::Clean))?
                        && !(is_retry && self.0.sim.hosts[node].process.is_none());
                }
            }
            if !progressed {
                return Ok(false);
            }
        }
        Err(self.with_trace("the wardens never fall silent".into()))
    }

    /// The wardens work until one has decided on such a step. That one is left paused.
    #[track_caller]
    pub fn until(mut self, is_awaited: impl Fn(&Step) -> bool) -> Checked<Self> {
        let came = self.work_until(is_awaited)?;
        self.insist(came, "the awaited step");
        Ok(self)
    }

    /// The wardens work until they fall silent, and none decides on such a step.
    #[track_caller]
    pub fn never(mut self, is_ruled_out: impl Fn(&Step) -> bool) -> Checked<Self> {
        let came = self.work_until(is_ruled_out)?;
        self.insist(!came, "no such step");
        Ok(self)
    }

    /// The wardens work until they fall silent.
    pub fn work(self) -> Checked<Self> {
        self.never(|_| false)
    }

    /// One warden takes every step that it can, and at least one, while raft and the others stand still.
    #[track_caller]
    pub fn alone(mut self, node: usize) -> Checked<Self> {
        let mut steps = 0;
        while steps < MAX_ROUNDS && self.apply(Event::Turn(node, Ending::Clean))? {
            steps += 1;
        }
        self.insist((1..MAX_ROUNDS).contains(&steps), &format!("node {node} to take some steps and rest"));
        Ok(self)
    }

    /// Raft and the other wardens go on for a while, and the warden on `held_up` takes no step.
    pub fn without(mut self, held_up: usize) -> Checked<Self> {
        for _ in 0..50 {
            self.apply(Event::Raft(0))?;
            for node in self.0.sim.nodes().filter(|node| *node != held_up) {
                self.apply(Event::Turn(node, Ending::Clean))?;
            }
        }
        Ok(self)
    }

    /// Three members restart, the leader last, and none while it leads.
    pub fn restart_leader_last(mut self) -> Checked {
        for node in [1, 2, 0] {
            self = self.until(restart)?.expect("its turn", |sim| sim.hosts[node].pending().is_some());
            assert_ne!(self.leading_node(), node);
            self = self.act(node)?;
        }
        self.end()
    }

    #[track_caller]
    pub fn expect(self, what: &str, holds: impl Fn(&Sim) -> bool) -> Self {
        self.insist(holds(&self.0.sim), what);
        self
    }

    /// Every fault is mended, and the cluster converges.
    pub fn end(self) -> Checked {
        self.end_as(Fate::Converged)
    }

    pub fn end_as(mut self, fate: Fate) -> Checked {
        self.settle(fate)
    }
}

pub fn add(step: &Step) -> bool {
    matches!(step, Step::Call(Call::Add { .. }))
}

pub fn promote(step: &Step) -> bool {
    matches!(step, Step::Call(Call::Promote { .. }))
}

pub fn remove(step: &Step) -> bool {
    matches!(step, Step::Call(Call::Remove { .. }))
}

pub fn restart(step: &Step) -> bool {
    *step == Step::Launch(Launch::Restart)
}

pub fn first_start(step: &Step) -> bool {
    matches!(step, Step::Launch(Launch::Empty(_)))
}
