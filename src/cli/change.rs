//! The commands that show, check or change the spec, and `init`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::outcome::{Changing, Outcome};
use super::output::Output;
use super::ticker::Ticker;
use super::warden::{DEFAULT_PATIENCE, Warden, unexpected};
use crate::adopt::document;
use crate::api::status::{Activity, Status};
use crate::api::{Done, Reply, Request};
use crate::kube::Document;
use crate::model::{Desired, Fetch, Modes, Reason};
use crate::paint::warn;
use crate::plan::Preview;
use crate::problem::{BadInput, Problem};
use crate::spec::{self, Change, EtcdCluster, Spec};

const FOUNDING_LIMIT: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct File {
    /// An EtcdCluster, or just its spec, in YAML or JSON
    #[arg(short, long)]
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Options {
    /// Show progress, and return when the cluster is as asked
    #[arg(long)]
    wait: bool,
    /// How long --wait waits. The change stands either way
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Accept a size above the number of eligible nodes, and grow as nodes arrive
    #[arg(long)]
    allow_pending: bool,
    #[command(flatten)]
    pub how: Changing,
}

#[derive(clap::Args)]
pub struct PlanArgs {
    #[command(flatten)]
    file: File,
    /// Exit 1 if the file would change the spec, 0 if not, and 2 on any error
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
pub enum SpecCommand {
    /// Print the live spec, as a file that `apply` takes
    Get(Output),
}

impl File {
    /// Reads the file and prints its warnings. The flag is whether it says `paused: false`.
    fn read(&self) -> Result<(EtcdCluster, bool)> {
        let reading = spec::read_file(&self.file)?;
        warn(&reading.warnings);
        Ok((reading.cluster, reading.switched_off.contains("paused")))
    }
}

pub fn validate(file: &File, output: Output) -> Result<()> {
    let spec::Reading { cluster: EtcdCluster { name, spec }, warnings, .. } = spec::read_file(&file.file)?;
    warn(&warnings);
    let version = spec.version.map_or("as installed".into(), |version| version.to_string());
    let tls = Modes::of(&spec);
    let pivot = spec.boot_endpoint().map(|url| format!(", pivoting from {url}")).unwrap_or_default();
    let summary = json!({ "name": name, "size": spec.size, "version": spec.version, "warnings": warnings });
    output.print(&summary, |_| format!("valid: {name}, size {}, etcd {version}, {tls}{pivot}", spec.size))
}

pub fn get(warden: Warden, output: Output) -> Result<()> {
    let live = match warden.ask(&Request::Spec, DEFAULT_PATIENCE)? {
        Reply::Spec(live) => live,
        other => return Err(unexpected(other)),
    };
    let text = document(&live)?;
    output.print(&Document::of(&live.name, &live.spec), |_| text)
}

/// Returns whether `--exit-code` asks for the exit status 1.
pub fn plan(warden: Warden, args: &PlanArgs) -> Result<bool> {
    let mut differs = false;
    let planned = Changing { dry_run: true, output: args.output }.run(warden, |outcome| {
        let (EtcdCluster { name, spec }, resumes) = args.file.read()?;
        let done = warden.request(&Request::Plan { name, spec: spec.into(), resumes })?;
        differs = !done.changes.is_empty();
        outcome.warn(&done.warnings);
        outcome.changed_if(differs);
        outcome.add(describe(&done))
    });
    match planned {
        Err(error) if args.exit_code => bail!(BadInput(format!("{error:#}"))),
        planned => planned.map(|()| differs && args.exit_code),
    }
}

pub fn apply(outcome: &mut Outcome, file: &File, options: &Options) -> Result<()> {
    let (EtcdCluster { name, spec }, resumes) = file.read()?;
    let allow_pending = options.allow_pending;
    let request = Request::Apply { name, spec: spec.clone().into(), resumes, allow_pending };
    submit(outcome, request, options, |live| Spec { paused: live.paused, ..spec.clone() })
}

pub fn scale(outcome: &mut Outcome, size: usize, options: &Options) -> Result<()> {
    let others = Spec::of_size(1).check()?;
    outcome.warn(Spec::of_size(size).check()?.iter().filter(|warning| !others.contains(warning)));
    let request = Request::Scale { size, allow_pending: options.allow_pending };
    submit(outcome, request, options, |live| Spec { size, ..live.clone() })
}

/// Sends a change and prints it. With `--wait`, waits until the cluster is ready or the change is replaced.
/// `asked` is what the request would make of a live spec.
fn submit(
    outcome: &mut Outcome,
    request: Request,
    options: &Options,
    asked: impl Fn(&Spec) -> Spec,
) -> Result<()> {
    let (warden, done) = (outcome.warden, outcome.request(request)?);
    outcome.add(describe(&done))?;
    if outcome.dry_run && done.changed {
        say!("nothing was changed (dry run)");
    }
    if !options.wait || outcome.dry_run {
        return Ok(());
    }
    let (mut compared, mut replaced) = (None, None);
    let status = warden.wait_until(options.timeout, "ready", |status| {
        if status.generation != compared {
            match warden.ask_once(&Request::Spec) {
                // Under a NOSPACE alarm the change is yet to be recorded.
                Ok(Reply::Spec(live)) if live.generation <= done.generation => {}
                Ok(Reply::Spec(live)) => replaced = replacement(&asked(&live.spec), &live),
                // A warden of 0.1.0 cannot say.
                Ok(Reply::Refused(_)) => {}
                _ => return false,
            }
            compared = status.generation;
        }
        replaced.is_some() || status.ready || status.activity.is(Reason::RolloutStopped)
    })?;
    if let Some(replacement) = replaced {
        let fix = "`etcd-warden history` shows on which node; ask again if this is still wanted";
        bail!(Problem::new(replacement, fix));
    }
    let Activity { message, fix, .. } = status.activity;
    ensure!(status.ready, Problem::new(message, fix.unwrap_or_default()));
    say!("ready");
    Ok(())
}

fn replacement(asked: &Spec, live: &Desired) -> Option<String> {
    let changes: Vec<_> = spec::diff(asked, &live.spec).iter().map(Change::redacted).collect();
    (!changes.is_empty()).then(|| {
        format!("the change was replaced by spec generation {}: {}", live.generation, changes.join(", "))
    })
}

/// Prints the changes and the way to them, and returns the same for a program.
fn describe(done: &Done) -> Value {
    if done.changes.is_empty() {
        say!("unchanged");
        if !done.preview.steps.is_empty() || done.preview.blocked.is_some() {
            say!("that spec is in force already, and the wardens are not done with it:");
        }
    }
    done.changes.iter().for_each(|change| say!("{change}"));
    done.preview.steps.iter().zip(1..).for_each(|(step, number)| say!("  {number}. {step}"));
    done.preview.blocked.iter().for_each(|why| say!("  then: {why}"));
    done.preview.pauses.iter().for_each(|pause| say!("pause: {pause}"));
    let Preview { steps, pauses, blocked } = &done.preview;
    json!({ "changes": done.changes, "steps": steps, "pauses": pauses, "blocked": blocked })
}

pub fn init(outcome: &mut Outcome) -> Result<()> {
    let (warden, mut progress) = (outcome.warden, Ticker::begin());
    let done = loop {
        match outcome.request(Request::Init) {
            Err(error) if error.to_string().contains(Fetch::UNDER_WAY) => progress.show(&error.to_string()),
            answer => break answer?,
        }
    };
    drop(progress);
    if !done.changed || outcome.dry_run {
        outcome.conclude("this node would found the cluster");
        return Ok(());
    }
    let has_member = |status: &Status| {
        status.nodes.iter().find(|node| node.name == status.node).map(|node| node.member.is_some())
    };
    let status = warden.wait_until(FOUNDING_LIMIT, "founded", |status| {
        let is_supervised = status.coordinator.is_some() && has_member(status).is_some();
        !status.founding && (status.cluster_id.is_none() || is_supervised)
    })?;
    let name = status.cluster.as_deref().unwrap_or_default();
    match status.cluster_id {
        Some(id) if has_member(&status) == Some(true) => say!("founded {name} with ID {id}"),
        Some(id) => say!("unchanged: another node founded {name} with ID {id}"),
        None => bail!(Problem::new(
            "nothing was founded: a peer fell silent, or was founding at the same time",
            "run `init` again, on one node"
        )),
    };
    Ok(())
}
