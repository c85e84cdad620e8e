//! States of one node that destroy nothing and last until they are mended, and how its warden sees them.

use std::sync::Arc;

use super::event::LocalFault;
use super::host::{Disk, Host, Power};
use super::machine::Machine;
use super::state::Sim;
use crate::model::*;

impl Host {
    pub fn has(&self, fault: LocalFault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn release(&self) -> Arc<Release> {
        if self.has(LocalFault::OlderRelease) { Release::first() } else { Release::this() }
    }

    /// Whether its warden gives up its lease, having met a format that is too new.
    pub fn resigns(&self, tip: &Machine) -> bool {
        self.has(LocalFault::StateTooNew) || matches!(self.read_records(tip), Err(Unread::TooNew(_)))
    }

    pub fn read_records<'a>(&self, machine: &'a Machine) -> Result<&'a Records, Unread> {
        if self.has(LocalFault::RecordsUnreadable) {
            Err("a checksum does not match".into())
        } else if self.has(LocalFault::OlderRelease) && machine.format() > Format::FIRST {
            Err(Unread::TooNew(TooNew { record: "spec".into(), format: machine.format() }))
        } else {
            Ok(machine.records())
        }
    }

    pub fn clear_local_faults(&mut self) {
        if self.cloned_member().is_some() {
            (self.node_state, self.warden) = (NodeState::default(), None);
        }
        for fault in std::mem::take(&mut self.faults) {
            match fault {
                LocalFault::Cordon => Arc::make_mut(&mut self.node).cordoned = false,
                LocalFault::Taint => Arc::make_mut(&mut self.node).taints.clear(),
                LocalFault::SlowDisk => self.finish_slow_jobs(),
                LocalFault::OlderRelease | LocalFault::StateTooNew if self.warden.is_some() => {
                    self.start_warden()
                }
                LocalFault::WardenBeside if self.standalone.is_some() => {
                    (self.warden, self.node_state) = (None, NodeState::default())
                }
                _ => {}
            }
        }
    }
}

impl Sim {
    /// Injects the fault, and returns whether it was possible.
    pub fn inject_local(&mut self, fault: LocalFault, host: usize) -> bool {
        let at = &self.hosts[host];
        // With several, the majority may be what is wrong.
        let may_diverge = at.replica().is_some_and(|own| self.past.diverged.is_none_or(|id| id == own.id));
        let is_possible = match fault {
            _ if at.power != Power::On || at.is_boot || at.has(fault) => false,
            LocalFault::WardenBeside => {
                at.standalone.is_some() && at.migrator.is_none() && self.pki.is_none()
            }
            LocalFault::CrashLoop => {
                at.migrator.is_some() || (at.replica().is_some() && at.standalone.is_none())
            }
            _ if at.warden.is_none() => false,
            LocalFault::Cloned | LocalFault::Unmounted | LocalFault::Wedged | LocalFault::UnknownDamage => {
                self.can_ail(fault, at)
            }
            LocalFault::Diverged => may_diverge,
            LocalFault::CorruptAlarm => may_diverge && self.has_quorum() && !self.is_alarmed(),
            LocalFault::Fragmented | LocalFault::TooManyKeys => at.replica().is_some(),
            _ => true,
        };
        if !is_possible {
            return false;
        }
        let at = &mut self.hosts[host];
        at.faults.insert(fault);
        match fault {
            LocalFault::Cordon => Arc::make_mut(&mut at.node).cordoned = true,
            LocalFault::Taint => {
                Arc::make_mut(&mut at.node).taints = vec!["retired:NoExecute".parse().unwrap()]
            }
            LocalFault::OlderRelease | LocalFault::StateTooNew | LocalFault::WardenBeside => {
                at.start_warden()
            }
            LocalFault::Cloned | LocalFault::Unmounted | LocalFault::Wedged | LocalFault::UnknownDamage => {
                self.ail(fault, host)
            }
            // Under `adopt` or `release`, only the new side fails.
            LocalFault::CrashLoop if at.migrator.is_none() => self.end_process(host),
            LocalFault::Diverged | LocalFault::CorruptAlarm => {
                at.faults.insert(LocalFault::Diverged);
                self.past.diverged = at.replica().map(|replica| replica.id);
                if fault == LocalFault::CorruptAlarm {
                    self.set_alarm(Some(Alarm::Corrupt));
                }
            }
            _ => {}
        }
        true
    }

    pub fn mend_local_faults(&mut self, host: usize) -> bool {
        let at = &mut self.hosts[host];
        let (had_any, deletes_keys) = (!at.faults.is_empty(), at.has(LocalFault::TooManyKeys));
        at.clear_local_faults();
        self.past.deletions += i64::from(deletes_keys);
        // A person who has cured the member disarms the alarm.
        let is_cured = !self.hosts.iter().any(|host| host.has(LocalFault::Diverged));
        let disarms = is_cured && self.alarm() == Some(Alarm::Corrupt) && self.has_quorum();
        if disarms {
            self.set_alarm(None);
        }
        had_any || disarms
    }

    /// Changes an observation to what the warden would see under the host's faults.
    pub fn show_local_faults(&self, at: &Host, world: &mut World) {
        self.show_ailments(at, world);
        let is_empty = world.local.data == Data::Empty && matches!(at.disk, Disk::Empty);
        let (local, has_cluster) = (&mut world.local, at.node_state.cluster.is_some());
        for fault in &at.faults {
            match fault {
                LocalFault::SlowClients => {
                    local.unconnected = self.tip.as_ref().and_then(|tip| tip.voters().last())
                }
                LocalFault::PortTaken => local.obstacle = Some("a port is taken".into()),
                // A node whose member has failed rests, so that another gets its turn.
                LocalFault::CrashLoop if at.node_state.member.is_none() && at.migrator.is_none() => {
                    local.obstacle = Some("its last member failed".into())
                }
                LocalFault::CrashLoop => local.backing_off = true,
                LocalFault::ForeignData if is_empty && has_cluster => {
                    local.data = Data::Holds { cluster: ClusterId(0xf0f0), member: MemberId(0xf) }
                }
                LocalFault::NoSpec => world.source = None,
                LocalFault::WrongSpec if has_cluster => {
                    world.source.iter_mut().for_each(|source| source.name = "another".into())
                }
                LocalFault::NoOtherEtcd => {
                    local.rollout.available_versions =
                        Some(Arc::new(AvailableVersions::Programs([self.version_on(at)].into())))
                }
                LocalFault::PullFails => {
                    let desired = at.node_state.cluster.as_ref().map(|known| &known.desired);
                    let trouble = Some("the pull failed".into());
                    let tried = desired.map(|desired| Tried { generation: desired.generation, trouble });
                    local.rollout.available_versions = Some(Arc::new(AvailableVersions::Images(tried)));
                }
                LocalFault::SlowDisk => {
                    local
                        .rollout
                        .snapshot
                        .iter_mut()
                        .for_each(|(_, state)| *state = SnapshotState::Streaming);
                    if matches!(world.recovery_view.draft, Draft::Ready(_)) {
                        world.recovery_view.draft = Draft::Working("restoring the snapshot");
                    }
                }
                LocalFault::FullDisk => {
                    world.jobs.free_bytes = Some(0);
                    for (_, state) in local.rollout.snapshot.iter_mut() {
                        *state = SnapshotState::Failed("no space left on device".into());
                    }
                }
                LocalFault::StateTooNew if at.warden.is_some() => {
                    let found = TooNew { record: "state.json".into(), format: Format(Format::NEWEST.0 + 1) };
                    world.node_state.too_new = Some(Arc::new(found));
                }
                _ => {}
            }
        }
    }
}
