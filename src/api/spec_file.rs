//! Following the spec file, as one source of a warden's inputs.

use std::path::Path;
use std::time::Duration;

use futures::StreamExt;
use inotify::{Inotify, WatchMask};
use tokio::sync::watch;

use crate::node::Inputs;
use crate::spec;

/// How often the file is read without an event, for file systems on which inotify is silent.
const REREAD_EVERY: Duration = Duration::from_secs(15);
/// How long the file must stay unchanged before it counts. Half of a YAML file is often a valid spec.
const SETTLE: Duration = Duration::from_millis(250);

pub async fn follow(inputs: watch::Sender<Inputs>, mut reload: watch::Receiver<()>) {
    let Some(path) = inputs.borrow().file.clone() else { return };
    let mut edits = edits_beside(&path).map_or_else(|_| futures::stream::pending().boxed(), StreamExt::boxed);
    loop {
        tokio::select! {
            Some(_) = edits.next() => {}
            _ = reload.changed() => {}
            () = tokio::time::sleep(REREAD_EVERY) => {}
        }
        tokio::time::sleep(SETTLE).await;
        reread(&inputs).await;
    }
}

/// Takes in the spec file as it is now, unless it is still being written.
pub async fn reread(inputs: &watch::Sender<Inputs>) {
    let Some(path) = inputs.borrow().file.clone() else { return };
    let modified = || std::fs::metadata(&path).and_then(|file| file.modified()).ok();
    let first = modified();
    let age = first.and_then(|time| time.elapsed().ok()).unwrap_or_default();
    tokio::time::sleep(SETTLE.saturating_sub(age)).await;
    let reading = spec::read_form_of_file(&path);
    if first == modified() {
        inputs.send_if_modified(|inputs| inputs.take_file(&reading));
    }
}

/// The changes in the folder of `path`. Editors and Kubernetes replace a file instead of writing to it.
fn edits_beside(path: &Path) -> std::io::Result<impl futures::Stream<Item = ()> + Send + use<>> {
    let inotify = Inotify::init()?;
    let mask = WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::CREATE | WatchMask::DELETE;
    inotify.watches().add(path.parent().unwrap_or(path), mask)?;
    Ok(inotify.into_event_stream([0; 4096])?.ready_chunks(1024).map(drop))
}
