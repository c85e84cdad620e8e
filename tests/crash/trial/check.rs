//! What must hold when the operation is over.

use anyhow::{Result, ensure};
use etcd_warden::lab::{Node, Status, until};

use super::{Crashes, Outcome, Return, Run};

impl Run<'_> {
    pub(super) fn check(&self, outcome: &Outcome, trace: &[String], status: &Status) -> Result<()> {
        self.check_deaths(outcome, trace)?;
        self.check_members(outcome, trace, status)?;
        self.check_processes(trace, status)
    }

    fn check_deaths(&self, outcome: &Outcome, trace: &[String]) -> Result<()> {
        let operation = self.trial.operation;
        let deaths_at = |point: &str| outcome.deaths.iter().filter(|(fired, _)| fired == point).count();
        match &self.trial.crashes {
            Crashes::None => {
                for point in operation.essential_points() {
                    ensure!(trace.contains(&point), "{point} was never passed");
                }
            }
            Crashes::At(point, _) => ensure!(deaths_at(point) == 1, "{point} never fired"),
            Crashes::Everywhere(_) => {
                for point in trace {
                    ensure!(deaths_at(point) > 0, "{point} never fired");
                }
                let rounds = if operation.repeats_after.is_some() { 2 } else { 1 };
                for point in operation.essential_points() {
                    ensure!(deaths_at(&point) == rounds, "{point} fired {} times", deaths_at(&point));
                }
            }
        }
        Ok(())
    }

    /// The list shows that enough was done. The trace shows that nothing was done and then undone.
    fn check_members(&self, outcome: &Outcome, trace: &[String], status: &Status) -> Result<()> {
        let operation = self.trial.operation;
        let names: Vec<_> = status.members.iter().map(|member| &member.name).collect();
        let new = status.members.iter().filter(|member| !self.before.contains_key(&member.id));
        ensure!(new.count() == operation.adds, "the members are {names:?}");

        // A joiner whose own warden stays dead is withdrawn, and a spare takes its place.
        let has_member =
            |name: &str| status.members.iter().any(|member| member.node.as_deref() == Some(name));
        let stayed_dead = self.trial.crashes.victim() == Some(Return::WhenDone);
        let withdrawn = outcome.deaths.iter().filter(|(_, node)| stayed_dead && !has_member(node)).count();
        // So is one that died at so many points in a row that the coordinator's patience ran out.
        let overdue = |node: &Node| node.log().matches("it made no progress for").count();
        let withdrawn = match self.trial.crashes {
            Crashes::Everywhere(_) => self.nodes().map(overdue).sum(),
            Crashes::None | Crashes::At(..) => withdrawn,
        };
        let count = |point: &str| trace.iter().filter(|passed| *passed == point).count();
        let (adds, removals) = (count("after-add"), count("after-remove"));
        let extra = adds.saturating_sub(operation.adds);
        ensure!(
            extra <= withdrawn.min(operation.adds) && removals <= operation.removals + extra,
            "it took {adds} adds and {removals} removals"
        );
        Ok(())
    }

    fn check_processes(&self, trace: &[String], status: &Status) -> Result<()> {
        // Undoing the add of a second voter restarts the first, and is right only if the joiner's warden stayed dead.
        let was_undone = trace.iter().any(|point| point == "after-force-alone");
        ensure!(!was_undone || self.trial.crashes.victim() == Some(Return::WhenDone), "an add was undone");
        for member in &status.members {
            if !was_undone && let Some((node, pid)) = self.before.get(&member.id) {
                ensure!(node.member_pid()? == *pid, "{} was restarted", member.name);
            }
        }
        until("an etcd on each member's node, and on no other", || {
            for node in self.nodes() {
                let has_member = status.members.iter().any(|member| member.node.as_ref() == Some(&node.name));
                ensure!(node.member_pid()?.is_some() == has_member, "not so on {}", node.name);
            }
            Ok(true)
        })
    }
}
