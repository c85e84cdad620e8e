//! A write-ahead log that is kept apart from the data, under `--wal-dir`.
//!
//! Two file systems cannot be changed in one step. So each member's log has a folder that no other ever uses,
//! and the data names it by a link, `member/wal-dir`. The one rename that moves the data takes the link along,
//! and no log can meet other data than its own. Only an adopted member's log is in `--wal-dir` itself.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::data_dir::{copy_in_chunks, entries, segments_in};
use super::{Contents, DataDir};
use crate::fs::{create_private_dir, folder_of, if_present, replace_link, sync_folder, unless_absent};

const PREFIX: &str = "log-";

/// Where a member's log is, if it is not with the data.
#[derive(Clone, Debug, PartialEq)]
pub struct WalDir {
    /// The node's `--wal-dir`. The member may write to all of it, since etcd makes a log beside its place.
    pub root: PathBuf,
    /// The name of the log's folder in `root`. `None` if the log is in `root` itself.
    folder: Option<String>,
}

impl WalDir {
    /// The log that etcd's own `--wal-dir` names.
    pub fn at(log: &Path) -> Self {
        let is_numbered = |name: &&str| {
            let number = name.strip_prefix(PREFIX).unwrap_or_default();
            number.len() == 16 && number.bytes().all(|digit| digit.is_ascii_hexdigit())
        };
        let folder = log.file_name().and_then(|name| name.to_str()).filter(is_numbered).map(String::from);
        Self { root: if folder.is_some() { folder_of(log) } else { log }.into(), folder }
    }

    /// A place for a new log.
    pub fn new_in(root: &Path) -> Self {
        Self { root: root.into(), folder: Some(format!("{PREFIX}{:016x}", fastrand::u64(..))) }
    }

    /// The same log, where `root` has another path.
    pub fn under(&self, root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), folder: self.folder.clone() }
    }

    pub fn log(&self) -> PathBuf {
        self.folder.as_ref().map_or(self.root.clone(), |folder| self.root.join(folder))
    }

    pub fn is_in(&self, root: &Path) -> bool {
        crate::fs::is_same_place(&self.root, root)
    }

    pub fn has_segments(&self) -> io::Result<bool> {
        Ok(!segments_in(&self.log())?.is_empty())
    }

    /// The logs in `root`, the least recently written first.
    pub(super) fn all_in(root: &Path) -> io::Result<Vec<Self>> {
        let folders = entries(root)?.into_iter().map(|path| Self::at(&path)).filter(|it| it.folder.is_some());
        let mut logs: Vec<_> = folders.chain([Self { root: root.into(), folder: None }]).collect();
        logs.sort_by_cached_key(|it| segments_in(&it.log()).ok()?.pop()?.metadata().ok()?.modified().ok());
        Ok(logs)
    }

    /// The folders and files of every log in `root`, and nothing else that is there.
    pub fn paths_in(root: &Path) -> io::Result<Vec<PathBuf>> {
        let folders = Self::all_in(root)?.into_iter().filter(|it| it.folder.is_some()).map(|it| it.log());
        Ok(folders.chain(segments_in(root)?).collect())
    }

    pub(super) fn delete(&self) -> io::Result<()> {
        match self.folder {
            Some(_) => unless_absent(fs::remove_dir_all(self.log())),
            None => segments_in(&self.root)?.iter().try_for_each(fs::remove_file),
        }
    }
}

impl DataDir {
    pub fn wal_link(&self) -> PathBuf {
        self.0.join("member/wal-dir")
    }

    /// The log that the data names, if it names one.
    pub fn linked_wal(&self) -> io::Result<Option<WalDir>> {
        Ok(if_present(fs::read_link(self.wal_link()))?.map(|log| WalDir::at(&log)))
    }

    /// Whether all but the link is gone. etcd makes the database's folder before it makes a log.
    pub fn has_only_its_wal(&self) -> bool {
        self.wal_link().is_symlink() && self.snap_dir().try_exists().is_ok_and(|exists| !exists)
    }

    /// Names the data's log. With `None`, that is `member/wal`.
    pub fn link_wal(&self, wal: Option<&WalDir>) -> io::Result<()> {
        let (link, member) = (self.wal_link(), self.0.join("member"));
        match wal {
            _ if self.linked_wal()?.as_ref() == wal => Ok(()),
            Some(wal) => {
                create_private_dir(&member)?;
                sync_folder(&self.0)?;
                replace_link(&link, &wal.log())
            }
            None => fs::remove_file(link).and_then(|()| sync_folder(&member)),
        }
    }

    /// Names a place in `root` for the log that a new member will make. A member that has a log keeps it.
    pub fn await_wal_in(&self, root: Option<&Path>) -> io::Result<()> {
        // An earlier start may yet get there.
        let is_named =
            self.linked_wal()?.zip(root).is_some_and(|(wal, root)| wal.is_in(root) && wal.folder.is_some());
        if is_named || !self.segments()?.is_empty() {
            return Ok(());
        }
        self.link_wal(root.map(WalDir::new_in).as_ref())
    }

