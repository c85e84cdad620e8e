//! The `doctor` command: asks the warden, runs the checks, and prints the findings.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::bundle;
use super::output::Output;
use super::ticker::Ticker;
use super::warden::Warden;
use crate::agent::one_line;
use crate::agent::start::Flags;
use crate::api::control::Unreached;
use crate::api::{Reply, Request};
use crate::block_on::block_on;
use crate::doctor::{Finding, FromWarden, Grade, diagnose, examine};
use crate::model::{Authority, Source};
use crate::paint::{self, Paint};
use crate::problem::Problem;

#[derive(clap::Args)]
pub struct Args {
    /// The spec to check against, on a node that knows no cluster and has no warden running
    #[arg(long, value_name = "FILE", conflicts_with = "kube")]
    spec: Option<PathBuf>,
    /// Also gather every node's status, history, specs and last log lines into this file, with no secret
    #[arg(long, value_name = "FILE")]
    bundle: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Flags of `run`, over those of its last run")]
    flags: Flags,
}

pub fn run(warden: Warden, state_dir: &Path, args: Args) -> Result<()> {
    let progress = Ticker::begin();
    progress.hint("checking this node and its cluster");
    let state_dir = std::path::absolute(state_dir)?;
    let from_warden = match ask_warden(warden) {
        Ok(from_warden) => Ok(Some(from_warden)),
        Err(error) => match error.downcast_ref() {
            Some(Unreached::Absent(_)) => Ok(None),
            Some(Unreached::Forbidden(_)) => return Err(error),
            None => Err(one_line(&error)),
        },
    };
    let findings = diagnose(&block_on(examine(&state_dir, args.flags, args.spec.as_deref(), from_warden))?);
    drop(progress);
    args.output.print(&findings, |findings| report(findings, Paint::stdout()))?;
    args.bundle.map(|path| bundle::write(warden, &path, &findings)).transpose()?;
    let mut failed: Vec<_> =
        findings.iter().filter(|it| it.result == Grade::Failed).map(|it| it.check.to_string()).collect();
    failed.dedup();
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

fn ask_warden(warden: Warden) -> Result<FromWarden> {
    let status = warden.status()?;
    // A stuck warden would keep the other checks waiting.
    if status.is_outdated() && status.generation.is_some() {
        return Ok(FromWarden::default());
    }
    let reply = warden.ask(&Request::Briefing { with_backup_job: false }, Duration::ZERO)?;
    let Reply::Briefing(briefing) = reply else { return Ok(FromWarden::default()) };
    let given = status.cluster.zip(briefing.spec).filter(|_| status.generation.is_none());
    let (authority, switched_off) = (Authority::File, [].into());
    let source = given.map(|(name, spec)| Source { name, spec: spec.into(), authority, switched_off });
    let problem = briefing.spec_problem.or(status.spec_problem.map(Problem::without_fix));
    Ok(FromWarden { source, path: briefing.path, problem })
}

fn report(findings: &[Finding], paint: Paint) -> String {
    let mut text = String::new();
    for Finding { check, result, message, fix } in findings {
        let colour = match result {
            Grade::Ok => paint::GOOD,
            Grade::Unknown | Grade::Warning => paint::DOUBTFUL,
            Grade::Failed => paint::BAD,
        };
        _ = writeln!(text, "{}  {check:12}  {message}", paint.apply(colour, format!("{result:7}")));
        fix.iter().for_each(|fix| _ = writeln!(text, "{:23}fix: {fix}", ""));
    }
    text
}
