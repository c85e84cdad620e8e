//! `drain` and `undrain`: the hooks before and after a reboot.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::warden::Warden;
use crate::agent::control::Request;

#[derive(clap::Args)]
pub struct DrainArgs {
    /// How long to wait for this node's turn
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub struct UndrainArgs {
    /// Clear that node's hold, whatever the state of its member
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// How long to wait for the warden to start and the member to be healthy
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// Taking the slot and each handover is one step. The answer that needs no step is the permission.
pub fn drain(warden: Warden, args: &DrainArgs) -> Result<()> {
    let began = Instant::now();
    let mut steps = 0;
    while warden.request_within(&Request::Drain, args.timeout.saturating_sub(began.elapsed()))?.changed {
        steps += 1;
        ensure!(
            steps < 10,
            "leadership keeps coming back to this node; `etcd-warden undrain` gives the slot back"
        );
    }
    say!(
        "{}: this node may reboot; run `etcd-warden undrain` afterwards",
        if steps == 0 { "unchanged" } else { "drained" }
    );
    Ok(())
}

pub fn undrain(warden: Warden, args: UndrainArgs) -> Result<()> {
    let began = Instant::now();
    warden.wait_until(args.timeout, "in touch with a quorum", |status| status.quorum)?;
    let done =
        warden.request_within(&Request::Undrain(args.node), args.timeout.saturating_sub(began.elapsed()))?;
    say!("{}", if done.changed { "undrained" } else { "unchanged" });
    Ok(())
}
