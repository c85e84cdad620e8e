//! What this node finds out for the sake of a rollout.

use std::sync::Arc;
use std::time::Duration;

use crate::etcd::{self, DataDir, Dialer, LogReader};
use crate::model::{AvailableVersions, Cluster, FailedDial, Purpose, Replay, World};
use crate::node::{Connections, Systems, on_thread};
use crate::plan::rollout;

/// The timeout for dialling a member on probation. It is short: one that is starting holds up the pass.
const DIAL_LIMIT: Duration = Duration::from_millis(500);

pub async fn observe_rollout(world: &mut World, systems: &mut Systems) {
    let Systems { host, connections, jobs, fetcher, options, log_reader, .. } = systems;
    // First, so that the program of a download that has ended is found below.
    world.local.rollout.fetching = fetcher.observe(options);
    // Whether an image is available takes a trial pod, which is a step.
    let available =
        host.runtime.installed().await.map_or(AvailableVersions::Images(None), AvailableVersions::Programs);
    let (cluster_minor, failed_dial, is_left_enabled) = tokio::join!(
        cluster_minor(world, &connections.peer_dialer),
        dial_member(world, connections),
        is_downgrade_left_enabled(world, &connections.peer_dialer)
    );
    let rollout = &mut world.local.rollout;
    rollout.is_downgrade_left_enabled = is_left_enabled.unwrap_or_default();
    (rollout.available_versions, rollout.cluster_minor) = (Some(Arc::new(available)), cluster_minor);
    (rollout.failed_dial, rollout.snapshot) = (failed_dial, jobs.upgrade_snapshot());
    // Last, since the member's turn depends on the above.
    let (has_clean_log, replay) = read_log(world, log_reader, &host.data).await.unzip();
    (world.local.rollout.has_clean_log, world.local.rollout.replay) = (has_clean_log == Some(true), replay);
}

/// Reads the log of a member that is about to restart, if it lacks `--max-learners` or may take a snapshot in a
/// replay. Returns whether the log has no refused learner, and what is replayed of it. `reader` keeps the place.
async fn read_log(world: &World, reader: &mut LogReader, data: &DataDir) -> Option<(bool, Replay)> {
    let (mut taken, data) = (std::mem::take(reader), data.clone());
    let (cluster, own) = Cluster::current(world).zip(world.node_state.member.as_ref())?;
    let may_gain_it = own.settings.max_learners.is_none()
        && world.node_state.probation.is_none()
        && cluster.state.holds(own.id, Purpose::Restart)
        && rollout::lags(cluster, cluster.own_member()?);
    (may_gain_it || rollout::replay::hazard(cluster, own).is_some()).then_some(())?;
    let is_clean;
    (is_clean, *reader) =
        on_thread(async move || Ok((taken.has_no_refused_learner(&data)?, taken))).await.ok()?;
    Some((is_clean, reader.replay()))
}

/// Connects to a member on probation as a peer would and as a client would.
async fn dial_member(world: &World, connections: &Connections) -> Option<FailedDial> {
    let World { node_state, local, .. } = world;
    node_state.open_probation().filter(|_| local.process.is_up())?;
    let site = &node_state.member.as_ref().filter(|own| !own.outdated)?.settings.site;
    let dial = async |dialer: &Dialer, url: String| {
        dialer.get(&url, "/version", DIAL_LIMIT).await.err().map(|error| (url, error))
    };
    let (as_peer, as_client) = tokio::join!(
        dial(&connections.peer_dialer, site.peer_url()),
        dial(&connections.pool.dialer, site.client_url())
    );
    let (url, error) = as_peer.into_iter().chain(as_client).max_by_key(|(_, error)| error.is_rejection())?;
    let so_far = local.rollout.failed_dial.as_ref().map_or(0, |dial| dial.rejections);
    let is_tls_failure = error.is_rejection() && url.starts_with("https:");
    let why = if is_tls_failure { format!("TLS fails at {url}: {error}") } else { format!("{url}: {error}") };
    Some(FailedDial { why, rejections: so_far + u32::from(error.is_rejection()) })
}

/// The cluster's minor version according to this node's member. It is asked only during an upgrade.
async fn cluster_minor(world: &World, peer_dialer: &Dialer) -> Option<u32> {
    let (own, wanted) = (world.node_state.member.as_ref()?, world.spec()?.version?);
    let probe = world.cluster_view.current()?.member(own.id)?.probe.as_ref().ok();
    probe.filter(|probe| probe.version.minor < wanted.minor())?;
    etcd::cluster_minor(peer_dialer, &own.settings.site.peer_url()).await.ok()?
}

/// A downgrade stays enabled for some seconds after the last member has reached 3.5, whose status lacks it.
async fn is_downgrade_left_enabled(world: &World, peer_dialer: &Dialer) -> Option<bool> {
    let cluster = Cluster::current(world).filter(|it| it.is_coordinator() && it.state.join().is_some())?;
    // Every downgrade to 3.5 begins with this snapshot.
    cluster.state.upgrade_snapshots.get(&6)?;
    cluster.view.newest_version().filter(|newest| newest.minor == 5)?;
    let peer_url = cluster.view.healthy_voters().next()?.peer_urls.first()?;
    etcd::is_downgrade_enabled(peer_dialer, peer_url).await.ok()
}
