//! A delta's file: a line that names the format, and then a row of revisions in Protocol Buffers.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use hyper::body::Bytes;
use jiff::Timestamp;
use prost::Message;

use super::chain::{Entry, Kind};
use super::folder::Folder;
use super::identities::Identities;
use super::pack::Packing;
use super::unpack::{cannot_unpack, unpacked};
use crate::etcd::mvcc::Revision;
use crate::model::ClusterId;
use crate::problem::Problem;

const MAGIC: &[u8] = b"etcd-warden delta 1\n";
/// The most that a delta holds, packed or not. Only a single revision that deletes millions of keys comes near.
pub const LARGEST: usize = 256 << 20;

#[derive(Message)]
pub struct Delta {
    #[prost(fixed64, tag = "1")]
    pub cluster: u64,
    #[prost(message, repeated, tag = "2")]
    pub revisions: Vec<Revision>,
}

impl Delta {
    /// Its name and its bytes.
    pub fn pack(&self, packing: &Packing) -> Result<(Entry, Bytes)> {
        let (first, last) =
            self.revisions.first().zip(self.revisions.last()).context("the delta is empty")?;
        let mut plain = MAGIC.to_vec();
        self.encode(&mut plain)?;
        let (bytes, crc) = packing.packer()?.finish(plain.into())?;
        let (time, extensions) = (Timestamp::from_millisecond(last.seen_at)?, packing.extensions());
        Ok((
            Entry { first: first.number, last: last.number, time, crc, kind: Kind::Delta, extensions },
            bytes,
        ))
    }

    /// Fails unless it holds just what its name says, of that cluster.
    pub fn unpack(entry: &Entry, bytes: &[u8], cluster: ClusterId, identities: &Identities) -> Result<Self> {
        let mut plain = vec![];
        unpacked(bytes, identities)?
            .take(LARGEST as u64 + 1)
            .read_to_end(&mut plain)
            .map_err(cannot_unpack)?;
        ensure!(plain.len() <= LARGEST, flaw(entry, "it unpacks to more than 256 MiB"));
        let delta = plain.strip_prefix(MAGIC).and_then(|rest| Self::decode(rest).ok());
        let delta = delta.ok_or_else(|| flaw(entry, "it is no delta of this release"))?;
        let owner = ClusterId(delta.cluster);
        ensure!(owner == cluster, flaw(entry, format!("it is of cluster {owner}, and not of {cluster}")));
        let is_in_order = delta.revisions.iter().map(|it| it.number).eq(entry.first..=entry.last);
        ensure!(is_in_order, flaw(entry, "it holds other revisions than its name says"));
        Ok(delta)
    }
}

fn flaw(entry: &Entry, message: impl Into<String>) -> Problem {
    Problem::new(message, format!("pass --to-revision {} for the last state before it", entry.first - 1))
}

/// Reads a delta as it is stored, and checks it against its name.
pub async fn read(folder: &dyn Folder, entry: &Entry) -> Result<Vec<u8>> {
    let (mut source, mut bytes) = (folder.read(&entry.to_string()).await?, vec![]);
    ensure!(source.size <= LARGEST as u64, flaw(entry, "it is larger than 256 MiB"));
    while let Some(chunk) = source.chunks.try_next().await? {
        bytes.extend_from_slice(&chunk);
    }
    let message = "its checksum does not match: it is cut, damaged, or another file under this name";
    ensure!(crc32fast::hash(&bytes) == entry.crc, flaw(entry, message));
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(numbers: &[i64]) -> (Entry, Bytes) {
        let revisions = numbers.iter().map(|&number| Revision { number, ..Revision::default() }).collect();
        Delta { cluster: 0xa, revisions }.pack(&Packing::default()).unwrap()
    }

    #[test]
    fn a_delta_is_taken_only_for_what_its_name_says() {
        let unpack = |entry: &Entry, bytes: &[u8], cluster| {
            Delta::unpack(entry, bytes, ClusterId(cluster), &Identities::default())
                .map_err(|it| it.to_string())
        };
        let ((entry, good), (_, reordered)) = (packed(&[4, 5, 6, 7]), packed(&[4, 6, 5, 7]));
        assert_eq!(unpack(&entry, &good, 0xa).unwrap().revisions.len(), 4);
        let bomb = zstd::encode_all(std::io::repeat(0).take(1 << 20), 1).unwrap().repeat(257);
        for (bytes, cluster, cause) in [
            (&good[..], 0xb, "of cluster a, and not of b"),
            (&reordered, 0xa, "other revisions than its name says"),
            (&good[1..], 0xa, "no delta"),
            (&bomb, 0xa, "more than 256 MiB"),
        ] {
            let error = unpack(&entry, bytes, cluster).unwrap_err();
            assert!(error.contains(cause) && error.contains("--to-revision 3"), "{error}");
        }
    }
}
