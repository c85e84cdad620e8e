//! The envelope around every stored record: a format version, and a checksum.
//! To seal a record is to put it in one, and to open it is to check and decode it.
//!
//! Without the checksum, one flipped bit in a field's name would read as "this node has no member".

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::unknown::keep_unknown;
use crate::model::Format;
use crate::plan::format;

/// Why a stored record cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it has format {0}, and this release reads formats up to {newest}; run the newer etcd-warden that wrote it",
        newest = Format::NEWEST
    )]
    Newer(Format),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: Format,
    crc32: u32,
    #[serde(borrow)]
    record: &'a RawValue,
    /// The signature of a registration. The spec and the cluster state have theirs in a record of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

/// The record's CRC-32, seeded with the format less one, so that no flipped bit can make it another format.
fn checksum(format: Format, record: &RawValue) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(format.0.wrapping_sub(1));
    hasher.update(record.get().as_bytes());
    hasher.finalize()
}

pub fn seal_as(format: Format, record: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let record = serde_json::value::to_raw_value(record)?;
    let crc32 = checksum(format, &record);
    serde_json::to_vec(&Envelope { format, crc32, record: &record, signature: None })
}

/// As [`seal`], with what `sign` makes of the record's bytes.
pub fn seal_signed(
    record: &impl Serialize,
    sign: impl FnOnce(&[u8]) -> Result<String, String>,
) -> Result<Vec<u8>, String> {
    let format = format::needed_by(record);
    let record = serde_json::value::to_raw_value(record).map_err(|error| error.to_string())?;
    let (crc32, signature) = (checksum(format, &record), Some(sign(record.get().as_bytes())?));
    serde_json::to_vec(&Envelope { format, crc32, record: &record, signature }).map_err(|e| e.to_string())
}

/// The record's bytes, and their signature.
pub fn signed_part(bytes: &[u8]) -> Option<(&[u8], String)> {
    let Envelope { record, signature, .. } = serde_json::from_slice(bytes).ok()?;
    Some((record.get().as_bytes(), signature?))
}

/// Seals `record` in the lowest format that holds it, so that an upgrade by itself never blocks a rollback.
pub fn seal(record: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    seal_as(format::needed_by(record), record)
}

/// Seals `record` to take the place of `stored`, keeping the stored fields that this release does not know.
pub fn reseal<T: Serialize + DeserializeOwned>(stored: &[u8], record: &T) -> anyhow::Result<Vec<u8>> {
    reseal_replacing(None, stored, record)
}

/// As [`reseal`], but nothing is kept of the top-level field that is `replaced`.
pub fn reseal_replacing<T: Serialize + DeserializeOwned>(
    replaced: Option<&str>,
    stored: &[u8],
    record: &T,
) -> anyhow::Result<Vec<u8>> {
    let kept = match open::<Value>(stored) {
        Ok(mut stored) => {
            if let Some((name, field)) = replaced.and_then(|name| Some((name, stored.get_mut(name)?))) {
                *field = serde_json::to_value(record)?[name].take();
            }
            keep_unknown(&stored, record)
        }
        Err(newer @ Unreadable::Newer(_)) => return Err(newer.into()),
        Err(Unreadable::Damaged(_)) => None,
    };
    Ok(match kept {
        Some(kept) => seal_as(format_of(stored)?.max(format::needed_by(record)), &kept)?,
        None => seal(record)?,
    })
}

/// The format of any JSON object that names one, whatever else its shape.
pub fn format_of(bytes: &[u8]) -> Result<Format, Unreadable> {
    #[derive(Deserialize)]
    struct Head {
        format: Format,
    }
    match serde_json::from_slice::<Head>(bytes)?.format {
        Format(0) => Err(Unreadable::Damaged("there is no format 0".into())),
        newer if newer > Format::NEWEST && has_known_checksum(bytes) => {
            Err(Unreadable::Damaged("its checksum is that of another format".into()))
        }
        format => Ok(format),
    }
}

fn has_known_checksum(bytes: &[u8]) -> bool {
    serde_json::from_slice(bytes).is_ok_and(|Envelope { crc32, record, .. }| {
        (1..=Format::NEWEST.0).any(|format| checksum(Format(format), record) == crc32)
    })
}

/// The record's format, if this release does not read it.
pub fn too_new(bytes: &[u8]) -> Option<Format> {
    format_of(bytes).ok().filter(|format| *format > Format::NEWEST)
}

pub fn open<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let format = format_of(bytes)?;
    if format > Format::NEWEST { Err(Unreadable::Newer(format)) } else { open_any_format(bytes) }
}

/// Opens a record of any format. One that is too new may read without an error, and mean more than was read.
pub fn open_any_format<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Unreadable> {
    let Envelope { format, crc32, record, .. } = serde_json::from_slice(bytes)?;
    if checksum(format, record) != crc32 {
        return Err(Unreadable::Damaged("its checksum does not match".into()));
    }
    Ok(serde_json::from_str(record.get())?)
}
