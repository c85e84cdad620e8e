//! The manifests of the member's replaced pods, which stay until there is quorum again.
//!
//! The kubelet deletes the mirror of a pod whose manifest has gone. While the API server has no etcd that call
//! hangs, time after time, and the kubelet reads no manifest meanwhile.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::manifest::{Launch, Manifest};
use super::template::GRACE;

const PREFIX: &str = "etcd-warden-former-";
/// The kubelet deletes the mirror of a removed pod in its housekeeping, which comes every 2 s.
const MIRROR_GONE_AFTER: Duration = Duration::from_secs(5);

pub struct FormerPods {
    manifests: Vec<Manifest>,
    last_removal: Option<Instant>,
}

impl FormerPods {
    /// Finds them, and ends any that a warden's death has left running. `current` is the member's launch.
    pub fn open(manifest_dir: &Path, current: Option<&Launch>) -> Self {
        let files = manifest_dir.read_dir().into_iter().flatten().flatten();
        let found = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        let mut pods =
            Self { manifests: found.map(|file| Manifest(file.path())).collect(), last_removal: None };
        // Its successor was never written. On a full disk the warden must start all the same.
        let is_current = |pod: &Manifest| current.is_some_and(|it| pod.0.ends_with(file_name(it)));
        pods.manifests.retain(|pod| !is_current(pod) || pod.remove().is_err());
        pods.end().ok();
        pods
    }

    /// Writes `pod` as the member's manifest. The pod that was there, of `last`, runs on until [`Self::end`].
    pub fn replace(&mut self, manifest: &Manifest, last: &Launch, pod: &Value) -> Result<()> {
        let former = Manifest(manifest.0.with_file_name(file_name(last)));
        manifest.write_beside(pod, &former).map(|()| self.manifests.push(former))
    }

    /// Writes `pod`, of `last`, once more, so that it ends.
    pub fn add_expired(&mut self, manifest: &Manifest, last: &Launch, pod: Value) -> Result<()> {
        let former = Manifest(manifest.0.with_file_name(file_name(last)));
        former.write_expired(pod, GRACE).map(|()| self.manifests.push(former))
    }

    pub fn end(&self) -> Result<()> {
        let mut running = self.manifests.iter().filter(|pod| !pod.is_expired());
        running.try_for_each(|pod| pod.expire(GRACE))
    }

    pub fn remove(&mut self) {
        if !self.manifests.is_empty() {
            self.manifests.retain(|pod| pod.remove().is_err());
            self.last_removal = Some(Instant::now());
        }
    }

    /// Leaves the kubelet time to delete the mirrors of those that were removed, while the API server has etcd.
    pub async fn await_mirrors_gone(&self) {
        if let Some(removal) = self.last_removal {
            sleep_until(removal + MIRROR_GONE_AFTER).await;
        }
    }
}

fn file_name(launch: &Launch) -> String {
    format!("{PREFIX}{}.yaml", launch.uid)
}
