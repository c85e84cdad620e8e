//! States of one node that destroy nothing and last until they are mended, and how its warden sees them.

use std::sync::Arc;

use super::event::LocalFault::{self, *};
use super::host::{Disk, Host, Power};
use super::machine::Machine;
use super::state::Sim;
use crate::model::*;

impl Host {
    pub fn has(&self, fault: LocalFault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn release(&self) -> Arc<Release> {
        if self.has(OlderRelease) { Release::first() } else { Release::this() }
    }

    /// Whether its warden gives up its lease, having met a format that is too new.
    pub fn resigns(&self, tip: &Machine) -> bool {
        self.has(StateTooNew) || matches!(self.read_records(tip), Err(Unread::TooNew(_)))
    }

    pub fn read_records<'a>(&self, machine: &'a Machine) -> Result<&'a Records, Unread> {
        if self.has(RecordsUnreadable) {
            Err("a checksum does not match".into())
        } else if self.has(OlderRelease) && machine.format() > Format::FIRST {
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
                Cordon => Arc::make_mut(&mut self.node).cordoned = false,
                Taint => Arc::make_mut(&mut self.node).taints.clear(),
                EtcdToFetch => self.programs.clear(),
                SlowDisk => self.finish_slow_jobs(),
                OlderRelease | StateTooNew if self.warden.is_some() => self.start_warden(),
                WardenBeside if self.standalone.is_some() => {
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
        let may_diverge = at.data_id().is_some_and(|own| self.past.diverged.is_none_or(|id| id == own));
        let is_possible = match fault {
            _ if at.power != Power::On || at.is_boot || at.has(fault) => false,
            WardenBeside => at.is_standalone() && self.pki.is_none(),
            CrashLoop => at.migrator.is_some() || (at.replica().is_some() && at.standalone.is_none()),
            _ if at.warden.is_none() => false,
            Cloned | Unmounted | Wedged | UnknownDamage => self.can_ail(fault, at),
            Diverged => may_diverge,
            CorruptAlarm => may_diverge && self.writable_tip().is_some(),
            Fragmented | TooManyKeys => at.replica().is_some(),
            _ => true,
        };
        if !is_possible {
            return false;
        }
        let at = &mut self.hosts[host];
        at.faults.insert(fault);
        match fault {
            EtcdToFetch => at.programs = at.own().map(|own| own.settings.version).into_iter().collect(),
            Cordon => Arc::make_mut(&mut at.node).cordoned = true,
            Taint => Arc::make_mut(&mut at.node).taints = vec!["retired:NoExecute".parse().unwrap()],
            OlderRelease | StateTooNew | WardenBeside => at.start_warden(),
            Cloned | Unmounted | Wedged | UnknownDamage => self.ail(fault, host),
            // Under `adopt` or `release`, only the new side fails.
            CrashLoop if at.migrator.is_none() => self.end_process(host),
            Diverged | CorruptAlarm => {
                at.faults.insert(Diverged);
                self.past.diverged = at.data_id();
                if fault == CorruptAlarm {
                    self.set_alarm(Some(Alarm::Corrupt));
                }
            }
            _ => {}
        }
        true
    }

    pub fn mend_local_faults(&mut self, host: usize) -> bool {
        let at = &mut self.hosts[host];
        let (had_any, deletes_keys) = (!at.faults.is_empty(), at.has(TooManyKeys));
        at.clear_local_faults();
        self.past.deletions += i64::from(deletes_keys);
        // A person who has cured the member disarms the alarm.
        let is_cured = !self.hosts.iter().any(|host| host.has(Diverged));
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
                SlowClients => local.unconnected = self.voters().last(),
                StuckGateway => local.gateway = Some(GatewayReport::default()),
                PortTaken => local.obstacle = Some("a port is taken".into()),
                // A node whose member has failed rests, so that another gets its turn.
                CrashLoop if at.own().is_none() && at.migrator.is_none() => {
                    local.obstacle = Some("its last member failed".into())
                }
                CrashLoop => local.backing_off = true,
                ForeignData if is_empty && has_cluster => {
                    local.data = Data::Holds { cluster: ClusterId(0xf0f0), member: MemberId(0xf) }
                }
                NoSpec => world.source = None,
                WrongSpec if has_cluster => world.source.iter_mut().for_each(|it| it.name = "another".into()),
                NoOtherEtcd => {
                    local.rollout.available_versions =
                        Some(Arc::new(AvailableVersions::Programs([self.version_on(at)].into())))
                }
                PullFails => {
                    let desired = at.node_state.cluster.as_ref().map(|known| &known.desired);
                    let trouble = Some("the pull failed".into());
                    let tried = desired.map(|desired| Tried { generation: desired.generation, trouble });
                    local.rollout.available_versions = Some(Arc::new(AvailableVersions::Images(tried)));
                }
                SlowDisk if matches!(world.recovery_view.draft, Draft::Ready(_)) => {
                    world.recovery_view.draft = Draft::Working("restoring the snapshot")
                }
                FullDisk => world.jobs.free_bytes = Some(0),
                StateTooNew if at.warden.is_some() => {
                    let found = TooNew { record: "state.json".into(), format: Format(Format::NEWEST.0 + 1) };
                    world.node_state.too_new = Some(Arc::new(found));
                }
                _ => {}
            }
        }
    }
}
