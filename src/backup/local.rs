//! Backups in a directory.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures::stream::{self, StreamExt};
use hyper::body::Bytes;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tempfile::TempPath;
use tokio::task::spawn_blocking;

use super::check::require_replaceable;
use super::folder::{BATCH, Draft, Existing, Folder, Source, TryAgain};
use crate::fs::{Space, create_private_dir, if_present, space_at, sync_folder, unless_absent};
use crate::problem::Problem;
use crate::spec::Bytes as Size;

const DRAFT_PREFIX: &str = ".etcd-warden-";
const DRAFT_SUFFIX: &str = ".part";
/// What a backup leaves free, or a twentieth of a small disk. etcd may share it, and dies if it fills.
const LEFT_FREE: u64 = 256 << 20;
const FLUSH_EVERY: u64 = 8 << 20;
const MAKE_ROOM: &str = "make room, or choose another place";

pub struct Directory(pub PathBuf);

/// Appends to a large file, and disturbs etcd's use of the disk as little as it can.
#[derive(Clone)]
pub struct Writer {
    pub file: Arc<File>,
    dir: PathBuf,
    unflushed: u64,
}

struct LocalDraft {
    /// The draft's file, which is locked for as long as the draft lives.
    writer: Writer,
    path: TempPath,
    target: PathBuf,
    existing: Existing,
}

impl Directory {
    /// The directory of a file, and the file's name.
    pub fn around(file: &Path) -> Result<(Self, String)> {
        let path = std::path::absolute(file)?;
        let parts = path.parent().zip(path.file_name().and_then(|name| name.to_str()));
        let (dir, name) = parts.with_context(|| format!("{} is no name for a file", file.display()))?;
        Ok((Self(dir.into()), name.into()))
    }

    /// Opens a temporary file with no name, which goes with its last handle, however the process ends.
    pub fn scratch(&self, size: u64) -> Result<Writer> {
        self.require_room(size)?;
        Ok(self.writer(tempfile::tempfile_in(&self.0).map_err(|error| cannot_write(&self.0, error))?))
    }

    /// Begins a file that is written by hand, and that the next backup there deletes if this process dies.
    pub fn temporary(&self, size: u64) -> Result<(Writer, TempPath)> {
        let failed = |error| cannot_write(&self.0, error);
        create_private_dir(&self.0).map_err(failed)?;
        self.require_room(size)?;
        let (file, path) = self.locked_draft().map_err(failed)?;
        Ok((self.writer(file), path))
    }

    fn begin(&self, name: &str, size: u64, existing: Existing) -> Result<Box<dyn Draft>> {
        let (writer, path) = self.temporary(size)?;
        Ok(Box::new(LocalDraft { writer, path, target: self.0.join(name), existing }))
    }

    fn writer(&self, file: File) -> Writer {
        Writer { file: file.into(), dir: self.0.clone(), unflushed: 0 }
    }

    /// Makes a draft's file and locks it. Another process's sweep may take the file in between.
    fn locked_draft(&self) -> io::Result<(File, TempPath)> {
        const TRIES: usize = 3;
        for _ in 0..TRIES {
            let draft =
                tempfile::Builder::new().prefix(DRAFT_PREFIX).suffix(DRAFT_SUFFIX).tempfile_in(&self.0);
            let (file, path) = draft?.into_parts();
            // Where there are no locks, no sweep gets one either.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && path.exists() {
                return Ok((file, path));
            }
        }
        Err(io::Error::other("another process takes each new file there"))
    }

    fn require_room(&self, size: u64) -> Result<()> {
        let Space { free, total } = space_at(&self.0).map_err(|error| cannot_write(&self.0, error))?;
        let needed = size.saturating_add(LEFT_FREE.min(total / 20));
        // Some network file systems report no figures at all.
        if free < needed && total != 0 {
            let (dir, free, needed) = (self.0.display(), Size(free), Size(needed));
            let message = format!("the disk of {dir} has {free} free, and the snapshot needs {needed}");
            bail!(Problem::new(message, MAKE_ROOM));
        }
        Ok(())
    }
}

fn cannot_write(dir: &Path, error: io::Error) -> anyhow::Error {
    let fix = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => MAKE_ROOM,
        ErrorKind::ReadOnlyFilesystem => {
            "choose another place; the warden's unit and its pod can both write below the state directory"
        }
        _ => "choose a folder that this user can write to",
    };
    Problem::new(format!("cannot write to {}: {error}", dir.display()), fix).into()
}

#[async_trait]
impl Folder for Directory {
    fn locate(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    fn path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn child(&self, name: &str) -> Result<Box<dyn Folder>> {
        Ok(Box::new(Self(self.0.join(name))))
    }

    async fn list(&self) -> Result<Vec<(String, u64)>> {
        let cannot_read = || format!("cannot read {}", self.0.display());
        let entries = if_present(self.0.read_dir()).with_context(cannot_read)?.into_iter().flatten();
        let entries = entries.collect::<io::Result<Vec<_>>>().with_context(cannot_read)?;
        let file = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            Some((name, entry.metadata().ok().filter(|it| it.is_file())?.len()))
        };
        Ok(entries.into_iter().filter_map(file).collect())
    }

