//! Compressing with zstd and encrypting with age, in that order, as their own tools would.

use std::io::{self, Write};
use std::sync::mpsc;

use age::stream::StreamWriter;
use anyhow::{Result, ensure};
use async_trait::async_trait;
use hyper::body::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::folder::Draft;
use crate::problem::Problem;
use crate::spec::{Backup, ENCRYPTED_SUFFIX, parse_recipient};

const ZSTD: &str = ".zst";
/// The fastest of zstd's usual levels, since it shares the processors with etcd.
const LEVEL: i32 = 1;

/// How a file is packed. The default leaves it plain.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Packing {
    compresses: bool,
    recipients: Vec<String>,
}

/// Packs a stream, and keeps the CRC-32 of what comes out. That can be checked with no private key.
pub struct Packer {
    zstd: Option<zstd::Encoder<'static, Vec<u8>>>,
    age: Option<(StreamWriter<Sink>, mpsc::Receiver<Vec<u8>>)>,
    crc: crc32fast::Hasher,
}

/// age's writer does not lend its output, so that goes through a channel.
struct Sink(mpsc::Sender<Vec<u8>>);

struct PackedDraft {
    /// `None` only while it is at work on another thread.
    packer: Option<Packer>,
    inner: Box<dyn Draft>,
    crc: oneshot::Sender<u32>,
}

/// A file's name without the extensions of its packing, and those.
pub fn split_extensions(name: &str) -> (&str, &str) {
    name.split_at(
        [ENCRYPTED_SUFFIX, ZSTD].iter().fold(name, |name, it| name.strip_suffix(it).unwrap_or(name)).len(),
    )
}

pub fn is_encrypted(name: &str) -> bool {
    name.ends_with(ENCRYPTED_SUFFIX)
}

impl Packing {
    pub fn of(spec: &Backup) -> Self {
        Self { compresses: spec.compression.is_some(), recipients: spec.encryption.recipients.clone() }
    }

    /// The packing that a file's name asks for, with these recipients.
    pub fn for_file(&self, name: &str) -> Result<Self> {
        let message = format!("{name} is to be encrypted, and the spec has no key for that");
        let fix = "set backup.encryption.recipients, or choose another name";
        ensure!(self.encrypts() || !is_encrypted(name), Problem::new(message, fix));
        let recipients = if is_encrypted(name) { self.recipients.clone() } else { vec![] };
        Ok(Self { compresses: split_extensions(name).1.starts_with(ZSTD), recipients })
    }

    pub fn encrypts(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub fn extensions(&self) -> String {
        [(self.compresses, ZSTD), (self.encrypts(), ENCRYPTED_SUFFIX)]
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .collect()
    }

    pub fn packer(&self) -> Result<Packer> {
        let encrypt = || {
            let recipients: Result<Vec<_>, _> =
                self.recipients.iter().map(|it| parse_recipient(it)).collect();
            let encryptor = age::Encryptor::with_recipients(recipients?.iter().map(|it| &**it))?;
            let (sink, output) = mpsc::channel();
            anyhow::Ok((encryptor.wrap_output(Sink(sink))?, output))
        };
        Ok(Packer {
            zstd: self.compresses.then(|| zstd::Encoder::new(vec![], LEVEL)).transpose()?,
            age: self.encrypts().then(encrypt).transpose()?,
            crc: crc32fast::Hasher::new(),
        })
    }
}

impl Packer {
    /// Takes more bytes, and returns the output that is ready.
    fn push(&mut self, mut bytes: Bytes) -> io::Result<Bytes> {
        if let Some(zstd) = &mut self.zstd {
            zstd.write_all(&bytes)?;
            bytes = std::mem::take(zstd.get_mut()).into();
        }
        if let Some((age, output)) = &mut self.age {
            age.write_all(&bytes)?;
            bytes = Vec::from_iter(output.try_iter()).concat().into();
        }
        self.crc.update(&bytes);
        Ok(bytes)
    }

    /// Takes the last bytes, and returns the rest of the output and the CRC-32 of all of it.
    pub fn finish(mut self, mut last: Bytes) -> io::Result<(Bytes, u32)> {
        if let Some(mut zstd) = self.zstd.take() {
            zstd.write_all(&last)?;
            last = zstd.finish()?.into();
        }
        if let Some((mut age, output)) = self.age.take() {
            age.write_all(&last)?;
            age.finish()?;
            last = Vec::from_iter(output.try_iter()).concat().into();
        }
        self.crc.update(&last);
        Ok((last, self.crc.finalize()))
    }

    /// A draft that packs into `inner`, and the CRC-32 that it will have once it is published.
    pub fn around(self, inner: Box<dyn Draft>) -> (Box<dyn Draft>, oneshot::Receiver<u32>) {
        let (crc, told) = oneshot::channel();
        (Box::new(PackedDraft { packer: Some(self), inner, crc }), told)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.into()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Draft for PackedDraft {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut packer = self.packer.take().ok_or_else(|| io::Error::other("an earlier write failed"))?;
        let (bytes, packer) =
            tokio::task::spawn_blocking(move || packer.push(bytes).map(|it| (it, packer))).await??;
        self.packer = Some(packer);
        self.inner.write(bytes).await
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { packer, mut inner, crc } = *self;
        let end = async {
            let (last, sum) =
                packer.ok_or_else(|| io::Error::other("an earlier write failed"))?.finish(Bytes::new())?;
            crc.send(sum).ok();
            inner.write(last).await
        };
        if let Err(error) = end.await {
            inner.discard().await;
            return Err(error);
        }
        inner.publish().await
    }

    async fn discard(self: Box<Self>) {
        self.inner.discard().await;
    }
}
