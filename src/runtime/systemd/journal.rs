//! What one of the member's processes wrote to the journal.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use super::bus::Invocation;
use crate::runtime::binaries;

const LIMIT: Duration = Duration::from_secs(3);

/// The last lines of that run of the unit. Empty where the journal cannot be read.
pub async fn tail(invocation: Invocation) -> String {
    // The last lines may still be on their way. Only root may ask journald to take them in.
    journalctl(&["--sync"]).await;
    let process = format!("_SYSTEMD_INVOCATION_ID={invocation}");
    journalctl(&["--quiet", "--all", "--output=cat", "--lines=400", &process]).await.unwrap_or_default()
}

async fn journalctl(args: &[&str]) -> Option<String> {
    let mut command = binaries::command(Path::new("journalctl"));
    let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(LIMIT, output).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}
