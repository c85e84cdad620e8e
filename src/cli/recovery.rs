//! `restore` and `recover`. The warden does the work, and goes on if the command is interrupted.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::backup::{self, Wanted};
use super::outcome::{Changing, Outcome};
use super::ticker::Ticker;
use super::warden::{Warden, unexpected};
use crate::api::{RecoveryAnswer, RecoveryAsk, Reply, Request};
use crate::backup::Target;
use crate::model::EpochId;
use crate::node::new_epoch::{copy_database, hand_over};
use crate::paint::warn;
use crate::plan::recovery::request::{Briefing, RecoveryRequest, Snapshot};
use crate::problem::{BadInput, Problem};
use crate::spec::{Location, VersionReq};

/// How long to keep asking a blocked warden: enough for wardens that just started to observe the cluster.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name, to show that this is meant
    #[arg(long, value_name = "CLUSTER")]
    confirm: String,
    /// Your word that no etcd runs on a node whose warden does not answer. Repeat it
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    assume_down: Vec<String>,
    /// Only if the cluster is still in this epoch, as `status` shows it, so that a second run changes nothing
    #[arg(long, value_name = "NUMBER")]
    if_epoch: Option<u32>,
    /// Return only when the cluster has grown back to its size
    #[arg(long)]
    wait: bool,
    /// How long to wait. The wardens go on either way
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    pub how: Changing,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct RestoreArgs {
    /// A snapshot file, a folder of backups for its newest state, or a bucket's URL
    source: Location,
    #[command(flatten)]
    wanted: Wanted,
    /// The etcd to run on it, which becomes the spec's version [default: the spec's]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<VersionReq>,
    /// The quota to run it with, which becomes the spec's ETCD_QUOTA_BACKEND_BYTES [default: the spec's]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..1 << 63))]
    quota_backend_bytes: Option<u64>,
    /// SOURCE is a copy of a member's member/snap/db, which has no checksum
    #[arg(long)]
    skip_hash_check: bool,
    #[command(flatten)]
    pub common: Args,
}

impl Args {
    fn request(&self, snapshot: Option<Snapshot>) -> RecoveryRequest {
        let names = self.assume_down.iter().map(|name| name.trim().trim_matches(['[', ']']).to_owned());
        RecoveryRequest {
            id: EpochId(fastrand::u64(1..)),
            confirm: self.confirm.trim().into(),
            assumed_down: names.filter(|name| !name.is_empty()).collect(),
            snapshot,
        }
    }
}

/// Whether `--if-epoch` shows that an earlier run has done the work. It says so then.
fn is_done(outcome: &Outcome, args: &Args) -> Result<bool> {
    let Some(expected) = args.if_epoch else { return Ok(false) };
    let epoch = outcome.warden.status()?.epoch;
    let message = format!("this node is in epoch {epoch}, and --if-epoch says {expected}");
    ensure!(epoch >= expected, Problem::new(message, "`etcd-warden status -o json` shows the epoch"));
    if epoch > expected {
        say!("unchanged: the cluster is in epoch {epoch} by now");
    }
    Ok(epoch > expected)
}

pub fn recover(outcome: &mut Outcome, args: &Args) -> Result<()> {
    if is_done(outcome, args)? {
        return Ok(());
    }
    carry_out(outcome, args.request(None), args, "recovered")
}

pub fn restore(outcome: &mut Outcome, args: &RestoreArgs) -> Result<()> {
    if is_done(outcome, &args.common)? {
        return Ok(());
    }
    let warden = outcome.warden;
    let snapshot = |source, size| Snapshot {
        source,
        has_hash: !args.skip_hash_check,
        version: args.etcd_version,
        quota: args.quota_backend_bytes,
        size,
    };
    let mut request = args.common.request(Some(snapshot(String::new(), None)));
    // A refusal should not come only after a long download.
    if let (_, Some(refusal)) = ask_briefing(warden, RecoveryAsk::Preview(request.clone()))? {
        bail!(refusal);
    }
    let RecoveryAnswer::Inbox(path) = ask(warden, RecoveryAsk::Inbox(request.id))? else {
        bail!("the warden named no place")
    };
    // The warden takes the file away as it begins. Otherwise it is deleted here.
    let staged = tempfile::TempPath::try_from_path(path)?;
    request.snapshot = Some(snapshot(stage(warden, args, &staged)?, Some(staged.metadata()?.len())));
    hand_over(&staged)?;
    carry_out(outcome, request, &args.common, "restored")
}

