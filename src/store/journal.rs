//! What a node has seen and been asked, on its own disk, where no outage of etcd can take it away.
//!
//! It is a line of JSON for each entry, in two files of bounded size. The warden and commands both append.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{MemberId, Severity};

/// The older file, and the one that grows.
const FILES: [&str; 2] = ["journal.1.jsonl", "journal.jsonl"];
/// Both files together must fit in one answer of the warden port.
const FULL: u64 = 384 << 10;
const LONGEST_TEXT: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub severity: Severity,
    /// A [`Kind`]. It is text, since a warden of another release may have more.
    pub kind: String,
    /// The same words on every node that sees the event.
    pub message: String,
    /// What this node alone saw of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The member that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Subject>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub id: MemberId,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Kind {
    WardenStarted,
    WardenStopped,
    Command,
    MemberExited,
    MemberLost,
    MemberBack,
    MemberLeft,
    LeaderChanged,
    QuorumLost,
    QuorumBack,
    AlarmRaised,
    AlarmCleared,
    /// A change of the records, from the history in etcd.
    Change,
}

impl Entry {
    pub fn new(time: Timestamp, severity: Severity, kind: Kind, message: impl Into<String>) -> Self {
        let (kind, message) = (<&str>::from(kind).into(), shortened(&message.into()));
        Self { time, severity, kind, message, detail: None, member: None }
    }

    pub fn with_detail(self, detail: Option<impl AsRef<str>>) -> Self {
        Self { detail: detail.map(|it| shortened(it.as_ref())), ..self }
    }

    pub fn about(self, member: &Subject) -> Self {
        Self { member: Some(member.clone()), ..self }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == <&str>::from(kind)
    }

    /// The message with its detail.
    pub fn text(&self) -> String {
        self.detail.iter().fold(self.message.clone(), |message, detail| format!("{message}: {detail}"))
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// Appends `entry` durably. A full file then takes the place of the older one.
pub fn append(state_dir: &Path, entry: &Entry) -> io::Result<()> {
    let [older, path] = FILES.map(|name| state_dir.join(name));
    let mut options = OpenOptions::new();
    options.append(true).create(true).mode(0o600).custom_flags(nix::libc::O_NOFOLLOW);
    let (mut file, dir) = (options.open(&path)?, state_dir.metadata()?);
    // A command under sudo must leave a file that the warden's user can write.
    if file.metadata()?.uid() != dir.uid() {
        fchown(&file, Some(dir.uid()), Some(dir.gid())).ok();
    }
    // The line break comes first, so that a line which a power cut has torn takes no other with it.
    file.write_all(format!("\n{}", serde_json::to_string(entry)?).as_bytes())?;
    file.sync_data()?;
    if file.try_lock().is_ok() && path.metadata()?.len() > FULL {
        fs::rename(&path, older)?;
    }
    Ok(())
}

/// The entries that can be read, in the order in which they were written.
pub fn read(state_dir: &Path) -> Vec<Entry> {
    let bytes = FILES.map(|name| fs::read(state_dir.join(name)).unwrap_or_default()).concat();
    bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(number: usize) -> Entry {
        Entry::new(
            Timestamp::UNIX_EPOCH,
            Severity::Info,
            Kind::Command,
            format!("{number} {}", "é\n".repeat(999)),
        )
        .with_detail(Some("€".repeat(999)))
    }

    #[test]
    fn it_keeps_the_newest_entries_within_its_bound_and_outlasts_a_torn_line() -> io::Result<()> {
        let dir = tempfile::tempdir()?;
        (0..400).try_for_each(|number| append(dir.path(), &numbered(number)))?;
        OpenOptions::new()
            .append(true)
            .open(dir.path().join(FILES[1]))?
            .write_all(b"\n{\"time\":\"19\0\xff")?;
        append(dir.path(), &numbered(400))?;

        let kept = read(dir.path());
        assert!((150..400).contains(&kept.len()), "{} are kept", kept.len());
        assert_eq!(kept, Vec::from_iter((401 - kept.len()..=400).map(numbered)));
        assert!(serde_json::to_vec(&kept)?.len() < 1 << 20);
        Ok(())
    }
}
