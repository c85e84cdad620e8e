//! What this node finds out for the sake of a rollout, and the snapshot before a minor upgrade.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::observe::room_for;
use super::task::Task;
use super::warden::Warden;
use crate::etcd::{self, Client, DataDir, Dialer};
use crate::model::{AvailableVersions, FailedDial, MemberId, SnapshotOrder, SnapshotState, Tried, World};
use crate::plan::rollout;

/// How long a failed snapshot is shown before it is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(30);
/// The timeout for dialling a member on probation.
/// It is short, because a member that is still starting leaves a connection hanging,
/// and the observation with it.
const DIAL_LIMIT: Duration = Duration::from_millis(500);

/// The snapshot before a minor upgrade.
/// It is taken beside the loop, which has a member to supervise meanwhile.
#[derive(Default)]
pub struct UpgradeSnapshot {
    order: Option<SnapshotOrder>,
    task: Task<Result<String>>,
    ended: Option<(SnapshotState, Instant)>,
}

impl UpgradeSnapshot {
    fn state(&mut self) -> Option<(SnapshotOrder, SnapshotState)> {
        if let Some(outcome) = self.task.collect() {
            let state = outcome
                .map_or_else(|error| SnapshotState::Failed(format!("{error:#}")), SnapshotState::Saved);
            self.ended = Some((state, Instant::now()));
        }
        let state = match &self.ended {
            None if self.task.is_pending() => SnapshotState::Streaming,
            None => return None,
            Some((SnapshotState::Failed(_), at)) if at.elapsed() >= RETRY_AFTER => return None,
            Some((state, _)) => state.clone(),
        };
        Some((self.order?, state))
    }
}

impl Warden {
    pub async fn observe_rollout(&mut self) {
        let available_versions = match self.host.runtime.installed().await {
            Some(programs) => AvailableVersions::Programs(programs),
            None => AvailableVersions::Images(self.try_images().await),
        };
        let (cluster_minor, failed_dial) = tokio::join!(self.cluster_minor(), self.dial_member());
        let rollout = &mut self.world.local.rollout;
        (rollout.available_versions, rollout.cluster_minor) =
            (Some(Arc::new(available_versions)), cluster_minor);
        rollout.failed_dial = failed_dial;
        rollout.snapshot = self.upgrade_snapshot.state();
    }

    /// Connects to a member on probation as a peer would and as a client would.
    async fn dial_member(&self) -> Option<FailedDial> {
        let World { node_state, local, .. } = &self.world;
        node_state.probation.as_ref().filter(|it| it.failure.is_none() && local.process.is_up())?;
        let site = &node_state.member.as_ref().filter(|own| !own.outdated)?.settings.site;
        let dial = async |dialer: &Dialer, url: String| {
            dialer.get(&url, "/version", DIAL_LIMIT).await.err().map(|error| (url, error))
        };
        let (as_peer, as_client) = tokio::join!(
            dial(&self.observer.peer_dialer, site.peer_url()),
            dial(self.observer.pool.dialer(), site.client_url())
        );
        let (url, error) =
            as_peer.into_iter().chain(as_client).max_by_key(|(_, error)| error.is_rejection())?;
        let so_far = local.rollout.failed_dial.as_ref().map_or(0, |dial| dial.rejections);
        Some(match error.is_rejection() {
            true if site.tls => {
                FailedDial { why: format!("TLS fails at {url}: {error}"), rejections: so_far + 1 }
            }
            rejects => FailedDial { why: format!("{url}: {error}"), rejections: so_far + u32::from(rejects) },
        })
    }

    /// Checks that the images which a rollout needs are available on this node.
    async fn try_images(&mut self) -> Option<Tried> {
        let (desired, versions) = (self.world.desired()?, rollout::images_to_try(&self.world));
        let mut tried =
            (!versions.is_empty()).then_some(Tried { generation: desired.generation, trouble: None })?;
        for version in versions {
            let wanted = Some(crate::spec::VersionReq::exactly(version));
            if let Err(error) = self.host.runtime.provide(wanted, &desired.spec).await {
                tried.trouble = Some(format!("{error:#}"));
                break;
            }
        }
        Some(tried)
    }

    /// The cluster's minor version according to this node's member. It is asked only during an upgrade.
    async fn cluster_minor(&self) -> Option<u32> {
        let (own, wanted) = (self.world.node_state.member.as_ref()?, self.world.spec()?.version?);
        let probe = self.world.cluster_view.current()?.member(own.id)?.probe.as_ref().ok();
        probe.filter(|probe| probe.version.minor < wanted.minor())?;
        etcd::cluster_minor(&self.observer.peer_dialer, &own.settings.site.peer_url()).await.ok()?
    }

    pub async fn begin_upgrade_snapshot(&mut self, via: MemberId, order: SnapshotOrder) -> Result<()> {
        let client = self.client_of(via).await?;
        let source = self.world.cluster_view.any().and_then(|view| view.member(via)?.probe.as_ref().ok());
        let size = source.map_or(0, |probe| probe.db_size);
        let path = self.state.path().join(format!("upgrades/etcd-3.{}.db", order.minor));

        self.upgrade_snapshot = UpgradeSnapshot { order: Some(order), ..UpgradeSnapshot::default() };
        self.upgrade_snapshot
            .task
            .start(self.handle.wake_after(async move { save(&client, path, size).await }));
        Ok(())
    }
}

/// Saves a snapshot of about `size` bytes at `path`, if the disk has room for twice that.
pub async fn save(client: &Client, path: PathBuf, size: u64) -> Result<String> {
    let folder = DataDir(path.parent().unwrap_or(&path).into());
    // The member's own data may be on this disk, and must not find it full.
    room_for(&folder, size.saturating_mul(2)).map_err(anyhow::Error::msg)?;
    folder.create().with_context(|| format!("cannot create {}", folder.0.display()))?;
    crate::backup::save_file(client, &path).await?;
    Ok(path.display().to_string())
}
