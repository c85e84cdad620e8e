//! Snapshots: taking, checking, keeping and fetching them. A snapshot is the ordinary file that etcd's own
//! tools restore, and it gets its name only after its checksum has matched.

mod check;
mod copy;
mod folder;
mod hashes;
mod local;
mod name;
mod progress;
mod s3;
mod shelf;
mod take;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::check::Snapshot;
use self::copy::Source;
use self::folder::Folder;
pub use self::hashes::compare;
pub use self::progress::Progress;
pub use self::s3::{Access, secret_keys};
pub use self::shelf::{Shelf, Stored};
pub use self::take::{Errand, Taken};
use crate::etcd::Client;
use crate::spec::Location;

/// A snapshot whose checksum has matched, and where it is from.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Verified {
    pub location: String,
    #[serde(flatten)]
    pub snapshot: Snapshot,
}

/// Streams the snapshot of `client`'s member to `path`, which is either replaced whole or left alone.
pub async fn save_file(client: &Client, path: &Path) -> Result<Snapshot> {
    write_file(Source::member(client).await?, path, &Progress::hidden()).await
}

/// Reads a snapshot to its end. A folder stands for the newest backup in it.
pub async fn verify(source: &Location, access: &Access, progress: &Progress) -> Result<Verified> {
    let (location, source) = Shelf::open(source, access)?.read().await?;
    let snapshot = copy::check(source, progress).await.with_context(|| format!("cannot use {location}"))?;
    Ok(Verified { location, snapshot })
}

/// As [`verify`], and leaves a private copy at `path`. A bad snapshot leaves nothing.
pub async fn fetch(source: &Location, access: &Access, path: &Path, progress: &Progress) -> Result<Verified> {
    let (location, source) = Shelf::open(source, access)?.read().await?;
    let snapshot =
        write_file(source, path, progress).await.with_context(|| format!("cannot use {location}"))?;
    Ok(Verified { location, snapshot })
}

async fn write_file(source: Source, path: &Path, progress: &Progress) -> Result<Snapshot> {
    let (folder, name) = local::Directory::around(path)?;
    let draft = folder.draft(&name, source.size).await?;
    copy::publish(source, draft, async { Ok(()) }, progress).await
}
