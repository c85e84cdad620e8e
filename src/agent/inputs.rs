//! What a warden is told from outside, and the spec file as one source of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use inotify::{Inotify, WatchMask};

use super::Handle;
use crate::plan::{Authority, ClusterId, MemberId, Source};
use crate::spec::{self, Reading, SpecError, Taint};

/// For file systems on which inotify is silent.
const REREAD_EVERY: Duration = Duration::from_secs(15);
/// The first half of a YAML file is often a valid spec, so a change must hold still before it counts.
const SETTLE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    pub source: Option<Source>,
    /// Why the newest spec is not in force.
    pub problem: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Client URLs at which the cluster may be found.
    pub join: Vec<String>,
    /// The cluster that is meant, for a node that remembers none. Any other is a stranger.
    pub cluster: Option<ClusterId>,
    /// A member to which this host's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    /// Shown in `status`.
    pub warnings: Vec<String>,
}

impl Inputs {
    /// A node with no spec goes by the URLs that it is to join.
    pub fn wants_tls(&self, spec: Option<&spec::Spec>) -> bool {
        spec.map_or_else(
            || self.join.iter().any(|url| url.starts_with("https://")),
            |spec| spec.tls.is_some(),
        )
    }

    /// A bad file leaves the last good spec in place. Returns whether anything changed.
    pub fn take_file(&mut self, reading: &Result<Reading, SpecError>) -> bool {
        let before = self.clone();
        self.problem = reading.as_ref().err().map(ToString::to_string);
        if let Ok(Reading { cluster, warnings }) = reading {
            let spec = cluster.spec.clone().into();
            self.source = Some(Source { name: cluster.name.clone(), spec, authority: Authority::File });
            if self.source != before.source {
                // Those about the spec in force are in the status, and are logged from there.
                let in_status = cluster.spec.check().unwrap_or_default();
                let about_the_file = warnings.iter().filter(|warning| !in_status.contains(warning));
                about_the_file.for_each(|warning| tracing::warn!("{warning}"));
            }
        }
        *self != before
    }
}

pub async fn follow_file(path: PathBuf, handle: Handle) {
    // A pipe gives its contents once.
    if path.exists() && !path.is_file() {
        return;
    }
    let mut reload = handle.reload.subscribe();
    let mut edits = edits_beside(&path).map_or_else(|_| futures::stream::pending().boxed(), StreamExt::boxed);
    loop {
        tokio::select! {
            Some(_) = edits.next() => {}
            _ = reload.changed() => {}
            () = tokio::time::sleep(REREAD_EVERY) => {}
        }
        let first = std::fs::metadata(&path).and_then(|file| file.modified()).ok();
        tokio::time::sleep(SETTLE).await;
        let reading = spec::read_file(&path);
        if first == std::fs::metadata(&path).and_then(|file| file.modified()).ok() {
            handle.inputs.send_if_modified(|inputs| inputs.take_file(&reading));
        }
    }
}

/// The folder is watched, because editors and Kubernetes replace a file instead of writing to it.
fn edits_beside(path: &Path) -> std::io::Result<impl futures::Stream<Item = ()> + Send + use<>> {
    let inotify = Inotify::init()?;
    let mask = WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::CREATE | WatchMask::DELETE;
    inotify.watches().add(path.parent().unwrap_or(path), mask)?;
    Ok(inotify.into_event_stream([0; 4096])?.ready_chunks(1024).map(drop))
}
