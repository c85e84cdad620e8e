//! What the parts of the lab share: its addresses, and how it starts, awaits and kills processes.

use std::fs::File;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::runtime::process::MemberLock;

/// The number of nodes. They are numbered from 1, and the boot members' hosts follow them.
pub const NODES: u8 = 9;
pub const BOOT_HOSTS: u8 = 3;
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The file that marks the lab's processes: each has it as standard input, as a member has its lock.
pub const MARK: &str = "member.lock";

pub static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes SIGINT, SIGTERM and SIGHUP fail every wait, so that the lab is dropped and its processes end.
pub fn catch_interrupts() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

/// Locks `mutex`, even if a test has panicked with it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What the lab's nodes share.
pub struct Common {
    pub dir: PathBuf,
    pub warden: PathBuf,
    pub etcd_dir: PathBuf,
    pub subnet: [u8; 3],
}

impl Common {
    pub fn address(&self, host: u8) -> String {
        let [a, b, c] = self.subnet;
        Ipv4Addr::new(a, b, c, host).to_string()
    }

    /// Starts a process in a session of its own, with its output in the file `log`.
    ///
    /// Ctrl-C then reaches only the lab, which cleans up in order. Linux also shares the processors out by
    /// session, and wardens that shared one would starve beside their members.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Result<std::process::Child> {
        use std::os::unix::process::CommandExt;
        let log = File::options().append(true).create(true).open(self.dir.join(log))?;
        command.stdin(File::open(self.dir.join(MARK))?).stdout(log.try_clone()?).stderr(log);
        // SAFETY: between fork and exec the closure makes one system call, and neither allocates nor locks.
        #[expect(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?));
        }
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
    }
}

/// Asks until there is an answer. An error counts as "not yet", and is shown if time runs out.
/// `pause` is told how long the asking took.
pub fn poll<T>(
    what: &str,
    patience: Duration,
    pause: fn(Duration) -> Duration,
    mut ask: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        let asked = Instant::now();
        match ask() {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) if began.elapsed() > patience => bail!("gave up waiting for {what}"),
            Err(error) if began.elapsed() > patience => bail!("gave up waiting for {what}: {error:#}"),
            _ => std::thread::sleep(pause(asked.elapsed())),
        }
    }
}

/// Asking a warden makes it work, so a busy machine is asked less often.
fn back_off(took: Duration) -> Duration {
    (took * 3).clamp(Duration::from_millis(50), Duration::from_millis(500))
}

pub fn until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    poll(what, PATIENCE, back_off, || Ok(holds()?.then_some(())))
}

pub fn until_ok<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    poll(what, PATIENCE, back_off, || attempt().map(Some))
}

/// Kills the processes that hold the lock file in `dir`, and waits for them to exit.
pub fn kill_holders(dir: &Path) -> Result<()> {
    let holders = MemberLock::new(dir).holders()?;
    holders.iter().try_for_each(|holder| holder.signal(Signal::KILL))?;
    let began = Instant::now();
    while !holders.iter().all(|holder| holder.has_exited()) {
        ensure!(began.elapsed() < PATIENCE, "a process in {} survives SIGKILL", dir.display());
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}
