//! A member's write-ahead log, and where it ends. A member that starts without quorum tells nobody that.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prost::Message;

use super::DataDir;
use super::frame::{CHECKSUM, ENTRY, Record, SNAPSHOT, STATE, WORD, frame_lengths, framed};
use crate::fs::create_private_dir;
use crate::model::Replay;

const SECTOR: u64 = 512;
/// The longest frame that is read into memory, far above etcd's largest request. A longer one is damage.
const LONGEST_FRAME: u64 = 64 << 20;
/// How many bytes are written between syncs. Unwritten pages count against the memory of the warden's pod.
const SYNC_EVERY: usize = 2 << 20;

/// raft's `Entry`.
#[derive(Message)]
pub(super) struct Entry {
    #[prost(int32, required, tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub term: u64,
    #[prost(uint64, tag = "3")]
    pub index: u64,
    #[prost(bytes, tag = "4")]
    pub data: Vec<u8>,
}

/// raft's `ConfChange`, which is the data of an entry of the kind [`CONF_CHANGE`].
#[derive(Message)]
struct ConfChange {
    #[prost(int32, tag = "2")]
    kind: i32,
    #[prost(uint64, tag = "3")]
    member: u64,
}

/// What shows that the data of an entry sets the cluster's version.
#[derive(Message)]
struct Request {
    /// The key of a request of the v2 API, by which etcd sets it up to 3.5.
    #[prost(bytes, tag = "3")]
    path: Vec<u8>,
    #[prost(bytes, optional, tag = "1300")]
    cluster_version_set: Option<Vec<u8>>,
}

impl Request {
    fn sets_version(&self) -> bool {
        self.path == b"/0/version" || self.cluster_version_set.is_some()
    }
}

const CONF_CHANGE: i32 = 1;
const ADD_LEARNER: i32 = 3;

/// raft's `HardState`.
#[derive(Clone, Copy, Message)]
pub(super) struct State {
    #[prost(uint64, tag = "1")]
    pub term: u64,
    #[prost(uint64, tag = "2")]
    pub vote: u64,
    #[prost(uint64, tag = "3")]
    pub commit: u64,
}

/// A place in the log. etcd's `walpb.Snapshot` begins with one.
#[derive(Clone, Copy, Message, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    #[prost(uint64, tag = "1")]
    pub index: u64,
    #[prost(uint64, tag = "2")]
    pub term: u64,
}

/// A reader of the log, which continues from where it last stopped.
#[derive(Default)]
pub struct LogReader {
    /// The newest segment, and its inode.
    segment: Option<(PathBuf, u64)>,
    offset: u64,
    crc: u32,
    /// The last entry that was written, which replaces any of a higher index.
    entry: Position,
    snapshot: Position,
    pub(super) state: State,
    /// The index of the first entry that was read.
    first: Option<u64>,
    /// The learners that an entry adds and no later one promotes or removes, each with that entry's index.
    learners: BTreeMap<u64, u64>,
    /// The index of the last entry that changes the members.
    last_change: Option<u64>,
    last_version_set: Option<u64>,
}

impl LogReader {
    /// Whether the log has a raft snapshot, from which on it is read at the next start.
    pub fn has_snapshot(data: &DataDir) -> io::Result<bool> {
        let mut reader = Self::default();
        reader.end(data).map(|_| reader.snapshot.index > 0)
    }

    /// Whether it is certain that the next start replays no add of a learner that etcd refused.
    /// Nobody learns the ID in such an add, so no later entry names it.
    pub fn has_no_refused_learner(&mut self, data: &DataDir) -> io::Result<bool> {
        self.end(data)?;
        let replayed = self.snapshot.index + 1..;
        let has_read_all = self.first.is_none_or(|first| first <= replayed.start);
        Ok(has_read_all && !self.learners.values().any(|index| replayed.contains(index)))
    }

    /// What the next start replays, as far as the log has been read. Any earlier entry may be of either kind.
    pub fn replay(&self) -> Replay {
        let unread = self.first.unwrap_or_default().saturating_sub(1);
        Replay {
            snapshot: self.snapshot.index,
            last_change: self.last_change.unwrap_or(unread),
            last_version_set: self.last_version_set.unwrap_or(unread),
        }
    }

    /// The last position in the log, and the time of the last write.
    pub fn end(&mut self, data: &DataDir) -> io::Result<(Position, SystemTime)> {
        let segments = data.segments()?;
        let (newest, older) = segments.split_last().ok_or_else(|| io::Error::other("there is no log"))?;
        let file = newest.metadata()?;
        let segment = Some((newest.clone(), file.ino()));
        if self.segment != segment {
            *self = Self::default();
            // A segment that has just been begun holds no entry.
            if let Some(previous) = older.last() {
                self.read(previous, |_| Ok(()))?;
            }
            (self.segment, self.offset) = (segment, 0);
        }
        self.read_on(newest, |_| Ok(()))?;
        Ok((self.position(), file.modified()?))
    }

