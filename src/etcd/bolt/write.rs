//! Writing a new bolt database from keys that come in order. It holds one page for each level of a tree.

use std::io::{self, Write};

use super::{BOLT, BRANCH, HEADER, LEAF};

const PAGE: usize = 4096;
const META: u16 = 4;
const FREELIST: u16 = 0x10;
const VERSION: u32 = 2;
/// The flag of a leaf's element whose value is a bucket.
const IS_BUCKET: u32 = 1;
/// The page of the list of free pages, which is empty. The two meta pages come before it.
const FREELIST_PAGE: u64 = 2;
/// bolt panics when it rebalances below a branch that has fewer children.
const FEWEST_CHILDREN: usize = 2;

/// A key with its value, or on a branch with the ID of the child that begins with it.
type Item = (Vec<u8>, Vec<u8>);

pub struct Builder<W> {
    out: W,
    pages: u64,
    /// The items that are in no page yet, for each level of the open bucket. The leaves come first.
    levels: Vec<Vec<Item>>,
    leaf_flags: u32,
    buckets: Vec<Item>,
}

fn page_header(id: u64, flags: u16, count: u16, overflow: u32) -> Vec<u8> {
    [&id.to_ne_bytes()[..], &flags.to_ne_bytes(), &count.to_ne_bytes(), &overflow.to_ne_bytes()].concat()
}

fn padded(mut page: Vec<u8>) -> Vec<u8> {
    page.resize(page.len().next_multiple_of(PAGE), 0);
    page
}

/// An upper bound on the size of a page with these items.
fn size_of(items: &[Item]) -> usize {
    items.iter().fold(HEADER as usize, |size, (key, value)| size + HEADER as usize + key.len() + value.len())
}

fn fnv1a(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0xCBF2_9CE4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01B3))
}

