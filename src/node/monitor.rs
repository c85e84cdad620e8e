//! This node's member as a process and a directory, and how its recent starts went.

use std::time::{Duration, Instant};

use super::announcement::Announcement;
use super::mount::Mounts;
use super::preflight::{room_for, writable};
use super::startup::{Sample, StartupProgress};
use crate::etcd::{Contents, DataDir, exit_reason, is_damage, is_host_fault};
use crate::model::{ClusterId, Data, Member, MemberId, Process};
use crate::plan::Countdown;
use crate::runtime::{Liveness, Runtime};

/// How long a process must have answered for its exit not to count as a failed start.
const STABLE_AFTER: Duration = Duration::from_secs(2);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// How many times in a row etcd must call its data damaged before that is believed.
const DAMAGE_AFTER: u32 = 3;
/// How long data counts as damaged before it is tried again. An operator may have mended the files.
const DAMAGE_HOLDS: Duration = Duration::from_secs(60);
/// How often a starting member's data is measured. Each new size is a registration, which wakes others.
const COUNT_EVERY: Duration = Duration::from_secs(3);
const FIRST_JOIN_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_JOIN_BACKOFF: Duration = Duration::from_mins(5);

/// Tracks the member's starts and exits, to tell back-off, damage and stalls from them.
#[derive(Default)]
pub struct ProcessMonitor {
    run: Option<Run>,
    /// Why and when the process last exited.
    exit: Option<(String, Instant)>,
    pub untold_exits: Vec<Exit>,
    /// The first exit since this warden's last launch. systemd and a kubelet start the member too,
    /// and their attempts must not put off the warden's, which may carry a mended configuration.
    down_since: Option<Instant>,
    exits_in_a_row: u32,
    /// As `exits_in_a_row`, on the present settings, and without the exit of a process that had been stable.
    failed_starts: u32,
    exits_on_settings: u32,
    damaged_in_a_row: u32,
    /// The last exit had a cause that a new member would meet too.
    blames_host: bool,
    pub mounts: Mounts,
    pub wal_mounts: Mounts,
    has_served: bool,
    /// This warden has restarted the member since it was taken up.
    pub was_restarted: bool,
    failed_joins: u32,
    /// Why the last join failed, and until when this node takes no new member.
    join_backoff: Option<(String, Instant)>,
}

pub struct Exit {
    pub time: jiff::Timestamp,
    pub why: String,
    /// The last start failed in the same way.
    pub is_repeat: bool,
}

/// One run of the process, from its launch to its exit.
#[derive(Default)]
struct Run {
    /// The runtime's ID for this run. `None` from the launch until the process is first seen.
    incarnation: Option<u64>,
    /// When it first answered.
    answered: Option<Instant>,
    announcement: Option<Announcement>,
    /// The MiB in its directory, and when they were counted.
    received: Option<(u64, Instant)>,
    startup: StartupProgress,
}

fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(times)).min(longest)
}

/// Why a log that is not found may be there all the same: a warden's pod sees only what is mounted into it.
fn hidden_wal(data: &DataDir) -> Option<String> {
    let root = DataDir(data.linked_wal().ok()??.root);
    writable(&root, "--wal-dir")
        .err()
        .map(|why| format!("its log in {} is out of reach: {why}", root.0.display()))
}

impl ProcessMonitor {
    pub fn launched(&mut self, is_new_learner: bool, failure: Option<&anyhow::Error>) {
        self.run = Some(Run { announcement: is_new_learner.then(Announcement::begin), ..Run::default() });
        self.down_since = None;
        if let Some(failure) = failure {
            self.ended(format!("{failure:#}"), false);
            self.blames_host = true;
        }
    }

    pub fn incarnation(&self) -> Option<u64> {
        self.run.as_ref()?.incarnation
    }

    /// The watch on a new learner's announcement, until the learner answers or the watch is over.
    pub fn announcement(&mut self) -> Option<&mut Announcement> {
        let run = self.run.as_mut().filter(|run| run.answered.is_none())?;
        run.announcement.as_mut().filter(|announcement| !announcement.is_over())
    }

