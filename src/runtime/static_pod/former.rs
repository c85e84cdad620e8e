//! The manifests of the member's replaced pods, which stay until there is quorum again.
//!
//! The kubelet deletes the mirror of a pod whose manifest has gone. While the API server has no etcd that call
//! hangs, time after time, and the kubelet reads no manifest meanwhile.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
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
    manifest_dir: PathBuf,
    manifests: BTreeSet<Manifest>,
    last_removal: Option<Instant>,
}

impl FormerPods {
    /// Finds them, and ends any that a warden's death has left running. `current` is the member's launch.
    pub fn open(manifest_dir: &Path, current: Option<&Launch>) -> Self {
        let files = manifest_dir.read_dir().into_iter().flatten().flatten();
        let found = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        let manifests = found.map(|file| Manifest(file.path())).collect();
        let mut pods = Self { manifest_dir: manifest_dir.into(), manifests, last_removal: None };
        // Its successor was never written. On a full disk the warden must start all the same.
        let current = current.map(|launch| pods.manifest_of(launch));
        pods.manifests.retain(|pod| Some(pod) != current.as_ref() || pod.remove().is_err());
        pods.end().ok();
        pods
    }

    fn manifest_of(&self, launch: &Launch) -> Manifest {
        Manifest(self.manifest_dir.join(format!("{PREFIX}{}.yaml", launch.uid)))
    }

    /// Writes `pod` as the member's manifest. The pod that was there, of `last`, runs on until [`Self::end`].
    pub fn replace(&mut self, manifest: &Manifest, last: &Launch, pod: &Value) -> Result<()> {
        let former = self.manifest_of(last);
        manifest.write_beside(pod, &former).map(|()| _ = self.manifests.insert(former))
    }

    /// Writes `pod`, of `last`, once more, so that it ends.
    pub fn add_expired(&mut self, last: &Launch, pod: Value) -> Result<()> {
        let former = self.manifest_of(last);
        if !self.manifests.contains(&former) {
            former.write_expired(pod, GRACE)?;
            self.manifests.insert(former);
        }
        Ok(())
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
