//! What `recover` promises: the new epoch has every acknowledged write that a survivor holds.

use super::event::LocalFault;
use super::host::Host;
use super::past::{Survivor, Writes};
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;

impl Writes {
    fn are_missing_from(self, other: Self) -> bool {
        self.epoch > other.epoch || (self.cluster == other.cluster && self.entries > other.entries)
    }
}

impl Host {
    pub fn writes(&self) -> Option<Writes> {
        let replica = self.replica()?;
        let recorded = replica.applied.as_ref()?.state().map_or(0, |state| state.epoch.number);
        // A client may have deleted the cluster state.
        let known = self.node_state.cluster.as_ref().filter(|known| known.id == replica.cluster);
        let epoch = known.map_or(recorded, |known| known.epoch.number.max(recorded));
        Some(Writes { cluster: replica.cluster, epoch, entries: replica.stored })
    }
}

impl Sim {
    /// The survivors that a command on `host` reaches.
    pub fn survivors(&self, host: usize) -> Vec<Survivor> {
        let survives = |at: &Host| {
            let (Some(replica), Some(own)) = (at.replica(), &at.node_state.member) else { return false };
            let is_reached = at.warden.is_some() && at.cut_off == self.hosts[host].cut_off;
            let is_sound = !at.unreadable
                && at.running().is_none_or(|(_, process)| !process.unlinked)
                && self.past.diverged != Some(replica.id)
                && !at.has(LocalFault::ForeignData);
            is_reached && is_sound && own.id == replica.id
        };
        let nodes = self.nodes().filter(|node| survives(&self.hosts[*node]));
        nodes.filter_map(|node| Some(Survivor { node, held: self.hosts[node].writes()? })).collect()
    }

    /// Checks, as `host` decides to enter the epoch, that it keeps what each survivor held at the command and
    /// holds now.
    pub fn check_recovery(&self, host: usize, id: EpochId) -> Checked {
        let Some(survivors) = self.past.epochs.survivors.get(&id) else { return Ok(()) };
        let kept = self.hosts[host].drafted_from.ok_or("a recovery goes on from no data")?;
        for Survivor { node, held: then } in survivors {
            let now = self.hosts[*node].writes().filter(|now| now.cluster == then.cluster);
            let is_kept = !now.iter().chain([then]).any(|held| held.are_missing_from(kept));
            require(is_kept, || {
                format!(
                    "acknowledged writes are lost: node-{node} has {then:?}, and the recovery has {kept:?}"
                )
            })?;
        }
        Ok(())
    }
}