/// Copies the snapshot to `staged`, and returns its origin. The copy is checked, since the source may change.
fn stage(warden: Warden, args: &RestoreArgs, staged: &Path) -> Result<String> {
    if args.skip_hash_check {
        let Location::Path(source) = &args.source else {
            bail!(BadInput("--skip-hash-check takes a local file".into()));
        };
        ensure!(
            args.wanted.target() == Target::Newest,
            BadInput("--skip-hash-check takes no revision or time".into())
        );
        let mut progress = Ticker::begin();
        copy_database(source, staged, |size| progress.show(&format!("copying {source}: {size}")))?;
        return Ok(source.clone());
    }
    let verified = backup::fetch(warden, &args.source, &args.wanted, staged)?;
    say!("{}", backup::describe(&verified));
    Ok(verified
        .replayed
        .iter()
        .fold(verified.location, |source, it| format!("{source} up to revision {}", it.revision)))
}

/// Previews or begins a restore or recovery, prints the plan, and follows it to its end.
fn carry_out(outcome: &mut Outcome, request: RecoveryRequest, args: &Args, verb: &str) -> Result<()> {
    let (warden, began, id) = (outcome.warden, Instant::now(), request.id);
    let question = if outcome.dry_run { RecoveryAsk::Preview(request) } else { RecoveryAsk::Begin(request) };
    let (briefing, refusal) = ask_briefing(warden, question)?;
    briefing.lines.iter().for_each(|line| say!("{line}"));
    outcome.warn(&briefing.warnings);
    if let Some(refusal) = refusal {
        bail!(refusal);
    }
    outcome.changed_if(true);
    outcome.add(json!({ "steps": briefing.lines }))?;
    if outcome.dry_run {
        say!("nothing was changed");
        return Ok(());
    }
    follow(warden, id, args.timeout, verb)?;
    if args.wait {
        warden.wait_until(args.timeout.saturating_sub(began.elapsed()), "ready", |status| status.ready)?;
        say!("ready");
    }
    Ok(())
}

/// Shows progress until the new epoch serves, the attempt fails, or time runs out.
fn follow(warden: Warden, id: EpochId, timeout: Duration, verb: &str) -> Result<()> {
    let mut progress = Ticker::begin();
    loop {
        let asked = Instant::now();
        let state = match ask(warden, RecoveryAsk::Progress(id)) {
            Ok(RecoveryAnswer::Serving { cluster, epoch, is_bumped }) => {
                drop(progress);
                say!(
                    "{verb}: cluster {cluster}, epoch {epoch}, is serving; the other nodes join it by themselves"
                );
                if !is_bumped {
                    warn([Problem::new(
                        "the warden that led it could not raise the revision, so clients may go on from stale caches",
                        "restart every API server, controller and kubelet",
                    )]);
                }
                return Ok(());
            }
            Ok(RecoveryAnswer::Failed(why)) => bail!("nothing was {verb}, and the old members go on: {why}"),
            Ok(RecoveryAnswer::UnderWay(state)) => state,
            Ok(other) => return Err(unexpected(other)),
            Err(error) => format!("{error:#}"),
        };
        let (waited, state) = (progress.elapsed(), state.lines().next().unwrap_or_default());
        ensure!(waited < timeout, "not {verb} after {}: {state}", humantime::format_duration(timeout));
        progress.show(state);
        std::thread::sleep(asked.elapsed().clamp(POLL, POLL * 5));
    }
}

/// Returns the warden's briefing on a request, and its reason for refusing it, if any.
fn ask_briefing(warden: Warden, question: RecoveryAsk) -> Result<(Briefing, Option<String>)> {
    match ask(warden, question)? {
        RecoveryAnswer::Briefed { briefing, refusal } => Ok((briefing, refusal)),
        other => Err(unexpected(other)),
    }
}

fn ask(warden: Warden, question: RecoveryAsk) -> Result<RecoveryAnswer> {
    match warden.ask(&Request::Recovery(question), PATIENCE)? {
        Reply::Recovery(answer) => Ok(answer),
        other => Err(unexpected(other)),
    }
}
