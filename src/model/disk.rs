//! Whose member is on this node's disk, going by its provenance.

use std::sync::Arc;

use super::{Cluster, Data, Member, MemberId, Mount, NodeState, Provenance, Registration, Volume, World};

impl NodeState {
    /// The name that this node had while it had its member, if it was not `name`.
    pub fn former_name(&self, name: &str) -> Option<&str> {
        let (own, known) = self.member.as_ref().zip(self.provenance.as_deref())?;
        (known.member == Some(own.id) && known.node != name).then_some(&*known.node)
    }

    /// Records `name`, the node name of the last run, as the member's node, if none is recorded yet.
    pub fn last_run_as(mut self, name: Option<String>) -> Self {
        let (member, known) = (self.member.as_ref().map(|own| own.id), self.provenance.as_deref());
        if let Some(node) = name
            && member.is_some()
            && known.is_none_or(|it| it.member != member)
        {
            self.provenance =
                Some(Arc::new(Provenance { member, node, ..known.cloned().unwrap_or_default() }));
        }
        self
    }

    pub fn volume(&self) -> Option<&Volume> {
        self.provenance.as_ref()?.volume.as_ref()
    }

    pub fn wal_volume(&self) -> Option<&Volume> {
        self.provenance.as_ref()?.wal_volume.as_ref()
    }
}

impl World {
    /// The member whose state or data is on this disk.
    pub fn member_on_disk(&self) -> Option<MemberId> {
        match (&self.node_state.member, &self.local.data) {
            (Some(own), _) => Some(own.id),
            (None, &Data::Holds { cluster, member }) if Some(cluster) == self.cluster_id() => Some(member),
            _ => None,
        }
    }

    /// The member on this disk, if the cluster lists it at another address than this node's.
    pub fn listed_elsewhere(&self) -> Option<&Member> {
        let member = self.listed(self.member_on_disk()?)?;
        (!member.listens_at(&self.node.site.peer_url())).then_some(member)
    }

    /// The warden that this node may be a clone of: it has the same member, at the address that is listed.
    pub fn original(&self) -> Option<&Registration> {
        let (member, cluster) = (self.listed_elsewhere()?, Cluster::current(self)?);
        cluster.nodes().find(|other| {
            other.run != self.caller.owner.run
                && other.member.as_ref().is_some_and(|report| report.id == member.id)
                && member.listens_at(&other.node.site.peer_url())
        })
    }

    /// Records what was found in the data directory. An empty one counts as unreadable if a mount is missing,
    /// and so does one with no log if `local.wal_mount` is.
    pub fn find_data(&mut self, data: Data, mount: Option<Arc<Mount>>) {
        let of_wal = || self.local.wal_mount.as_ref()?.absence(self.node_state.wal_volume());
        let absence = match data {
            Data::Empty => mount.as_ref().and_then(|it| it.absence(self.node_state.volume())).or_else(of_wal),
            Data::Remnant => of_wal(),
            _ => None,
        };
        self.local.is_unmounted = absence.is_some();
        self.local.data = absence.map_or(data, Data::Unreadable);
        self.local.mount = mount;
    }

    /// The provenance that ties `member` to this node and to its present disk.
    pub fn provenance_of(&self, member: MemberId) -> Provenance {
        let volume = |mount: &Option<Arc<Mount>>, recorded: Option<&Volume>| match (&self.local.data, mount) {
            (Data::Unreadable(_), _) | (_, None) => recorded.cloned(),
            (_, Some(mount)) => Some(mount.volume.clone()),
        };
        Provenance {
            member: Some(member),
            node: self.node.name.clone(),
            volume: volume(&self.local.mount, self.node_state.volume()),
            wal_volume: volume(&self.local.wal_mount, self.node_state.wal_volume()),
        }
    }
}
