//! The passing of time, and what truly went on meanwhile.

use std::time::Duration;

use super::event::Ending;
use super::host::Phase;
use super::state::Sim;
use crate::model::*;

/// A short delay: longer than a joiner is waited for, and a tenth of `replaceAfter`.
pub const A_WHILE: Duration = Duration::from_secs(30);
/// The default that the manual gives. It is repeated here so that the planner is not checked against itself.
const DEFAULT_REPLACE_AFTER: Duration = Duration::from_mins(5);

fn later(total: Duration, elapsed: Duration) -> Duration {
    (total + elapsed).min(FOREVER)
}

impl Sim {
    pub fn replace_after(&self) -> Duration {
        self.spec().healing.replace_after.unwrap_or(DEFAULT_REPLACE_AFTER)
    }

    /// Lets time pass on every host. A warden in the middle of a pass is paused, and its clocks stand still.
    pub fn pass_time(&mut self, elapsed: Duration) {
        self.outdate_evidence();
        let absent = self.absent_members();
        for host in self.nodes() {
            if self.hosts[host].is_idle() {
                self.watch(host, &absent, elapsed);
            } else {
                self.sleep(host, elapsed);
            }
            self.pass_migration_time(host, elapsed);
        }
        self.in_flight.iter_mut().for_each(|flight| flight.age = later(flight.age, elapsed));
        for process in self.hosts.iter_mut().flat_map(|host| &mut host.process).filter(|it| !it.serving) {
            process.starting_for = later(process.starting_for, elapsed);
        }
    }

    /// The members that serve nobody while the others have quorum.
    fn absent_members(&self) -> Vec<MemberId> {
        let serves = |id| self.host_in_sync(id).is_some_and(|at| at.is_serving() && !at.is_defragmenting());
        self.members().map(|member| member.id).filter(|id| self.has_quorum() && !serves(*id)).collect()
    }

    /// Lets time pass for an idle warden, which observes the cluster meanwhile.
    fn watch(&mut self, host: usize, absent: &[MemberId], elapsed: Duration) {
        let mut world = self.observe(host, None);
        self.tick(host, &mut world, Duration::ZERO);
        self.tick(host, &mut world, elapsed);
        let absences = &mut self.warden(host).absences;
        let so_far = |id| absences.get(id).copied().unwrap_or_default();
        *absences = absent.iter().map(|id| (*id, later(so_far(id), elapsed))).collect();
    }

    /// Lets time pass for a warden that is paused before a call. After a long pause it finds its evidence
    /// stale and begins a new pass, while the call counts as sent and stays in flight.
    fn sleep(&mut self, host: usize, elapsed: Duration) {
        let Some(Step::Call(call)) = self.hosts[host].pending().cloned() else { return };
        let warden = self.warden(host);
        if warden.has_slept || elapsed > A_WHILE {
            (warden.phase, warden.has_slept) = (Phase::Idle, false);
            self.carry_out(host, &Step::Call(call), Revisions::default(), Ending::Delayed).ok();
        } else {
            warden.has_slept = true;
        }
    }
}
