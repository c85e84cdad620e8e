//! The passing of time, and what truly went on meanwhile.

use std::time::Duration;

use super::act::Ending;
use super::state::{Phase, Sim};
use crate::model::*;

/// Longer than a joiner is waited for, and a tenth of `replaceAfter`.
pub const A_WHILE: Duration = Duration::from_secs(30);
/// As the manual gives it, so that the planner is not held against itself.
const DEFAULT_REPLACE_AFTER: Duration = Duration::from_mins(5);

fn later(total: Duration, elapsed: Duration) -> Duration {
    (total + elapsed).min(FOREVER)
}

impl Sim {
    pub fn replace_after(&self) -> Duration {
        self.spec().healing.replace_after.unwrap_or(DEFAULT_REPLACE_AFTER)
    }

    /// A warden in the middle of a pass is paused, and its clocks stand still.
    pub fn pass_time(&mut self, elapsed: Duration) {
        self.outdate_evidence();
        let absent = self.absent_members();
        for host in self.nodes() {
            if self.hosts[host].is_idle() {
                self.watch(host, &absent, elapsed);
            } else {
                self.sleep(host, elapsed);
            }
            self.keep_waiting(host, elapsed);
        }
        self.in_flight.iter_mut().for_each(|flight| flight.age = later(flight.age, elapsed));
        for process in self.hosts.iter_mut().flat_map(|host| &mut host.process).filter(|it| !it.serving) {
            process.starting_for = later(process.starting_for, elapsed);
        }
    }

    /// The members that serve nobody while the others have quorum.
    fn absent_members(&self) -> Vec<MemberId> {
        let serves = |id| {
            self.host_running(id).is_some_and(|host| {
                self.is_in_sync(host)
                    && host.process.as_ref().is_some_and(|it| it.serving && !it.defragmenting)
            })
        };
        let members = self.tip.iter().filter(|_| self.has_quorum()).flat_map(|tip| &tip.members);
        members.map(|member| member.id).filter(|id| !serves(*id)).collect()
    }

    fn watch(&mut self, host: usize, absent: &[MemberId], elapsed: Duration) {
        let mut world = self.observe(host, None);
        self.tick(host, &mut world, Duration::ZERO);
        self.tick(host, &mut world, elapsed);
        for warden in self.hosts[host].warden.iter_mut() {
            let so_far = |id| warden.absences.get(id).copied().unwrap_or_default();
            warden.absences = absent.iter().map(|id| (*id, later(so_far(id), elapsed))).collect();
        }
    }

    /// A warden that sleeps for long finds its evidence stale. Only a call that it had sent is still on its way.
    fn sleep(&mut self, host: usize, elapsed: Duration) {
        let Some(Step::Call(call)) = self.hosts[host].pending().cloned() else { return };
        let Some(warden) = &mut self.hosts[host].warden else { return };
        if warden.has_slept || elapsed > A_WHILE {
            (warden.phase, warden.has_slept) = (Phase::Idle, false);
            self.call(host, &call, Ending::Delayed);
        } else {
            warden.has_slept = true;
        }
    }
}
