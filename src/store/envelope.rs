//! The frame around every stored record: a format version, and a checksum.
//!
//! Without the checksum, one flipped bit in a field's name would read as "this node has no member".

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// Raised only for a change that the release before would misread. Added fields are skipped.
const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it has format {0}, and this release reads format {FORMAT}; run the newer etcd-warden that wrote it"
    )]
    Newer(u32),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    crc32: u32,
    #[serde(borrow)]
    record: &'a RawValue,
}

pub fn seal(record: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let record = serde_json::value::to_raw_value(record)?;
    serde_json::to_vec(&Envelope {
        format: FORMAT,
        crc32: crc32fast::hash(record.get().as_bytes()),
        record: &record,
    })
}

pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let damaged = |error: serde_json::Error| Unreadable::Damaged(error.to_string());
    match serde_json::from_slice::<Head>(bytes).map_err(damaged)?.format {
        FORMAT => {}
        0 => return Err(Unreadable::Damaged("there is no format 0".into())),
        newer => return Err(Unreadable::Newer(newer)),
    }
    let envelope: Envelope = serde_json::from_slice(bytes).map_err(damaged)?;
    if crc32fast::hash(envelope.record.get().as_bytes()) != envelope.crc32 {
        return Err(Unreadable::Damaged("its checksum does not match".into()));
    }
    serde_json::from_str(envelope.record.get()).map_err(damaged)
}
