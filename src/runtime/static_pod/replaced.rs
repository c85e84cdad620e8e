//! The manifest of a pod that still runs after it was replaced or removed.
//!
//! A kubelet that has not reached the API server since it started stops no pod whose manifest has gone. Only that
//! manifest, written again with a deadline, ends the pod. So it is kept until then, in a file that the kubelet ignores.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::logs;
use super::manifest::{Launch, Manifest};

pub struct ReplacedPod(Manifest);

impl ReplacedPod {
    pub fn in_dir(manifest_dir: &Path) -> Self {
        Self(Manifest(manifest_dir.join(".etcd-warden-replaced.yaml")))
    }

    /// Keeps `manifest` if its pod has started. Otherwise the process that runs is still an earlier pod's.
    /// A failure holds nothing up, since most kubelets need no second manifest.
    pub fn keep(&self, manifest: &Manifest) {
        let Ok(Some(launch)) = manifest.launch() else { return };
        if logs::of_pod(&launch.uid).is_ok_and(|logs| !logs.is_empty()) && self.forget().is_ok() {
            // A link needs no room on a full disk.
            fs::hard_link(&manifest.0, &self.0.0).ok();
        }
    }

    pub fn get(&self) -> Option<(Launch, Value)> {
        Some((self.0.launch().ok()??, self.0.pod()))
    }

    pub fn forget(&self) -> Result<()> {
        self.0.remove()
    }
}
