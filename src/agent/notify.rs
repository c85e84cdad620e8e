//! Telling systemd how the warden is. Outside a `Type=notify` unit this does nothing.

use std::time::Duration;

use sd_notify::NotifyState;

use crate::api::Handle;
use crate::api::status::Status;

/// The limit on the status line. systemd drops a message of more than 4 KiB, and the watchdog's ping with it.
const LONGEST_LINE: usize = 300;
/// How long readiness waits for the peers to say whether this node's epoch is over.
const EPOCH_CHECK_LIMIT: Duration = Duration::from_secs(5);

/// Reports readiness, and then a status line and a watchdog ping on every pass of the loop.
pub async fn follow(handle: Handle) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    // At boot the member's unit waits for this one's, so that a member of an epoch that is over never starts.
    tokio::time::timeout(EPOCH_CHECK_LIMIT, handle.has_asked.notified()).await.ok();
    // Ready means that commands are taken. A boot must not wait for quorum.
    send(&[NotifyState::Ready, NotifyState::Status("starting")]);
    let patience = sd_notify::watchdog_enabled().map_or(Duration::MAX, |limit| limit / 3);
    let mut passes = handle.status.subscribe();
    passes.mark_changed();
    loop {
        // Only a pass of the loop pings the watchdog. An idle loop is asked for one in good time.
        if tokio::time::timeout(patience, passes.changed()).await.is_err() {
            handle.wake.notify_one();
        } else if let Some(status) = passes.borrow_and_update().as_deref() {
            send(&[NotifyState::Watchdog, NotifyState::Status(&summary(status))]);
        }
    }
}

fn send(message: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(message) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// The status in one line, since a second would be read as another message.
fn summary(status: &Status) -> String {
    let healthy = status.members.iter().filter(|member| member.healthy).count();
    let health = match (status.quorum, status.members.len()) {
        (_, 0) => "no cluster".into(),
        (false, _) => "no quorum".into(),
        (true, members) => format!("{healthy}/{members} members healthy"),
    };
    let warnings = if status.warnings.is_empty() { "" } else { ", with warnings" };
    let activity = status.activity.message.split(char::is_control).next().unwrap_or_default();
    format!("{health}{warnings}; {activity}").chars().take(LONGEST_LINE).collect()
}
