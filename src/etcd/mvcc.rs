//! The keys, revisions and leases in a snapshot's database, read and extended with no etcd running.
//!
//! etcd keeps each version of each key under its revision. So later revisions are replayed by appending
//! them, and every key comes back with the very revisions, version and lease that it had.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

pub use etcd_client::proto::{PbEvent as Event, PbKeyValue as Pair};
use prost::Message;

use super::bolt::{Bucket, Builder, Reader};

const KEYS: &[u8] = b"key";
const LEASES: &[u8] = b"lease";
const META: &[u8] = b"meta";
const COMPACTIONS: [&[u8]; 2] = [b"scheduledCompactRev", b"finishedCompactRev"];
/// The size of a revision as a key. A deletion's has one byte more.
const REVISION_KEY: usize = 17;

/// What one transaction changed. Deltas store it, so its tags never change.
#[derive(Clone, PartialEq, Message)]
pub struct Revision {
    #[prost(int64, tag = "1")]
    pub number: i64,
    /// When a warden saw it, in milliseconds since 1970. etcd itself keeps no times.
    #[prost(int64, tag = "2")]
    pub seen_at: i64,
    #[prost(message, repeated, tag = "3")]
    pub events: Vec<Event>,
    /// The leases of the keys that it puts.
    #[prost(message, repeated, tag = "4")]
    pub leases: Vec<Lease>,
}

/// etcd's `leasepb.Lease`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(int64, tag = "2")]
    pub ttl: i64,
}

pub struct Backend {
    reader: Reader,
    buckets: BTreeMap<Vec<u8>, Bucket>,
}

fn number_in(key: &[u8]) -> i64 {
    key.first_chunk().map_or(0, |number| i64::from_be_bytes(*number))
}

impl Backend {
    pub fn open(snapshot: &Path) -> io::Result<Self> {
        let reader = Reader::new(File::open(snapshot)?)?;
        Ok(Self { buckets: reader.buckets()?.into_iter().collect(), reader })
    }

    fn each(&self, bucket: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.buckets.get(bucket).map_or(Ok(()), |bucket| self.reader.each(bucket, &mut visit))
    }

    /// The revision that etcd would start at. A compaction may have taken the last deletions away.
    pub fn revision(&self) -> io::Result<i64> {
        let last = self.buckets.get(KEYS).map(|keys| self.reader.last_key(keys)).transpose()?.flatten();
        let mut revision = last.map_or(1, |key| number_in(&key));
        self.each(META, |key, value| {
            if COMPACTIONS.contains(&key) {
                revision = revision.max(number_in(value));
            }
            Ok(())
        })?;
        Ok(revision)
    }

    /// The keys that exist and are `wanted`, in order.
    pub fn pairs(&self, wanted: impl Fn(&[u8]) -> bool) -> io::Result<Vec<Pair>> {
        let mut pairs = BTreeMap::new();
        self.each(KEYS, |revision, value| {
            let pair = Pair::decode(value)?;
            if revision.len() > REVISION_KEY {
                pairs.remove(&pair.key);
            } else if wanted(&pair.key) {
                pairs.insert(pair.key.clone(), pair);
            }
            Ok(())
        })?;
        Ok(pairs.into_values().collect())
    }

    /// The time to live that each lease was granted, by its ID.
    pub fn leases(&self) -> io::Result<BTreeMap<i64, i64>> {
        let mut leases = BTreeMap::new();
        self.each(LEASES, |id, lease| {
            leases.insert(number_in(id), Lease::decode(lease)?.ttl);
            Ok(())
        })?;
        Ok(leases)
    }

    /// Writes a database with `later` revisions added. Returns the bytes that are to overwrite its beginning.
    /// A lease that they revoked stays, without its keys, until it expires.
    pub fn extended(
        &self,
        later: impl IntoIterator<Item = Revision>,
        out: impl Write,
    ) -> io::Result<Vec<u8>> {
        let (mut builder, mut later, mut leases) = (Builder::new(out)?, later.into_iter(), self.leases()?);
        for name in self.buckets.keys() {
            if name == LEASES {
                // The keys come before the leases, which are ordered by their bytes.
                let ordered: BTreeMap<_, _> =
                    leases.iter().map(|(&id, &ttl)| (id.to_be_bytes(), Lease { id, ttl })).collect();
                ordered.iter().try_for_each(|(id, lease)| builder.put(id, &lease.encode_to_vec()))?;
            } else {
                self.each(name, |key, value| builder.put(key, value))?;
            }
            if name == KEYS {
                for revision in &mut later {
                    leases.extend(revision.leases.iter().map(|lease| (lease.id, lease.ttl)));
                    revision.entries().try_for_each(|(key, value)| builder.put(&key, &value))?;
                }
            }
            builder.end_bucket(name)?;
        }
        builder.finish()
    }
}

impl Revision {
    /// Its entries in the bucket of keys.
    fn entries(self) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> {
        (0_i64..).zip(self.events).map(move |(place, Event { r#type, kv, .. })| {
            let mut key = [&self.number.to_be_bytes()[..], b"_", &place.to_be_bytes()].concat();
            let mut pair = kv.unwrap_or_default();
            if r#type == etcd_client::EventType::Delete as i32 {
                key.push(b't');
                pair = Pair { key: pair.key, ..Pair::default() };
            }
            (key, pair.encode_to_vec())
        })
    }
}
