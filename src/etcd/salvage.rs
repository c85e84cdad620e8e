//! A copy of a stopped member's data that starts as a cluster of one, with all that its log holds.
//!
//! `--force-new-cluster` does less. It drops the entries that were not known to be committed, though etcd
//! does not sync that news and they may have been acknowledged. It leaves a learner a learner, and before
//! 3.4.14 it panics on a log that has ever added one. So the copy's log is written here: it belongs to a new
//! member, and ends in committed entries that add that member and remove every other.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use prost::Message;

use super::data_dir::entries;
use super::frame::{ENTRY, METADATA_RECORD, Metadata, Record, SNAPSHOT, STATE};
use super::wal::{Entry, LogWriter, State};
use super::{DataDir, LogReader};

const CONF_CHANGE: i32 = 1;
const ADD_NODE: i32 = 0;
const REMOVE_NODE: i32 = 1;

#[derive(Message)]
struct ConfChange {
    #[prost(uint64, required, tag = "1")]
    id: u64,
    #[prost(int32, required, tag = "2")]
    kind: i32,
    #[prost(uint64, required, tag = "3")]
    member: u64,
    #[prost(bytes, tag = "4")]
    context: Vec<u8>,
}

#[derive(Message)]
struct ConfState {
    #[prost(uint64, repeated, tag = "1")]
    voters: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    learners: Vec<u64>,
}

/// Any protobuf message, decoded only to reach the one that is nested in its second field.
#[derive(Message)]
struct Envelope {
    #[prost(bytes, tag = "2")]
    second: Vec<u8>,
}

#[derive(Message)]
struct SnapshotMetadata {
    #[prost(message, tag = "1")]
    members: Option<ConfState>,
}

/// The log's record of a snapshot. It names the members from 3.5 on.
#[derive(Message)]
struct SnapshotRecord {
    #[prost(message, tag = "3")]
    members: Option<ConfState>,
}

/// Writes the copy, for a new member with the ID `id`. The original is only read.
pub fn salvage(original: &DataDir, copy: &DataDir, id: u64) -> io::Result<()> {
    original.copy_snapshots_into(copy)?;
    let mut members = members_in_snapshots(original)?;
    let (mut reader, mut writer) = (LogReader::default(), None::<LogWriter>);
    for segment in original.segments()? {
        let crc = writer.take().map_or(Ok(0), LogWriter::finish)?;
        let writer = writer.insert(LogWriter::create(copy, segment.file_name().unwrap_or_default(), crc)?);
        reader.read(&segment, |mut record| {
            members.extend(members_in(&record).unwrap_or_default());
            if record.kind == METADATA_RECORD {
                record.data = Metadata { member: id, ..Metadata::decode(&*record.data)? }.encode_to_vec();
            }
            writer.append(record.kind, record.data)
        })?;
    }
    let mut writer = writer.ok_or_else(|| io::Error::other("there is no log"))?;

    // etcd passes over the removal of one that is no member any more.
    let member = serde_json::json!({ "id": id, "peerURLs": ["http://copy.invalid:2380"] });
    let add = ConfChange { id: 0, kind: ADD_NODE, member: id, context: member.to_string().into() };
    let remove = |member| ConfChange { id: 0, kind: REMOVE_NODE, member, context: vec![] };
    let (end, state) = (reader.position(), reader.state);
    let (term, mut index) = (state.term.max(end.term), end.index);
    for change in [add].into_iter().chain(members.into_iter().map(remove)) {
        index = index.saturating_add(1);
        let entry = Entry { kind: CONF_CHANGE, term, index, data: change.encode_to_vec() };
        writer.append(ENTRY, entry.encode_to_vec())?;
    }
    writer.append(STATE, State { term, commit: index, ..state }.encode_to_vec())?;
    writer.finish().map(drop)
}

