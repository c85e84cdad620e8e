//! Moving a pod's member where the API server has no other, as on a single control-plane node.
//!
//! The kubelet creates a pod's mirror before it starts the pod, and deletes a mirror whose manifest has gone.
//! Each call hangs for half a minute while the API server has no etcd. So the new pod is taken up while the old
//! one serves, and the old manifest goes only once the new one serves. The two cannot both run: they need the
//! same ports, and the same lock on the database.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::Migrator;
use crate::adopt::standalone::Standalone;
use crate::model::{Launch, Member, OwnMember};
use crate::runtime::static_pod::{Manifest, is_listening, logs, wait_for, wait_for_exit};
use crate::runtime::{BRIEF_GRACE, Overlap};

/// Enough for etcd to answer the requests that it has. It would then wait 7 s for the API server's watches.
const GRACE: Duration = Duration::from_millis(300);

/// The etcd that is to make way. Its successor takes the lock too soon for that to show its exit.
pub struct Predecessor(OwnedFd);

impl Migrator {
    /// Replaces the standalone pod by the warden's, which holds its etcd back until `old` has exited.
    /// If that one fails, the kubelet starts the standalone etcd again by itself.
    pub(super) async fn overlap_into_warden(
        &mut self,
        old: Predecessor,
        member: &OwnMember,
        standalone: &Standalone,
    ) -> Result<()> {
        self.host.runtime.overlap_next_start(Overlap::BesideGateway);
        self.host.launch(member, &Launch::Resume).await?;
        old.end().await?;
        let (began, mut has_returned) = (Instant::now(), false);
        loop {
            self.observer.observe().await;
            let own = self.observer.world.cluster_view.current().and_then(|view| view.member(member.id));
            // Only the standalone etcd listens there, while its manifest keeps the gateway away.
            if self.host.runtime.gateway_address().is_some_and(is_listening) {
                // The kubelet's first restart is immediate, and may win the ports. It backs off from the next.
                if let Some(again) = Predecessor::find(&standalone.data_dir) {
                    ensure!(
                        !std::mem::replace(&mut has_returned, true),
                        "it does not come up under the warden"
                    );
                    again.end().await?;
                }
            } else if own.is_some_and(Member::is_healthy) {
                return standalone.withdraw_manifest();
            }
            ensure!(began.elapsed() < self.patience, "it was not healthy under the warden in time");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Replaces the warden's pod by the standalone one. Nothing holds that etcd back, so its first start may fail,
/// which the kubelet repeats at once. The warden's manifest stays, expired, until the API server is back.
pub async fn overlap_into_standalone(
    old: Predecessor,
    own: &Manifest,
    standalone: &Standalone,
) -> Result<()> {
    let before = logs::starts();
    standalone.start().await?;
    wait_for("taken the standalone pod up", || Ok(!logs::starts().is_subset(&before))).await?;
    own.expire(BRIEF_GRACE)?;
    old.end().await
}

impl Predecessor {
    /// The etcd that has this data open, if this process can see it.
    pub fn find(data_dir: &Path) -> Option<Self> {
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let database = identity(&data_dir.join("member/snap/db"))?;
        fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
            let pid = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
            let (held, process) = (pidfd_open(pid, PidfdFlags::empty()).ok()?, process.path());
            let mut files = fs::read_dir(process.join("fd")).ok()?.flatten();
            let is_it = fs::read(process.join("comm")).ok()? == b"etcd\n"
                && files.any(|file| identity(&file.path()) == Some(database));
            is_it.then_some(Self(held))
        })
    }

    /// Ends it sooner than the kubelet would.
    async fn end(&self) -> Result<()> {
        pidfd_send_signal(&self.0, Signal::TERM).ok();
        tokio::time::sleep(GRACE).await;
        pidfd_send_signal(&self.0, Signal::KILL).ok();
        let has_exited = || poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default()));
        wait_for_exit(|| Ok(has_exited().context("cannot watch etcd's process")? > 0)).await
    }
}
