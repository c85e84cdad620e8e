//! The `doctor` command: gathers what the checks need, runs them, and prints the findings.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::show::Output;
use super::ticker::Ticker;
use super::warden::Warden;
use crate::adopt::way_to_start;
use crate::agent::start::{self, Flags, RuntimeKind, Stored};
use crate::api::Reply;
use crate::api::Request;
use crate::api::control::Unreached;
use crate::block_on::block_on;
use crate::doctor::{CheckInputs, Finding, Grade, diagnose, examine};
use crate::model::{Authority, Source};
use crate::node::Inputs;
use crate::paint::{self, Paint};
use crate::runtime::Binaries;
use crate::spec;

#[derive(clap::Args)]
pub struct Args {
    /// The spec to check against, on a node that knows no cluster and has no warden running
    #[arg(long, value_name = "FILE", conflicts_with = "kube")]
    spec: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten, next_help_heading = "Flags of `run`, over those of its last run")]
    flags: Flags,
}

pub fn run(warden: Warden, state_dir: &Path, args: Args) -> Result<()> {
    let progress = Ticker::begin();
    progress.hint("checking this node and its cluster");
    let patient = gather(warden, &std::path::absolute(state_dir)?, args.flags, args.spec.as_deref())?;
    let findings = diagnose(&block_on(async { Ok(examine(patient).await) })?);
    drop(progress);
    args.output.print(&findings, |findings| report(findings, Paint::stdout()))?;
    let mut failed: Vec<_> =
        findings.iter().filter(|it| it.result == Grade::Failed).map(|it| it.check.to_string()).collect();
    failed.dedup();
    ensure!(failed.is_empty(), "these checks failed: {}", failed.join(", "));
    Ok(())
}

/// Gathers what the checks need from the flags, the state directory and the warden, if one is running.
fn gather(warden: Warden, state_dir: &Path, flags: Flags, spec_file: Option<&Path>) -> Result<CheckInputs> {
    let (is_running, from_warden) = match ask_warden(warden) {
        Ok(from_warden) => (Ok(true), from_warden),
        Err(error) => match error.downcast_ref() {
            Some(Unreached::Absent(_)) => (Ok(false), FromWarden::default()),
            Some(Unreached::Forbidden(_)) => return Err(error),
            None => (Err(format!("{error:#}")), FromWarden::default()),
        },
    };
    let Stored { node_state, last_run, adopted } = Stored::read(state_dir)?;
    let flags = flags.with_absolute_paths()?.or(&last_run.unwrap_or_default())?.or(&adopted)?;
    let mut inputs = Inputs { source: from_warden.source, problem: from_warden.problem, ..flags.inputs() };
    if let Some(path) = spec_file {
        inputs.take_file(&Ok(spec::read_file(path)?));
    }
    Ok(CheckInputs {
        options: start::options(&flags, &node_state, state_dir)?,
        state_dir: state_dir.into(),
        way_to_start: way_to_start(state_dir, flags.runtime() == RuntimeKind::Systemd),
        binaries: (flags.runtime() != RuntimeKind::StaticPod)
            .then(|| Binaries::new(flags.etcd_dir).with_path(from_warden.path.as_deref())),
        warden: is_running,
        node_state,
        inputs,
    })
}

/// What only a running warden knows.
#[derive(Default)]
struct FromWarden {
    /// The spec that it was given, until there is a cluster.
    source: Option<Source>,
    path: Option<String>,
    /// Why its spec file or resource is not in force.
    problem: Option<String>,
}

fn ask_warden(warden: Warden) -> Result<FromWarden> {
    let status = warden.status()?;
    // A stuck warden would keep the other checks waiting.
    if status.is_outdated() && status.generation.is_some() {
        return Ok(FromWarden::default());
    }
    let Reply::Briefing(briefing) =
        warden.ask(&Request::Briefing { with_backup_job: false }, Duration::ZERO)?
    else {
        return Ok(FromWarden::default());
    };
    let given = status.cluster.zip(briefing.spec).filter(|_| status.generation.is_none());
    let source = given.map(|(name, spec)| Source {
        name,
        spec: spec.into(),
        authority: Authority::File,
        switched_off: [].into(),
    });
    Ok(FromWarden { source, path: briefing.path, problem: status.spec_problem })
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
