//! The faults of a host, its warden, its member and its data, and how they are mended.

use std::sync::Arc;

use super::Checked;
use super::event::Fault;
use super::host::{Disk, Host, Power};
use super::machine::Replica;
use super::state::Sim;
use crate::model::*;

impl Sim {
    /// Injects the fault, and returns whether it was possible.
    pub fn inject(&mut self, fault: Fault, host: usize) -> bool {
        let at = &self.hosts[host];
        let id = at.data_id();
        let is_surviving_node = |host: &&Host| !host.is_boot && host.power != Power::Destroyed;
        let is_possible = match fault {
            _ if at.power != Power::On => false,
            Fault::KillWarden | Fault::RestartWarden => at.warden.is_some(),
            Fault::Lapse => return at.warden.is_some() && self.expire(host, true),
            Fault::KillMember => at.process.is_some(),
            Fault::KillMemberUnaware | Fault::CutOffUnaware => {
                let is_follower = fault == Fault::KillMemberUnaware || self.leader != id;
                let has_entry_to_miss =
                    at.running().is_some_and(|(replica, _)| replica.applied_before.is_some());
                is_follower && !at.cut_off && has_entry_to_miss
            }
            Fault::CutOff => !at.cut_off,
            Fault::PowerOff => true,
            // The data of a member that no warden has is a person's to look after.
            _ if !at.has_own_warden() => false,
            Fault::Unreadable => !at.unreadable,
            Fault::ChangeAddress => {
                at.own().is_some_and(|own| own.lifecycle == Lifecycle::Established)
                    && at.node.site.peer_port < 9
            }
            Fault::Destroy if self.hosts.iter().filter(is_surviving_node).count() == 1 => false,
            Fault::Destroy | Fault::Reimage => self.is_held_elsewhere(host),
            Fault::Wipe | Fault::Damage => id.is_some() && self.is_held_elsewhere(host),
            Fault::WipeUnderRunningMember => at.process.is_some() && self.is_held_elsewhere(host),
        };
        if !is_possible {
            return false;
        }
        let destroys_data = matches!(fault, Fault::Destroy | Fault::Reimage | Fault::Wipe | Fault::Damage);
        if destroys_data || fault == Fault::WipeUnderRunningMember {
            self.past.lost_data.extend(id);
        }
        if destroys_data || matches!(fault, Fault::KillMember | Fault::KillMemberUnaware | Fault::PowerOff) {
            self.end_process(host);
        }
        let at = &mut self.hosts[host];
        if matches!(fault, Fault::Destroy | Fault::Reimage) {
            at.clear_local_faults();
        }
        if let (Fault::PowerOff, Some(migrator)) = (fault, &mut at.migrator) {
            migrator.interrupt();
        }
        at.draft.take_if(|_| matches!(fault, Fault::Wipe | Fault::Reimage));
        if let (Fault::KillMemberUnaware | Fault::CutOffUnaware, Disk::Holds(replica)) = (fault, &mut at.disk)
        {
            replica.applied = replica.applied_before.take();
        }
        match fault {
            Fault::KillWarden => at.warden = None,
            Fault::RestartWarden => at.start_warden(),
            Fault::CutOff | Fault::CutOffUnaware => at.cut_off = true,
            Fault::PowerOff => (at.power, at.warden) = (Power::Off, None),
            Fault::Destroy => (at.power, at.warden, at.disk) = (Power::Destroyed, None, Disk::Empty),
            Fault::Wipe => at.disk = Disk::Empty,
            Fault::Damage => at.disk = Disk::Damaged,
            Fault::WipeUnderRunningMember => at.process.iter_mut().for_each(|it| it.unlinked = true),
            Fault::Reimage => {
                at.tls.iter_mut().for_each(|tls| tls.installed = None);
                (at.disk, at.node_state, at.warden) = (Disk::Empty, NodeState::default(), None);
                (at.was_reimaged, at.drained) = (true, false);
            }
            Fault::Unreadable => at.unreadable = true,
            Fault::ChangeAddress => {
                Arc::make_mut(&mut at.node).site.peer_port += 1;
                at.start_warden();
            }
            Fault::Lapse | Fault::KillMember | Fault::KillMemberUnaware => {}
        }
        true
    }

    /// Whether a voter on another host has every acknowledged write.
    /// No supervisor survives the loss of the only copy, so that fault is left out.
    pub fn is_held_elsewhere(&self, host: usize) -> bool {
        let Some(tip) = &self.tip else { return false };
        let holds_all =
            |it: &Replica| it.cluster == tip.cluster && it.stored == tip.index && tip.is_voter(it.id);
        self.others(host)
            .any(|(_, other)| !other.runs_without_files() && other.replica().is_some_and(holds_all))
    }

    /// Undoes every fault of the host that can be undone.
    pub fn mend(&mut self, host: usize) -> Checked<bool> {
        if self.hosts[host].end_defragmentation(Ok(())) {
            return Ok(true);
        }
        let had_local_faults = self.mend_local_faults(host);
        let at = &mut self.hosts[host];
        if at.power == Power::Destroyed {
            return Ok(false);
        }
        let is_listed = |replica: &Replica| {
            self.tip.as_ref().is_some_and(|tip| tip.cluster == replica.cluster && tip.is_voter(replica.id))
        };
        let starts_etcd = (at.is_boot || at.standalone.is_some())
            && at.process.is_none()
            && at.replica().is_some_and(is_listed);
        let starts_warden = at.warden.is_none() && at.has_own_warden();
        let is_back = at.power == Power::Off && !at.is_boot;
        if !(at.cut_off || at.unreadable || starts_etcd || starts_warden || is_back) {
            return Ok(had_local_faults);
        }
        (at.power, at.cut_off, at.unreadable) = (Power::On, false, false);
        if starts_warden {
            at.start_warden();
        }
        if let Some(cluster) = at.replica().map(|replica| replica.cluster).filter(|_| starts_etcd) {
            let settings = at.standalone.clone();
            self.start_process(host, cluster, settings)?;
        }
        Ok(true)
    }
}
