//! What `recover` promises: the new epoch has every acknowledged write that a survivor holds.

use super::event::LocalFault;
use super::host::Host;
use super::past::Writes;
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
    /// The survivors that a command on `host` reaches, each with what it holds.
    pub fn survivors(&self, host: usize) -> Vec<(usize, Writes)> {
        let survives = |at: &Host| {
            let Some(own) = at.own().filter(|own| at.data_id() == Some(own.id)) else { return false };
            let is_whole = !at.unreadable && !at.runs_without_files() && !at.has(LocalFault::ForeignData);
            self.hosts[host].reaches_warden_of(at) && is_whole && self.past.diverged != Some(own.id)
        };
        let nodes = self.nodes().filter(|node| survives(&self.hosts[*node]));
        nodes.filter_map(|node| Some((node, self.hosts[node].writes()?))).collect()
    }

    /// Checks that the epoch which `host` enters keeps what each survivor held at the command and holds now.
    pub fn check_recovery(&self, host: usize, id: EpochId) -> Checked {
        let Some(survivors) = self.past.epochs.survivors.get(&id) else { return Ok(()) };
        let kept = self.hosts[host].drafted_from.ok_or("a recovery goes on from no data")?;
        for (node, then) in survivors {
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