/// Whether the data reaches as far as the entry that added the member. A joiner's may end anywhere before.
pub fn has_joined(data: &DataDir, id: u64) -> io::Result<bool> {
    let (mut members, mut reader) = (members_in_snapshots(data)?, LogReader::default());
    for segment in data.segments()? {
        if members.contains(&id) {
            break;
        }
        reader.read(&segment, |record| {
            members.extend(members_in(&record).unwrap_or_default());
            Ok(())
        })?;
    }
    Ok(members.contains(&id))
}

/// The members that a record names, if it is a change of membership or a snapshot.
fn members_in(record: &Record) -> Option<Vec<u64>> {
    match record.kind {
        ENTRY => {
            let entry = Entry::decode(&*record.data).ok().filter(|entry| entry.kind == CONF_CHANGE)?;
            Some(vec![ConfChange::decode(&*entry.data).ok()?.member])
        }
        SNAPSHOT => Some(SnapshotRecord::decode(&*record.data).ok()?.members?.all()),
        _ => None,
    }
}

/// The members that the snapshot files name. A file that cannot be read is skipped, as etcd skips it.
fn members_in_snapshots(data: &DataDir) -> io::Result<BTreeSet<u64>> {
    let members = |file: &Path| {
        let snapshot = Envelope::decode(&*fs::read(file).ok()?).ok()?.second;
        let metadata = Envelope::decode(&*snapshot).ok()?.second;
        SnapshotMetadata::decode(&*metadata).ok()?.members
    };
    let files = entries(&data.snap_dir())?;
    let snapshots = files.iter().filter(|file| file.extension().is_some_and(|it| it == "snap"));
    Ok(snapshots.filter_map(|file| members(file)).flat_map(ConfState::all).collect())
}

impl ConfState {
    fn all(self) -> Vec<u64> {
        [self.voters, self.learners].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Contents;
    use super::super::wal::example::{entry, metadata, state, write_log};
    use super::*;

    const ADD_LEARNER: i32 = 3;

    /// Members 1 and 2 are in its snapshot, and its log adds member 3.
    fn original(dir: &Path) -> DataDir {
        let data = DataDir(dir.join("original"));
        let change = ConfChange { id: 0, kind: ADD_LEARNER, member: 3, context: vec![] }.encode_to_vec();
        let add = (ENTRY, Entry { kind: CONF_CHANGE, term: 1, index: 2, data: change }.encode_to_vec());
        let first = [metadata(9, 3), entry(1, 1), add, state(1, 1)];
        write_log(&data, &[&first, &[metadata(9, 3), entry(2, 3)]]);
        let members = Some(ConfState { voters: vec![1], learners: vec![2] });
        let wrap = |second| Envelope { second }.encode_to_vec();
        fs::create_dir_all(data.0.join("member/snap")).unwrap();
        let snapshot = wrap(wrap(SnapshotMetadata { members }.encode_to_vec()));
        fs::write(data.0.join("member/snap/1.snap"), snapshot).unwrap();
        data
    }

    #[test]
    fn the_copy_is_a_new_members_whose_whole_log_is_committed_and_leaves_it_alone() {
        let dir = tempfile::tempdir().unwrap();
        let copy = DataDir(dir.path().join("copy"));
        salvage(&original(dir.path()), &copy, 77).unwrap();
        assert_eq!(copy.contents().unwrap(), Contents::Member { cluster: 9, member: 77 });

        let (mut reader, mut named) = (LogReader::default(), vec![]);
        for segment in copy.segments().unwrap() {
            let note = |record| {
                named.extend(members_in(&record).unwrap_or_default());
                Ok(())
            };
            reader.read(&segment, note).unwrap();
        }
        assert_eq!(named, [3, 77, 1, 2, 3]);
        assert_eq!((reader.position().index, reader.state.commit, reader.state.term), (7, 7, 2));
    }

    #[test]
    fn a_member_has_joined_if_a_snapshot_or_an_entry_names_it() {
        let dir = tempfile::tempdir().unwrap();
        let data = original(dir.path());
        assert_eq!([2, 3, 4].map(|id| has_joined(&data, id).unwrap()), [true, true, false]);
    }
}