    pub(super) fn position(&self) -> Position {
        self.entry.max(self.snapshot)
    }

    /// Reads a whole segment, which must follow the last that was read.
    pub(super) fn read(
        &mut self,
        segment: &Path,
        each: impl FnMut(Record) -> io::Result<()>,
    ) -> io::Result<()> {
        self.offset = 0;
        self.read_on(segment, each)
    }

    fn read_on(&mut self, segment: &Path, mut each: impl FnMut(Record) -> io::Result<()>) -> io::Result<()> {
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
            if is_whole
                && let Some(Ok(record)) = frame.get(..length as usize).map(Record::decode)
                && self.take(&record).is_some()
            {
                self.offset += WORD + padded;
                each(record)?;
            } else if padded <= LONGEST_FRAME && (!is_whole || is_torn(self.offset + WORD, &frame)) {
                return Ok(());
            } else {
                let (segment, offset) = (segment.display(), self.offset);
                return Err(io::Error::other(format!("{segment} is damaged at byte {offset}")));
            }
        }
    }

    /// Checks a record's checksum, and notes what it holds. `None` if it is damaged.
    fn take(&mut self, Record { kind, crc, data }: &Record) -> Option<()> {
        // The first segment that is read goes on from one that is not.
        let is_first = *kind == CHECKSUM && self.crc == 0;
        if !is_first && crc32c::crc32c_append(self.crc, data) != *crc {
            return None;
        }
        match *kind {
            ENTRY => {
                let Entry { kind, term, index, data } = Entry::decode(&**data).ok()?;
                self.entry = Position { index, term };
                self.first.get_or_insert(index);
                self.last_change = self.last_change.max((kind == CONF_CHANGE).then_some(index));
                let sets_version = Request::decode(&*data).is_ok_and(|request| request.sets_version());
                self.last_version_set = self.last_version_set.max(sets_version.then_some(index));
                match (kind == CONF_CHANGE).then(|| ConfChange::decode(&*data).ok()).flatten() {
                    Some(ConfChange { kind: ADD_LEARNER, member }) => _ = self.learners.insert(member, index),
                    Some(ConfChange { member, .. }) => _ = self.learners.remove(&member),
                    None => {}
                }
            }
            SNAPSHOT => self.snapshot = self.snapshot.max(Position::decode(&**data).ok()?),
            STATE => self.state = State::decode(&**data).ok()?,
            _ => {}
        }
        self.crc = *crc;
        Some(())
    }
}

/// Whether the frame's write was cut short, which leaves a sector of zeros. It was never acknowledged.
fn is_torn(offset: u64, frame: &[u8]) -> bool {
    let (first, rest) = frame.split_at(frame.len().min((SECTOR - offset % SECTOR) as usize));
    rest.chunks(SECTOR as usize).chain([first]).any(|sector| sector.iter().all(|byte| *byte == 0))
}

/// Writes one segment.
pub(super) struct LogWriter {
    file: File,
    crc: u32,
    pending: Vec<u8>,
}

impl LogWriter {
    /// Creates the segment `name`. `crc` is the checksum that the segment before it ended with.
    pub fn create(data: &DataDir, name: &OsStr, crc: u32) -> io::Result<Self> {
        let dir = data.wal_dir()?;
        create_private_dir(&dir)?;
        Ok(Self { file: File::create(dir.join(name))?, crc, pending: vec![] })
    }

    pub fn append(&mut self, kind: i64, data: Vec<u8>) -> io::Result<()> {
        self.crc = crc32c::crc32c_append(self.crc, &data);
        self.pending.extend(framed(&Record { kind, crc: self.crc, data }));
        if self.pending.len() < SYNC_EVERY { Ok(()) } else { self.sync() }
    }

    /// Returns the checksum that the next segment goes on from.
    pub fn finish(mut self) -> io::Result<u32> {
        self.sync().map(|()| self.crc)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.write_all(&self.pending)?;
        self.pending.clear();
        self.file.sync_data()
    }
}

#[cfg(test)]
pub(super) mod example {
    use super::super::frame::{METADATA_RECORD, Metadata};
    use super::*;

    pub fn metadata(cluster: u64, member: u64) -> (i64, Vec<u8>) {
        (METADATA_RECORD, Metadata { member, cluster }.encode_to_vec())
    }

    /// An entry that is long enough to span sectors.
    pub fn entry(term: u64, index: u64) -> (i64, Vec<u8>) {
        (ENTRY, Entry { kind: 0, term, index, data: vec![7; 1024] }.encode_to_vec())
    }

    pub fn state(term: u64, commit: u64) -> (i64, Vec<u8>) {
        (STATE, State { term, vote: 1, commit }.encode_to_vec())
    }

