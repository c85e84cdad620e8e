//! Whether some bytes are a whole snapshot: a bolt database, followed by its SHA-256.

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN as DIGEST};

use crate::problem::Problem;

/// The offset and value of bolt's magic number: in the first meta page, after the page header.
const BOLT_MAGIC: (usize, [u8; 4]) = (16, 0xED0C_DAED_u32.to_le_bytes());
/// How many leading bytes it takes to recognise a bolt database.
pub const HEAD: usize = 20;
/// The unit of a database's size. etcd's tools tell from the remainder that a digest follows.
const SECTOR: u64 = 512;

/// A snapshot that has passed the check.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Snapshot {
    /// The size of the file, with its digest.
    pub size: u64,
    /// The digest that ends the file, in hexadecimal.
    pub sha256: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.problem())]
pub enum Flaw {
    Empty,
    Foreign,
    Truncated(u64),
    Damaged,
}

impl Snapshot {
    pub(super) fn new(size: u64, digest: &[u8]) -> Self {
        Self { size, sha256: digest.iter().map(|byte| format!("{byte:02x}")).collect() }
    }
}

impl Flaw {
    fn problem(&self) -> Problem {
        let another = "use another backup";
        match self {
            Self::Empty => Problem::new("the snapshot is empty", another),
            Self::Foreign => Problem::new(
                "it is not an etcd snapshot",
                "name a file from `backup save` or `etcdctl snapshot save`, as it is or in gzip, zip, zstd or age",
            ),
            Self::Truncated(size) => {
                let cause = "it is truncated, or a copy of a member's db file";
                let message = format!("the snapshot ends after {size} bytes with no checksum: {cause}");
                Problem::new(message, another)
            }
            Self::Damaged => Problem::new("the snapshot is damaged: its checksum does not match", another),
        }
    }
}

/// Checks a snapshot as its bytes stream past.
pub struct Checker {
    hash: Context,
    head: Vec<u8>,
    /// The last bytes so far, which are not hashed until more follow.
    tail: Vec<u8>,
    size: u64,
}

fn ends_in_digest(size: u64) -> bool {
    size % SECTOR == DIGEST as u64
}

pub fn is_database(head: &[u8]) -> bool {
    let (offset, magic) = BOLT_MAGIC;
    head.get(offset..HEAD) == Some(&magic)
}

/// Fails unless the file at `location` is empty or has a snapshot's size, so that a backup replaces no other
/// kind of file. `size` is `None` if it is not a regular file.
pub fn require_replaceable(location: &str, size: Option<u64>) -> Result<(), Problem> {
    // A packed snapshot has any size.
    let is_packed =
        super::pack::split_extensions(location).0.len() < location.len() && location.contains(".db.");
    if size.is_some_and(|size| size == 0 || is_packed || ends_in_digest(size)) {
        return Ok(());
    }
    let message = format!("{location} exists and is not a snapshot, so it is left alone");
    Err(Problem::new(message, "choose another name, or remove it"))
}

impl Checker {
    pub fn new() -> Self {
        Self { hash: Context::new(&SHA256), head: vec![], tail: vec![], size: 0 }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.head.extend(bytes.iter().take(HEAD - self.head.len()));
        let (body, end) = bytes.split_at(bytes.len().saturating_sub(DIGEST));
        let released = (self.tail.len() + end.len()).saturating_sub(DIGEST);
        self.hash.update(self.tail.drain(..released).as_slice());
        self.hash.update(body);
        self.tail.extend(end);
    }

    pub fn finish(self) -> Result<Snapshot, Flaw> {
        if self.size == 0 {
            Err(Flaw::Empty)
        } else if self.head.len() == HEAD && !is_database(&self.head) {
            Err(Flaw::Foreign)
        } else if self.size < SECTOR || !ends_in_digest(self.size) {
            Err(Flaw::Truncated(self.size))
        } else if self.hash.finish().as_ref() != self.tail {
            Err(Flaw::Damaged)
        } else {
            Ok(Snapshot::new(self.size, &self.tail))
        }
    }
}

/// A small file that passes for a snapshot.
#[cfg(test)]
pub fn example() -> Vec<u8> {
    let mut bytes = vec![7; 4096];
    bytes[BOLT_MAGIC.0..HEAD].copy_from_slice(&BOLT_MAGIC.1);
    bytes.extend(ring::digest::digest(&SHA256, &bytes).as_ref());
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    fn check(bytes: &[u8], chunk: usize) -> Result<Snapshot, Flaw> {
        let mut checker = Checker::new();
        bytes.chunks(chunk).for_each(|chunk| checker.update(chunk));
        checker.finish()
    }

    #[test]
    fn each_flaw_has_its_name() {
        assert_eq!(check(b"", 1), Err(Flaw::Empty));
        assert_eq!(check(&[b'x'; 4128], 100), Err(Flaw::Foreign));
        assert_eq!(check(&example()[..4096], 100), Err(Flaw::Truncated(4096)));
        assert_eq!(check(&example()[..544], 100), Err(Flaw::Damaged));
    }

    proptest! {
        #[test]
        fn a_whole_snapshot_passes_however_it_is_cut_up(chunk in prop_oneof![1..70_usize, 70..5000_usize]) {
            prop_assert_eq!(check(&example(), chunk).map(|snapshot| snapshot.size), Ok(4128));
        }

        #[test]
        fn no_truncation_and_no_flipped_bit_passes(at: Index, bit in 0..8_u8, chunk in 1..200_usize) {
            let mut bytes = example();
            prop_assert!(check(&bytes[..at.index(bytes.len())], chunk).is_err());
            *at.get_mut(&mut bytes) ^= 1_u8 << bit;
            prop_assert!(check(&bytes, chunk).is_err());
        }
    }
}
