//! The commands that check or change the spec, and `init`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::ticker::Ticker;
use super::warden::Warden;
use crate::api::status::{Activity, Status};
use crate::api::{Done, Reply, Request};
use crate::model::{Desired, Reason};
use crate::model::{Fetch, Modes};
use crate::paint::warn;
use crate::problem::Problem;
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
}

impl File {
    /// Reads the file and prints its warnings. The flag is whether it says `paused: false`.
    fn read(&self) -> Result<(EtcdCluster, bool)> {
        let reading = spec::read_file(&self.file)?;
        warn(&reading.warnings);
        Ok((reading.cluster, reading.switched_off.contains("paused")))
    }
}

pub fn validate(file: &File) -> Result<()> {
    let (EtcdCluster { name, spec }, _) = file.read()?;
    let version = spec.version.map_or("as installed".into(), |version| version.to_string());
    let tls = Modes::of(&spec);
    let pivot = spec.boot_endpoint().map(|url| format!(", pivoting from {url}")).unwrap_or_default();
    say!("valid: {name}, size {}, etcd {version}, {tls}{pivot}", spec.size);
    Ok(())
}

pub fn plan(warden: Warden, file: &File) -> Result<()> {
    let (EtcdCluster { name, spec }, resumes) = file.read()?;
    describe(&warden.request(&Request::Plan { name, spec: spec.into(), resumes })?);
    Ok(())
}

pub fn apply(warden: Warden, file: &File, options: &Options) -> Result<()> {
    let (EtcdCluster { name, spec }, resumes) = file.read()?;
    let allow_pending = options.allow_pending;
    let request = Request::Apply { name, spec: spec.clone().into(), resumes, allow_pending };
    submit(warden, &request, options, |live| Spec { paused: live.paused, ..spec.clone() })
}

pub fn scale(warden: Warden, size: usize, options: &Options) -> Result<()> {
    let others = Spec::of_size(1).check()?;
    warn(Spec::of_size(size).check()?.iter().filter(|warning| !others.contains(warning)));
    let request = Request::Scale { size, allow_pending: options.allow_pending };
    submit(warden, &request, options, |live| Spec { size, ..live.clone() })
}

/// Sends a change and prints it. With `--wait`, waits until the cluster is ready or the change is replaced.
/// `asked` is what the request would make of a live spec.
fn submit(warden: Warden, request: &Request, options: &Options, asked: impl Fn(&Spec) -> Spec) -> Result<()> {
    let done = warden.request(request)?;
    describe(&done);
    if !options.wait {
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

fn describe(done: &Done) {
    warn(&done.warnings);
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
}

pub fn init(warden: Warden) -> Result<()> {
    let mut progress = Ticker::begin();
    let done = loop {
        match warden.request(&Request::Init) {
            Err(error) if error.to_string().contains(Fetch::UNDER_WAY) => progress.show(&error.to_string()),
            answer => break answer?,
        }
    };
    drop(progress);
    if !done.changed {
        say!("unchanged");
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
