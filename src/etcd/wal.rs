//! Where a member's write-ahead log ends. A member that starts without quorum tells nobody that.
//!
//! A segment is a row of frames: a length, a record, and padding. Each record has the checksum of all the
//! data so far. Zeros follow the last.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;

use super::DataDir;

const ENTRY: i64 = 2;
const STATE: i64 = 3;
const CHECKSUM: i64 = 4;
const SNAPSHOT: i64 = 5;
const SECTOR: u64 = 512;
const WORD: u64 = 8;
/// Far above etcd's largest request. A longer frame is damage, and is not read into memory.
const LONGEST_FRAME: u64 = 64 << 20;

#[derive(Message)]
pub(super) struct Record {
    #[prost(int64, tag = "1")]
    pub kind: i64,
    #[prost(uint32, tag = "2")]
    crc: u32,
    #[prost(bytes, tag = "3")]
    pub data: Vec<u8>,
}

#[derive(Message)]
struct Entry {
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
}

#[derive(Clone, Copy, Message)]
struct State {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    vote: u64,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

#[derive(Message)]
struct Snapshot {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub index: u64,
    pub term: u64,
}

/// Reads on from where it last stopped.
#[derive(Default)]
pub struct LogReader {
    /// The newest segment, and its inode.
    segment: Option<(PathBuf, u64)>,
    offset: u64,
    crc: u32,
    /// The last that was written, which replaces any of a higher index.
    entry: Position,
    snapshot: Position,
    state: State,
}

impl LogReader {
    /// With the time of the last write.
    pub fn end(&mut self, data: &DataDir) -> io::Result<(Position, SystemTime)> {
        let segments = data.segments()?;
        let (newest, older) = segments.split_last().ok_or_else(|| io::Error::other("there is no log"))?;
        let file = newest.metadata()?;
        let segment = Some((newest.clone(), file.ino()));
        if self.segment != segment {
            *self = Self::default();
            // A segment that has just been begun holds no entry.
            if let Some(previous) = older.last() {
                self.read_on(previous)?;
            }
            (self.segment, self.offset) = (segment, 0);
        }
        self.read_on(newest)?;
        Ok((self.entry.max(self.snapshot), file.modified()?))
    }

    fn read_on(&mut self, segment: &Path) -> io::Result<()> {
        let mut reader = BufReader::new(File::open(segment)?);
        reader.seek(SeekFrom::Start(self.offset))?;
        let mut frame = Vec::new();
        loop {
            frame.clear();
            reader.by_ref().take(WORD).read_to_end(&mut frame)?;
            let Some(&head) = frame.first_chunk().filter(|head| **head != [0; 8]) else { return Ok(()) };
            let (length, padded) = frame_lengths(head);
            frame.clear();
            reader.by_ref().take(padded.min(LONGEST_FRAME)).read_to_end(&mut frame)?;
            let is_whole = frame.len() as u64 == padded;
            let record = frame.get(..length as usize).and_then(|bytes| Record::decode(bytes).ok());
            if is_whole && record.is_some_and(|record| self.take(&record).is_some()) {
                self.offset += WORD + padded;
            } else if padded <= LONGEST_FRAME && (!is_whole || is_torn(self.offset + WORD, &frame)) {
                return Ok(());
            } else {
                let (segment, offset) = (segment.display(), self.offset);
                return Err(io::Error::other(format!("{segment} is damaged at byte {offset}")));
            }
        }
    }

