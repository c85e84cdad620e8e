//! The read-only commands: `status`, `wait`, `history` and `endpoints`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::table;
use super::warden::Warden;
use crate::api::status::Status;
use crate::api::{Reply, Request};
use crate::model::Role;
use crate::paint::{self, warn};

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// For people, or for programs
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Yaml,
}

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
    /// `ready`, or `members=N` for exactly N healthy voters with any pivot complete
    #[arg(long = "for", value_name = "GOAL", value_parser = parse_goal)]
    goal: Goal,
    /// How long to wait before exiting 1
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, strum::Display)]
enum Goal {
    #[strum(to_string = "ready")]
    Ready,
    #[strum(to_string = "at {0} healthy members")]
    Members(usize),
}

fn parse_goal(text: &str) -> Result<Goal, &'static str> {
    match text.strip_prefix("members=").map(str::parse) {
        None if text == "ready" => Ok(Goal::Ready),
        Some(Ok(count @ 1..=9)) => Ok(Goal::Members(count)),
        _ => Err("say `ready`, or `members=N` with N from 1 to 9"),
    }
}

impl Output {
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let rendered = match self.output {
            Format::Text => text(value),
            Format::Json => serde_json::to_string_pretty(value)?,
            Format::Yaml => format!("---\n{}", serde_saphyr::to_string(value)?),
        };
        say!("{}", rendered.trim_end());
        Ok(())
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
    let redraws = output.output == Format::Text && paint::takes_escapes(&std::io::stdout());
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
    warden.wait_until(args.timeout, &args.goal.to_string(), |status| match args.goal {
        Goal::Ready => status.ready && status.spec_problem.is_none(),
        Goal::Members(count) => has_members(status, count),
    })?;
    say!("{}", args.goal);
    Ok(())
}

/// Whether the cluster has settled at `count` members, all healthy.
/// Boot members are not counted, and are there at the end only if the spec keeps them.
fn has_members(status: &Status, count: usize) -> bool {
    let own = status.members.iter().filter(|member| !member.boot);
    let is_pivoted = status.ready || status.members.iter().all(|member| !member.boot);
    let is_supervised = status.generation.is_some() && status.quorum && status.operation.is_none();
    is_supervised && is_pivoted && own.clone().count() == count && own.clone().all(|member| member.healthy)
}

pub fn history(warden: Warden, output: Output) -> Result<()> {
    let Reply::History(events) = warden.ask(&Request::History, Duration::ZERO)? else {
        bail!("the warden sent no history")
    };
    warn(warden.status()?.last_known());
    output.print(&events, |events| table::history(events))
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
