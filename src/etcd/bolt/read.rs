//! Reading the buckets of a bolt database in key order, a page at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::{BRANCH, Database, HEADER};

/// The most levels of a tree. A deeper one is damage, such as a cycle.
const DEEPEST: usize = 24;

pub struct Reader {
    database: Database,
    size: u64,
}

/// A bucket as its parent holds it: a header, and then its one page if it is small.
pub struct Bucket(Vec<u8>);

enum Element<'a> {
    Child(u64),
    Pair(&'a [u8], &'a [u8]),
}

fn damaged() -> io::Error {
    io::Error::other("a page of the database is damaged")
}

fn bytes<const N: usize>(page: &[u8], offset: usize) -> io::Result<[u8; N]> {
    page.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or_else(damaged)
}

fn elements(page: &[u8]) -> io::Result<impl DoubleEndedIterator<Item = io::Result<Element<'_>>>> {
    let is_branch = u16::from_ne_bytes(bytes(page, 8)?) == BRANCH;
    let count = usize::from(u16::from_ne_bytes(bytes(page, 10)?));
    Ok((1..=count).map(|number| number * HEADER as usize).map(move |at| {
        if is_branch {
            return Ok(Element::Child(u64::from_ne_bytes(bytes(page, at + 8)?)));
        }
        let field = |offset| bytes(page, at + offset).map(|it| u32::from_ne_bytes(it) as usize);
        let (start, key, value) = (at + field(4)?, field(8)?, field(12)?);
        let (key, value) = page.get(start..start + key + value).ok_or_else(damaged)?.split_at(key);
        Ok(Element::Pair(key, value))
    }))
}

impl Reader {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self { size: file.metadata()?.len(), database: Database::of(file)? })
    }

    /// Every bucket, by name. etcd nests none.
    pub fn buckets(&self) -> io::Result<Vec<(Vec<u8>, Bucket)>> {
        let root = Bucket(self.database.bytes_at::<{ HEADER as usize }>(self.database.root()?)?.into());
        let mut buckets = vec![];
        self.each(&root, &mut |name, bucket| {
            buckets.push((name.into(), Bucket(bucket.into())));
            Ok(())
        })?;
        Ok(buckets)
    }

    pub fn each(
        &self,
        bucket: &Bucket,
        visit: &mut impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        self.walk(&self.root_page(bucket)?, DEEPEST, visit)
    }

    pub fn last_key(&self, bucket: &Bucket) -> io::Result<Option<Vec<u8>>> {
        let mut page = self.root_page(bucket)?;
        for _ in 0..DEEPEST {
            let last = elements(&page)?.next_back().transpose()?;
            match last {
                None => return Ok(None),
                Some(Element::Pair(key, _)) => return Ok(Some(key.into())),
                Some(Element::Child(id)) => page = self.page(id)?,
            }
        }
        Err(damaged())
    }

    fn walk(
        &self,
        page: &[u8],
        levels_left: usize,
        visit: &mut impl FnMut(&[u8], &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        elements(page)?.try_for_each(|element| match element? {
            Element::Pair(key, value) => visit(key, value),
            Element::Child(id) => {
                self.walk(&self.page(id)?, levels_left.checked_sub(1).ok_or_else(damaged)?, visit)
            }
        })
    }

    fn root_page(&self, Bucket(bucket): &Bucket) -> io::Result<Vec<u8>> {
        match u64::from_ne_bytes(bytes(bucket, 0)?) {
            0 => Ok(bucket.get(HEADER as usize..).ok_or_else(damaged)?.into()),
            id => self.page(id),
        }
    }

    /// The page, with the pages that it overflows into.
    fn page(&self, id: u64) -> io::Result<Vec<u8>> {
        let Database { file, page_size } = &self.database;
        let read = |pages: u64| {
            let (start, length) = (id.saturating_mul(*page_size), pages.saturating_mul(*page_size));
            let length =
                Some(length).filter(|it| start.saturating_add(*it) <= self.size).ok_or_else(damaged)?;
            let mut page = vec![0; length as usize];
            file.read_exact_at(&mut page, start).map(|()| page)
        };
        let first = read(1)?;
        match u32::from_ne_bytes(bytes(&first, 12)?) {
            0 => Ok(first),
            overflow => read(u64::from(overflow) + 1),
        }
    }
}
