//! `adopt` and `release` in the model. The command takes its warden's place, and each `Turn` is one pass.

use std::sync::Arc;
use std::time::Duration;

use super::act::revisions;
use super::event::LocalFault;
use super::host::{Disk, Etcd, Host, Migrator, Power};
use super::machine::Machine;
use super::state::{Sim, found_on};
use super::{Checked, tally};
use crate::model::*;
use crate::plan::adopt::{self, Migration, MigrationStatus, MigrationStep, Phase, Side};
use crate::store::shared;

const PATIENCE: Duration = Duration::from_mins(1);

impl Migrator {
    /// Models that the command dies, and a person runs it again.
    pub fn interrupt(&mut self) {
        self.status =
            MigrationStatus { patience: PATIENCE, is_interrupted: true, ..MigrationStatus::default() };
        self.clocks = Clocks::default();
    }

    fn enter(&mut self, phase: Phase) {
        self.migration.phase = phase;
        self.status = MigrationStatus { was_started: false, waited: Duration::ZERO, ..self.status.clone() };
    }
}

impl Sim {
    /// Founds a cluster on the first nodes, with no warden beside its members and no records.
    pub fn found_standalone(&mut self) {
        let hosts = &mut self.hosts[..self.source.spec.size];
        self.tip = Some(found_on(hosts));
        for host in hosts {
            let settings = Some(Arc::new(Settings::new(&host.node.site, self.version, &self.source.spec)));
            host.process = Some(Etcd { settings: settings.clone(), ..Etcd::default() });
            (host.standalone, host.warden) = (settings, None);
        }
    }

    /// Begins an `adopt` or `release`, and returns whether that was possible.
    /// No member is released beside a boot member, which the model could not adopt.
    pub fn begin_migration(&mut self, host: usize, to: Side) -> bool {
        let at = &self.hosts[host];
        let has_boot = self.hosts.iter().any(|host| host.is_boot && self.is_member(host));
        let is_whole = at.replica().is_some() && !at.unreadable && !at.runs_without_files();
        let is_free = at.power == Power::On && at.migrator.is_none() && !at.has(LocalFault::StateTooNew);
        // The real command takes the node's address from the member.
        let is_moving = at.own().is_some_and(|own| own.settings.site != at.node.site);
        let is_possible = match to {
            _ if !is_free || !is_whole => false,
            Side::Warden => at.standalone.is_some() && at.warden.is_none(),
            Side::Standalone => at.is_idle() && at.standalone.is_none() && !has_boot && !is_moving,
        };
        if !is_possible {
            return false;
        }
        let world = self.observe(host, None);
        let migration = match (to, at.data_id()) {
            (Side::Warden, Some(id)) => adopt::adoption(&world, id, &self.source.as_first_generation()).ok(),
            _ => adopt::release(&world),
        };
        let Some(migration) = migration else { return false };
        let at = &mut self.hosts[host];
        at.warden = None;
        let status = MigrationStatus { patience: PATIENCE, ..MigrationStatus::default() };
        at.migrator = Some(Migrator { migration, status, clocks: Clocks::default() });
        true
    }

    pub fn pass_migration_time(&mut self, host: usize, elapsed: Duration) {
        let Some(mut migrator) = self.hosts[host].migrator.clone() else { return };
        migrator.status.waited = (migrator.status.waited + elapsed).min(PATIENCE);
        if self.hosts[host].power == Power::On {
            migrator.clocks = Clocks::advanced(&self.observe_for_migration(host, &migrator), elapsed);
        }
        self.hosts[host].migrator = Some(migrator);
    }

    fn observe_for_migration(&self, host: usize, migrator: &Migrator) -> World {
        let mut world = World { clocks: migrator.clocks.clone(), ..self.observe(host, None) };
        world.clocks = Clocks::advanced(&world, Duration::ZERO);
        world
    }

