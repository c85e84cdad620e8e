//! A member's data directory: whose it is, and moving its contents.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;

use super::frame::{METADATA_RECORD, Metadata, Record, frame_lengths};
use crate::fs::{create_private_dir, if_present, space_at, sync_folder};

/// How much of a log segment is read to find its metadata record, which follows one checksum record.
const SEGMENT_HEAD: u64 = 4096;
const COPY_CHUNK: usize = 2 << 20;

/// The path of etcd's `--data-dir`.
#[derive(Clone, Debug)]
pub struct DataDir(pub PathBuf);

#[derive(Debug, PartialEq)]
pub enum Contents {
    Nothing,
    DatabaseOnly,
    Member {
        cluster: u64,
        member: u64,
    },
    /// There is a log, and it does not begin as etcd's do.
    Garbled,
}

impl DataDir {
    pub fn create(&self) -> io::Result<()> {
        create_private_dir(&self.0)
    }

    /// The folder of the write-ahead log, which may be on another disk.
    pub fn wal_dir(&self) -> io::Result<PathBuf> {
        Ok(self.linked_wal()?.map_or_else(|| self.0.join("member/wal"), |wal| wal.log()))
    }

    pub(super) fn snap_dir(&self) -> PathBuf {
        self.0.join("member/snap")
    }

    pub(super) fn database(&self) -> PathBuf {
        self.0.join("member/snap/db")
    }

    /// What the directory holds. Only "no such file" counts as absence; any other failure is an error.
    pub fn contents(&self) -> io::Result<Contents> {
        self.contents_with_log(&self.wal_dir()?)
    }

    /// As [`Self::contents`], for an etcd that is told where its log is.
    pub fn contents_with_log(&self, log: &Path) -> io::Result<Contents> {
        let segments = segments_in(log)?;
        // Newest first, since a running etcd may purge the oldest at any moment.
        for segment in segments.iter().rev() {
            let mut head = Vec::new();
            File::open(segment)?.take(SEGMENT_HEAD).read_to_end(&mut head)?;
            if let Some(Metadata { cluster, member }) = metadata(&head) {
                return Ok(Contents::Member { cluster, member });
            }
        }
        Ok(match (segments.is_empty(), self.database().try_exists()?) {
            (false, _) => Contents::Garbled,
            (true, true) => Contents::DatabaseOnly,
            (true, false) => Contents::Nothing,
        })
    }

    /// The files of the write-ahead log, oldest first.
    pub(super) fn segments(&self) -> io::Result<Vec<PathBuf>> {
        segments_in(&self.wal_dir()?)
    }

    /// Copies the database and the snapshot files, but not the log. The member must be stopped.
    pub(super) fn copy_snapshots_into(&self, copy: &Self) -> io::Result<()> {
        create_private_dir(&copy.snap_dir())?;
        for file in entries(&self.snap_dir())?.iter().filter(|file| file.is_file()) {
            copy_in_chunks(file, &copy.snap_dir().join(file.file_name().unwrap_or_default()))?;
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        let dirs = self.wal_dir().into_iter().chain([self.snap_dir()]);
        let files = dirs.flat_map(|dir| entries(&dir).unwrap_or_default());
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
    }

    pub fn database_size(&self) -> u64 {
        self.database().metadata().map_or(0, |file| file.len())
    }

    pub fn nearest_existing(&self) -> &Path {
        self.0.ancestors().find(|dir| dir.exists()).unwrap_or(&self.0)
    }

    pub fn free_space(&self) -> io::Result<u64> {
        Ok(space_at(self.nearest_existing())?.free)
    }

    /// Moves the data of `source` here in one rename, so a crash leaves it whole in one place or the other.
    pub fn take_data_from(&self, source: &Self) -> io::Result<()> {
        self.drop_unused_wal_link()?;
        fs::rename(source.0.join("member"), self.0.join("member"))?;
        sync_folder(&self.0)?;
        sync_folder(&source.0)
    }
}

/// Copies a file and syncs each chunk, since unwritten pages count against the memory of the warden's pod.
/// Zeros stay a hole.
pub(super) fn copy_in_chunks(from: &Path, to: &Path) -> io::Result<()> {
    let (source, target) = (File::open(from)?, File::create(to)?);
    target.set_len(source.metadata()?.len())?;
    let (mut chunk, zeros) = (Vec::new(), vec![0; COPY_CHUNK]);
    let mut offset = 0;
    while (&source).take(COPY_CHUNK as u64).read_to_end(&mut chunk)? > 0 {
        if !zeros.starts_with(&chunk) {
            target.write_all_at(&chunk, offset)?;
            target.sync_data()?;
        }
        offset += chunk.len() as u64;
        chunk.clear();
    }
    Ok(())
}

pub(super) fn segments_in(log: &Path) -> io::Result<Vec<PathBuf>> {
    let mut segments = entries(log)?;
    segments.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    Ok(segments)
}

pub(super) fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let Some(entries) = if_present(fs::read_dir(dir))? else {
        // A link to a volume that is not mounted is not an empty directory.
        return match dir.ancestors().find(|path| path.is_symlink() && !path.exists()) {
            Some(link) => Err(io::Error::other(format!("{} is a link to nowhere", link.display()))),
            None => Ok(vec![]),
        };
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn metadata(mut head: &[u8]) -> Option<Metadata> {
    loop {
        let (first, rest) = head.split_first_chunk()?;
        let (length, padded) = frame_lengths(*first);
        let length = usize::try_from(length).ok().filter(|length| *length > 0)?;
        let record = Record::decode(rest.get(..length)?).ok()?;
        if record.kind == METADATA_RECORD {
            return Metadata::decode(record.data.as_slice()).ok();
        }
        head = rest.get(usize::try_from(padded).ok()?..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::write_private_files;

    #[test]
    fn only_a_missing_directory_is_empty() {
        let temp = tempfile::tempdir().unwrap();
        let dir = DataDir(temp.path().join("data"));
        assert_eq!(dir.contents().unwrap(), Contents::Nothing);
        write_private_files(&dir.snap_dir(), &[("db", "bolt")]).unwrap();
        assert_eq!(dir.contents().unwrap(), Contents::DatabaseOnly);
        let log = dir.wal_dir().unwrap();
        fs::write(&log, "a file where the directory belongs").unwrap();
        assert!(dir.contents().is_err());
        fs::remove_file(&log).unwrap();
        write_private_files(&log, &[("0-0.wal", [0xff; 100])]).unwrap();
        assert_eq!(dir.contents().unwrap(), Contents::Garbled);
    }

    #[test]
    fn a_link_to_nowhere_is_not_empty() {
        let temp = tempfile::tempdir().unwrap();
        let dir = DataDir(temp.path().join("data"));
        std::os::unix::fs::symlink("unmounted/etcd", &dir.0).unwrap();
        assert!(dir.contents().unwrap_err().to_string().contains("link to nowhere"));
    }

    proptest::proptest! {
        #[test]
        fn no_log_makes_the_reader_panic(head: Vec<u8>) {
            metadata(&head);
        }
    }
}
