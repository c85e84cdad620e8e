//! The files of an `EtcdBackup`, under etcd-operator's names: the key itself, or for a periodic backup the
//! key with the revision and the time, like `etcd.backup_v4711_2026-01-02-03:04:05`.

use anyhow::{Result, bail};
use jiff::Timestamp;
use jiff::civil::DateTime;

use super::{Access, BackupStore};
use crate::spec::{ENCRYPTED_SUFFIX, Location};

const TIME: &str = "%Y-%m-%d-%H:%M:%S";

/// The periodic backups that are named after one key.
pub struct Series {
    stem: String,
    ending: &'static str,
}

impl Series {
    pub fn of(key: &str) -> Self {
        let name = key.rsplit('/').next().unwrap_or(key);
        // That stays at the end of a name, since it is what has a file encrypted.
        match name.strip_suffix(ENCRYPTED_SUFFIX) {
            Some(stem) => Self { stem: stem.into(), ending: ENCRYPTED_SUFFIX },
            None => Self { stem: name.into(), ending: "" },
        }
    }

    pub fn name(&self, revision: i64, time: Timestamp) -> String {
        format!("{}_v{revision}_{}{}", self.stem, time.strftime(TIME), self.ending)
    }

    /// The place of a file in the series. Any name that is not exactly one of its own is somebody else's.
    fn rank(&self, name: &str) -> Option<(DateTime, u64)> {
        let middle = name.strip_prefix(&self.stem)?.strip_prefix("_v")?.strip_suffix(self.ending)?;
        let (revision, time) = middle.split_once('_')?;
        Some((DateTime::strptime(TIME, time).ok()?, revision.parse().ok()?))
    }

    /// The files beyond `keep`. They go by time, since the series may go on from a cluster with a higher
    /// revision. `newest` stays whatever the clock says.
    fn surplus(&self, files: Vec<String>, newest: Option<&str>, keep: usize) -> Vec<String> {
        let older = files.into_iter().filter(|name| Some(&**name) != newest);
        let mut ranked: Vec<_> = older.filter_map(|name| Some((self.rank(&name)?, name))).collect();
        ranked.sort();
        ranked.into_iter().rev().skip(keep.saturating_sub(1)).map(|(_, name)| name).collect()
    }

    /// Deletes all but `keep` files, once the one that `newest` stands for is saved.
    pub async fn prune(&self, newest: &BackupStore, keep: usize) -> Result<()> {
        let files = newest.folder.list().await?.into_iter().map(|(name, _)| name).collect();
        for name in self.surplus(files, newest.file.as_deref(), keep) {
            newest.folder.delete(&name).await?;
        }
        Ok(())
    }
}

impl BackupStore {
    /// Opens a bucket's key as one file, even if it has no extension. `sibling` replaces its last part.
    pub fn open_object(location: &Location, sibling: Option<&str>, access: &Access) -> Result<Self> {
        let Location::Bucket { provider, bucket, key } = location else { bail!("it is not in a bucket") };
        let (prefix, name) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
        let folder = Location::Bucket { provider: *provider, bucket: bucket.clone(), key: prefix.into() };
        let mut store = Self::open(&folder, access)?;
        store.file = Some(sibling.unwrap_or(name).into());
        Ok(store)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_revision_and_the_time_before_any_age() {
        let name = |key| Series::of(key).name(7, "2026-01-02T03:04:05Z".parse().unwrap());
        assert_eq!(name("prod/etcd.backup"), "etcd.backup_v7_2026-01-02-03:04:05");
        assert_eq!(name("etcd.age"), "etcd_v7_2026-01-02-03:04:05.age");
    }

    #[test]
    fn only_the_oldest_of_this_series_are_pruned_and_never_the_new_one() {
        let files = [
            "etcd_v99_2026-01-01-00:00:00",
            "etcd_v100_2026-01-02-00:00:00",
            "etcd_v101_1999-01-01-00:00:00",
            "etcd",
            "etcd-events_v1_2020-01-01-00:00:00",
            "etcd_v1_2020-01-01-00:00:00.keep",
        ];
        let surplus = |keep| Series::of("etcd").surplus(files.map(String::from).into(), Some(files[2]), keep);
        assert_eq!([3, 2, 1].map(surplus), [vec![], vec![files[0]], vec![files[1], files[0]]]);
    }
}
