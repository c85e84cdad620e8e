//! The verbs of a scenario that is written out by hand.

use std::sync::Arc;

use super::Checked;
use super::act::Ending;
use super::event::{Command, Event, Fault};
use super::run::Run;
use super::settle::Fate;
use super::state::{Setup, Sim};
use crate::plan::{Call, Launch, Node, Step, World};
use crate::spec::Version;

/// Members sit on the first nodes, and node 0 leads and coordinates.
pub struct Script(Run);

impl Script {
    pub fn unsettled(version: Version, nodes: usize, boot_members: usize, size: usize) -> Self {
        Self(Run::new(Sim::new(Setup { version, nodes, boot_members, size }), true))
    }

    pub fn cluster(version: Version, nodes: usize, size: usize) -> Checked<Self> {
        let mut script = Self::unsettled(version, nodes, 1, size);
        script.0.apply(Event::Raft(0))?;
        while script.0.apply(Event::Turn(0, Ending::Clean))? {}
        script.0.settle()?;
        Ok(script)
    }

    pub fn then(mut self, event: Event) -> Checked<Self> {
        self.0.apply(event)?;
        Ok(self)
    }

    pub fn fault(mut self, fault: Fault, host: usize) -> Checked<Self> {
        assert!(self.0.apply(Event::Fault(fault, host))?, "{fault:?} is not possible on host {host}");
        Ok(self)
    }

    pub fn scale(self, size: usize) -> Checked<Self> {
        self.then(Event::Person(Command::Scale(size), 0))
    }

    pub fn with_node(mut self, node: usize, change: impl FnOnce(&mut Node)) -> Self {
        change(Arc::make_mut(&mut self.0.sim.hosts[node].node));
        Self(Run::new(self.0.sim, true))
    }

    pub fn with(mut self, change: impl FnOnce(&mut Sim)) -> Self {
        change(&mut self.0.sim);
        Self(Run::new(self.0.sim, true))
    }

    pub fn world(&self, node: usize) -> World {
        self.0.sim.observe(node, None)
    }

    pub fn leading_node(&self) -> usize {
        let sim = &self.0.sim;
        sim.nodes()
            .find(|node| sim.hosts[*node].replica().is_some_and(|own| Some(own.id) == sim.leader))
            .unwrap()
    }

    /// It may be refused.
    pub fn drain(self, node: usize) -> Checked<Self> {
        (0..5).try_fold(self, |script, _| script.then(Event::Person(Command::Drain, node)))
    }

    /// Lets the wardens work, with nothing mended, until one has decided on such a step. That one is left paused.
    pub fn until(mut self, is_awaited: impl Fn(&Step) -> bool) -> Checked<Self> {
        for _ in 0..60 {
            self.0.apply(Event::Raft(0))?;
            for node in self.0.sim.nodes() {
                self.0.apply(Event::Expire(node))?;
                if self.0.apply(Event::Decide(node))? {
                    if self.0.sim.hosts[node].pending().is_some_and(&is_awaited) {
                        return Ok(self);
                    }
                    self.0.apply(Event::Act(node, Ending::Clean))?;
                }
            }
        }
        Ok(self)
    }

    /// Three members restart, the leader last, and none while it leads.
    pub fn restart_leader_last(mut self) -> Checked<Fate> {
        for node in [1, 2, 0] {
            self = self.until(restart)?.expect("its turn", |sim| sim.hosts[node].pending().is_some());
            assert_ne!(self.leading_node(), node);
            self = self.then(Event::Act(node, Ending::Clean))?;
        }
        self.end()
    }

    pub fn work(self) -> Checked<Self> {
        self.until(|_| false)
    }

    pub fn expect(self, what: &str, holds: impl Fn(&Sim) -> bool) -> Self {
        assert!(holds(&self.0.sim), "expected {what}:\n{}", self.0.trace.unwrap_or_default().join("\n"));
        self
    }

    pub fn end(mut self) -> Checked<Fate> {
        self.0.settle()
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
