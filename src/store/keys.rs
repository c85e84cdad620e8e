//! The keys of the records in etcd.

/// The prefix that every pass reads, and every warden watches.
pub(super) const LIVE: &str = "/etcd-warden/live/";
pub(super) const DESIRED: &str = "/etcd-warden/live/spec";
pub(super) const CLUSTER_STATE: &str = "/etcd-warden/live/ledger";
pub(super) const SIGNATURE: &str = "/etcd-warden/live/signature";
pub(super) const COORDINATOR: &str = "/etcd-warden/live/coordinator";
pub(super) const NODES: &str = "/etcd-warden/live/nodes/";
pub(super) const SET_ASIDE: &str = "/etcd-warden/set-aside/";
