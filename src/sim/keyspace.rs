//! etcd's keys, which the real store reads and writes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::etcd::Error;
use crate::etcd::kv::{Consistency, KeyValue, Kv, Op, RangeResponse};
use crate::model::{ClusterId, RunId};
use crate::store::keys::LIVE;

/// The live records of one cluster, as bytes. No decision depends on the history, so it is not kept.
#[derive(Clone, Debug, Default)]
pub struct Keyspace {
    cluster: ClusterId,
    /// A put on a lease does not raise it, and has the lease for its revision. Otherwise each order of the
    /// same registrations would be another state to the exhaustive search.
    pub revision: i64,
    pairs: BTreeMap<String, Arc<KeyValue>>,
}

/// The lease of one run of a warden.
pub fn lease_of(run: RunId) -> i64 {
    run.0 as i64
}

impl Keyspace {
    pub fn new(cluster: ClusterId, revision: i64) -> Self {
        Self { cluster, revision, pairs: BTreeMap::new() }
    }

    pub fn revoke(&mut self, lease: i64) {
        self.pairs.retain(|_, pair| pair.lease != lease);
    }

    /// Applies the writes of one transaction.
    pub fn apply(&mut self, ops: impl IntoIterator<Item = Op>) {
        let next = self.revision + 1;
        for op in ops {
            match op {
                Op::Put { key, .. } if !key.starts_with(LIVE) => {}
                Op::Put { key, value, lease } => {
                    let mod_revision = if lease == 0 { next } else { lease };
                    let old = self.pairs.get(&key).map(|old| (old.create_revision, old.version + 1));
                    let (create_revision, version) = old.unwrap_or((mod_revision, 1));
                    let pair = KeyValue { key, value, create_revision, mod_revision, version, lease };
                    self.pairs.insert(pair.key.clone(), pair.into());
                    if lease == 0 {
                        self.revision = next;
                    }
                }
                Op::Delete(keys) => {
                    self.pairs.retain(|key, _| !keys.contains(key));
                    self.revision = next;
                }
            }
        }
    }
}

impl Kv for RefCell<Keyspace> {
    async fn range(&self, keys: Range<String>, _: Consistency) -> Result<RangeResponse, Error> {
        let keyspace = self.borrow();
        let pairs = keyspace.pairs.range(keys).map(|(_, pair)| KeyValue::clone(pair)).collect();
        Ok(RangeResponse { cluster: keyspace.cluster.0, member: 0, pairs })
    }

    async fn write(&self, unchanged: &[(&str, i64)], ops: Vec<Op>) -> Result<bool, Error> {
        let mut keyspace = self.borrow_mut();
        let revision_of = |key| keyspace.pairs.get(key).map_or(0, |pair| pair.mod_revision);
        let holds = unchanged.iter().all(|&(key, seen)| revision_of(key) == seen);
        if holds {
            keyspace.apply(ops);
        }
        Ok(holds)
    }
}
