//! `drain` and `undrain`: the hooks before and after a reboot.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::warden::Warden;
use crate::api::Request;

/// The most times that a request is repeated. Leadership may come back a few times, but not for ever.
const MAX_STEPS: usize = 10;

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

/// Asks the warden to drain this node until there is nothing left to do, which is the permission to reboot.
/// Taking the disruption slot is one step, and so is each leadership transfer.
pub fn drain(warden: Warden, args: &DrainArgs) -> Result<()> {
    let changed = repeat_until_done(warden, &Request::Drain, args.timeout).map_err(|error| {
        anyhow!("{error:#}\ndo not reboot; drain again, or give up with `etcd-warden undrain`")
    })?;
    let outcome = if changed { "drained" } else { "unchanged" };
    say!("{outcome}: this node may reboot; run `etcd-warden undrain` afterwards");
    Ok(())
}

pub fn undrain(warden: Warden, args: UndrainArgs) -> Result<()> {
    let began = Instant::now();
    warden.wait_until(args.timeout, "in touch with a quorum", |status| status.quorum)?;
    let remaining = args.timeout.saturating_sub(began.elapsed());
    let changed = repeat_until_done(warden, &Request::Undrain(args.node), remaining)?;
    say!("{}", if changed { "undrained" } else { "unchanged" });
    Ok(())
}

/// Repeats a request until it takes no more steps. Returns whether it took any.
fn repeat_until_done(warden: Warden, request: &Request, timeout: Duration) -> Result<bool> {
    let began = Instant::now();
    for steps in 0..MAX_STEPS {
        if !warden.request_within(request, timeout.saturating_sub(began.elapsed()))?.changed {
            return Ok(steps > 0);
        }
    }
    bail!("something keeps undoing this; `etcd-warden history` shows what")
}