    /// Runs one pass of the host's `adopt` or `release`. Returns whether it got any further.
    pub fn advance_migration(&mut self, host: usize) -> Checked<bool> {
        let at = &self.hosts[host];
        let (Some(mut migrator), Power::On) = (at.migrator.clone(), at.power) else { return Ok(false) };
        let world = self.observe_for_migration(host, &migrator);
        migrator.clocks = world.clocks.clone();
        let status = &mut migrator.status;
        let own = world.cluster_view.current().and_then(|view| view.member(migrator.migration.member.id));
        status.is_running = at.process.is_some();
        status.is_steady = status.was_started && own.is_some_and(Member::is_healthy);
        status.has_seen |= world.cluster_view.any().is_some();
        status.failing = (status.was_started && at.has(LocalFault::CrashLoop) && at.process.is_none())
            .then(|| "it keeps exiting".into());
        let next = adopt::next(&world, &migrator.migration, status);
        next.as_ref().map_or_else(tally::note_wait, tally::note);
        let (can_write, seen) = (self.quorum_read(host).is_some() && !self.is_alarmed(), revisions(&world));
        let has_moved = match next {
            Err(_) => false,
            Ok(MigrationStep::Commit(commit)) => self.write(host, |etcd| etcd.write(&commit, seen)),
            Ok(MigrationStep::Clear) => {
                let clear = |etcd: &mut Machine| etcd.store(async |keys| shared::clear(keys, seen).await);
                migrator.status.has_cleared = can_write && self.append(clear);
                migrator.status.has_cleared
            }
            Ok(MigrationStep::HandOver(call)) => self.land(&call, true),
            Ok(MigrationStep::Stop) => {
                self.check_stop(host)?;
                self.stop_for_migration(host);
                migrator.enter(Phase::Starting);
                true
            }
            Ok(MigrationStep::Revert(why)) => {
                self.stop_for_migration(host);
                migrator.enter(Phase::Restoring(why));
                true
            }
            Ok(MigrationStep::Start(side)) => {
                migrator.status.was_started = true;
                self.start_under(side, host, &migrator.migration)?;
                true
            }
            Ok(MigrationStep::Enter(phase)) => {
                migrator.enter(phase);
                true
            }
            Ok(MigrationStep::Conclude(node_state)) => {
                let at = &mut self.hosts[host];
                let failure = if let Phase::Settling(why) = migrator.migration.phase { why } else { None };
                (at.node_state, at.migrator, at.failed_migration) = (*node_state, None, failure);
                at.was_released |= migrator.migration.to == Side::Standalone && at.failed_migration.is_none();
                at.drained &= at.node_state.drained;
                return Ok(true);
            }
        };
        self.hosts[host].migrator = Some(migrator);
        Ok(has_moved)
    }

    fn stop_for_migration(&mut self, host: usize) {
        self.stop_gracefully(host);
        self.hosts[host].standalone = None;
    }

    fn start_under(&mut self, side: Side, host: usize, migration: &Migration) -> Checked {
        let (at, settings) = (&mut self.hosts[host], Settings::clone(&migration.member.settings));
        let limit = settings.max_learners.filter(|_| side != Side::Standalone);
        let settings = Some(Arc::new(settings.with_max_learners(limit)));
        at.standalone = settings.clone().filter(|_| side == Side::Standalone);
        let exits = side == migration.to && at.has(LocalFault::CrashLoop);
        if exits || at.process.is_some() {
            return Ok(());
        }
        self.start_process(host, migration.known.id, settings)
    }

    /// Whether the host is across a fork that shares no history, as the records went with the last `release`.
    fn is_stranger(&self, host: &Host) -> bool {
        let (Some(theirs), Some(tip)) = (&host.node_state.cluster, &self.tip) else { return false };
        let mut known = self.hosts.iter().flat_map(|host| &host.node_state.cluster);
        self.past.epochs.assume_down_was_wrong
            && known.any(|ours| ours.id == tip.cluster && !ours.is_kin(theirs))
    }

    /// Carries out `Command::Dismantle`, and returns whether that was possible.
    pub fn dismantle(&mut self, host: usize) -> bool {
        let at = &self.hosts[host];
        if (at.has_own_warden() && !self.is_stranger(at)) || at.power == Power::Destroyed {
            return false;
        }
        self.past.lost_data.extend(at.data_id());
        self.end_process(host);
        let at = &mut self.hosts[host];
        (at.disk, at.node_state) = (Disk::Empty, NodeState::default());
        (at.standalone, at.migrator, at.warden) = (None, None, None);
        (at.was_reimaged, at.drained) = (true, false);
        at.power = if at.is_boot { Power::Destroyed } else { Power::On };
        true
    }
}
