//! What a warden concludes about its own node, and tells the other wardens.

use super::{maintenance, records, tls, transport};
use crate::model::{Data, PairDecision, PeerStatus, World};

impl World {
    /// Why this node could not start a new member.
    pub fn obstacle(&self) -> Option<String> {
        let data = match &self.local.data {
            Data::Empty => None,
            Data::Unreadable(error) => Some(error.clone()),
            Data::Holds { cluster, member } => Some(format!(
                "the data directory holds member {member} of cluster {cluster}; move it away, or use another --data-dir"
            )),
            Data::Remnant | Data::Damaged(_) => {
                Some("the data directory holds etcd files of unknown origin; move them away".into())
            }
        };
        let drained =
            self.node_state.drained.then(|| "it is drained; run `etcd-warden undrain` there".into());
        let host = self.local.obstacle.clone().or(self.local.etcd.clone().err());
        host.or(data).or(drained).or_else(|| tls::obstacle(self)).or_else(|| transport::obstacle(self))
    }

    /// What this warden answers when a peer asks it directly.
    pub fn peer_status(&self) -> PeerStatus {
        let ready = self.node_state.member.is_none() && self.obstacle().is_none();
        PeerStatus {
            node: self.node.name.clone(),
            cluster: self.cluster_id(),
            has_quorum: self.cluster_view.current().is_some(),
            records: Some(records::copy_status(self)),
            overfull: maintenance::is_overfull(self),
            has_turn: maintenance::has_turn(self),
            quota: maintenance::own_quota(self),
            proposed_quota: maintenance::proposed_quota(self),
            founding: self.node_state.founding || self.node_state.recovery.is_busy(),
            ready_at: ready.then(|| self.node.site.peer_url()),
            cleared: match self.node_state.pair_decision {
                Some(PairDecision::Cleared(id)) => Some(id),
                _ => None,
            },
        }
    }
}
