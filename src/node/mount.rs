//! Which file system the data directory is on, from the kernel's table of mounts.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::etcd::DataDir;
use crate::model::{Mount, Volume};

/// A cache of the data directory's mount, by device and inode.
/// The table is read again only when the directory has become another, or a mount is awaited.
#[derive(Default)]
pub struct Mounts(Option<((u64, u64), Arc<Mount>)>);

impl Mounts {
    /// The mount that the data directory is on. `None` where the kernel does not tell.
    pub fn of(&mut self, data: &DataDir) -> Option<Arc<Mount>> {
        let existing = data.nearest_existing();
        let inode = existing.metadata().map(|dir| (dir.dev(), dir.ino())).ok()?;
        self.0.take_if(|(last, mount)| {
            *last != inode || mount.volume.data_dir != data.0 || mount.pending.is_some()
        });
        if self.0.is_none() {
            self.0 = Some((inode, Arc::new(look_up(&data.0, existing)?)));
        }
        self.0.as_ref().map(|(_, mount)| mount.clone())
    }
}

fn look_up(data_dir: &Path, existing: &Path) -> Option<Mount> {
    let resolved = existing.canonicalize().ok()?.join(data_dir.strip_prefix(existing).ok()?);
    // By its ID, since one mount can hide another at the same or a longer path.
    let dir = File::open(existing).ok()?;
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", dir.as_raw_fd())).ok()?;
    let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let table = fs::read("/proc/self/mountinfo").ok()?;
    let (point, within) = locate(&String::from_utf8_lossy(&table), id, &resolved)?;
    let pending = pending(&fs::read_to_string("/etc/fstab").unwrap_or_default(), &point, &resolved);
    Some(Mount { volume: Volume { data_dir: data_dir.into(), within }, pending })
}

/// The mount point, and the path of `dir` within the file system.
fn locate(mountinfo: &str, id: &str, dir: &Path) -> Option<(PathBuf, PathBuf)> {
    let mut fields = mountinfo.lines().find(|line| line.split(' ').next() == Some(id))?.split(' ').skip(3);
    // The source of a bind mount may have been deleted, which is a wipe like any other.
    let root = unescape(fields.next()?.trim_end_matches("//deleted").trim_start_matches('/'));
    let point = unescape(fields.next()?);
    let within = root.iter().chain(dir.strip_prefix(&point).ok()?).collect();
    Some((point, within))
}

/// A mount point that is due at boot, between the one that `dir` is on and `dir` itself.
fn pending(fstab: &str, mounted: &Path, dir: &Path) -> Option<PathBuf> {
    let point = |line: &str| match *line.split_whitespace().collect::<Vec<_>>() {
        [device, point, _, options, ..]
            if !device.starts_with('#') && options.split(',').all(|option| option != "noauto") =>
        {
            Some(unescape(point))
        }
        _ => None,
    };
    fstab.lines().filter_map(point).find(|point| dir.starts_with(point) && !mounted.starts_with(point))
}

/// Decodes the octal escapes that mountinfo and fstab both use.
fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (code, plain)| text.replace(code, plain)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_and_a_container_find_the_same_path_within_the_file_system() {
        let table = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                     12 1 8:16 / /mnt/my\\040disk rw - xfs /dev/sdb rw\n\
                     13 1 8:16 /etcd /data rw - xfs /dev/sdb rw\n\
                     14 1 8:16 /etcd//deleted /data rw - xfs /dev/sdb rw\n\
                     15 1 8:1 /mnt/my\\040disk/etcd /data rw - ext4 /dev/sda1 rw\n";
        let within = |id, dir| locate(table, id, Path::new(dir)).map(|(_, within)| within);
        for (id, dir) in [("12", "/mnt/my disk/etcd"), ("13", "/data"), ("14", "/data")] {
            assert_eq!(within(id, dir), Some("etcd".into()));
        }
        for (id, dir) in [("1", "/mnt/my disk/etcd"), ("15", "/data")] {
            assert_eq!(within(id, dir), Some("mnt/my disk/etcd".into()));
        }
        assert_eq!(within("2", "/data"), None);
    }

    #[test]
    fn only_a_mount_that_is_due_and_on_the_way_is_pending() {
        let fstab = "# /dev/sdd /var/lib ext4 defaults\nUUID=1 / ext4 defaults 0 1\n/dev/sdb none swap sw\n\
                     /dev/sdc /var ext4 noauto\nLABEL=etcd /var/lib/etcd xfs defaults,nofail 0 2\n";
        let awaited = |mounted, dir| pending(fstab, Path::new(mounted), Path::new(dir));
        assert_eq!(awaited("/", "/var/lib/etcd/data"), Some("/var/lib/etcd".into()));
        assert_eq!(awaited("/var/lib/etcd", "/var/lib/etcd/data"), None);
        assert_eq!(awaited("/", "/var/lib/etcd-warden/data"), None);
    }

    #[test]
    fn a_directory_is_in_the_same_place_before_it_is_made() {
        let temp = tempfile::tempdir().unwrap();
        let (data, mut mounts) = (DataDir(temp.path().join("state/data")), Mounts::default());
        let before = mounts.of(&data).unwrap();
        data.create().unwrap();
        assert!(before.volume.within.ends_with("state/data"));
        assert_eq!(mounts.of(&data), Some(before));
    }
}
