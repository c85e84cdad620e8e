//! A scheduled backup, on a thread of its own: neither its decrypting nor a disk that hangs may hold up the
//! loop and its lease.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::JOURNAL;
use crate::backup::{Access, BackupJob, BackupStore, Progress, SavedBackup};
use crate::block_on::block_on;
use crate::etcd::Dialer;
use crate::model::BackupRecord;
use crate::problem::Problem;
use crate::spec::{Backup, Bytes, Location};

/// Takes one backup, and returns its record or why it failed.
pub async fn run(
    backup_job: BackupJob,
    dialer: Dialer,
    spec: Backup,
    secrets_dir: PathBuf,
    node: String,
) -> Result<BackupRecord, String> {
    let destination = spec.destination.clone();
    let take = move || {
        let location = spec.location()?;
        refuse_private_tmp(&location)?;
        let backup_store = BackupStore::open(&location, &Access::from_spec(&spec.s3, &secrets_dir))?;
        block_on(async {
            backup_job.protect_previous_backup(&backup_store).await?;
            backup_job.run(&dialer, &backup_store, &Progress::hidden()).await
        })
    };
    let outcome = tokio::task::spawn_blocking(take).await.context("it crashed").flatten();
    let SavedBackup { location, snapshot, member, name, unpruned, .. } =
        outcome.map_err(|error| format!("on {node}: {error:#}"))?;
    tracing::info!(target: JOURNAL, sha256 = snapshot.sha256, "saved {} from {member} to {location}", Bytes(snapshot.size));
    let (serial, time, size) = (name.serial, name.time, snapshot.size);
    Ok(BackupRecord { serial, time, node, destination, location, size, unpruned })
}

/// Refuses a destination that would vanish with the warden's unit.
/// The warden's unit has a `/tmp` of its own, which systemd deletes at every stop.
fn refuse_private_tmp(location: &Location) -> Result<()> {
    let Location::Path(path) = location else { return Ok(()) };
    let mounts = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    ensure!(
        !is_in_private_tmp(Path::new(path), &mounts),
        Problem::new(
            format!("{path} is private to the warden's unit, and vanishes with it"),
            "choose a folder such as /var/backups/etcd"
        )
    );
    Ok(())
}

fn is_in_private_tmp(path: &Path, mountinfo: &str) -> bool {
    let mounts = mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(3);
        fields.next().zip(fields.next())
    });
    let nearest = mounts.filter(|(_, point)| path.starts_with(point)).max_by_key(|(_, point)| point.len());
    nearest.is_some_and(|(root, _)| root.contains("/systemd-private-"))
}

#[test]
fn a_units_private_tmp_is_told_from_the_hosts() {
    let mounts = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n\
                  2 1 8:1 /var/tmp/systemd-private-1-etcd-warden.service-x/tmp /var/tmp rw - ext4 /dev/sda1 rw";
    let private = ["/var/tmp/etcd/", "/var/tmpest/", "/tmp/etcd/"]
        .map(|path| is_in_private_tmp(Path::new(path), mounts));
    assert_eq!(private, [true, false, false]);
}
