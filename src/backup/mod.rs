//! Snapshots: taking, checking, keeping and fetching them. A snapshot is the ordinary file that etcd's own
//! tools restore, and it gets its name only after its checksum has matched.

mod bucket;
mod check;
mod choice;
mod contents;
mod copy;
mod folder;
mod hashes;
mod local;
mod series;
mod spool;
mod store;
mod take;
mod unpack;

use std::path::Path;

use anyhow::{Context, Result, bail};

#[cfg(feature = "test-support")]
pub use self::bucket::folders;
pub use self::bucket::{Access, secret_keys};
pub use self::check::Snapshot;
pub use self::choice::Lineage;
pub use self::contents::Stored;
pub use self::copy::Progress;
use self::folder::Source;
pub use self::hashes::compare;
use self::local::Directory;
pub use self::series::Series;
pub use self::store::BackupStore;
pub use self::take::{BackupJob, SavedBackup};
use crate::etcd::Client;

/// Where any user may keep a large file for a while.
pub const VAR_TMP: &str = "/var/tmp";

/// A snapshot whose checksum has matched, and where it is from.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Verified {
    pub location: String,
    /// The snapshot's size and checksum, after unpacking if the file is packed.
    #[serde(flatten)]
    pub snapshot: Snapshot,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// Streams the snapshot of `client`'s member to `path`, which is either replaced whole or left alone.
pub async fn save_file(client: &Client, path: &Path) -> Result<Snapshot> {
    let source = Source::member(client).await?;
    let (folder, name) = Directory::around(path)?;
    source.save(&folder, &name, &Progress::hidden()).await
}

/// Reads a snapshot to its end and checks it: of a folder, the newest of this cluster or an ancestor.
pub async fn verify(backup_store: &BackupStore, lineage: &Lineage) -> Result<Verified> {
    let (folder, choice) = backup_store.choose(lineage).await?;
    let location = folder.locate(&choice.file);
    // `/tmp` is often in memory.
    let scratch = Directory(std::env::var_os("TMPDIR").unwrap_or(VAR_TMP.into()).into());
    let progress = Progress::shown("verifying");
    let check = async { unpack::read(folder, &choice.file, &scratch).await?.check(&progress).await };
    let snapshot = check.await.with_context(|| format!("cannot use {location}"))?;
    let warnings = choice.doubt.into_iter().map(String::from).chain(choice.passed_over).collect();
    Ok(Verified { location, snapshot, warnings })
}

/// As [`verify`], and leaves a private copy at `path`. A bad snapshot leaves nothing, and a doubtful choice
/// is refused, since the copy is to replace a cluster's data.
pub async fn fetch(backup_store: &BackupStore, lineage: &Lineage, path: &Path) -> Result<Verified> {
    let (folder, choice) = backup_store.choose(lineage).await?;
    if let Some(doubt) = choice.doubt {
        bail!(doubt);
    }
    let (location, (dir, name)) = (folder.locate(&choice.file), Directory::around(path)?);
    let progress = Progress::shown("verifying");
    let copy = async { unpack::read(folder, &choice.file, &dir).await?.save(&dir, &name, &progress).await };
    let snapshot = copy.await.with_context(|| format!("cannot use {location}"))?;
    Ok(Verified { location, snapshot, warnings: choice.passed_over })
}
