//! The keys of the records in etcd, and their values before they are decoded.

use crate::etcd::kv::KeyValue;
use crate::model::{ClusterId, Revisions};

pub const ALL: &str = "/etcd-warden/";
/// The prefix that every pass reads, and every warden watches.
pub const LIVE: &str = "/etcd-warden/live/";
pub const DESIRED: &str = "/etcd-warden/live/spec";
pub const CLUSTER_STATE: &str = "/etcd-warden/live/ledger";
pub const SIGNATURE: &str = "/etcd-warden/live/signature";
pub const COORDINATOR: &str = "/etcd-warden/live/coordinator";
pub const NODES: &str = "/etcd-warden/live/nodes/";
pub const HISTORY: &str = "/etcd-warden/history";
pub const SET_ASIDE: &str = "/etcd-warden/set-aside/";

/// Some of the keys, as a cluster has them stored.
pub(super) struct Stored {
    pub cluster: ClusterId,
    pub pairs: Vec<KeyValue>,
}

impl Stored {
    pub fn pair(&self, key: &str) -> Option<&KeyValue> {
        self.pairs.iter().find(|pair| pair.key == key)
    }

    /// The value of `key`. Empty if there is no such key.
    pub fn value(&self, key: &str) -> &[u8] {
        self.pair(key).map_or(&[], |pair| &pair.value)
    }

    /// The revision is 0 for a key that is absent, or was not read.
    pub fn revisions(&self) -> Revisions {
        let of = |key| self.pair(key).map_or(0, |pair| pair.mod_revision);
        Revisions { desired: of(DESIRED), state: of(CLUSTER_STATE), coordinator: of(COORDINATOR) }
    }
}
