//! Notices each death, brings the victim back when its time has come, and waits for the operation's end.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Node, Status};
use nix::sys::signal::Signal;

use super::{Crashes, Outcome, Return, Run};

/// For each death, and for the end after the last one.
const PATIENCE: Duration = Duration::from_mins(2);
/// Longer than the first member's warden waits before it undoes the add of a second voter.
const PAST_UNDOING: Duration = Duration::from_secs(30);

struct Victim<'a> {
    node: &'a Node,
    died: Instant,
}

/// Ready, and the node has done its own part too, such as sealing or retiring its member.
pub fn is_at_rest(status: &Status) -> bool {
    status.ready && status.activity.reason == "Steady" && status.coordinator.is_some()
}

impl<'a> Run<'a> {
    pub(super) fn drive(&self) -> Result<(Outcome, Status)> {
        let (mut outcome, mut victims) = (Outcome::default(), Vec::<Victim>::new());
        let mut progressed = Instant::now();
        loop {
            for node in self.nodes().filter(|node| node.exit_status().is_some()) {
                self.note_death(node, &mut outcome.deaths)?;
                progressed = Instant::now();
                victims.push(Victim { node, died: progressed });
            }
            let is_urgent = !victims.is_empty() && self.trial.crashes.victim() == Some(Return::AtOnce);
            let statuses = if is_urgent { vec![] } else { self.statuses() };
            let is_done = statuses.iter().all(|status| self.is_done(status)) && !statuses.is_empty();
            if is_done && statuses.len() == self.nodes().count() {
                return Ok((outcome, statuses[0].clone()));
            }
            for victim in std::mem::take(&mut victims) {
                let all_are_dead = self.nodes().all(|node| node.warden_pid().is_none());
                let is_needed = all_are_dead || self.is_needed(&victim, &statuses);
                let is_due = match self.trial.crashes.victim() {
                    Some(Return::AfterTakeover) => statuses.iter().any(|it| is_succeeded(victim.node, it)),
                    Some(Return::WhenDone) => is_done,
                    Some(Return::AtOnce) | None => true,
                };
                if is_due || is_needed {
                    outcome.needed_victim |= !is_due;
                    victim.node.start()?;
                } else {
                    victims.push(victim);
                }
            }
            let activities = statuses.iter().map(|status| (&status.node, &status.activity.message));
            ensure!(progressed.elapsed() < PATIENCE, "stuck: {:?}", activities.collect::<Vec<_>>());
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    fn note_death(&self, node: &Node, deaths: &mut Vec<(String, String)>) -> Result<()> {
        let exit = node.exit_status().context("it is alive")?;
        ensure!(exit.signal() == Some(Signal::SIGKILL as i32), "the warden of {} ended: {exit}", node.name);
        node.kill()?;
        let point = self.points.claim(node)?;
        let repeats = matches!(self.trial.crashes, Crashes::Everywhere(_))
            && self.trial.operation.repeats_after == Some(&point)
            && deaths.iter().all(|(earlier, _)| *earlier != point);
        deaths.push((point, node.name.clone()));
        if repeats { self.points.rearm() } else { Ok(()) }
    }

    /// The word of the living wardens, as far as the first that still sees work to do.
    fn statuses(&self) -> Vec<Status> {
        let mut statuses = Vec::new();
        for node in self.nodes().rev().filter(|node| node.warden_pid().is_some()) {
            statuses.extend(node.status());
            if statuses.last().is_some_and(|status| !self.is_done(status)) {
                break;
            }
        }
        statuses
    }

    fn is_done(&self, status: &Status) -> bool {
        let operation = self.trial.operation;
        let new = status.members.iter().filter(|it| !it.boot && !self.before.contains_key(&it.id));
        is_at_rest(status) && status.members.len() == operation.last_size() && new.count() >= operation.adds
    }

    /// Only before etcd 3.4, and only between one voter and two, may an operation hang on one warden.
    fn is_needed(&self, victim: &Victim, statuses: &[Status]) -> bool {
        if self.lab.version.minor >= 4 || self.trial.operation.first_size() != 1 {
            return false;
        }
        let is_asked_for = |status: &Status| {
            is_succeeded(victim.node, status)
                && status.nodes.iter().all(|node| node.name != victim.node.name)
                && status.activity.reason == "WardenToAct"
                && status.activity.message.contains(&victim.node.name)
        };
        // With no quorum nobody can take over. The add may yet be undone, though.
        let is_overdue =
            self.trial.crashes.victim() != Some(Return::WhenDone) || victim.died.elapsed() > PAST_UNDOING;
        statuses.iter().any(|status| is_asked_for(status) || (!status.quorum && is_overdue))
    }
}

fn is_succeeded(victim: &Node, status: &Status) -> bool {
    status.coordinator.as_ref().is_some_and(|name| *name != victim.name)
}
