//! The files in which the container runtime keeps what a pod wrote.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::template::CONTAINER;
use crate::fs::if_present;

const POD_LOGS: &str = "/var/log/pods";
const TAIL_BYTES: u64 = 32 << 10;

/// The output of one process.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Log {
    pub restarts: u32,
    pub size: u64,
    path: PathBuf,
}

/// The pod's log folder. It exists from when the kubelet has accepted the pod, before the image is pulled.
pub fn folder_of_pod(uid: &str) -> Result<Option<PathBuf>> {
    let folders = entries(Path::new(POD_LOGS)).with_context(|| format!("cannot read {POD_LOGS}"))?;
    Ok(folders.into_iter().find(|folder| folder.to_string_lossy().ends_with(&format!("_{uid}"))))
}

/// The log folder of every pod, with the time at which a container of etcd last started in it.
pub fn starts() -> BTreeSet<(PathBuf, Option<SystemTime>)> {
    let started = |folder: &Path| folder.join(CONTAINER).metadata().ok()?.modified().ok();
    let folders = entries(Path::new(POD_LOGS)).unwrap_or_default();
    folders.into_iter().map(|folder| (folder.clone(), started(&folder))).collect()
}

/// The logs of the pod's etcd container, oldest first.
pub fn of_pod(uid: &str) -> Result<Vec<Log>> {
    let Some(folder) = folder_of_pod(uid)? else { return Ok(vec![]) };
    let files =
        entries(&folder.join(CONTAINER)).with_context(|| format!("cannot read {}", folder.display()))?;
    let log = |path: PathBuf| {
        let restarts = path.file_name()?.to_str()?.split_once(".log")?.0.parse().ok()?;
        // A rotated file still tells which process is the newest.
        let path = path.with_file_name(format!("{restarts}.log"));
        Some(Log { restarts, size: path.metadata().map_or(0, |file| file.len()), path })
    };
    let mut logs: Vec<_> = files.into_iter().filter_map(log).collect();
    logs.sort();
    logs.dedup_by_key(|log| log.restarts);
    Ok(logs)
}

fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    if_present(fs::read_dir(dir))?.into_iter().flatten().map(|entry| Ok(entry?.path())).collect()
}

impl Log {
    pub fn tail(&self) -> String {
        let mut bytes = Vec::new();
        let mut read = || {
            let mut file = File::open(&self.path)?;
            file.seek(SeekFrom::Start(self.size.saturating_sub(TAIL_BYTES)))?;
            file.take(TAIL_BYTES).read_to_end(&mut bytes)
        };
        read().ok();
        unwrap_lines(&String::from_utf8_lossy(&bytes))
    }
}

/// The text in CRI log records. Each is `TIME STREAM TAG TEXT`, and the tag says full line or partial.
fn unwrap_lines(records: &str) -> String {
    let text = |record: &str| match *record.splitn(4, ' ').collect::<Vec<_>>() {
        [_, "stdout" | "stderr", "F", text] => Some(format!("{text}\n")),
        [_, "stdout" | "stderr", "P", text] => Some(text.to_owned()),
        _ => None,
    };
    records.lines().filter_map(text).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn partial_lines_are_joined_and_a_cut_record_is_dropped() {
        let records = "f a record\nT stderr P one \nT stderr F line\nT stdout F etcd Version: 3.5.16\n";
        assert_eq!(super::unwrap_lines(records), "one line\netcd Version: 3.5.16\n");
    }
}
