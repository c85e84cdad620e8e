//! Every order of events in a small cluster, with every choice of a few faults at every point.
//!
//! A warden saves what it learns of the cluster at once. Only the seeded runs delay that.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use strum::IntoEnumIterator;

use super::Checked;
use super::event::{Ending, Event, Fault, TlsEvent};
use super::host::Disk;
use super::run::Run;
use super::state::{Setup, Sim};
use crate::model::Step;
use crate::plan::plan;

/// The number of events after which an order of them is taken never to end.
const LONGEST_PATH: usize = 400;

/// How much a search has visited.
#[derive(Debug, Default)]
pub struct Coverage {
    pub states: usize,
    /// States in which nothing more happens by itself. Each is settled and judged.
    pub endings: usize,
}

#[derive(Default)]
struct Explorer {
    seen: HashSet<(u64, usize)>,
    path: Vec<Event>,
    coverage: Coverage,
}

/// Searches from `trigger`, which happens once the cluster has settled. With none, from the very start.
pub fn explore(name: &str, setup: Setup, trigger: Option<Event>, faults: usize) -> Checked<Coverage> {
    let mut start = Run::new(Sim::new(setup), false);
    if let Some(trigger) = trigger {
        start.settle()?;
        assert!(start.apply(trigger)?, "{trigger:?} is not possible");
    }
    let mut explorer = Explorer::default();
    let Err(broken) = explorer.visit(&start.sim, faults) else { return Ok(explorer.coverage) };
    let mut replay = Run::new(start.sim, true);
    let replayed = explorer.path.iter().try_for_each(|event| advance(&mut replay, *event).map(drop));
    replayed.and_then(|()| replay.settle()).ok();
    Err(format!("{name}: {setup:?}\n{}\nBROKEN: {broken:?}", replay.trace()).into())
}

/// A hash of the state, in which the logs count only by how their lengths rank.
fn fingerprint(sim: &Sim) -> u64 {
    let mut hasher = DefaultHasher::new();
    sim.hash(&mut hasher);
    let stored = sim.hosts.iter().filter_map(|host| Some(host.replica()?.stored));
    let logs = stored.chain(sim.tip.as_ref().map(|tip| tip.index));
    logs.clone().for_each(|log| logs.clone().filter(|other| *other > log).count().hash(&mut hasher));
    hasher.finish()
}

/// Applies the event, and then lets every idle warden save what it can see of the cluster.
fn advance(run: &mut Run, event: Event) -> Checked<bool> {
    // A step that has no effect still ends the warden's pause.
    let resumes = matches!(event, Event::Act(node, _) if run.sim.hosts[node].pending().is_some());
    if !run.apply(event)? && !resumes {
        return Ok(false);
    }
    for node in run.sim.nodes() {
        if run.sim.hosts[node].is_idle()
            && let Some(Ok(Step::SaveState(node_state))) = plan(&run.sim.observe(node, None)).presence
        {
            run.sim.hosts[node].node_state = node_state;
        }
    }
    Ok(true)
}

impl Explorer {
    fn visit(&mut self, sim: &Sim, faults: usize) -> Checked {
        let here = fingerprint(sim);
        if !self.seen.insert((here, faults)) {
            return Ok(());
        }
        super::require(self.path.len() < LONGEST_PATH, || "the wardens never fall silent".into())?;
        self.coverage.states += 1;
        let mut is_ending = true;
        for event in ordinary_events(sim) {
            is_ending &= !self.follow(sim, here, event, faults)?;
        }
        for event in troubles(sim).filter(|_| faults > 0) {
            self.follow(sim, here, event, faults - 1)?;
        }
        if is_ending {
            self.coverage.endings += 1;
            Run::new(sim.clone(), false).settle()?;
        }
        Ok(())
    }

    fn follow(&mut self, sim: &Sim, here: u64, event: Event, faults: usize) -> Checked<bool> {
        let mut next = Run::new(sim.clone(), false);
        self.path.push(event);
        let leads_on = advance(&mut next, event)? && fingerprint(&next.sim) != here;
        if leads_on {
            if faults == 0 {
                forget_what_only_faults_use(&mut next.sim);
            }
            self.visit(&next.sim, faults)?;
        }
        self.path.pop();
        Ok(leads_on)
    }
}

fn forget_what_only_faults_use(sim: &mut Sim) {
    for host in &mut sim.hosts {
        if let Disk::Holds(replica) = &mut host.disk {
            replica.applied_before = None;
        }
    }
}

fn ordinary_events(sim: &Sim) -> impl Iterator<Item = Event> + use<> {
    let wardens = sim.nodes().flat_map(|node| {
        let confirm = Event::Tls(TlsEvent::Confirm(node));
        [Event::Turn(node, Ending::Clean), Event::Act(node, Ending::Clean), Event::Expire(node), confirm]
    });
    let flights = (0..sim.in_flight.len()).flat_map(|flight| [Event::Land(flight), Event::Vanish(flight)]);
    wardens.chain(flights).chain((0..sim.hosts.len()).map(Event::Mend)).chain([Event::Raft(0)])
}

/// The events that count as a fault. A decision that is not acted on at once is a paused warden.
fn troubles(sim: &Sim) -> impl Iterator<Item = Event> + use<> {
    let endings = |node| Ending::TROUBLED.map(|ending| Event::Turn(node, ending));
    let faults =
        (0..sim.hosts.len()).flat_map(|host| Fault::iter().map(move |fault| Event::Fault(fault, host)));
    sim.nodes().flat_map(endings).chain(sim.nodes().map(Event::Decide)).chain(faults).chain([Event::AgesPass])
}
