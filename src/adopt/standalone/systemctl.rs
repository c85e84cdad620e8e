//! Running `systemctl`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// The timeout of `systemctl`: longer than systemd gives a unit to stop.
const LIMIT: Duration = Duration::from_mins(2);

pub(super) async fn systemctl(args: &[&str]) -> Result<String> {
    let mut command = tokio::process::Command::new("systemctl");
    command
        .args((!nix::unistd::geteuid().is_root()).then_some("--user"))
        .args(args)
        .env_remove("NOTIFY_SOCKET");
    // In a group of its own, so that Ctrl-C does not end it half-way.
    let run = command.stdin(Stdio::null()).process_group(0).kill_on_drop(true).output();
    let what = format!("`systemctl {}`", args.join(" "));
    let output = tokio::time::timeout(LIMIT, run).await.with_context(|| format!("{what} hangs"))?;
    let output = output.with_context(|| format!("cannot run {what}"))?;
    ensure!(output.status.success(), "{what} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub async fn property(unit: &str, name: &str) -> Result<String> {
    systemctl(&["show", "--value", "--property", name, "--", unit]).await
}

pub async fn is_active(unit: &str) -> bool {
    property(unit, "MainPID").await.is_ok_and(|pid| pid != "0" && !pid.is_empty())
}
