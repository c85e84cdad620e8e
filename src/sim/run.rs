//! A sequence of events, and its trace.

use std::collections::BTreeSet;

use super::event::Event;
use super::state::Sim;
use super::{Checked, tally};

/// A simulation to which events are applied, with a trace of them if one is wanted.
pub struct Run {
    pub sim: Sim,
    trace: Option<Vec<String>>,
    /// The wardens that had nothing to do, with nothing changed since. The planner would say the same again.
    quiet: BTreeSet<usize>,
}

impl Run {
    pub fn new(sim: Sim, traced: bool) -> Self {
        Self { sim, trace: traced.then(Vec::new), quiet: BTreeSet::new() }
    }

    pub fn trace(&self) -> String {
        self.trace.as_deref().unwrap_or_default().join("\n")
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Sim)) {
        change(&mut self.sim);
        self.quiet.clear();
    }

    pub fn apply(&mut self, event: Event) -> Checked<bool> {
        let observer = if let Event::Decide(node) | Event::Turn(node, _) = event { Some(node) } else { None };
        let observer = observer.filter(|node| self.sim.observes_afresh(*node));
        if observer.is_some_and(|node| self.quiet.contains(&node)) {
            return Ok(false);
        }
        let changed = self.apply_and_trace(event)?;
        if changed {
            tally::note_event(&event);
            self.sim.follow_transport();
            self.sim.check_transport()?;
            self.sim.check_certificates()?;
            self.sim.check_learners()?;
        }
        match observer {
            _ if changed && !matches!(event, Event::Read(_)) => self.quiet.clear(),
            Some(node) if self.sim.observes_afresh(node) => _ = self.quiet.insert(node),
            _ => {}
        }
        Ok(changed)
    }

    fn apply_and_trace(&mut self, event: Event) -> Checked<bool> {
        let Some(trace) = &mut self.trace else { return self.sim.apply(event) };
        let (before, step) = (self.sim.summary(), self.sim.step_of(event));
        let outcome = self.sim.apply(event);
        let after = self.sim.summary();
        if outcome != Ok(false) || (matches!(event, Event::Act(..)) && !step.is_empty()) {
            trace.push(format!("{:<36} {step}", format!("{event:?}")).trim_end().into());
            trace.extend((before != after).then(|| format!("{:36} => {after}", "")));
        }
        outcome
    }
}

impl Sim {
    fn observes_afresh(&self, node: usize) -> bool {
        let at = &self.hosts[node];
        at.is_idle() && !at.has_just_launched()
    }

    fn step_of(&self, event: Event) -> String {
        let host = match event {
            Event::Decide(host) | Event::Act(host, _) | Event::Turn(host, _) => host,
            Event::Land(flight) => return format!("{:?}", self.in_flight.get(flight)),
            _ => return String::new(),
        };
        if let Some(migration) = self.hosts[host].migrator.as_ref().map(|it| &it.migration) {
            return format!("passing its member to {:?}: {:?}", migration.to, migration.phase);
        }
        let mut copy = self.clone();
        if copy.hosts[host].warden.is_some() && copy.hosts[host].pending().is_none() {
            copy.decide(host).ok();
        }
        copy.hosts[host].pending().map(ToString::to_string).unwrap_or_default()
    }

    /// The cluster in one line: each member with its host, `*` for the leader, and what is wrong with it.
    fn summary(&self) -> String {
        let members = self.members().map(|member| {
            let host = self.host_running(member.id);
            let place = host.map_or("down", |host| &host.node.name);
            let marks = [
                (self.leader == Some(member.id), "*"),
                (!member.is_voter(), " learner"),
                (host.is_some_and(|host| host.cut_off), " cut off"),
            ];
            let marks: String = marks.into_iter().filter_map(|(shown, mark)| shown.then_some(mark)).collect();
            format!("{}@{place}{marks}", member.id)
        });
        members.collect::<Vec<_>>().join(", ") + if self.has_quorum() { "" } else { "; NO QUORUM" }
    }
}
