//! Noticing a changed secret at once. Where inotify is silent, the regular rereading finds it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use inotify::{Inotify, WatchMask, Watches};

use crate::api::Handle;

/// The delay after a change, so that files which are copied in together are read together.
const SETTLE: Duration = Duration::from_millis(250);
/// How often the watches are set again. The folder may not exist yet, or may be replaced by another.
const REWATCH_EVERY: Duration = Duration::from_secs(30);

pub async fn follow_secrets(secrets_dir: PathBuf, handle: Handle) {
    let Ok(mut edits) = Inotify::init().and_then(|inotify| inotify.into_event_stream([0; 4096])) else {
        return;
    };
    loop {
        watch(&mut edits.watches(), &secrets_dir);
        match tokio::time::timeout(REWATCH_EVERY, edits.next()).await {
            Ok(Some(Ok(_))) => {
                tokio::time::sleep(SETTLE).await;
                while let Some(Some(Ok(_))) = edits.next().now_or_never() {}
                handle.reread();
            }
            Ok(_) => return,
            Err(_quiet) => {}
        }
    }
}

/// Watches the secrets' folders, since a file is replaced, or in Kubernetes reached through a link that is.
fn watch(watches: &mut Watches, secrets_dir: &Path) {
    let mask = WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO | WatchMask::CREATE | WatchMask::DELETE;
    let secrets = secrets_dir.read_dir().into_iter().flatten().flatten().map(|secret| secret.path());
    for folder in secrets.chain([secrets_dir.to_owned()]) {
        watches.add(folder, mask | WatchMask::ONLYDIR).ok();
    }
}
