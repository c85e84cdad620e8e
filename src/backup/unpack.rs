//! Reading a snapshot that is packed in gzip, zip, zstd or age. Its first bytes say so, whatever its name.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use flate2::read::MultiGzDecoder;
use futures::stream::{self, StreamExt, TryStreamExt};
use hyper::body::Bytes;
use tokio::sync::mpsc;
use zip::ZipArchive;

use super::check::{Flaw, HEAD, is_database};
use super::folder::{BATCH, Folder, Source};
use super::identities::Identities;
use super::local::Directory;
use crate::problem::Problem;

/// The most that a file may unpack to: four times the largest quota that etcd recommends.
const MAX_UNPACKED: u64 = 32 << 30;

#[derive(Clone, Copy)]
enum Archive {
    Gzip,
    Zip,
    /// zstd, age, or zstd within age.
    Ours,
}

const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const AGE: &[u8] = b"age-encryption.org/";

/// Takes age and zstd off a stream, as far as it has them. zstd itself refuses a window above 128 MiB.
pub fn unpacked<'a>(mut packed: impl BufRead + 'a, identities: &Identities) -> Result<Box<dyn Read + 'a>> {
    let mut plain: Box<dyn BufRead> = match packed.fill_buf()?.starts_with(AGE) {
        true => Box::new(BufReader::new(identities.decrypt(packed)?)),
        false => Box::new(packed),
    };
    let is_compressed = plain.fill_buf().map_err(cannot_unpack)?.starts_with(ZSTD);
    Ok(if is_compressed { Box::new(zstd::Decoder::with_buffer(plain)?) } else { plain })
}

/// Streams that file, unpacked. A zip is read from its end, so a remote archive goes to `scratch` first.
pub async fn read(
    folder: &dyn Folder,
    name: &str,
    scratch: &Directory,
    identities: &Identities,
) -> Result<Source> {
    let (archive, mut source) = sniff(folder.read(name).await?).await?;
    let Some(archive) = archive else { return Ok(source) };
    let file = match folder.path().map(|dir| dir.join(name)).filter(|path| path.is_file()) {
        Some(path) => Arc::new(File::open(path)?),
        None => {
            let mut copy = scratch.scratch(source.size)?;
            while let Some(batch) = source.chunks.try_next().await? {
                copy.write(batch).await?;
            }
            copy.file
        }
    };
    let ((sender, mut batches), identities) = (mpsc::channel(1), identities.clone());
    tokio::task::spawn_blocking(move || {
        let emit = |batch| sender.blocking_send(Ok(batch)).is_ok();
        if let Err(error) = archive.unpack(BufReader::new(file), &identities, MAX_UNPACKED, emit) {
            sender.blocking_send(Err(error)).ok();
        }
    });
    Ok(Source { size: source.size, chunks: stream::poll_fn(move |waker| batches.poll_recv(waker)).boxed() })
}

async fn sniff(Source { size, chunks }: Source) -> Result<(Option<Archive>, Source)> {
    let (mut chunks, mut head) = (chunks.fuse(), vec![]);
    while head.len() < HEAD
        && let Some(batch) = chunks.try_next().await?
    {
        head.extend_from_slice(&batch);
    }
    let archive = match head[..] {
        [0x1f, 0x8b, ..] => Some(Archive::Gzip),
        [b'P', b'K', 3, 4, ..] => Some(Archive::Zip),
        _ => [ZSTD, AGE].iter().any(|magic| head.starts_with(magic)).then_some(Archive::Ours),
    };
    Ok((archive, Source { size, chunks: stream::iter([Ok(Bytes::from(head))]).chain(chunks).boxed() }))
}

impl Archive {
    /// Passes the unpacked bytes to `emit`, until the end or until it returns false.
    fn unpack(
        self,
        mut file: impl BufRead + Seek,
        identities: &Identities,
        largest: u64,
        emit: impl FnMut(Bytes) -> bool,
    ) -> Result<()> {
        file.rewind()?;
        match self {
            Self::Gzip => emit_batches(MultiGzDecoder::new(file), largest, emit),
            Self::Ours => emit_batches(unpacked(file, identities)?, largest, emit),
            Self::Zip => {
                let mut archive = ZipArchive::new(file).map_err(cannot_unpack)?;
                let index = only_database(&mut archive)?;
                emit_batches(archive.by_index(index).map_err(cannot_unpack)?, largest, emit)
            }
        }
    }
}