impl<W: Write> Builder<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[0; PAGE * FREELIST_PAGE as usize])?;
        out.write_all(&padded(page_header(FREELIST_PAGE, FREELIST, 0, 0)))?;
        Ok(Self { out, pages: FREELIST_PAGE + 1, levels: vec![vec![]], leaf_flags: 0, buckets: vec![] })
    }

    /// Adds a pair to the open bucket. Its key must be above the last.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.push(0, (key.into(), value.into()))
    }

    /// Names the bucket of the pairs so far, and opens the next. Its name must be above the last.
    pub fn end_bucket(&mut self, name: &[u8]) -> io::Result<()> {
        let root = self.end_tree()?;
        self.buckets.push((name.into(), [root.to_ne_bytes(), [0; 8]].concat()));
        Ok(())
    }

    /// Returns the meta pages, which are to overwrite the beginning of what was written.
    pub fn finish(mut self) -> io::Result<Vec<u8>> {
        self.leaf_flags = IS_BUCKET;
        std::mem::take(&mut self.buckets).into_iter().try_for_each(|bucket| self.push(0, bucket))?;
        let root = self.end_tree()?;
        self.out.flush()?;
        let meta = |id: u64| {
            let words = [BOLT as u32, VERSION, PAGE as u32, 0].map(u32::to_ne_bytes).concat();
            let (sequence, transaction) = (0, id + 1);
            let numbers = [root, sequence, FREELIST_PAGE, self.pages, transaction].map(u64::to_ne_bytes);
            let fields = [words, numbers.concat()].concat();
            padded([&page_header(id, META, 0, 0)[..], &fields, &fnv1a(&fields).to_ne_bytes()].concat())
        };
        Ok([meta(0), meta(1)].concat())
    }

    fn push(&mut self, level: usize, item: Item) -> io::Result<()> {
        if level == self.levels.len() {
            self.levels.push(vec![]);
        }
        // What stays behind is enough for a last page.
        let (items, fewest) = (&mut self.levels[level], if level == 0 { 1 } else { FEWEST_CHILDREN });
        items.push(item);
        if items.len() < 2 * fewest || size_of(items) <= PAGE {
            return Ok(());
        }
        let rest = items.split_off(items.len() - fewest);
        let full = std::mem::replace(items, rest);
        self.pass_up(level, full)
    }

    /// Writes the items as a page, and enters that in the level above.
    fn pass_up(&mut self, level: usize, items: Vec<Item>) -> io::Result<()> {
        let id = self.write_page(level, &items)?;
        let first = items.into_iter().next().unwrap_or_default().0;
        self.push(level + 1, (first, id.to_ne_bytes().into()))
    }

    /// Writes what is left of each level, and returns the root's page.
    fn end_tree(&mut self) -> io::Result<u64> {
        let mut level = 0;
        loop {
            let items = std::mem::take(&mut self.levels[level]);
            if level + 1 == self.levels.len() {
                self.levels.truncate(1);
                return self.write_page(level, &items);
            }
            self.pass_up(level, items)?;
            level += 1;
        }
    }

    fn write_page(&mut self, level: usize, items: &[Item]) -> io::Result<u64> {
        let (mut elements, mut body) = (vec![], vec![]);
        for (number, (key, value)) in items.iter().enumerate() {
            // An element gives the distance from itself to its key.
            let distance = (items.len() - number) * HEADER as usize + body.len();
            let [distance, key_size, size] =
                [distance, key.len(), value.len()].map(|it| (it as u32).to_ne_bytes());
            body.extend(key);
            if level == 0 {
                elements.extend([self.leaf_flags.to_ne_bytes(), distance, key_size, size].as_flattened());
                body.extend(value);
            } else {
                elements.extend(distance.iter().chain(&key_size).chain(value));
            }
        }
        let (id, pages) = (self.pages, (HEADER as usize + elements.len() + body.len()).div_ceil(PAGE));
        let header =
            page_header(id, if level == 0 { LEAF } else { BRANCH }, items.len() as u16, pages as u32 - 1);
        self.out.write_all(&padded([header, elements, body].concat()))?;
        self.pages += pages as u64;
        Ok(id)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::os::unix::fs::FileExt;

    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::super::Reader;
    use super::*;

    type Buckets = BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>>;

    fn written(buckets: &Buckets) -> io::Result<std::fs::File> {
        let file = tempfile::tempfile()?;
        let mut builder = Builder::new(&file)?;
        for (name, pairs) in buckets {
            pairs.iter().try_for_each(|(key, value)| builder.put(key, value))?;
            builder.end_bucket(name)?;
        }
        file.write_all_at(&builder.finish()?, 0).map(|()| file)
    }

    fn read(file: std::fs::File) -> io::Result<Buckets> {
        let (reader, mut buckets) = (Reader::new(file)?, Buckets::new());
        for (name, bucket) in reader.buckets()? {
            let mut pairs = vec![];
            reader.each(&bucket, &mut |key, value| {
                pairs.push((key.to_vec(), value.to_vec()));
                Ok(())
            })?;
            let is_in_order =
                pairs.is_sorted() && reader.last_key(&bucket)?.as_ref() == pairs.last().map(|it| &it.0);
            buckets.extend(is_in_order.then(|| (name, pairs.into_iter().collect())));
        }
        Ok(buckets)
    }

    /// Long keys make deep trees of few pairs.
    fn buckets() -> impl Strategy<Value = Buckets> {
        let bytes = |longest| {
            (any::<u16>(), 0..longest).prop_map(|(id, size)| [&id.to_be_bytes()[..], &vec![7; size]].concat())
        };
        btree_map(vec(any::<u8>(), 1..9), btree_map(bytes(1500_usize), bytes(9000), 0..60), 1..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(64))]

        #[test]
        fn what_is_written_is_read_back_in_order(buckets in buckets()) {
            prop_assert!(read(written(&buckets)?)? == buckets);
        }

        #[test]
        fn no_damage_makes_the_reader_panic(buckets in buckets(), page: prop::sample::Index, at in 0..64_u64, bytes: [u8; 4]) {
            let file = written(&buckets)?;
            let page = page.index(file.metadata()?.len() as usize / PAGE) * PAGE;
            file.write_all_at(&bytes, page as u64 + at)?;
            read(file).ok();
        }
    }
}
