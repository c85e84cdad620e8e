//! How `adopt` or `release` and the node's warden take turns at the state directory.
//!
//! The command holds a lock and stops the warden, which starts itself again and waits for that lock.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use sd_notify::NotifyState;

use super::paths::kubeadms_manifest;
use super::record::{RELEASED, resume};
use super::standalone::placeholder;
use crate::agent::start::{ADOPTED, Flags, is_migrating};
use crate::api::control;
use crate::block_on::block_on;
use crate::fs::create_private_dir;
use crate::model::Wait;
use crate::paint::warn;
use crate::problem::Problem;
use crate::runtime::static_pod::Manifest;
use crate::store::StateDir;

const LOCK: &str = "transfer.lock";
const PATIENCE: Duration = Duration::from_mins(5);
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// A command's exclusive use of the state directory.
/// The directory is dropped before the lock, so that a waiting warden finds the directory free.
pub(super) struct Turn {
    pub state: StateDir,
    _lock: File,
}

/// Takes the state directory for a command, asking a running warden to stop.
pub(super) fn take_turn(state_dir: &Path) -> Result<Turn> {
    if let Some(found) = StateDir::too_new(state_dir) {
        bail!(Wait::FormatTooNew(found).explained());
    }
    let lock = || {
        create_private_dir(state_dir)?;
        let lock = File::create(state_dir.join(LOCK))?;
        if lock.try_lock().is_err() {
            eprintln!("waiting for another adopt or release on this node");
            lock.lock()?;
        }
        std::io::Result::Ok(lock)
    };
    let lock =
        lock().with_context(|| format!("cannot write to {}; run this as root", state_dir.display()))?;
    let (began, mut asked) = (Instant::now(), None);
    loop {
        match StateDir::lock(state_dir) {
            Ok(state) => return Ok(Turn { state, _lock: lock }),
            Err(error) if began.elapsed() >= STOP_LIMIT => return Err(error),
            Err(_) => {}
        }
        if let Some(warden) = control::listener(state_dir).filter(|warden| asked != Some(*warden)) {
            kill(warden, Signal::SIGTERM).context("cannot ask this node's warden to stand aside")?;
            asked = Some(warden);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Restarts a stopped warden if a command stopped it to take its turn. In that case this does not return.
pub fn restart_if_stood_aside(state_dir: &Path) -> Result<()> {
    if !File::open(state_dir.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_err()) {
        return Ok(());
    }
    let error = std::process::Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).exec();
    Err(error).context("cannot start again after standing aside")
}

/// As [`await_turn`], but not before `adopt` has run here, and run again after a `kubeadm reset`.
/// A warden that came first would race `kubeadm join` for the node's member.
pub fn await_adoption(state_dir: &Path) -> Result<StateDir> {
    let adopted = || {
        StateDir::peek_any_format::<Flags>(state_dir, ADOPTED).filter(|flags| {
            Manifest::of_member(&flags.manifest_dir()).0.exists()
                || placeholder::is_at(&kubeadms_manifest(flags))
        })
    };
    loop {
        if adopted().is_none() {
            eprintln!(
                "{}",
                Problem::new("this node is not adopted, so its warden waits", "etcd-warden adopt")
            );
        }
        while adopted().is_none() && !is_migrating(state_dir) {
            std::thread::sleep(Duration::from_secs(1));
        }
        let state = await_turn(state_dir)?;
        let Some(flags) = adopted() else { continue };
        // 0.1.0 left none, and it is what shows the adoption while the member is stopped.
        warn(placeholder::leave_at(&kubeadms_manifest(&flags)).err());
        return Ok(state);
    }
}

/// Takes the state directory for a starting warden, once no command holds it.
/// It finishes an interrupted adoption or release first, and idles on a released node.
pub fn await_turn(state_dir: &Path) -> Result<StateDir> {
    let Ok(lock) = File::open(state_dir.join(LOCK)) else { return StateDir::lock(state_dir) };
    let (_until_return, returned) = channel::<()>();
    std::thread::spawn(move || {
        while returned.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            let waiting = NotifyState::Status("standing aside for adopt or release");
            sd_notify::notify(&[NotifyState::Ready, NotifyState::Watchdog, waiting]).ok();
        }
    });
    let released = state_dir.join(RELEASED);
    loop {
        lock.lock()?;
        // A member that was a plain process is still this one's child, and may have been stopped.
        waitpid(None, Some(WaitPidFlag::WNOHANG)).ok();
        let state = StateDir::lock(state_dir)?;
        if StateDir::too_new(state_dir).is_some() {
            return Ok(state);
        }
        block_on(resume(&state, PATIENCE, false))?;
        if !released.exists() {
            return Ok(state);
        }
        drop(state);
        lock.unlock()?;
        let fix = format!(
            "stop the warden, or `etcd-warden adopt`; to offer the node for a new member, delete {}",
            released.display()
        );
        eprintln!("{}", Problem::new("this node was released or wiped, so its warden does nothing", fix));
        while released.exists() && !is_migrating(state_dir) {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}