/// The index of the archive's one bolt database. RKE keeps its own state beside the snapshot.
fn only_database(archive: &mut ZipArchive<impl Read + Seek>) -> Result<usize> {
    let mut found = vec![];
    for index in 0..archive.len() {
        let (entry, mut head) = (archive.by_index(index).map_err(cannot_unpack)?, vec![]);
        entry.take(HEAD as u64).read_to_end(&mut head).map_err(cannot_unpack)?;
        if is_database(&head) {
            found.push(index);
        }
    }
    match found[..] {
        [] => bail!(Flaw::Foreign),
        [only] => Ok(only),
        _ => {
            let message = format!("it holds {} snapshots", found.len());
            bail!(Problem::new(message, "unzip it, and name the one that you mean"))
        }
    }
}

fn emit_batches(mut unpacked: impl Read, largest: u64, mut emit: impl FnMut(Bytes) -> bool) -> Result<()> {
    let mut size = 0;
    loop {
        let mut batch = Vec::with_capacity(BATCH);
        unpacked.by_ref().take(BATCH as u64).read_to_end(&mut batch).map_err(cannot_unpack)?;
        ensure!(size > 0 || batch.is_empty() || is_database(&batch), Flaw::Foreign);
        size += batch.len() as u64;
        if size > largest {
            let message = format!("it unpacks to more than {} GiB", largest >> 30);
            bail!(Problem::new(message, "if that is really its size, unpack it yourself"));
        }
        if batch.is_empty() || !emit(batch.into()) {
            return Ok(());
        }
    }
}

pub fn cannot_unpack(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it cannot be unpacked: {error}"), "unpack it yourself, or use another backup")
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Write};

    use flate2::write::GzEncoder;
    use zip::ZipWriter;
    use zip::write::SimpleFileOptions;

    use super::super::Progress;
    use super::super::check::example;
    use super::*;

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(vec![], flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// A zip as Go writes one, with each entry's size after its data.
    fn zip(entries: &[&[u8]]) -> Vec<u8> {
        let mut writer = ZipWriter::new_stream(vec![]);
        for (index, bytes) in entries.iter().enumerate() {
            writer.start_file(format!("backup/{index}"), SimpleFileOptions::default()).unwrap();
            writer.write_all(bytes).unwrap();
        }
        writer.finish().unwrap().into_inner()
    }

    async fn size(bytes: &[u8]) -> Result<u64> {
        let dir = tempfile::tempdir()?;
        std::fs::write(dir.path().join("any"), bytes)?;
        let folder = Directory(dir.path().into());
        Ok(read(&folder, "any", &folder, &Identities::default())
            .await?
            .check(&Progress::hidden())
            .await?
            .size)
    }

    #[tokio::test]
    async fn a_packed_snapshot_has_the_size_of_the_plain_one() {
        let plain = example();
        let in_two_parts = [gzip(&plain[..100]), gzip(&plain[100..])].concat();
        for bytes in [gzip(&plain), in_two_parts, zip(&[&plain]), zip(&[b"{}", &plain]), plain.clone()] {
            assert_eq!(size(&bytes).await.unwrap(), plain.len() as u64);
        }
    }

    #[tokio::test]
    async fn a_bad_archive_is_refused_with_its_cause() {
        let plain = example();
        let (gzipped, zipped) = (gzip(&plain), zip(&[&plain]));
        for (bytes, cause) in [
            (&gzipped[..gzipped.len() - 9], "cannot be unpacked"),
            (&zipped[..zipped.len() / 2], "cannot be unpacked"),
            (&gzip(&plain[..4096]), "truncated"),
            (&gzip(&[0; 4128]), "not an etcd snapshot"),
            (&gzip(b""), "is empty"),
            (&zip(&[b"{}"]), "not an etcd snapshot"),
            (&zip(&[&plain, &plain]), "holds 2 snapshots"),
        ] {
            let error = size(bytes).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{cause}: {error}");
        }
    }

    #[test]
    fn nothing_is_unpacked_beyond_the_bound() {
        for (archive, bytes) in [
            (Archive::Ours, zstd::encode_all(&*example(), 1).unwrap()),
            (Archive::Gzip, gzip(&example())),
            (Archive::Zip, zip(&[&example()])),
        ] {
            let error = archive
                .unpack(Cursor::new(bytes), &Identities::default(), 4096, |_| panic!("it was passed on"))
                .unwrap_err();
            assert!(error.to_string().contains("unpacks to more than"));
        }
    }
}