    async fn read(&self, name: &str) -> Result<Source> {
        let file =
            File::open(self.0.join(name)).with_context(|| format!("cannot read {}", self.locate(name)))?;
        let size = file.metadata()?.len();
        let chunks = stream::try_unfold(file, async |file| {
            let read = move || {
                let mut batch = Vec::with_capacity(BATCH);
                (&file).take(BATCH as u64).read_to_end(&mut batch)?;
                Ok((!batch.is_empty()).then(|| (batch.into(), file)))
            };
            spawn_blocking(read).await?
        });
        Ok(Source { size, chunks: chunks.boxed() })
    }

    async fn draft(&self, name: &str, size: u64, existing: Existing) -> Result<Box<dyn Draft>> {
        if let Ok(old) = self.0.join(name).metadata() {
            require_replaceable(&self.locate(name), old.is_file().then_some(old.len()))?;
        }
        self.sweep();
        self.begin(name, size, existing)
    }

    async fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        let mut draft = self.begin(name, bytes.len() as u64, Existing::Replace)?;
        draft.write(bytes).await?;
        draft.publish().await
    }

    /// Those are the drafts that nobody has locked.
    fn sweep(&self) {
        let is_draft = |name: &str| name.starts_with(DRAFT_PREFIX) && name.ends_with(DRAFT_SUFFIX);
        for entry in self.0.read_dir().into_iter().flatten().flatten() {
            // The lock is held until the name is gone, so a writer that comes late can tell.
            if entry.file_name().to_str().is_some_and(is_draft)
                && let Ok(file) = File::options().write(true).open(entry.path())
                && file.try_lock().is_ok()
            {
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    async fn delete(&self, name: &str) -> Result<()> {
        unless_absent(fs::remove_file(self.0.join(name)))
            .with_context(|| format!("cannot delete {}", self.locate(name)))
    }
}

impl Writer {
    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        let mut writer = self.clone();
        *self = spawn_blocking(move || writer.append(&bytes).map(|()| writer)).await??;
        Ok(())
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        (&*self.file).write_all(bytes).map_err(|error| cannot_write(&self.dir, error))?;
        self.unflushed += bytes.len() as u64;
        if self.unflushed < FLUSH_EVERY {
            return Ok(());
        }
        self.unflushed %= FLUSH_EVERY;
        // This starts the write-back. Left to the end, it would stall etcd's own syncs, and the pages would
        // count against a pod's memory.
        posix_fadvise(&*self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED).ok();
        // Others write too, and a packed file does not say how large it gets.
        Directory(self.dir.clone()).require_room(0)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn rename(draft: TempPath, target: &Path, existing: Existing) -> io::Result<()> {
    if existing == Existing::Replace {
        return Ok(draft.persist(target)?);
    }
    match draft.persist_noclobber(target) {
        Err(_) if target.exists() => Err(ErrorKind::AlreadyExists.into()),
        // Some network file systems have neither such a rename nor hard links.
        Err(refused) => Ok(refused.path.persist(target)?),
        Ok(()) => Ok(()),
    }
}

#[async_trait]
impl Draft for LocalDraft {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.writer.write(bytes).await
    }

    async fn publish(self: Box<Self>) -> Result<()> {
        let Self { writer, path, target, existing } = *self;
        let publish = move || {
            let sync = || {
                writer.file.sync_all()?;
                rename(path, &target, existing)?;
                sync_folder(&writer.dir)
            };
            sync().map_err(|error| match error.kind() {
                ErrorKind::AlreadyExists => TryAgain::NameTaken.into(),
                _ => cannot_write(&target, error),
            })
        };
        spawn_blocking(publish).await?
    }

    async fn discard(self: Box<Self>) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_abandoned_draft_is_swept_and_one_in_use_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Directory(dir.path().into());
        let in_use = folder.draft("a.db", 0, Existing::Keep).await.unwrap();
        for (name, text) in
            [(".etcd-warden-killed.part", "x"), (".etcd-warden-empty.part", ""), ("theirs.part", "x")]
        {
            fs::write(dir.path().join(name), text).unwrap();
        }
        folder.draft("b.db", 0, Existing::Keep).await.unwrap().discard().await;
        in_use.publish().await.unwrap();
        let mut left = folder.list().await.unwrap();
        left.sort();
        assert_eq!(left, [("a.db".into(), 0), ("theirs.part".into(), 1)]);
    }

    #[tokio::test]
    async fn of_two_drafts_with_one_name_the_first_stays() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Directory(dir.path().into());
        let mut first = folder.draft("a.db", 0, Existing::Keep).await.unwrap();
        let second = folder.draft("a.db", 0, Existing::Keep).await.unwrap();
        first.write("first".into()).await.unwrap();
        first.publish().await.unwrap();
        assert!(second.publish().await.unwrap_err().is::<TryAgain>());
        assert_eq!(folder.list().await.unwrap(), [("a.db".into(), 5)]);
    }

    #[tokio::test]
    async fn neither_another_file_nor_the_last_of_the_disk_is_taken() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("db"), [0; 4096]).unwrap();
        let refusal = async |name, size| {
            Directory(dir.path().into()).draft(name, size, Existing::Replace).await.err().unwrap().to_string()
        };
        assert!(refusal("db", 0).await.contains("is not a snapshot"));
        assert!(refusal("huge.db", u64::MAX / 2).await.contains("make room"));
    }
}
