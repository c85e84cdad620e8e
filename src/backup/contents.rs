//! The backups and the markers of succession among a folder's files.

use serde::Serialize;

use super::folder::Folder;
use super::name::{Name, Succession};

/// A backup that a warden has put in a folder.
#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    pub location: String,
    #[serde(flatten)]
    pub name: Name,
    pub size: u64,
}

/// What wardens have put in a folder.
#[derive(Default)]
pub(super) struct Contents {
    /// The backups, oldest first.
    pub backups: Vec<Stored>,
    pub successions: Vec<Succession>,
}

impl Contents {
    pub fn of(folder: &dyn Folder, files: &[(String, u64)]) -> Self {
        let stored = |(file, size): &(String, u64)| {
            Some(Stored { name: Name::parse(file)?, location: folder.locate(file), size: *size })
        };
        let mut backups: Vec<_> = files.iter().filter_map(stored).collect();
        backups.sort_by(|one, other| one.name.cmp(&other.name));
        Self { backups, successions: files.iter().filter_map(|(file, _)| Succession::parse(file)).collect() }
    }
}
