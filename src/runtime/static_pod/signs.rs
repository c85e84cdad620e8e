//! What shows, from outside its PID namespace, that an etcd is running.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::template::GRACE;
use crate::etcd::DataDir;
use crate::fs::if_present;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The pod's grace period, and time for the kubelet to notice and to kill.
const STOP_LIMIT: Duration = Duration::from_secs(GRACE.as_secs() + 15);
const DIAL_LIMIT: Duration = Duration::from_millis(200);

/// Whether some process has this data directory's WAL or database locked. Both are checked: the WAL stays
/// locked while a defragmentation swaps the database, and the database is locked before the WAL is.
pub fn is_locked(data_dir: &Path) -> io::Result<bool> {
    if has_locked_segment(&DataDir(data_dir.into()).wal_dir()?)? {
        return Ok(true);
    }
    let Some(database) = if_present(File::open(data_dir.join("member/snap/db")))? else { return Ok(false) };
    // An etcd that starts at this instant waits for the lock.
    match database.try_lock_shared() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Whether some process has a file of this write-ahead log locked.
pub fn has_locked_segment(log: &Path) -> io::Result<bool> {
    for segment in if_present(fs::read_dir(log))?.into_iter().flatten() {
        let segment = segment?;
        // The root of a disk has `lost+found` too.
        if !segment.path().is_dir()
            && let Some(segment) = if_present(File::open(segment.path()))?
            && has_record_lock(&segment)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn has_record_lock(file: &File) -> io::Result<bool> {
    let mut lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

/// Whether something listens at `address`. A timeout counts, since a full backlog is a slow listener.
pub fn is_listening(address: SocketAddr) -> bool {
    let failure = TcpStream::connect_timeout(&address, DIAL_LIMIT).err();
    failure.is_none_or(|error| error.kind() == ErrorKind::TimedOut)
}

pub async fn wait_for_exit(has_exited: impl Fn() -> Result<bool>) -> Result<()> {
    wait_for("stopped the member", has_exited).await
}

/// Waits until the kubelet has done `what`.
pub async fn wait_for(what: &str, is_done: impl Fn() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + STOP_LIMIT;
    while !is_done()? {
        ensure!(Instant::now() < deadline, "the kubelet has not {what}; is the kubelet running?");
        tokio::time::sleep(POLL_INTERVAL / 2).await;
    }
    Ok(())
}