    /// Moves `member/wal` of data that no etcd has open into `root`.
    /// The copy counts from the moment that the link names it, so a crash leaves one whole log in force.
    pub fn move_wal_into(&self, root: &Path) -> io::Result<()> {
        let inline = self.0.join("member/wal");
        if self.linked_wal()?.is_none() {
            let wal = WalDir::new_in(root);
            let copy = || {
                create_private_dir(&wal.log())?;
                for segment in segments_in(&inline)? {
                    copy_in_chunks(&segment, &wal.log().join(segment.file_name().unwrap_or_default()))?;
                }
                [&*wal.log(), root, folder_of(root)].into_iter().try_for_each(sync_folder)
            };
            copy().inspect_err(|_| _ = wal.delete())?;
            self.link_wal(Some(&wal))?;
        }
        unless_absent(fs::remove_dir_all(inline))
    }

    /// Drops the link of a member that never made its log, since it would be in the way of other data.
    pub(super) fn drop_unused_wal_link(&self) -> io::Result<()> {
        let is_unused = self.linked_wal()?.is_some() && self.contents()? == Contents::Nothing;
        if is_unused { self.link_wal(None) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::super::wal::example::{metadata, write_log};
    use super::*;
    use crate::fs::write_private_files;

    fn member(member: u64) -> Contents {
        Contents::Member { cluster: 1, member }
    }

    /// Does what a new member's first start does.
    fn join(data: &DataDir, root: &Path, cluster: u64, id: u64) -> io::Result<PathBuf> {
        data.await_wal_in(Some(root))?;
        write_private_files(&data.snap_dir(), &[("db", "bolt")])?;
        write_log(data, &[&[metadata(cluster, id)]]);
        data.wal_dir()
    }

    fn dirs(temp: &tempfile::TempDir) -> (DataDir, PathBuf) {
        (DataDir(temp.path().join("data")), temp.path().join("wal"))
    }

    #[test]
    fn a_log_goes_aside_with_its_data_and_never_meets_other_data() -> io::Result<()> {
        let temp = tempfile::tempdir()?;
        let (data, root) = dirs(&temp);
        let first = join(&data, &root, 1, 7)?;
        assert!(first.starts_with(&root) && !data.0.join("member/wal").exists());
        data.await_wal_in(None)?;
        assert_eq!(data.contents()?, member(7));

        let aside = DataDir(data.set_aside("a")?);
        assert_eq!((data.contents()?, aside.contents()?), (Contents::Nothing, member(7)));
        let second = join(&data, &root, 1, 8)?;
        fs::remove_dir_all(data.0.join("member"))?;
        assert_eq!(data.contents()?, Contents::Nothing);
        let third = join(&data, &root, 1, 9)?;
        assert!(first != second && second != third && data.contents()? == member(9));

        // Not even the log that was left in its usual place, when somebody copied it to another disk.
        fs::rename(third, data.0.join("member/wal"))?;
        assert_eq!(data.contents()?, Contents::DatabaseOnly);
        Ok(())
    }

    #[test]
    fn a_draft_has_a_whole_log_however_its_move_ends() -> io::Result<()> {
        let temp = tempfile::tempdir()?;
        let ((data, root), draft) = (dirs(&temp), DataDir(temp.path().join("draft")));
        write_log(&draft, &[&[metadata(1, 7)], &[metadata(1, 7)]]);
        let bytes = |data: &DataDir| data.segments()?.iter().map(fs::read).collect::<io::Result<Vec<_>>>();
        let before = bytes(&draft)?;
        fs::write(&root, "a file where the directory belongs")?;
        assert!(draft.move_wal_into(&root).is_err() && bytes(&draft)? == before);
        fs::remove_file(&root)?;
        (0..2).try_for_each(|_| draft.move_wal_into(&root))?;
        assert_eq!(entries(&root)?, [draft.wal_dir()?]);

        // A joiner that never ran has left its link.
        data.await_wal_in(Some(&root))?;
        data.take_data_from(&draft)?;
        assert!(bytes(&data)? == before && !data.0.join("member/wal").exists());
        Ok(())
    }

    #[test]
    fn only_logs_that_no_data_names_and_whose_writes_the_cluster_holds_are_pruned() -> io::Result<()> {
        let temp = tempfile::tempdir()?;
        let (data, root) = dirs(&temp);
        data.link_wal(Some(&WalDir::at(&root)))?;
        write_log(&data, &[&[metadata(1, 1)]]);
        let adopted = data.segments()?.remove(0);
        data.set_aside("adopted")?;
        let mut logs = vec![];
        for (cluster, id) in [(2, 2), (1, 3), (1, 4), (1, 5)] {
            logs.push(join(&data, &root, cluster, id)?);
            let written = std::time::UNIX_EPOCH + std::time::Duration::from_secs(id);
            fs::File::open(&data.segments()?[0])?.set_modified(written)?;
            fs::remove_dir_all(data.0.join("member"))?;
        }
        let live = join(&data, &root, 1, 6)?;
        assert_eq!(data.prune_unlinked_wals(&root, 1)?, [logs[1].clone()]);
        assert!(adopted.exists());

        data.set_aside("b")?;
        join(&data, &root, 1, 7)?;
        data.set_aside("c")?;
        assert_eq!(data.prune_retired(1, Some(&root))?.len(), 1);
        assert!(!adopted.exists() && [&logs[0], &logs[2], &logs[3], &live].iter().all(|log| log.exists()));

        // The member can write its link, so that proves nothing of a folder elsewhere.
        join(&data, &root, 1, 8)?;
        data.set_aside("d")?;
        assert_eq!(data.prune_retired(1, Some(&temp.path().join("other")))?.len(), 1);
        assert!(live.exists());
        Ok(())
    }
}
