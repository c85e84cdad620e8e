//! A pod that still runs after its manifest was replaced or removed.
//!
//! A kubelet that has not reached the API server since it started stops no pod whose manifest has gone. Only that
//! manifest, written again with a deadline, ends the pod. So it is kept, in a file that the kubelet ignores, until
//! the pod is known to have ended.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::StaticPodRuntime;
use super::logs::{self, Log};
use super::manifest::{Launch, Manifest};
use crate::etcd::exit_reason;

pub fn manifest_in(manifest_dir: &Path) -> Manifest {
    Manifest(manifest_dir.join(".etcd-warden-replaced.yaml"))
}

impl StaticPodRuntime {
    /// Whether the process that runs is an earlier pod's, and not that of the member's manifest.
    pub(super) fn runs_earlier_pod(&self) -> bool {
        let (launch, is_kept) = (self.last_launch(), self.replaced.0.exists());
        let is_absent = match launch.as_ref().map(|launch| logs::of_pod(&launch.uid)) {
            Some(Ok(logs)) => logs.last().is_none_or(|log| is_kept && found_its_port_taken(log)),
            Some(Err(_)) => false,
            None => is_kept,
        };
        is_absent && self.is_running(launch.as_ref()).unwrap_or(true)
    }

    /// A failure holds nothing up, since most kubelets need no second manifest.
    pub(super) fn keep_running_pod(&self) {
        if !self.runs_earlier_pod() && self.replaced.remove().is_ok() {
            // A link needs no room on a full disk.
            fs::hard_link(&self.manifest.0, &self.replaced.0).ok();
        }
    }

    /// The launch and the manifest of the pod that was kept, if it still runs.
    pub(super) fn stuck_pod(&self) -> Option<(Launch, Value)> {
        let kept = self.replaced.launch().ok()??;
        let is_replaced = self.last_launch().is_none_or(|launch| launch.uid != kept.uid);
        (is_replaced && self.runs_earlier_pod()).then(|| (kept, self.replaced.pod()))
    }

    /// The kubelet knows one manifest for each name, so a pod that has a namesake there is left alone.
    pub(super) fn expire_stuck_pod(&mut self) -> Result<()> {
        let Some((stuck, pod)) = self.stuck_pod() else { return Ok(()) };
        let has_namesake = self.last_launch().is_some_and(|launch| launch.pod_name == stuck.pod_name);
        if has_namesake { Ok(()) } else { self.former.add_expired(&stuck, pod) }
    }
}

/// That is the end of an etcd whose hook has failed, or has given up waiting for its predecessor.
fn found_its_port_taken(log: &Log) -> bool {
    exit_reason(&log.tail()).is_some_and(|reason| reason.contains("address already in use"))
}
