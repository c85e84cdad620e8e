//! The one path that a snapshot's bytes take. Reading, hashing and writing overlap, a batch at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::stream::{self, StreamExt, TryStreamExt};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::check::{Checker, Snapshot};
use super::folder::{BATCH, Draft, Existing, Folder, Source};
use crate::etcd::Client;

const TEMPLATE: &str = "{msg} [{wide_bar}] {decimal_bytes}/{decimal_total_bytes}, {decimal_bytes_per_sec}";

impl Source {
    pub async fn member(client: &Client) -> Result<Self> {
        let snapshot = client.snapshot().await.context("the member gives no snapshot")?;
        let size = snapshot.size;
        let chunks = stream::try_unfold(snapshot, async |mut snapshot| {
            let batch = snapshot.read(BATCH).await.context("the member's snapshot broke off")?;
            Ok((!batch.is_empty()).then(|| (batch.into(), snapshot)))
        });
        Ok(Self { size, chunks: chunks.fuse().boxed() })
    }

    pub async fn check(self, progress: &Progress) -> Result<Snapshot> {
        self.pump(None, progress).await
    }

    /// Writes it to the file `name`, which is either replaced whole or left alone.
    pub async fn save(self, folder: &dyn Folder, name: &str, progress: &Progress) -> Result<Snapshot> {
        let draft = folder.draft(name, self.size, Existing::Replace).await?;
        self.publish(draft, async { Ok(()) }, progress).await
    }

    /// Publishes the draft if the checksum matches and `approval`, which runs meanwhile, agrees.
    pub async fn publish(
        self,
        mut draft: Box<dyn Draft>,
        approval: impl Future<Output = Result<()>>,
        progress: &Progress,
    ) -> Result<Snapshot> {
        match tokio::try_join!(self.pump(Some(&mut draft), progress), approval) {
            Ok((snapshot, ())) => draft.publish().await.map(|()| snapshot),
            Err(error) => {
                draft.discard().await;
                Err(error)
            }
        }
    }

    /// Reads it to its end and checks it, writing it to `draft` if there is one.
    async fn pump(self, mut draft: Option<&mut Box<dyn Draft>>, progress: &Progress) -> Result<Snapshot> {
        let Self { size, mut chunks } = self;
        let bar = progress.bar(size);
        let all = async {
            let (mut checker, mut next) = (Checker::new(), chunks.try_next().await?);
            while let Some(batch) = next {
                bar.inc(batch.len() as u64);
                bar.set_length(size.max(bar.position()));
                let hashed = batch.clone();
                let hash = tokio::task::spawn_blocking(move || {
                    checker.update(&hashed);
                    checker
                });
                let write = async {
                    let Some(draft) = &mut draft else { return Ok(()) };
                    draft.write(batch).await
                };
                ((), next, checker) = tokio::try_join!(write, chunks.try_next(), async { Ok(hash.await?) })?;
            }
            Ok(checker.finish()?)
        };
        tokio::select! {
            outcome = all => outcome,
            () = progress.interruption() => bail!("interrupted"),
        }
    }
}

/// Lets a signal end `work` with an error, so that its files are cleared away: they hold every Secret.
/// Afterwards a signal ends the program again.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let signals = Progress::hidden().catching_signals()?;
    let outcome = tokio::select! {
        outcome = work => outcome,
        () = signals.interruption() => bail!("interrupted"),
    };
    signals.interrupted.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    outcome
}

/// Whether a copy shows a progress bar, and whether a signal interrupts it.
#[derive(Default)]
pub struct Progress {
    label: Option<&'static str>,
    interrupted: Option<Arc<AtomicBool>>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self::default()
    }

    /// A bar on standard error, if that is a terminal.
    pub fn shown(label: &'static str) -> Self {
        Self { label: Some(label), interrupted: None }
    }

    /// Makes a signal end the copy, which then clears its draft away. A second signal ends the program.
    pub fn catching_signals(self) -> std::io::Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
            signal_hook::flag::register(signal, interrupted.clone())?;
        }
        Ok(Self { interrupted: Some(interrupted), ..self })
    }

    fn bar(&self, size: u64) -> ProgressBar {
        let (Some(label), Ok(style)) = (self.label, ProgressStyle::with_template(TEMPLATE)) else {
            return ProgressBar::hidden();
        };
        let bar = ProgressBar::new(size).with_style(style.progress_chars("=> "));
        bar.with_message(label).with_finish(ProgressFinish::AndClear)
    }

    async fn interruption(&self) {
        let Some(interrupted) = &self.interrupted else { return std::future::pending().await };
        while !interrupted.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use hyper::body::Bytes;

    use super::super::check::example;
    use super::super::local::Directory;
    use super::*;

    /// The folder's files after an attempt to replace `old.db` with these chunks.
    async fn attempt(chunks: Vec<Result<Bytes>>, approval: Result<()>) -> (Result<Snapshot>, Vec<Vec<u8>>) {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("old.db"), [1; 544]).unwrap();
        let draft = Directory(dir.path().into()).draft("old.db", 4128, Existing::Replace).await.unwrap();
        let source = Source { size: 4128, chunks: stream::iter(chunks).boxed() };
        let outcome = source.publish(draft, async { approval }, &Progress::hidden()).await;
        let files = dir.path().read_dir().unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
        (outcome, files.collect())
    }

    #[tokio::test]
    async fn only_a_whole_and_approved_snapshot_replaces_the_old_one() {
        let whole = Bytes::from(example());
        let (start, end) = (|| Ok(whole.slice(..1000)), || Ok(whole.slice(1000..)));
        let failure = || anyhow::anyhow!("no");
        for (chunks, approval) in [
            (vec![start()], Ok(())),
            (vec![start(), Err(failure())], Ok(())),
            (vec![start(), end()], Err(failure())),
        ] {
            let (outcome, files) = attempt(chunks, approval).await;
            assert!(outcome.is_err());
            assert_eq!(files, [[1; 544]]);
        }
        assert_eq!(attempt(vec![start(), end()], Ok(())).await.1, [example()]);
    }
}
