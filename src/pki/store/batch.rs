//! Replaces several files as one: an interrupted batch has changed nothing, or the next run finishes it.
//!
//! Files are renamed and folders stay, because a container that mounts a folder would not see its successor.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::fs::{folder_of, if_present, staged, unless_absent};
use crate::pki::{PkiError, Result, disk};

const JOURNAL: &str = ".unfinished.json";

/// Files to write and remove together. Paths are relative to the folder that it is committed in.
#[derive(Default)]
pub(super) struct Batch {
    contents: Vec<(PathBuf, Vec<u8>, u32)>,
    journal: Journal,
}

/// A batch's renames and removals. Writing it, once every file is staged, commits the batch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Journal {
    pub replace: Vec<PathBuf>,
    remove: Vec<PathBuf>,
}

impl Batch {
    pub fn write(&mut self, path: PathBuf, contents: impl Into<Vec<u8>>) {
        let contents = contents.into();
        // Going by the contents also guards a key that shares a file with its certificate.
        let is_public = str::from_utf8(&contents).is_ok_and(|text| !text.contains("PRIVATE KEY"));
        self.journal.replace.push(path.clone());
        self.contents.push((path, contents, if is_public { disk::PUBLIC } else { disk::PRIVATE }));
    }

    pub fn remove(&mut self, path: PathBuf) {
        self.journal.remove.push(path);
    }

    pub fn commit(self, root: &Path) -> Result<()> {
        if self.contents.is_empty() {
            return Ok(());
        }
        self.prepare(root)?;
        self.journal.carry_out(root)
    }

    /// Stages every file and then writes the journal. Nothing is replaced yet.
    pub fn prepare(&self, root: &Path) -> Result<()> {
        let stage = |(path, contents, mode): &(PathBuf, Vec<u8>, u32)| {
            disk::create_folder(folder_of(&root.join(path)))?;
            disk::stage(&root.join(path), contents, *mode)
        };
        if let Err(error) = self.contents.iter().try_for_each(stage) {
            for path in &self.journal.replace {
                fs::remove_file(staged(&root.join(path))).ok();
            }
            return Err(error);
        }
        self.journal.sync_folders(root)?;
        let path = root.join(JOURNAL);
        let text =
            serde_json::to_vec(&self.journal).map_err(|cause| disk::unwritable(&path)(cause.into()))?;
        disk::write(&path, &text, disk::PRIVATE)
    }
}

impl Journal {
    /// Finishes an interrupted batch, if there is one, and returns it.
    pub fn finish(root: &Path) -> Result<Option<Self>> {
        let path = root.join(JOURNAL);
        let read = disk::read(&path).and_then(|text| Ok(serde_json::from_slice::<Self>(&text)?));
        let fix = "rename each .NAME.new file in the folders beside it to NAME, then remove it";
        let unreadable = |cause| PkiError::new(path.display(), format!("cannot be read: {cause}"), fix);
        let Some(journal) = if_present(read).map_err(unreadable)? else { return Ok(None) };
        journal.carry_out(root).map(|()| Some(journal))
    }

    pub fn is_pending(root: &Path) -> bool {
        root.join(JOURNAL).exists()
    }

    fn carry_out(&self, root: &Path) -> Result<()> {
        for path in self.replace.iter().map(|path| root.join(path)) {
            unless_absent(fs::rename(staged(&path), &path)).map_err(disk::unwritable(&path))?;
        }
        for path in self.remove.iter().map(|path| root.join(path)) {
            unless_absent(fs::remove_file(&path)).map_err(disk::unwritable(&path))?;
        }
        self.sync_folders(root)?;
        fs::remove_file(root.join(JOURNAL)).map_err(disk::unwritable(root))?;
        disk::sync_folder(root)
    }

    fn sync_folders(&self, root: &Path) -> Result<()> {
        let folders: BTreeSet<_> = self.replace.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        folders.into_iter().try_for_each(|folder| disk::sync_folder(&root.join(folder)))
    }
}
