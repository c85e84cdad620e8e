//! The data of former members, in `retired/NUMBER-name/member`. It is inside the data directory, because that
//! may be a mount point. Numbers, not dates, order it: a wrong clock must not get the newest pruned.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::data_dir::entries;
use super::{Contents, DataDir, WalDir};

/// How many former members of the running cluster a node keeps the data of.
const KEPT: usize = 2;

fn number(folder: &Path) -> Option<u32> {
    folder.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
}

fn is_of(cluster: u64, contents: io::Result<Contents>) -> bool {
    matches!(contents, Ok(Contents::Member { cluster: its, .. }) if its == cluster)
}

impl DataDir {
    /// The folders of former members, oldest first.
    fn retired(&self) -> io::Result<Vec<PathBuf>> {
        let mut folders = entries(&self.0.join("retired"))?;
        folders.retain(|folder| number(folder).is_some());
        Ok(folders)
    }

    /// Moves the member's data into a new numbered folder, and returns that.
    pub fn set_aside(&self, name: &str) -> io::Result<PathBuf> {
        let mut earlier = self.retired()?;
        // An attempt that failed has left an empty one.
        earlier.retain(|folder| fs::remove_dir(folder).is_err());
        let next = earlier.iter().filter_map(|it| number(it)).max().map_or(1, |last| last.saturating_add(1));
        let target = Self(self.0.join(format!("retired/{next:06}-{}", name.replace('/', "_"))));
        target.create()?;
        target.take_data_from(self)?;
        Ok(target.0)
    }

    /// Deletes the data of all but the last few members of `cluster`, whose quorum holds every write that
    /// they acknowledged. Nothing is known to hold that of an earlier epoch, or data that names no cluster.
    /// A log that is apart from its data goes too, if it is in `wal_dir`.
    pub fn prune_retired(&self, cluster: u64, wal_dir: Option<&Path>) -> io::Result<Vec<PathBuf>> {
        let mut held = self.retired()?;
        held.retain(|folder| is_of(cluster, Self(folder.clone()).contents()));
        held.truncate(held.len().saturating_sub(KEPT));
        for folder in &held {
            let wal = Self(folder.clone()).linked_wal()?;
            fs::remove_dir_all(folder)?;
            wal.filter(|wal| wal_dir.is_some_and(|root| wal.is_in(root)))
                .map_or(Ok(()), |wal| wal.delete())?;
        }
        Ok(held)
    }

    /// As [`Self::prune_retired`], for the logs in `wal_dir` whose data is lost.
    pub fn prune_unlinked_wals(&self, wal_dir: &Path, cluster: u64) -> io::Result<Vec<PathBuf>> {
        let mut held = WalDir::all_in(wal_dir)?;
        for data in self.retired()?.into_iter().map(Self).chain([self.clone()]) {
            let linked = data.linked_wal()?.map(|wal| wal.under(wal_dir));
            held.retain(|wal| Some(wal) != linked.as_ref());
        }
        held.retain(|wal| is_of(cluster, self.contents_with_log(&wal.log())));
        held.truncate(held.len().saturating_sub(KEPT));
        held.iter().map(|wal| wal.delete().map(|()| wal.log())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::wal::example::{metadata, write_log};
    use super::*;

    #[test]
    fn only_what_the_running_cluster_holds_is_pruned() {
        let temp = tempfile::tempdir().unwrap();
        let data = DataDir(temp.path().into());
        fs::create_dir_all(data.0.join("retired/mine/notes")).unwrap();
        let members =
            [("original", Some(1)), ("garbled", None), ("a", Some(2)), ("b", Some(2)), ("c", Some(2))];
        for (name, cluster) in members {
            write_log(&data, &[&Vec::from_iter(cluster.map(|cluster| metadata(cluster, 7)))]);
            data.set_aside(name).unwrap();
        }
        assert_eq!(data.contents().unwrap(), Contents::Nothing);

        let place = |name: &str| data.0.join("retired").join(name);
        assert_eq!(data.prune_retired(2, None).unwrap(), [place("000003-a")]);
        let kept = ["000001-original", "000002-garbled", "000004-b", "000005-c", "mine"];
        assert_eq!(entries(&data.0.join("retired")).unwrap(), kept.map(place));
    }
}
