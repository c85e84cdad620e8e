//! Backups: taking, checking, keeping and fetching them. A snapshot is the ordinary file that etcd's own
//! tools restore, and it gets its name only after its checksum has matched. Deltas hold the changes after it.

mod bucket;
mod chain;
mod check;
mod choice;
mod contents;
mod copy;
mod delta;
mod fetch;
mod folder;
mod hashes;
mod identities;
mod keys;
mod local;
mod own;
mod pack;
mod replay;
mod retention;
mod series;
mod spool;
mod store;
mod stream;
mod take;
mod unpack;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

#[cfg(feature = "test-support")]
pub use self::bucket::folders;
pub use self::bucket::{Access, Connector, secret_keys};
pub use self::chain::{Reach, Target};
pub use self::check::Snapshot;
pub use self::choice::Lineage;
pub use self::contents::Stored;
pub use self::copy::{Progress, unless_interrupted};
pub use self::fetch::{Base, Verified, fetch, verify};
use self::folder::Source;
pub use self::hashes::compare;
pub use self::identities::Identities;
pub use self::keys::{Agreement, Difference, compare_keys, put_back};
use self::local::Directory;
pub use self::own::OwnBackups;
pub use self::pack::{Packing, is_encrypted};
pub use self::series::Series;
pub use self::store::BackupStore;
pub use self::stream::stream;
pub use self::take::{BackupJob, SavedBackup};
use crate::etcd::Client;

/// Where any user may keep a large file for a while.
pub const VAR_TMP: &str = "/var/tmp";

/// Streams the snapshot of `client`'s member to `path`, which is either replaced whole or left alone.
pub async fn save_file(client: &Client, path: &Path) -> Result<Snapshot> {
    let source = Source::member(client).await?;
    let (folder, name) = Directory::around(path)?;
    source.save(&folder, &name, &Progress::hidden()).await
}

/// A private folder for a snapshot on its way. `/tmp` is often in memory.
pub fn scratch_dir() -> Result<tempfile::TempDir> {
    let parent = std::env::var_os("TMPDIR").unwrap_or(VAR_TMP.into());
    let private = std::fs::Permissions::from_mode(0o700);
    let made = tempfile::Builder::new().prefix("etcd-warden-").permissions(private).tempdir_in(&parent);
    made.with_context(|| format!("cannot write to {}; set TMPDIR to another folder", parent.display()))
}
