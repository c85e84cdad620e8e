//! Finding the member's process without trusting a PID.
//!
//! The member's standard input is a locked file. The kernel holds the lock for exactly as long as the
//! process lives, so there can be no second one, and whoever has that file as its input is the member.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;

use crate::fs::if_present;

pub struct MemberLock(PathBuf);

/// A process that holds the lock. It is tracked by a pidfd, so that a reused PID is never signalled.
pub struct Holder {
    pid: u32,
    pidfd: OwnedFd,
}

impl MemberLock {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("member.lock"))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn acquire(&self) -> Result<File> {
        self.try_acquire()?.context("the member is running already")
    }

    pub fn is_held(&self) -> Result<bool> {
        Ok(self.try_acquire()?.is_none())
    }

    fn try_acquire(&self) -> Result<Option<File>> {
        let cannot_lock = || format!("cannot lock {}", self.0.display());
        let file = File::options().read(true).append(true).create(true).open(&self.0);
        let file = file.with_context(cannot_lock)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_lock),
        }
    }

    /// The processes that hold the lock. If `etcd` is a script, it comes first: its children come and go.
    pub fn holders(&self) -> Result<Vec<Holder>> {
        let Some(lock) = if_present(self.0.metadata())? else { return Ok(vec![]) };
        let reads_lock = |pid: &u32| {
            let input = fs::metadata(format!("/proc/{pid}/fd/0"));
            input.is_ok_and(|input| (input.dev(), input.ino()) == (lock.dev(), lock.ino()))
        };
        let pids =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<u32>().ok());
        let mut holders: Vec<_> = pids.filter(reads_lock).filter_map(Holder::open).collect();
        // Checked again once the pidfd is open, in case the PID changed hands in between.
        holders.retain(|holder| reads_lock(&holder.pid));
        holders.sort_by_cached_key(|holder| !holder.leads_session());
        Ok(holders)
    }
}

impl Holder {
    fn open(pid: u32) -> Option<Self> {
        Some(Self { pid, pidfd: pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()? })
    }

    fn leads_session(&self) -> bool {
        // A session that is led from outside this PID namespace has the ID 0, which rustix rules out.
        let pid = self.pid.try_into().map(unistd::Pid::from_raw);
        pid.is_ok_and(|pid| unistd::getsid(Some(pid)) == Ok(pid))
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// A count of bytes that moves with what the process and its children page in, allocate, read and write.
    pub fn work_done(&self) -> Option<u64> {
        const PAGE: u64 = 4096;
        let read = |file| fs::read_to_string(format!("/proc/{}/{file}", self.pid));
        let (stat, io) = (read("stat").ok()?, read("io").unwrap_or_default());
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Counted from the state: the four kinds of page fault, and the resident set.
        let pages = [7, 8, 9, 10, 21].into_iter().filter_map(|at| fields.get(at)?.parse::<u64>().ok());
        let bytes = io.lines().filter_map(|line| {
            line.strip_prefix("read_bytes: ").or(line.strip_prefix("write_bytes: "))?.parse::<u64>().ok()
        });
        Some(pages.map(|pages| pages.wrapping_mul(PAGE)).chain(bytes).fold(0, u64::wrapping_add))
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match pidfd_send_signal(&self.pidfd, signal) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default()))
            .is_ok_and(|ready| ready > 0)
    }

    pub async fn exited(&self) {
        // SAFETY: an `OwnedFd` stays open, and stays the same descriptor, for as long as it is owned.
        #[expect(unsafe_code)]
        let registered = self.pidfd.try_clone().and_then(|pidfd| Ok(unsafe { AsyncFd::register(pidfd) }?));
        match registered {
            Ok(pidfd) => drop(pidfd.readable().await),
            // The warden's tick finds the exit instead.
            Err(_) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn the_member_is_whoever_reads_the_lock_and_there_is_no_second() {
        let dir = tempfile::tempdir().unwrap();
        let lock = MemberLock::new(dir.path());
        let mut member = Command::new("sleep").arg("60").stdin(lock.acquire().unwrap()).spawn().unwrap();

        let of_next_warden = MemberLock::new(dir.path());
        assert!(of_next_warden.acquire().is_err());
        let holders = of_next_warden.holders().unwrap();
        assert_eq!(holders.iter().map(Holder::pid).collect::<Vec<_>>(), [member.id()]);

        holders[0].signal(Signal::KILL).unwrap();
        member.wait().unwrap();
        assert!(holders[0].has_exited() && of_next_warden.holders().unwrap().is_empty());
    }
}