    pub fn write_log(data: &DataDir, segments: &[&[(i64, Vec<u8>)]]) {
        let mut crc = 0;
        for (number, records) in segments.iter().enumerate() {
            let mut writer = LogWriter::create(data, format!("{number}-0.wal").as_ref(), crc).unwrap();
            writer.file.set_len(8192).unwrap();
            for (kind, data) in [(CHECKSUM, vec![])].iter().chain(*records).cloned() {
                writer.append(kind, data).unwrap();
            }
            crc = writer.finish().unwrap();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::example::{entry, state, write_log};
    use super::*;

    struct Log(tempfile::TempDir);

    impl Log {
        fn of(segments: &[&[(i64, Vec<u8>)]]) -> Self {
            let log = Self(tempfile::tempdir().unwrap());
            write_log(&log.data(), segments);
            log
        }

        fn data(&self) -> DataDir {
            DataDir(self.0.path().into())
        }

        fn overwrite(&self, offset: u64, bytes: &[u8]) {
            let file = File::options().write(true).open(self.0.path().join("member/wal/0-0.wal"));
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
        let snapshot = (SNAPSHOT, Position { index: 90, term: 4 }.encode_to_vec());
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
    fn a_segment_that_lacks_its_end_is_damage_if_another_follows() {
        let log = Log::of(&[&[entry(1, 1), entry(1, 2)], &[entry(1, 3)]]);
        log.overwrite(1536, &[0; 1024]);
        assert!(log.end().unwrap_err().to_string().contains("1-0.wal is damaged at byte 0"));
    }

    #[test]
    fn a_reader_reads_on_from_where_it_stopped() {
        let (log, mut reader) = (Log::of(&[&[entry(1, 1)]]), LogReader::default());
        reader.end(&log.data()).unwrap();
        write_log(&log.data(), &[&[entry(1, 1), entry(2, 2)]]);
        assert_eq!(reader.end(&log.data()).unwrap().0, Position { index: 2, term: 2 });
    }

    #[test]
    fn the_last_change_is_the_one_that_was_read_or_may_lie_just_before_what_was() {
        let replay = |records: &[(i64, Vec<u8>)]| {
            let (log, mut reader) = (Log::of(&[records]), LogReader::default());
            reader.end(&log.data()).map(|_| reader.replay()).unwrap()
        };
        let change = (ENTRY, Entry { kind: CONF_CHANGE, term: 1, index: 8, data: vec![] }.encode_to_vec());
        let snapshot = (SNAPSHOT, Position { index: 7, term: 1 }.encode_to_vec());
        let v2 = Request { path: b"/0/version".into(), cluster_version_set: None };
        for request in [v2, Request { path: vec![], cluster_version_set: Some(vec![]) }] {
            let set = Entry { kind: 0, term: 1, index: 9, data: request.encode_to_vec() }.encode_to_vec();
            assert_eq!(
                replay(&[entry(1, 7), snapshot.clone(), change.clone(), (ENTRY, set), entry(1, 10)]),
                Replay { snapshot: 7, last_change: 8, last_version_set: 9 }
            );
        }
        assert_eq!(
            replay(&[entry(1, 7), entry(1, 8)]),
            Replay { snapshot: 0, last_change: 6, last_version_set: 6 }
        );
    }

    proptest::proptest! {
        #[test]
        fn no_log_makes_the_reader_panic(offset in 0..2000_u64, bytes: Vec<u8>) {
            let log = Log::of(&[&[entry(1, 1), entry(1, 2)]]);
            log.overwrite(offset, &bytes);
            log.end().ok();
        }
    }

    #[test]
    fn an_added_learner_counts_as_refused_until_an_entry_names_it_or_a_snapshot_covers_it() {
        let change = |index, kind, member| {
            let data = ConfChange { kind, member }.encode_to_vec();
            (ENTRY, Entry { kind: CONF_CHANGE, term: 1, index, data }.encode_to_vec())
        };
        let snapshot = |index| (SNAPSHOT, Position { index, term: 1 }.encode_to_vec());
        let is_clean = |records: &[(i64, Vec<u8>)]| {
            let dir = tempfile::tempdir().unwrap();
            let data = DataDir(dir.path().into());
            example::write_log(&data, &[records]);
            LogReader::default().has_no_refused_learner(&data).unwrap()
        };
        let (first, second, promoted) =
            (change(1, ADD_LEARNER, 7), change(2, ADD_LEARNER, 8), change(3, 0, 7));
        assert!(is_clean(&[first.clone(), entry(1, 2), promoted.clone()]));
        assert!(!is_clean(&[first.clone(), second.clone(), promoted.clone(), snapshot(1)]));
        assert!(is_clean(&[first, second, promoted, snapshot(2)]));
        assert!(!is_clean(&[entry(1, 9)]), "the entries before it are in a segment that is not read");
    }
}
