//! The member as a static pod, which the kubelet keeps running with no warden and no API server.
//!
//! The warden writes files and reads files. It needs no privilege, no host PIDs and no container runtime.

mod data_link;
pub mod epoch_check;
mod former;
mod gateway;
pub mod host_binary;
mod launch;
pub mod logs;
mod manifest;
mod one_off;
mod replaced;
mod signs;
mod template;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;

use self::data_link::DataLinks;
use self::former::FormerPods;
pub use self::gateway::GatewayPod;
use self::logs::Log;
pub use self::manifest::Manifest;
use self::manifest::{Launch, Owner};
use self::one_off::InPods;
use self::signs::POLL_INTERVAL;
pub use self::signs::{has_locked_segment, is_listening, is_locked, wait_for, wait_for_exit};
use self::template::{GRACE, Template};
pub use self::template::{KUBEADM_URLS, TLS_MOUNT, standalone_pod};
#[cfg(test)]
pub use self::tests::launch_again;
use self::trial::Trials;
use super::one_off::OneOffRunner;
use super::{BRIEF_GRACE, Liveness, Overlap, Runtime};
use crate::etcd::{MemberConfig, exit_reason};
use crate::problem::Problem;
use crate::spec::{Spec, Version, VersionReq};

/// How long etcd must show no sign of life to count as down. The kubelet's own first restart comes sooner.
const SILENCE: Duration = Duration::from_secs(4);

pub struct Options {
    pub manifest_dir: PathBuf,
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    pub namespace: String,
    /// The image repository for a spec that names none.
    pub repository: Option<String>,
}

/// Runs the member by writing a manifest into the kubelet's `staticPodPath`.
pub struct StaticPodRuntime {
    template: Template,
    manifest: Manifest,
    former: FormerPods,
    replaced: Manifest,
    gateway: GatewayPod,
    state_dir: PathBuf,
    data_dir: PathBuf,
    wal_dir: Option<PathBuf>,
    data_links: DataLinks,
    one_off_links: DataLinks,
    trials: Trials,
    one_off: InPods,
    /// The log as it was when the signs of life ceased, and when that was.
    silent_since: Option<(Log, Instant)>,
    last_seen: Option<Liveness>,
    next_pod_name: Option<String>,
    next_overlap: Overlap,
}

impl StaticPodRuntime {
    pub async fn open(state_dir: &Path, options: Options) -> Result<Self> {
        let Options { manifest_dir, data_dir, wal_dir, namespace, repository } = options;
        if !manifest_dir.is_dir() {
            let message = format!("{} is not a directory", manifest_dir.display());
            bail!(Problem::new(message, "pass the kubelet's staticPodPath as --manifest-dir"));
        }
        let template = Template { namespace, repository };
        let manifest = Manifest::of_member(&manifest_dir);
        let runtime = Self {
            one_off: InPods::new(template.clone(), &manifest_dir)?,
            template,
            former: FormerPods::open(&manifest_dir, manifest.launch().ok().flatten().as_ref()),
            replaced: replaced::manifest_in(&manifest_dir),
            manifest,
            gateway: GatewayPod::in_dir(&manifest_dir),
            state_dir: state_dir.into(),
            data_dir,
            wal_dir,
            data_links: DataLinks::durable(state_dir),
            one_off_links: DataLinks::until_reboot(),
            trials: Trials::new(Manifest(manifest_dir.join("etcd-warden-trial.yaml")))?,
            silent_since: None,
            last_seen: None,
            next_pod_name: None,
            next_overlap: Overlap::Never,
        };
        // Neither a one-off run nor a pod that was being ended outlasts the warden that began that.
        if runtime.last_launch().is_some_and(|launch| launch.once) || runtime.manifest.is_expired() {
            runtime.end_pod(BRIEF_GRACE).await?;
        }
        Ok(runtime)
    }

    fn last_launch(&self) -> Option<Launch> {
        self.manifest.launch().ok().flatten()
    }

    fn is_running(&self, launch: Option<&Launch>) -> Result<bool> {
        let data_dir = launch.map_or(&self.data_dir, |launch| &launch.data_dir);
        if signs::is_locked(data_dir).with_context(|| format!("cannot look into {}", data_dir.display()))? {
            return Ok(true);
        }
        // etcd listens before it has files, and after they are deleted under it.
        let Some(launch) = launch else { return Ok(false) };
        let Some(log) = logs::of_pod(&launch.uid)?.pop() else { return Ok(false) };
        // If it has died, perhaps of a port that was taken, the listener is somebody else's.
        Ok(exit_reason(&log.tail()).is_none() && signs::is_listening(launch.peer_listener))
    }

    /// Has the kubelet end the pod that runs, and removes the manifest. Returns that pod's launch.
    async fn end_pod(&self, grace: Duration) -> Result<Option<Launch>> {
        self.keep_running_pod();
        let mut launch = self.last_launch();
        if let Some((stuck, pod)) = self.stuck_pod() {
            self.manifest.write_expired(pod, grace).ok();
            launch = Some(stuck);
        }
        self.manifest.end(grace, || Ok(!self.is_running(launch.as_ref())?)).await?;
        Ok(launch)
    }

