//! The one path that a snapshot's bytes take. Reading, hashing and writing overlap, a batch at a time.

use anyhow::Result;
use futures::stream::TryStreamExt;

use super::check::{Checker, Snapshot};
use super::folder::{Draft, Existing, Folder};
use super::progress::Progress;
use super::source::Source;

pub async fn check(source: Source, progress: &Progress) -> Result<Snapshot> {
    pump(source, None, progress).await
}

/// Writes `source` to the file `name`, which is either replaced whole or left alone.
pub async fn replace(
    source: Source,
    folder: &dyn Folder,
    name: &str,
    progress: &Progress,
) -> Result<Snapshot> {
    let draft = folder.draft(name, source.size, Existing::Replace).await?;
    publish(source, draft, async { Ok(()) }, progress).await
}

/// Publishes the draft if the checksum matches and `approval`, which runs meanwhile, agrees.
pub async fn publish(
    source: Source,
    mut draft: Box<dyn Draft>,
    approval: impl Future<Output = Result<()>>,
    progress: &Progress,
) -> Result<Snapshot> {
    match tokio::try_join!(pump(source, Some(&mut draft), progress), approval) {
        Ok((snapshot, ())) => draft.publish().await.map(|()| snapshot),
        Err(error) => {
            draft.discard().await;
            Err(error)
        }
    }
}

/// Reads `source` to its end and checks it, writing it to `draft` if there is one.
async fn pump(
    mut source: Source,
    mut draft: Option<&mut Box<dyn Draft>>,
    progress: &Progress,
) -> Result<Snapshot> {
    let bar = progress.bar(source.size);
    let all = async {
        let (mut checker, mut next) = (Checker::new(), source.chunks.try_next().await?);
        while let Some(batch) = next {
            bar.inc(batch.len() as u64);
            bar.set_length(source.size.max(bar.position()));
            let hashed = batch.clone();
            let hash = tokio::task::spawn_blocking(move || {
                checker.update(&hashed);
                checker
            });
            let write = async {
                match &mut draft {
                    Some(draft) => draft.write(batch).await,
                    None => Ok(()),
                }
            };
            ((), next, checker) =
                tokio::try_join!(write, source.chunks.try_next(), async { Ok(hash.await?) })?;
        }
        Ok(checker.finish()?)
    };
    tokio::select! {
        outcome = all => outcome,
        error = progress.interruption() => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use futures::stream::{self, StreamExt};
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
        let outcome = publish(source, draft, async { approval }, &Progress::hidden()).await;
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