    /// The MiB in the data directory, which grow while a member that has yet to answer is sent its data.
    pub fn progress(&mut self, data: &DataDir) -> u64 {
        let Some(run) = self.run.as_mut() else { return 0 };
        run.received.take_if(|(_, counted)| counted.elapsed() >= COUNT_EVERY);
        run.received.get_or_insert_with(|| (data.size() >> 20, Instant::now())).0
    }

    /// Whether the process has stopped getting anywhere. Only an `unhealthy` member is watched for that.
    pub fn is_stalled(&mut self, unhealthy: Option<&Member>, runtime: &dyn Runtime, data: &DataDir) -> bool {
        let Some(run) = self.run.as_mut() else { return false };
        let Some(member) = unhealthy else {
            run.startup = StartupProgress::default();
            return false;
        };
        run.startup.is_stalled(Instant::now(), || Sample {
            work: runtime.work_done(),
            applied: member.probe.as_ref().ok().map(|probe| probe.applied),
            files: data.size(),
            database: data.database_size(),
        })
    }

    /// Whether the process is down for a cause that a new member would meet too.
    pub fn blames_host(&self) -> bool {
        self.blames_host && self.run.is_none()
    }

    pub fn answered(&mut self, as_healthy_voter: bool) {
        self.run.iter_mut().for_each(|run| _ = run.answered.get_or_insert_with(Instant::now));
        self.has_served |= as_healthy_voter;
    }

    /// Resets the monitor once the member is gone.
    /// If it never served, the node backs off before it offers itself again, so that another gets its turn.
    pub fn retired(&mut self) {
        let failed = !self.has_served && self.exit.is_some();
        let failed_joins = if failed { self.failed_joins.saturating_add(1) } else { 0 };
        let until = Instant::now() + doubled(FIRST_JOIN_BACKOFF, self.failed_joins, LONGEST_JOIN_BACKOFF);
        let join_backoff = if failed { self.exit.take().map(|(why, _)| (why, until)) } else { None };
        *self = Self { failed_joins, join_backoff, ..Self::default() };
    }

    /// Forgets the failures on the member's earlier settings.
    pub fn reconfigured(&mut self) {
        (self.failed_starts, self.exits_on_settings, self.damaged_in_a_row) = (0, 0, 0);
    }

    pub fn is_steady(&self) -> bool {
        self.run.as_ref().and_then(|run| run.answered).is_some_and(|since| since.elapsed() >= STABLE_AFTER)
    }

    /// The last exit reason, if the member keeps failing to start. One failed start may be chance.
    pub fn failing(&self) -> Option<String> {
        let (why, _) = self.exit.as_ref()?;
        (self.failed_starts >= 2 && !self.is_steady()).then(|| why.clone())
    }

    /// The last exit reason, if the member keeps exiting on its present settings, even after it has served.
    pub fn relapsing(&self) -> Option<String> {
        let (why, _) = self.exit.as_ref()?;
        (self.exits_on_settings >= 3).then(|| why.clone())
    }

    /// Why this node takes no new member yet, after a failed join.
    pub fn join_backoff_reason(&self) -> Option<String> {
        let (why, _) = self.join_backoff.as_ref().filter(|(_, until)| Instant::now() < *until)?;
        Some(format!("its last member failed, and it will try again soon: {why}"))
    }

    /// How long until the next start is due. The first restart is immediate.
    pub fn backoff(&self) -> Option<Duration> {
        self.countdown().and_then(|Countdown { elapsed, limit }| limit.checked_sub(elapsed))
    }

    pub fn countdown(&self) -> Option<Countdown> {
        let limit = doubled(FIRST_DELAY, self.exits_in_a_row.checked_sub(2)?, LONGEST_DELAY);
        Some(Countdown { elapsed: self.down_since?.elapsed(), limit })
    }

