//! bolt's file format, and editing a stopped member's database where etcd's own tool is missing or cannot.
//!
//! Each edit is of a number with a fixed size, and bolt keeps no checksum of its data pages, so it is
//! overwritten where it stands.

mod read;
mod write;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub(super) use self::read::{Bucket, Reader};
pub(super) use self::write::Builder;
use super::DataDir;
use crate::fs::create_private_dir;

/// The offsets of a meta page's fields. A database begins with two such pages.
const MAGIC: u64 = 16;
const PAGE_SIZE: u64 = 24;
const ROOT: u64 = 32;
const TRANSACTION: u64 = 64;
/// The size of a page's header, of each element after it, and of a bucket's header.
const HEADER: u64 = 16;
const BRANCH: u16 = 1;
const LEAF: u16 = 2;
const BOLT: u64 = 0xED0C_DAED;
/// The size of the SHA-256 that ends a snapshot.
const HASH: u64 = 32;
/// The most levels that are searched in a tree of a dozen keys. A deeper one is damage.
const DEEPEST: usize = 8;
const LONGEST_KEY: u64 = 32 << 10;

struct Database {
    file: File,
    page_size: u64,
}

/// Makes the database start at `revision`, and all before that count as compacted.
/// etcd starts at the revision of its last compaction if that is above every key's, so there must have been one.
pub fn raise_revision(data: &DataDir, revision: i64) -> io::Result<()> {
    let database = Database::open(data)?;
    let meta = database.bucket("meta")?;
    for key in ["scheduledCompactRev", "finishedCompactRev"] {
        database.file.write_all_at(&revision.to_be_bytes(), database.require(meta, key)?)?;
    }
    database.file.sync_all()
}

/// Moves a snapshot into `data`, as the database of a cluster that etcd has yet to found.
/// The new log begins at index 1, so the database must forget how much of the old one it has applied.
pub fn plant_snapshot(snapshot: &Path, has_hash: bool, data: &DataDir) -> io::Result<()> {
    create_private_dir(&data.snap_dir())?;
    fs::rename(snapshot, data.database())?;
    let database = Database::open(data)?;
    if has_hash {
        database.file.set_len(database.file.metadata()?.len().saturating_sub(HASH))?;
    }
    let meta = database.bucket("meta")?;
    for key in ["consistent_index", "term"] {
        database.find(meta, key)?.map_or(Ok(()), |value| database.file.write_all_at(&[0; 8], value))?;
    }
    database.empty(database.bucket("members")?)?;
    database.file.sync_all()
}

impl Database {
    fn open(data: &DataDir) -> io::Result<Self> {
        Self::of(File::options().read(true).write(true).open(data.database())?)
    }

    fn of(file: File) -> io::Result<Self> {
        let database = Self { file, page_size: 0 };
        if database.u32_at(MAGIC)? != BOLT {
            return Err(io::Error::other("it is not a database of etcd"));
        }
        Ok(Self { page_size: database.u32_at(PAGE_SIZE)?, ..database })
    }

    /// Where the header of the bucket of buckets is, as of the newest transaction.
    fn root(&self) -> io::Result<u64> {
        let is_second_newer = self.u64_at(self.page_size + TRANSACTION)? > self.u64_at(TRANSACTION)?;
        Ok(if is_second_newer { self.page_size + ROOT } else { ROOT })
    }

    /// Where the header of that bucket is.
    fn bucket(&self, name: &str) -> io::Result<u64> {
        self.require(self.root()?, name)
    }

    fn root_page(&self, bucket: u64) -> io::Result<u64> {
        match self.u64_at(bucket)? {
            // A small bucket has its one page inline.
            0 => Ok(bucket + HEADER),
            root => self.page(root),
        }
    }

    /// Makes the bucket's root a leaf with no elements.
    fn empty(&self, bucket: u64) -> io::Result<()> {
        self.file.write_all_at(&[LEAF.to_ne_bytes(), [0; 2]].concat(), self.root_page(bucket)? + 8)
    }

    fn require(&self, bucket: u64, key: &str) -> io::Result<u64> {
        self.find(bucket, key)?.ok_or_else(|| io::Error::other(format!("the database has no {key}")))
    }

