//! The records of a write-ahead log, and their frames.
//!
//! A segment is a row of frames: a length, a record, and padding. Each record has the checksum of all the
//! data so far. Zeros follow the last.

use prost::Message;

pub(super) const METADATA_RECORD: i64 = 1;
pub(super) const ENTRY: i64 = 2;
pub(super) const STATE: i64 = 3;
pub(super) const CHECKSUM: i64 = 4;
pub(super) const SNAPSHOT: i64 = 5;
pub(super) const WORD: u64 = 8;

/// etcd's `walpb.Record`.
#[derive(Message)]
pub(super) struct Record {
    #[prost(int64, required, tag = "1")]
    pub kind: i64,
    #[prost(uint32, required, tag = "2")]
    pub crc: u32,
    #[prost(bytes, tag = "3")]
    pub data: Vec<u8>,
}

/// The log record that says which member and cluster the data belongs to.
#[derive(Message)]
pub(super) struct Metadata {
    #[prost(uint64, tag = "1")]
    pub member: u64,
    #[prost(uint64, tag = "2")]
    pub cluster: u64,
}

/// A record's length without and with its padding, which the top byte of the frame's head holds.
pub(super) fn frame_lengths(head: [u8; 8]) -> (u64, u64) {
    let length = u64::from_le_bytes(head) & (u64::MAX >> 8);
    (length, length + if head[7] & 0x80 == 0 { 0 } else { u64::from(head[7] & 0x07) })
}

pub(super) fn framed(record: &Record) -> Vec<u8> {
    let length = record.encoded_len() as u64;
    let padding = length.next_multiple_of(WORD) - length;
    let head = length | if padding == 0 { 0 } else { (0x80 | padding) << 56 };
    [head.to_le_bytes().to_vec(), record.encode_to_vec(), vec![0; padding as usize]].concat()
}
