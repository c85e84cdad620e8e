//! Where a node's member and its data belong. It tells a clone from the node that it was copied from,
//! and a disk that is not mounted from one that is blank.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Cluster, Data, Member, MemberId, NodeState, Registration, World};

/// The node and the disk that this node's member belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    pub member: Option<MemberId>,
    /// The name of the node that has that member.
    pub node: String,
    /// Where its data lies. This outlasts the member, so that the next is not put on the disk below a mount
    /// point.
    pub volume: Option<Volume>,
}

/// Where the data directory lies. Devices and their IDs change with a new disk, and mount points differ
/// between a host and a container. The path within the file system changes only with what is mounted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub data_dir: PathBuf,
    /// Its path from the root of its file system, without the leading slash.
    pub within: PathBuf,
}

/// What the data directory is on at present.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mount {
    pub volume: Volume,
    /// A mount point on the way to it that `/etc/fstab` lists, and on which nothing is mounted.
    pub pending: Option<PathBuf>,
}

impl Mount {
    /// Why an empty data directory may be only what lies below a mount point.
    fn absence(&self, recorded: Option<&Volume>) -> Option<String> {
        let Volume { data_dir, within } = &self.volume;
        let dir = data_dir.display();
        match recorded.filter(|recorded| recorded.data_dir == *data_dir) {
            // The same place, or a further disk that has been mounted on the way to it.
            Some(recorded) if recorded.within.ends_with(within) => None,
            Some(_) => Some(format!("the file system that held {dir} is not mounted")),
            None => self.pending.as_ref().map(|point| {
                format!("{dir} belongs on {}, which is in /etc/fstab and is not mounted", point.display())
            }),
        }
    }
}

impl NodeState {
    /// The name that this node had while it had its member, if it was not `name`.
    pub fn former_name(&self, name: &str) -> Option<&str> {
        let (own, known) = self.member.as_ref().zip(self.provenance.as_deref())?;
        (known.member == Some(own.id) && known.node != name).then_some(&*known.node)
    }

    /// Records `name`, the node name of the last run, as the member's node, if none is recorded yet.
    pub fn last_run_as(mut self, name: Option<String>) -> Self {
        let (member, known) = (self.member.as_ref().map(|own| own.id), self.provenance.as_deref());
        if let Some(node) = name.filter(|_| member.is_some() && known.is_none_or(|it| it.member != member)) {
            let volume = known.and_then(|known| known.volume.clone());
            self.provenance = Some(Arc::new(Provenance { member, node, volume }));
        }
        self
    }

    pub fn volume(&self) -> Option<&Volume> {
        self.provenance.as_ref()?.volume.as_ref()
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
        let member = self.cluster_view.any()?.member(self.member_on_disk()?)?;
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

    /// Records what was found in the data directory. An empty one counts as unreadable if a mount is missing.
    pub fn find_data(&mut self, data: Data, mount: Option<Arc<Mount>>) {
        let absence = mount
            .as_ref()
            .filter(|_| data == Data::Empty)
            .and_then(|it| it.absence(self.node_state.volume()));
        self.local.is_unmounted = absence.is_some();
        (self.local.data, self.local.mount) = (absence.map_or(data, Data::Unreadable), mount);
    }

    /// The provenance that ties `member` to this node and to its present disk.
    pub fn provenance_of(&self, member: MemberId) -> Provenance {
        let present = self.local.mount.as_ref().filter(|_| !matches!(self.local.data, Data::Unreadable(_)));
        let volume = present.map(|mount| &mount.volume).or(self.node_state.volume()).cloned();
        Provenance { member: Some(member), node: self.node.name.clone(), volume }
    }
}