    /// Where the value of `key` is, in the bucket whose header is at `bucket`.
    fn find(&self, bucket: u64, key: &str) -> io::Result<Option<u64>> {
        let mut page = self.root_page(bucket)?;
        for _ in 0..DEEPEST {
            let is_branch = u16::from_ne_bytes(self.bytes_at(page + 8)?) == BRANCH;
            let count = u16::from_ne_bytes(self.bytes_at(page + 10)?);
            let mut child = None;
            for element in (1..=u64::from(count)).map(|number| page + number * HEADER) {
                // A leaf's element begins with its flags.
                let fields = if is_branch { element } else { element + 4 };
                let (start, length) = (element + self.u32_at(fields)?, self.u32_at(fields + 4)?);
                let mut found = vec![0; length.min(LONGEST_KEY) as usize];
                self.file.read_exact_at(&mut found, start)?;
                if is_branch && found.as_slice() <= key.as_bytes() {
                    child = Some(self.u64_at(element + 8)?);
                } else if !is_branch && found == key.as_bytes() {
                    return Ok(Some(start + length));
                }
            }
            let Some(child) = child else { break };
            page = self.page(child)?;
        }
        Ok(None)
    }

    fn page(&self, id: u64) -> io::Result<u64> {
        let size = self.file.metadata()?.len();
        let offset = id.checked_mul(self.page_size).filter(|offset| *offset < size);
        offset.ok_or_else(|| io::Error::other(format!("the database has no page {id}")))
    }

    fn u32_at(&self, offset: u64) -> io::Result<u64> {
        Ok(u32::from_ne_bytes(self.bytes_at(offset)?).into())
    }

    fn u64_at(&self, offset: u64) -> io::Result<u64> {
        Ok(u64::from_ne_bytes(self.bytes_at(offset)?))
    }

    fn bytes_at<const N: usize>(&self, offset: u64) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.file.read_exact_at(&mut bytes, offset).map(|()| bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 512;

    /// A page with these items. A branch's values are page IDs.
    fn page(flags: u16, items: &[(&str, &[u8])]) -> Vec<u8> {
        let mut page =
            [&[0; 8][..], &flags.to_ne_bytes(), &(items.len() as u16).to_ne_bytes(), &[0; 4]].concat();
        let mut body = vec![];
        for (number, (key, value)) in items.iter().enumerate() {
            let start = (items.len() - number) * HEADER as usize + body.len();
            let [start, key_size, size] = [start, key.len(), value.len()].map(|it| (it as u32).to_ne_bytes());
            page.extend(match flags {
                BRANCH => [&start[..], &key_size, value].concat(),
                _ => [[0; 4], start, key_size, size].concat(),
            });
            body.extend([key.as_bytes(), value].concat());
        }
        [page, body].concat()
    }

    fn meta(transaction: u64, root: u64) -> Vec<u8> {
        let size = (PAGE as u32).to_ne_bytes();
        let magic = (BOLT as u32).to_ne_bytes();
        [
            &[0; 16][..],
            &magic,
            &[0; 4],
            &size,
            &[0; 4],
            &root.to_ne_bytes(),
            &[0; 24],
            &transaction.to_ne_bytes(),
        ]
        .concat()
    }

    /// A database whose root has a branch. Page 2 is the root that an earlier transaction left.
    fn database(compacted: i64) -> Vec<u8> {
        let root = |revision: i64| {
            let value = [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
            let inline = page(2, &[("finishedCompactRev", &value), ("scheduledCompactRev", &value)]);
            page(2, &[("lease", &[0; 32]), ("meta", &[vec![0; 16], inline].concat())])
        };
        let branch = page(BRANCH, &[("alarm", &4_u64.to_ne_bytes()), ("lease", &5_u64.to_ne_bytes())]);
        let pages =
            [meta(6, 2), meta(7, 3), root(1), branch, page(2, &[("alarm", &[0; 32])]), root(compacted)];
        pages.into_iter().flat_map(|page| page.into_iter().chain([0; PAGE]).take(PAGE)).collect()
    }

    fn raised(bytes: &[u8], revision: i64) -> io::Result<Vec<u8>> {
        let dir = tempfile::tempdir()?;
        std::fs::create_dir_all(dir.path().join("member/snap"))?;
        std::fs::write(dir.path().join("member/snap/db"), bytes)?;
        raise_revision(&DataDir(dir.path().into()), revision)?;
        std::fs::read(dir.path().join("member/snap/db"))
    }

    #[test]
    fn only_the_newest_transactions_compaction_is_overwritten() {
        assert_eq!(raised(&database(5), 1 << 50).unwrap(), database(1 << 50));
    }

    proptest::proptest! {
        #[test]
        fn no_database_makes_it_panic(offset in 0..6 * PAGE, bytes: [u8; 8]) {
            let mut damaged = database(5);
            damaged.splice(offset..(offset + 8).min(6 * PAGE), bytes);
            raised(&damaged, 9).ok();
        }
    }
}