    async fn stop_within(&self, grace: Duration) -> Result<()> {
        let launch = self.end_pod(grace).await?;
        let has_exited = || Ok(!self.is_running(launch.as_ref())?);
        wait_for_exit(has_exited).await?;
        self.replaced.remove()?;
        // The kubelet may have been about to start it. With no data link, that process gets no further.
        self.data_links.close_all_but(None)?;
        self.one_off_links.close_all_but(None)?;
        wait_for_exit(has_exited).await
    }

    fn liveness(&mut self) -> Result<Liveness> {
        let launch = self.manifest.launch()?;
        let is_running = self.is_running(launch.as_ref())?;
        let Some(launch) = launch else {
            return Ok(if is_running { Liveness::Up(0) } else { Liveness::Down(None) });
        };
        let log = logs::of_pod(&launch.uid)?.pop();
        let mut incarnation = DefaultHasher::new();
        (&launch.uid, log.as_ref().map_or(0, |log| log.restarts)).hash(&mut incarnation);

        // Until etcd has written something, the kubelet is on its way, however slowly.
        let silent = log.filter(|log| !is_running && log.size > 0);
        let since = self.silent_since.take().filter(|(log, _)| Some(log) == silent.as_ref());
        self.silent_since = since.or(silent.map(|log| (log, Instant::now())));
        Ok(match &self.silent_since {
            Some((_, since)) if since.elapsed() >= SILENCE => Liveness::Down(None),
            _ => Liveness::Up(incarnation.finish()),
        })
    }
}

#[async_trait(?Send)]
impl Runtime for StaticPodRuntime {
    async fn provide(&mut self, wanted: Option<VersionReq>, spec: &Spec) -> Result<Version> {
        let version = wanted.and_then(|wanted| wanted.exact());
        let version = version
            .context("an image takes an exact version; set version in the spec to one such as 3.5.16")?;
        Owner::check(spec)?;
        template::check_requests(&spec.pod.resources)?;
        self.trials.outcome(&self.template, spec, version)
    }

    async fn installed(&mut self) -> Option<BTreeSet<Version>> {
        None
    }

    async fn inspect(&mut self) -> Result<Liveness> {
        // A restart may have been cut short. On a full disk the next pass tries again.
        self.expire_stuck_pod().ok();
        let liveness = self.liveness();
        self.last_seen = liveness.as_ref().ok().cloned();
        liveness
    }

    async fn changed(&mut self) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if self.trials.has_news() || self.liveness().ok() != self.last_seen {
                return;
            }
        }
    }

    async fn start(&mut self, config: &MemberConfig) -> Result<()> {
        self.launch(config, false).await
    }

    async fn seal(&mut self, _: &MemberConfig) -> Result<()> {
        self.manifest.launch()?.map_or(Ok(()), |launch| self.data_links.seal(&launch))
    }

    async fn stop(&mut self) -> Result<()> {
        self.stop_within(GRACE).await
    }

    async fn halt(&mut self) -> Result<()> {
        self.stop_within(BRIEF_GRACE).await
    }

    /// Replaces the manifest in one rename, after which the kubelet finishes the restart by itself.
    async fn restart(&mut self, config: &MemberConfig) -> Result<()> {
        self.launch(config, false).await
    }

    async fn start_once(&mut self, config: &MemberConfig) -> Result<()> {
        self.launch(config, true).await
    }

    fn follow_pod(&mut self, name: &str) {
        self.next_pod_name = Some(name.into());
    }

    fn overlap_next_start(&mut self, overlap: Overlap) {
        self.next_overlap = overlap;
    }

    fn is_restart_pending(&self) -> bool {
        self.runs_earlier_pod()
    }

    fn quorum_is_back(&mut self) {
        if self.stuck_pod().is_none() {
            self.replaced.remove().ok();
            self.former.remove();
        }
    }

    fn gateway_address(&self) -> Option<SocketAddr> {
        self.gateway.address()
    }

    fn one_off(&self) -> Box<dyn OneOffRunner> {
        Box::new(self.one_off.clone())
    }

    async fn log_tail(&mut self) -> String {
        let mut logs =
            self.last_launch().and_then(|launch| logs::of_pod(&launch.uid).ok()).unwrap_or_default();
        // If the kubelet has restarted the member already, the newest log is the successor's.
        if matches!(self.last_seen, Some(Liveness::Up(_))) {
            logs.pop();
        }
        logs.last().map(Log::tail).unwrap_or_default()
    }

    /// Gives `path` to the user that the member was started as, whatever the spec has come to say.
    fn grant(&self, path: &Path, spec: &Spec) -> Result<()> {
        self.hand_over(path, self.last_launch().map_or(Owner::of(spec), |launch| launch.owner))
    }
}