    fn take(&mut self, Record { kind, crc, data }: &Record) -> Option<()> {
        if *kind != CHECKSUM && crc32c::crc32c_append(self.crc, data) != *crc {
            return None;
        }
        match *kind {
            ENTRY => {
                let Entry { term, index } = Entry::decode(&**data).ok()?;
                self.entry = Position { index, term };
            }
            SNAPSHOT => {
                let Snapshot { term, index } = Snapshot::decode(&**data).ok()?;
                self.snapshot = self.snapshot.max(Position { index, term });
            }
            STATE => self.state = State::decode(&**data).ok()?,
            _ => {}
        }
        self.crc = *crc;
        Some(())
    }
}

/// Of the record, without and with its padding, which the top byte of the frame's head holds.
pub(super) fn frame_lengths(head: [u8; 8]) -> (u64, u64) {
    let length = u64::from_le_bytes(head) & (u64::MAX >> 8);
    (length, length + if head[7] & 0x80 == 0 { 0 } else { u64::from(head[7] & 0x07) })
}

/// A write that was cut short leaves a sector as it was. It was never acknowledged.
fn is_torn(offset: u64, frame: &[u8]) -> bool {
    let (first, rest) = frame.split_at(frame.len().min((SECTOR - offset % SECTOR) as usize));
    rest.chunks(SECTOR as usize).chain([first]).any(|sector| sector.iter().all(|byte| *byte == 0))
}

/// Marks the whole log as committed, as raft would on electing this member. It is for a copy of the data.
///
/// etcd syncs entries, but not the news that they are committed. `--force-new-cluster` alone would
/// therefore drop the last acknowledged writes of a member that was killed.
pub fn commit_whole_log(copy: &DataDir) -> io::Result<()> {
    let mut reader = LogReader::default();
    reader.end(copy)?;
    let LogReader { segment: Some((path, _)), offset, crc, entry, state, .. } = reader else { return Ok(()) };
    if state.commit >= entry.index {
        return Ok(());
    }
    let data = State { term: state.term.max(entry.term), commit: entry.index, ..state }.encode_to_vec();
    let file = File::options().write(true).open(path)?;
    let size = file.metadata()?.len();
    file.set_len(offset)?;
    file.set_len(size)?;
    file.write_all_at(
        &framed(&Record { kind: STATE, crc: crc32c::crc32c_append(crc, &data), data }),
        offset,
    )?;
    file.sync_all()
}

fn framed(record: &Record) -> Vec<u8> {
    let length = record.encoded_len() as u64;
    let padding = length.next_multiple_of(WORD) - length;
    let head = length | if padding == 0 { 0 } else { (0x80 | padding) << 56 };
    [head.to_le_bytes().to_vec(), record.encode_to_vec(), vec![0; padding as usize]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Log {
        dir: tempfile::TempDir,
        crc: u32,
    }

    fn entry(term: u64, index: u64) -> (i64, Vec<u8>) {
        // Field 4, the payload, makes it span sectors.
        (ENTRY, [Entry { term, index }.encode_to_vec(), vec![0x22, 0x80, 0x08], vec![7; 1024]].concat())
    }

    fn state(term: u64, commit: u64) -> (i64, Vec<u8>) {
        (STATE, State { term, vote: 1, commit }.encode_to_vec())
    }

    impl Log {
        fn of(segments: &[&[(i64, Vec<u8>)]]) -> Self {
            let mut log = Self { dir: tempfile::tempdir().unwrap(), crc: 0 };
            std::fs::create_dir_all(log.dir.path().join("member/wal")).unwrap();
            for (number, records) in segments.iter().enumerate() {
                let mut bytes = framed(&Record { kind: CHECKSUM, crc: log.crc, data: vec![] });
                for (kind, data) in records.iter().cloned() {
                    log.crc = crc32c::crc32c_append(log.crc, &data);
                    bytes.extend(framed(&Record { kind, crc: log.crc, data }));
                }
                bytes.resize(8192, 0);
                std::fs::write(log.dir.path().join(format!("member/wal/{number}-0.wal")), bytes).unwrap();
            }
            log
        }

        fn data(&self) -> DataDir {
            DataDir(self.dir.path().into())
        }

        fn overwrite(&self, offset: u64, bytes: &[u8]) {
            let file = File::options().write(true).open(self.dir.path().join("member/wal/0-0.wal"));
            file.unwrap().write_all_at(bytes, offset).unwrap();
        }

        fn end(&self) -> io::Result<(u64, u64)> {
            LogReader::default().end(&self.data()).map(|(end, _)| (end.term, end.index))
        }
    }

    #[test]
    fn the_end_is_the_last_entry_written_or_a_later_snapshot() {
        assert_eq!(Log::of(&[&[entry(1, 1), entry(1, 2), entry(1, 3), entry(2, 2)]]).end().unwrap(), (2, 2));
        assert_eq!(Log::of(&[&[entry(1, 1), entry(1, 2)], &[state(3, 2)]]).end().unwrap(), (1, 2));
        let snapshot = (SNAPSHOT, Snapshot { index: 90, term: 4 }.encode_to_vec());
        assert_eq!(Log::of(&[&[entry(1, 1), snapshot]]).end().unwrap(), (4, 90));
    }

    #[test]
    fn a_torn_write_ends_the_log_and_other_damage_is_an_error() {
        let log = Log::of(&[&[entry(1, 1), entry(1, 2)]]);
        log.overwrite(1536, &[0; 1024]);
        assert_eq!(log.end().unwrap(), (1, 1));
        log.overwrite(600, &[0x55; 4]);
        assert!(log.end().unwrap_err().to_string().contains("is damaged at byte 16"));
    }

    #[test]
    fn a_whole_log_is_committed_over_a_torn_write_and_a_reader_reads_on() {
        let log = Log::of(&[&[entry(1, 1), state(1, 1), entry(2, 2), entry(2, 3)]]);
        log.overwrite(2560, &[0; 1024]);
        let mut reader = LogReader::default();
        reader.end(&log.data()).unwrap();
        commit_whole_log(&log.data()).unwrap();
        assert_eq!(reader.end(&log.data()).unwrap().0, Position { index: 2, term: 2 });
        assert_eq!((reader.state.term, reader.state.vote, reader.state.commit), (2, 1, 2));
    }

    proptest::proptest! {
        #[test]
        fn no_log_makes_the_reader_panic(offset in 0..2000_u64, bytes: Vec<u8>) {
            let log = Log::of(&[&[entry(1, 1), entry(1, 2)]]);
            log.overwrite(offset, &bytes);
            log.end().ok();
        }
    }
}
