//! The keys of the records in etcd, and their values before they are decoded.

use etcd_client::KeyValue;

use crate::model::{ClusterId, Revisions};

/// The prefix that every pass reads, and every warden watches.
pub(super) const LIVE: &str = "/etcd-warden/live/";
pub(super) const DESIRED: &str = "/etcd-warden/live/spec";
pub(super) const CLUSTER_STATE: &str = "/etcd-warden/live/ledger";
pub(super) const SIGNATURE: &str = "/etcd-warden/live/signature";
pub(super) const COORDINATOR: &str = "/etcd-warden/live/coordinator";
pub(super) const NODES: &str = "/etcd-warden/live/nodes/";
pub(super) const HISTORY: &str = "/etcd-warden/history";
pub(super) const SET_ASIDE: &str = "/etcd-warden/set-aside/";

/// Some of the keys, as a cluster has them stored.
pub(super) struct Stored {
    pub cluster: ClusterId,
    pub pairs: Vec<KeyValue>,
}

impl Stored {
    pub fn pair(&self, key: &str) -> Option<&KeyValue> {
        self.pairs.iter().find(|pair| pair.key() == key.as_bytes())
    }

    /// The value of `key`. Empty if there is no such key.
    pub fn value(&self, key: &str) -> &[u8] {
        self.pair(key).map_or(&[], KeyValue::value)
    }

    /// The revision is 0 for a key that is absent, or was not read.
    pub fn revisions(&self) -> Revisions {
        let of = |key| self.pair(key).map_or(0, KeyValue::mod_revision);
        Revisions { desired: of(DESIRED), state: of(CLUSTER_STATE), coordinator: of(COORDINATOR) }
    }
}
