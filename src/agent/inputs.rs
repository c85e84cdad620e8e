//! What a warden is told from outside, and the spec file as one source of it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::StreamExt;
use inotify::{Inotify, WatchMask};

use super::Handle;
use crate::model::{Authority, ClusterId, MemberId, Source};
use crate::spec::{self, Reading, SpecError, Taint};

/// How often the file is read without an event, for file systems on which inotify is silent.
const REREAD_EVERY: Duration = Duration::from_secs(15);
/// How long the file must stay unchanged before it counts.
/// The first half of a YAML file is often a valid spec.
const SETTLE: Duration = Duration::from_millis(250);

/// What a warden gets from its flags, its spec file or Kubernetes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    pub source: Option<Source>,
    /// The spec file, if it can be read again.
    pub file: Option<PathBuf>,
    /// Why the newest spec is not in force.
    pub problem: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Client URLs at which the cluster may be found.
    pub join: Vec<String>,
    /// The cluster that is meant, for a node that remembers none. Any other is taken for a foreign one.
    pub cluster: Option<ClusterId>,
    /// A member to which this host's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    /// Shown in `status`.
    pub warnings: Vec<String>,
}

impl Inputs {
    /// Whether this node uses TLS. With no spec, it goes by the URLs that it is to join.
    pub fn wants_tls(&self, spec: Option<&spec::Spec>) -> bool {
        spec.map_or_else(
            || self.join.iter().any(|url| url.starts_with("https://")),
            |spec| spec.tls.is_some(),
        )
    }

    /// Takes in a reading of the spec file, and returns whether anything changed.
    /// A bad file leaves the last good spec in place.
    pub fn take_file(&mut self, reading: &Result<Reading, SpecError>) -> bool {
        let before = self.clone();
        self.problem = reading.as_ref().err().map(ToString::to_string);
        if let Ok(Reading { cluster, warnings, switched_off }) = reading {
            self.source = Some(Source {
                name: cluster.name.clone(),
                spec: cluster.spec.clone().into(),
                authority: Authority::File,
                switched_off: switched_off.clone(),
            });
            if self.source != before.source {
                // Those about the spec in force are in the status, and are logged from there.
                let in_status = cluster.spec.warnings();
                let about_the_file = warnings.iter().filter(|warning| !in_status.contains(warning));
                about_the_file.for_each(|warning| tracing::warn!("{warning}"));
            }
        }
        *self != before
    }
}

/// Keeps the inputs up to date with the spec file.
pub async fn follow_file(handle: Handle) {
    let Some(path) = handle.inputs.borrow().file.clone() else { return };
    let mut reload = handle.reload.subscribe();
    let mut edits = edits_beside(&path).map_or_else(|_| futures::stream::pending().boxed(), StreamExt::boxed);
    loop {
        tokio::select! {
            Some(_) = edits.next() => {}
            _ = reload.changed() => {}
            () = tokio::time::sleep(REREAD_EVERY) => {}
        }
        tokio::time::sleep(SETTLE).await;
        reread_file(&handle).await;
    }
}

/// Takes in the spec file as it is now, unless it is still being written.
pub async fn reread_file(handle: &Handle) {
    let Some(path) = handle.inputs.borrow().file.clone() else { return };
    let modified = || std::fs::metadata(&path).and_then(|file| file.modified()).ok();
    let first = modified();
    let age = first.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    tokio::time::sleep(SETTLE.saturating_sub(age)).await;
    let reading = spec::read_form_of_file(&path);
    if first == modified() {
        handle.inputs.send_if_modified(|inputs| inputs.take_file(&reading));
    }
}

/// A stream of the changes in the folder of `path`.
/// The folder is watched, because editors and Kubernetes replace a file instead of writing to it.
fn edits_beside(path: &Path) -> std::io::Result<impl futures::Stream<Item = ()> + Send + use<>> {
    let inotify = Inotify::init()?;
    let mask = WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::CREATE | WatchMask::DELETE;
    inotify.watches().add(path.parent().unwrap_or(path), mask)?;
    Ok(inotify.into_event_stream([0; 4096])?.ready_chunks(1024).map(drop))
}
