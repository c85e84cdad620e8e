//! Measuring the disk of the data directory.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::etcd::DataDir;

/// About what etcd appends to its log at a time.
const RECORD: [u8; 2300] = [0x5a; 2300];
/// The limit on timed syncs. It is low, because the disk may be a running member's.
const MAX_SYNCS: usize = 200;
const LONGEST_TRIAL: Duration = Duration::from_secs(2);

/// The measurements of one disk.
pub struct Disk {
    /// The data directory, or the nearest above it that exists.
    pub path: PathBuf,
    pub free: Result<u64, String>,
    pub is_memory: bool,
    /// The time that each sync took, fastest first.
    pub syncs: Result<Vec<Duration>, String>,
}

impl Disk {
    pub fn measure(data: &DataDir) -> Self {
        let path = data.nearest_existing();
        Self {
            path: path.into(),
            free: data.free_space().map_err(|error| error.to_string()),
            is_memory: statfs(path).is_ok_and(|disk| disk.filesystem_type() == TMPFS_MAGIC),
            syncs: time_syncs(path).map_err(|error| error.to_string()),
        }
    }
}

/// Times appends and syncs like those of etcd's log, in a temporary file.
/// The file has no name, so nothing is left behind however this ends.
fn time_syncs(dir: &Path) -> io::Result<Vec<Duration>> {
    let (mut file, began, mut syncs) = (tempfile::tempfile_in(dir)?, Instant::now(), Vec::new());
    // As etcd does with its log, so that no sync has to record a new length.
    file.set_len((RECORD.len() * MAX_SYNCS) as u64)?;
    file.sync_all()?;
    while syncs.is_empty() || (syncs.len() < MAX_SYNCS && began.elapsed() < LONGEST_TRIAL) {
        file.write_all(&RECORD)?;
        let written = Instant::now();
        file.sync_data()?;
        syncs.push(written.elapsed());
    }
    syncs.sort();
    Ok(syncs)
}
