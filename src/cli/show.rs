//! The read-only commands: `status`, `wait` and `endpoints`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::output::Output;
use super::table;
use super::warden::Warden;
use crate::api::Request;
use crate::api::status::Status;
use crate::model::Role;
use crate::paint;

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    output: Output,
    /// Keep showing it, once a second
    #[arg(long)]
    watch: bool,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// `ready`; `members=N` for exactly N healthy voters with any pivot complete; or a gate: `clients-trust`,
    /// `clients-reissued`, `clients-know-ca` or `clients-moved`
    #[arg(long = "for", value_name = "GOAL", value_parser = parse_goal)]
    goal: Goal,
    /// How long to wait before exiting 1
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

/// The gates of a change of CA and of a move to TLS, each in their order.
const GATES: [[&str; 2]; 2] = [["clients-trust", "clients-reissued"], ["clients-know-ca", "clients-moved"]];

#[derive(Clone, Copy, strum::Display)]
enum Goal {
    #[strum(to_string = "ready")]
    Ready,
    #[strum(to_string = "at {0} healthy members")]
    Members(usize),
    #[strum(to_string = "at the gate {0}")]
    Gate(&'static str),
}

fn parse_goal(text: &str) -> Result<Goal, &'static str> {
    match text.strip_prefix("members=").map(str::parse) {
        None if text == "ready" => Ok(Goal::Ready),
        None if let Some(gate) = GATES.as_flattened().iter().find(|gate| **gate == text) => {
            Ok(Goal::Gate(gate))
        }
        Some(Ok(count @ 1..=9)) => Ok(Goal::Members(count)),
        _ => Err("say `ready`, `members=N` with N from 1 to 9, or a gate, such as `clients-trust`"),
    }
}

pub fn status(warden: Warden, args: &StatusArgs) -> Result<()> {
    if args.watch {
        return watch(warden, args.output);
    }
    let status = warden.status()?;
    args.output.print(&status, table::status)?;
    ensure!(!status.is_denied(), "whether there is quorum is unknown");
    ensure!(status.quorum, "no quorum");
    ensure!(!status.is_outdated(), "whether there is quorum now is unknown");
    Ok(())
}

fn watch(warden: Warden, output: Output) -> Result<()> {
    let redraws = output.is_text() && paint::takes_escapes(&std::io::stdout());
    loop {
        let status = warden.status();
        // Writing this also detects a closed pipe, which ends the watch.
        let between = if redraws { "\x1b[H\x1b[2J" } else { "\n" };
        if write!(std::io::stdout(), "{between}").and_then(|()| std::io::stdout().flush()).is_err() {
            return Ok(());
        }
        match status {
            Ok(status) => output.print(&status, table::status)?,
            Err(error) => _ = writeln!(std::io::stderr(), "{error:#}"),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

pub fn wait(warden: Warden, args: &WaitArgs) -> Result<()> {
    // Have the warden reread its files. One that is not running reads them as it starts.
    warden.ask_once(&Request::Reread).ok();
    let status = warden.wait_until(args.timeout, &args.goal.to_string(), |status| match args.goal {
        Goal::Gate(gate) => is_at_or_past(status, gate),
        Goal::Ready => status.ready && status.spec_problem.is_none(),
        Goal::Members(count) => has_members(status, count),
    })?;
    args.output.print(&json!({ "ready": status.ready, "gate": status.gate }), |_| match args.goal {
        Goal::Gate(gate) if status.gate.as_deref() != Some(gate) => {
            format!("nothing waits at the gate {gate}")
        }
        goal => goal.to_string(),
    })
}

/// A change may have passed a gate, or leave it out, and a playbook that is run again must not hang on it.
fn is_at_or_past(status: &Status, gate: &str) -> bool {
    match status.gate.as_deref() {
        Some(present) => present == gate || GATES.contains(&[gate, present]),
        None => status.ready && status.spec_problem.is_none() && !status.paused,
    }
}

/// Whether the cluster has settled at `count` members, all healthy.
/// Boot members are not counted, and are there at the end only if the spec keeps them.
fn has_members(status: &Status, count: usize) -> bool {
    let own = status.members.iter().filter(|member| !member.boot);
    let is_pivoted = status.ready || status.members.iter().all(|member| !member.boot);
    let is_supervised = status.generation.is_some() && status.quorum && status.operation.is_none();
    is_supervised && is_pivoted && own.clone().count() == count && own.clone().all(|member| member.healthy)
}

/// Prints the voters' client URLs, healthy or not: the list ends up in configuration, and they will be back.
pub fn endpoints(warden: Warden, output: Output) -> Result<()> {
    let status = warden.status()?;
    let voters = status.members.iter().filter(|member| member.role == Role::Voter);
    let mut urls: Vec<_> = voters.flat_map(|voter| voter.client_urls.clone()).collect();
    // A client takes one scheme for all.
    if urls.iter().any(|url| url.starts_with("https:")) {
        urls.retain(|url| url.starts_with("https:"));
    }
    ensure!(!urls.is_empty(), "no member is known: {}", status.activity.message);
    output.print(&urls, |urls| urls.join(","))
}