    /// Asks the runtime for the state of the process, and records an exit if there has been one.
    pub async fn process(&mut self, runtime: &mut dyn Runtime, data: &DataDir) -> Process {
        let (seen, status) = match runtime.inspect().await {
            Ok(Liveness::Up(incarnation)) => (Some(incarnation), None),
            Ok(Liveness::Down(status)) => (None, status),
            Err(error) => return Process::Unknown(format!("{error:#}")),
        };
        let has_ended =
            |run: &Run| seen.is_none() || run.incarnation.is_some_and(|known| Some(known) != seen);
        if self.run.as_ref().is_some_and(has_ended) {
            let reason = exit_reason(&runtime.log_tail().await);
            let disks = data.wal_dir().into_iter().map(DataDir);
            let no_room = [data.clone()].into_iter().chain(disks).find_map(|disk| room_for(&disk, 0).err());
            let disk_full = no_room.map(|error| error.to_string());
            let damaged = disk_full.is_none() && reason.as_deref().is_some_and(is_damage);
            self.blames_host = reason.as_deref().is_some_and(is_host_fault);
            let causes: Vec<_> = [status, reason, disk_full].into_iter().flatten().collect();
            let colon = if causes.is_empty() { "" } else { ": " };
            self.ended(format!("etcd exited{colon}{}", causes.join("; ")), damaged);
        }
        if seen.is_none() {
            let why = self.exit.as_ref().map_or("it is not running", |(why, _)| why);
            return Process::Stopped(why.into());
        }
        // One that was running before this warden came may be a slow starter too.
        let run = self.run.get_or_insert_default();
        run.incarnation = seen;
        if run.answered.is_some() || self.exits_in_a_row > 1 { Process::Running } else { Process::Starting }
    }

    fn ended(&mut self, why: String, damaged: bool) {
        let was_stable = self.is_steady();
        self.run = None;
        self.exits_on_settings = self.exits_on_settings.saturating_add(1);
        self.failed_starts = if was_stable { 0 } else { self.failed_starts.saturating_add(1) };
        if was_stable || self.down_since.is_none() {
            self.down_since = Some(Instant::now());
        }
        self.exits_in_a_row = if was_stable { 1 } else { self.exits_in_a_row.saturating_add(1) };
        self.damaged_in_a_row = if damaged { self.damaged_in_a_row.saturating_add(1) } else { 0 };
        let is_repeat = !was_stable && self.exit.as_ref().is_some_and(|(last, _)| *last == why);
        self.untold_exits.push(Exit { time: jiff::Timestamp::now(), why: why.clone(), is_repeat });
        self.exit = Some((why, Instant::now()));
    }

    /// What the data directory holds, counting etcd's own reports of damage.
    pub fn data(&self, data: &DataDir) -> Data {
        let is_up = self.run.as_ref().is_some_and(|run| run.answered.is_some());
        let is_damaged = |(_, at): &&(String, Instant)| {
            !is_up && self.damaged_in_a_row >= DAMAGE_AFTER && at.elapsed() < DAMAGE_HOLDS
        };
        match (data.contents(), self.exit.as_ref().filter(is_damaged)) {
            (Err(error), _) => Data::Unreadable(format!("cannot read {}: {error}", data.0.display())),
            (Ok(Contents::Nothing), _) => Data::Empty,
            (Ok(Contents::DatabaseOnly), _) => hidden_wal(data).map_or(Data::Remnant, Data::Unreadable),
            (Ok(Contents::Garbled), _) => Data::Damaged("its write-ahead log is not one".into()),
            (Ok(Contents::Member { .. }), _) if data.has_only_its_wal() => {
                Data::Damaged("its database is gone".into())
            }
            (Ok(Contents::Member { .. }), Some((why, _))) => Data::Damaged(why.clone()),
            (Ok(Contents::Member { cluster, member }), None) => {
                Data::Holds { cluster: ClusterId(cluster), member: MemberId(member) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fail_to_launch(monitor: &mut ProcessMonitor, times: u32) {
        (0..times).for_each(|_| monitor.launched(false, Some(&anyhow::anyhow!("no such program"))));
    }

    #[test]
    fn the_first_restart_is_immediate_and_the_delay_grows_to_a_bound() {
        let mut monitor = ProcessMonitor::default();
        fail_to_launch(&mut monitor, 1);
        assert_eq!(monitor.backoff(), None);
        fail_to_launch(&mut monitor, 100);
        assert!(monitor.backoff().is_some_and(|delay| delay > FIRST_DELAY && delay <= LONGEST_DELAY));
    }

    #[test]
    fn restarts_by_somebody_else_do_not_put_off_the_wardens_own() {
        let mut monitor = ProcessMonitor::default();
        fail_to_launch(&mut monitor, 100);
        monitor.down_since = Instant::now().checked_sub(LONGEST_DELAY * 2);
        monitor.ended("etcd exited".into(), false);
        assert_eq!(monitor.backoff(), None);
    }
}
