//! `drain` and `undrain`: the hooks before and after a reboot.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

use super::outcome::{Changing, Outcome};
use crate::api::Request;

/// The most times that a request is repeated. Leadership may come back a few times, but not for ever.
const MAX_STEPS: usize = 10;
const MAY_REBOOT: &str = "this node may reboot; run `etcd-warden undrain` afterwards";

#[derive(clap::Args)]
pub struct DrainArgs {
    /// How long to wait for this node's turn
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    pub how: Changing,
}

#[derive(clap::Args)]
pub struct UndrainArgs {
    /// Clear that node's hold, whatever the state of its member
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// How long to wait for the warden to start and the member to be healthy
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    pub how: Changing,
}

/// Asks the warden to drain this node until there is nothing left to do, which is the permission to reboot.
/// Taking the disruption slot is one step, and so is each leadership transfer.
pub fn drain(outcome: &mut Outcome, args: &DrainArgs) -> Result<()> {
    let changed = repeat_until_done(outcome, &Request::Drain, args.timeout).map_err(|error| {
        anyhow!("{error:#}\ndo not reboot; drain again, or give up with `etcd-warden undrain`")
    })?;
    match (changed, outcome.dry_run) {
        (true, true) => say!("this node could be drained now (dry run); do not reboot before it is"),
        (true, false) => say!("drained: {MAY_REBOOT}"),
        (false, _) => say!("unchanged: {MAY_REBOOT}"),
    }
    Ok(())
}

pub fn undrain(outcome: &mut Outcome, args: &UndrainArgs) -> Result<()> {
    let began = Instant::now();
    outcome.warden.wait_until(args.timeout, "in touch with a quorum", |status| status.quorum)?;
    let remaining = args.timeout.saturating_sub(began.elapsed());
    repeat_until_done(outcome, &Request::Undrain(args.node.clone()), remaining)?;
    outcome.conclude("undrained");
    Ok(())
}

/// Repeats a request until it takes no more steps. Returns whether it took any.
fn repeat_until_done(outcome: &mut Outcome, request: &Request, timeout: Duration) -> Result<bool> {
    let began = Instant::now();
    for steps in 0..MAX_STEPS {
        let changed =
            outcome.request_within(request.clone(), timeout.saturating_sub(began.elapsed()))?.changed;
        if !changed || outcome.dry_run {
            return Ok(changed || steps > 0);
        }
    }
    bail!("something keeps undoing this; `etcd-warden history` shows what")
}
