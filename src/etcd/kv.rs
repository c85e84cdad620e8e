//! The part of etcd's key-value API that the records need, as a trait so that the simulation can stand in.

use std::ops::Range;

use super::error::Error;

/// Whether a read is linearizable or serializable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consistency {
    Quorum,
    /// Whatever this member has applied.
    Local,
}

#[derive(Clone, Debug)]
pub struct KeyValue {
    pub key: String,
    pub value: Vec<u8>,
    pub create_revision: i64,
    pub mod_revision: i64,
    /// How often the key has been put since it was created.
    pub version: i64,
    /// Zero for a key that has none.
    pub lease: i64,
}

/// The keys of a range, as one member returned them.
pub struct RangeResponse {
    pub cluster: u64,
    pub member: u64,
    pub pairs: Vec<KeyValue>,
}

pub enum Op {
    Put { key: String, value: Vec<u8>, lease: i64 },
    Delete(Range<String>),
}

impl Op {
    /// A put without a lease.
    pub fn put(key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self::Put { key: key.into(), value: value.into(), lease: 0 }
    }
}

/// A member that keys are read from and written through.
pub trait Kv {
    async fn range(&self, keys: Range<String>, consistency: Consistency) -> Result<RangeResponse, Error>;

    /// Applies `ops` if each key in `unchanged` has that modification revision. Returns whether it did.
    async fn write(&self, unchanged: &[(&str, i64)], ops: Vec<Op>) -> Result<bool, Error>;
}

/// The range that holds just `key`.
pub fn only(key: &str) -> Range<String> {
    key.into()..format!("{key}\0")
}

/// The range of the keys that begin with `folder`, which ends in a slash.
pub fn below(folder: &str) -> Range<String> {
    // `0` is the byte after `/`.
    folder.into()..format!("{}0", folder.trim_end_matches('/'))
}
