//! Starting the member's pod, in the place of whichever ran before.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::timeout;

use super::manifest::{Launch, Owner};
use super::signs::{wait_for, wait_for_exit};
use super::{StaticPodRuntime, epoch_check, logs};
use crate::etcd::{Bootstrap, MemberConfig};
use crate::runtime::Overlap;

/// How long a learner's pod may outlive its manifest before it is expired. A kubelet takes about a second.
const REMOVAL_LIMIT: Duration = Duration::from_secs(4);

impl StaticPodRuntime {
    /// Writes the manifest, and waits for the previous pod to give way. Each launch is a new pod, so it waits
    /// out no back-off that the kubelet holds against the last.
    pub(super) async fn launch(&mut self, config: &MemberConfig, once: bool) -> Result<()> {
        let (last, mut launch) = (self.last_launch(), Launch::new(config, once));
        let is_replacing = self.is_running(last.as_ref())?;
        let running = last.as_ref().filter(|_| is_replacing);
        // The gateway's pod also shows that the hook can run.
        let has_gateway = self.gateway.address().is_some();
        self.keep_running_pod();
        match (std::mem::take(&mut self.next_overlap), running) {
            (Overlap::BesideGateway, _) if is_replacing && has_gateway => {
                self.former.await_mirrors_gone().await;
                return self.launch_beside(last.as_ref(), config, &launch).await;
            }
            // The pod that is waiting its turn is not the one that is kept, so it has to be expired.
            (Overlap::Always, Some(_)) if self.runs_earlier_pod() => {
                return self.launch_beside(running, config, &launch).await;
            }
            (Overlap::Always, Some(running)) => return self.launch_anew(running, config, &launch).await,
            _ => {}
        }
        // Under the same name, the kubelet starts the new pod only once the old one has ended.
        let last_name = running.map(|running| running.pod_name.clone());
        launch.pod_name = self.next_pod_name.take().or(last_name).unwrap_or(launch.pod_name);
        let pod = self.prepare_pod(config, &launch, None)?;
        match last.as_ref().filter(|last| has_gateway && last.pod_name != launch.pod_name) {
            Some(last) => self.former.replace(&self.manifest, last, &pod).and_then(|()| self.former.end())?,
            None => self.manifest.write(&pod)?,
        }
        let Err(error) = self.await_succession(last.as_ref(), &launch).await else { return Ok(()) };
        let (stuck, _) = self.stuck_pod().filter(|_| !once).ok_or(error)?;
        self.launch_after_stuck(&stuck, config).await
    }

    /// Expires a pod that has outlived its manifest. A namesake of it would wait for the API server.
    async fn launch_after_stuck(&mut self, stuck: &Launch, config: &MemberConfig) -> Result<()> {
        let launch = Launch::new(config, false);
        self.manifest.write(&self.prepare_pod(config, &launch, Some(stuck.peer_listener))?)?;
        self.expire_stuck_pod()?;
        self.await_succession(Some(stuck), &launch).await
    }

    /// Removes the manifest of `running`, which is the quickest way to end it, and starts a pod under a new name.
    async fn launch_anew(&mut self, running: &Launch, config: &MemberConfig, launch: &Launch) -> Result<()> {
        self.manifest.write_as_new_file(&self.prepare_pod(config, launch, Some(running.peer_listener))?)?;
        if let Ok(outcome) = timeout(REMOVAL_LIMIT, self.await_succession(Some(running), launch)).await {
            return outcome;
        }
        self.expire_stuck_pod()?;
        self.await_succession(Some(running), launch).await
    }

    /// Has the kubelet take the new pod up, under a new name, before it stops the old one.
    /// It first creates the pod's mirror, and that call hangs for 34 s on an API server that has no etcd.
    async fn launch_beside(
        &mut self,
        last: Option<&Launch>,
        config: &MemberConfig,
        launch: &Launch,
    ) -> Result<()> {
        let predecessor = last.unwrap_or(launch).peer_listener;
        let pod = self.prepare_pod(config, launch, Some(predecessor))?;
        let taken_up =
            wait_for("taken the member's pod up", || Ok(logs::folder_of_pod(&launch.uid)?.is_some()));
        // An etcd that is not this runtime's is for the caller to stop.
        let Some(replaced) = last else {
            self.manifest.write(&pod)?;
            return taken_up.await;
        };
        self.former.replace(&self.manifest, replaced, &pod)?;
        let is_admitted = taken_up.await.is_ok();
        self.former.end()?;
        if is_admitted {
            return self.await_succession(last, launch).await;
        }
        // The node may have no room for both, and the kubelet never comes back to a pod that it has refused.
        wait_for_exit(|| Ok(!self.is_running(last)?)).await?;
        let launch = Launch::new(config, false);
        self.manifest.write(&self.prepare_pod(config, &launch, None)?)?;
        self.await_succession(last, &launch).await
    }

    /// The member's pod, once its files are its user's and its data link is there.
    fn prepare_pod(
        &self,
        config: &MemberConfig,
        launch: &Launch,
        after: Option<SocketAddr>,
    ) -> Result<Value> {
        let tls_copies = config.tls_dir.as_deref().and_then(Path::parent);
        for path in
            tls_copies.into_iter().chain([&*config.data_dir]).chain(config.wal.iter().map(|wal| &*wal.root))
        {
            self.hand_over(path, launch.owner)?;
        }
        let data_links = if launch.once { &self.one_off_links } else { &self.data_links };
        match config.bootstrap {
            Bootstrap::Join(_) | Bootstrap::Found { .. } => data_links.open(launch)?,
            Bootstrap::Sealed | Bootstrap::ForceAlone => data_links.seal(launch)?,
        }
        let (mut config, gateway) = (config.clone(), self.gateway.address());
        config.listeners.clients.retain(|it| Some(it.address) != gateway);
        let mut pod = self.template.member(&config, launch, data_links.dir());
        if !launch.once {
            let data_link = data_links.dir().join(&launch.uid);
            epoch_check::add_to(&mut pod, &self.state_dir, &data_link, after);
            // Without that, the start is only slower.
            epoch_check::waive(&data_link).ok();
        }
        Ok(pod.to_json())
    }

    async fn await_succession(&self, last: Option<&Launch>, launch: &Launch) -> Result<()> {
        wait_for_exit(|| Ok(!logs::of_pod(&launch.uid)?.is_empty() || !self.is_running(last)?)).await?;
        self.data_links.close_all_but(Some(&launch.uid))
    }

    /// Root can use data of any owner, so that keeps the one that an operator has given it.
    pub(super) fn hand_over(&self, path: &Path, owner: Owner) -> Result<()> {
        let is_data = path == self.data_dir || Some(path) == self.wal_dir.as_deref();
        if owner.is_root() && is_data { Ok(()) } else { owner.take(path) }
    }
}
