//! One operation on one fresh cluster: set up, crash, finish, check.

mod check;
mod drive;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use etcd_warden::lab::{Lab, MemberId, Node, Status, until};

use crate::operation::Operation;
use crate::points::Points;
use crate::support;

/// How long the others wait for a joiner whose warden stays dead, and how long a boot member stays
/// while a dead coordinator's add of a voter may still land.
const REPLACE_AFTER: Duration = Duration::from_secs(12);
const SEEDED_WRITES: usize = 30;

#[derive(Clone)]
pub struct Trial {
    pub version: String,
    pub operation: &'static Operation,
    pub crashes: Crashes,
}

#[derive(Clone)]
pub enum Crashes {
    None,
    At(String, Return),
    Everywhere(Return),
}

/// When a warden that has died is started again.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum Return {
    #[strum(to_string = "restarted at once")]
    AtOnce,
    #[strum(to_string = "dead until another coordinates")]
    AfterTakeover,
    /// Or when all that is left is a step which only it can do.
    #[strum(to_string = "dead until the others finish")]
    WhenDone,
}

#[derive(Default)]
pub struct Outcome {
    /// Each point once, in the order in which they were first passed.
    pub passed: Vec<String>,
    pub needed_victim: bool,
    /// Each point that a warden died of, with its node.
    deaths: Vec<(String, String)>,
    writes: usize,
}

struct Run<'a> {
    trial: &'a Trial,
    lab: &'a Lab,
    points: Points,
    /// The members before the operation, with the node and the PID of each. A boot member is not among them.
    before: BTreeMap<MemberId, (&'a Node, Option<u32>)>,
}

impl Crashes {
    fn victim(&self) -> Option<Return> {
        match self {
            Self::None => None,
            Self::At(_, victim) | Self::Everywhere(victim) => Some(*victim),
        }
    }
}

impl Trial {
    pub fn run(&self) -> Result<Outcome> {
        let lab = support::lab(&self.version).context("that etcd is not installed")?;
        let mut run = Run { trial: self, lab: &lab, points: Points::new(&lab)?, before: BTreeMap::new() };
        let outcome = run.play();
        let trace = || run.points.trace().unwrap_or_default().join(" ");
        outcome.map_err(|error| anyhow!("{error:#}\ntrace: {}\n{}", trace(), lab.report()))
    }
}

impl<'a> Run<'a> {
    fn play(&mut self) -> Result<Outcome> {
        self.set_up()?;
        let writer = self.lab.start_writer()?;
        until("the first writes", || Ok(writer.acknowledged() >= SEEDED_WRITES))?;
        self.points.arm(match &self.trial.crashes {
            Crashes::None => "",
            Crashes::At(point, _) => point,
            Crashes::Everywhere(_) => "*",
        })?;
        (self.trial.operation.begin)(self.lab)?;

        let (mut outcome, status) = self.drive()?;
        let trace = self.points.trace()?;
        self.check(&outcome, &trace, &status)?;
        // The writes span the operation, so this also shows that the cluster's ID is the same.
        let tally = writer.finish()?;
        tally.check()?;
        outcome.writes = tally.acknowledged;
        for point in trace {
            if !outcome.passed.contains(&point) {
                outcome.passed.push(point);
            }
        }
        Ok(outcome)
    }

    fn masters(&self) -> impl DoubleEndedIterator<Item = &'a Node> + use<'a> {
        let lab = self.lab;
        (1..=self.trial.operation.nodes).map(|number| lab.node(number))
    }

    fn nodes(&self) -> impl DoubleEndedIterator<Item = &'a Node> + use<'a> {
        self.masters().chain(self.trial.operation.founded_with.map(|_| self.lab.worker()))
    }

    fn set_up(&mut self) -> Result<()> {
        let (lab, operation) = (self.lab, self.trial.operation);
        if operation.founded_with.is_none() {
            lab.start_boot(&["boot-etcd"])?;
        }
        let stays_dead = self.trial.crashes.victim() == Some(Return::WhenDone);
        let may_await_late_add = lab.version.minor < 4 && operation.founded_with.is_none();
        lab.write_spec(|spec| {
            spec.size = operation.first_size();
            spec.healing.replace_after = (stays_dead || may_await_late_add).then_some(REPLACE_AFTER);
        })?;
        self.nodes().for_each(|node| self.points.attach(node));
        let Some(size) = operation.founded_with else {
            let masters: Vec<_> = self.masters().map(|node| lab.client_url(node)).collect();
            self.masters().for_each(|node| node.set_flags(&["--join", &masters.join(",")]));
            return Ok(());
        };

        let founder = lab.node(1);
        founder.start()?;
        founder.await_status("a first status", |_| true)?;
        founder.command(&["init"])?;
        for node in self.nodes().skip(1) {
            node.set_flags(&["--join", &lab.client_url(founder)]);
            node.start()?;
        }
        let all_at_rest = |status: &Status| {
            drive::is_at_rest(status)
                && status.members.len() == size
                && status.nodes.len() == self.nodes().count()
        };
        self.nodes().try_for_each(|node| node.await_status("the cluster", all_at_rest).map(drop))?;
        for member in lab.worker().await_ready(size)?.members {
            let node = lab.node_of(&member)?;
            self.before.insert(member.id, (node, node.member_pid()?));
        }
        Ok(())
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}, ", self.operation.name, self.version)?;
        match &self.crashes {
            Crashes::None => write!(f, "traced"),
            Crashes::At(point, victim) => write!(f, "{point}, {victim}"),
            Crashes::Everywhere(victim) => write!(f, "every point, {victim}"),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.deaths[..] {
            [] => write!(f, "{} points", self.passed.len())?,
            [(_, node)] if self.needed_victim => write!(f, "{node} died, and was needed")?,
            [(_, node)] => write!(f, "{node} died")?,
            deaths => write!(f, "{} deaths", deaths.len())?,
        }
        write!(f, ", {} writes kept", self.writes)
    }
}
