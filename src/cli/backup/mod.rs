//! The `backup` commands.

mod extract;
mod list;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::outcome::{Changing, Outcome};
use super::output::Output;
use super::ticker::Ticker;
use super::warden::{DEFAULT_PATIENCE, Warden, unexpected};
use crate::api::{Briefing, Reply, Request};
use crate::backup::{
    self, Access, BackupStore, Identities, OwnBackups, Packing, Progress, Stored, Target, Verified,
    unless_interrupted,
};
use crate::block_on::block_on;
use crate::paint::warn;
use crate::problem::{BadInput, Problem};
use crate::spec::{Bytes, Location, Span};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stream a snapshot from a healthy member, and publish it once its checksum matches
    Save {
        /// A file, a folder, or a bucket's URL [default: the spec's backup.destination]
        dest: Option<Location>,
        /// Only if the folder has no backup of this cluster that is younger than this
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        if_older_than: Option<Duration>,
        #[command(flatten)]
        how: Changing,
    },
    /// List the backups in a folder, oldest first, and the revisions that they reach
    List {
        /// A folder, or a bucket's URL [default: the spec's backup.destination, or else this node's own backups]
        folder: Option<Location>,
        #[command(flatten)]
        output: Output,
    },
    /// Read a snapshot and its deltas to their end, and check them. It needs no warden, and takes etcdctl's snapshots too
    Verify {
        /// A file or an object, or a folder for its newest backup [default: as for `backup list`]
        source: Option<Location>,
        #[command(flatten)]
        keys: Keys,
        #[command(flatten)]
        output: Output,
    },
    /// Print keys as they were in a backup, or put the missing ones back into the cluster
    Extract(extract::Args),
    /// Restore the newest backup into a scratch etcd on this node, and compare it with the cluster
    Drill {
        #[command(flatten)]
        keys: Keys,
        /// How long to wait. The drill goes on either way
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
        timeout: Duration,
        #[command(flatten)]
        output: Output,
    },
}

#[derive(clap::Args)]
pub struct Keys {
    /// A private key of age, for encrypted backups. Repeat it [default: the spec's identitySecret]
    #[arg(long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

/// Which state of a backup is meant, and the keys to read it.
#[derive(clap::Args)]
pub struct Wanted {
    /// The state at this revision [default: the newest]
    #[arg(long, value_name = "REVISION", value_parser = clap::value_parser!(i64).range(1..))]
    to_revision: Option<i64>,
    /// The state at this time, such as 2026-01-02T03:04:05Z
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "to_revision")]
    to_time: Option<Timestamp>,
    #[command(flatten)]
    keys: Keys,
}

impl Wanted {
    pub fn target(&self) -> Target {
        self.to_revision.map(Target::Revision).or(self.to_time.map(Target::Time)).unwrap_or_default()
    }
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let time =
        text.trim().parse().map_err(|_| "write a date, a time and its zone, such as 2026-01-02T03:04:05Z")?;
    // A slip of the zone or the year would otherwise give the newest state, with the very harm that is to be undone.
    if time > Timestamp::now() { Err("that is in the future; check the date and the zone") } else { Ok(time) }
}

pub fn run(warden: Warden, command: Command) -> Result<()> {
    match command {
        Command::Save { dest, if_older_than, how } => how.run(warden, |it| save(it, dest, if_older_than)),
        Command::List { folder, output } => {
            let briefing = briefing_if_needed(warden, folder.as_ref())?;
            let store = open(folder.or_else(|| own_backups(warden, briefing.as_ref())), briefing.as_ref())?;
            output.print(&block_on(store.list())?, |stored| list::listing(stored))
        }
        Command::Verify { source, keys, output } => {
            let briefing = briefing_if_needed(warden, source.as_ref())?;
            let store = open_to_read(warden, source, briefing.as_ref(), &keys)?;
            let lineage = briefing.map(|briefing| briefing.lineage).unwrap_or_default();
            let verified = block_on(unless_interrupted(backup::verify(&store, &lineage)))?;
            warn(&verified.warnings);
            output.print(&verified, |it| format!("{}, sha256 {}", describe(it), it.snapshot.sha256))
        }
        Command::Extract(args) => extract::run(warden, &args),
        Command::Drill { keys, timeout, output } => drill(warden, &keys, timeout, output),
    }
}

/// Leaves a checked and unpacked copy of the snapshot that `source` stands for at `path`.
pub fn fetch(warden: Warden, source: &Location, wanted: &Wanted, path: &Path) -> Result<Verified> {
    fetch_with(warden, Some(&ask_briefing(warden, false)?), Some(source.clone()), wanted, path)
}

fn fetch_with(
    warden: Warden,
    briefing: Option<&Briefing>,
    source: Option<Location>,
    wanted: &Wanted,
    path: &Path,
) -> Result<Verified> {
    let store = open_to_read(warden, source, briefing, &wanted.keys)?;
    let lineage = briefing.map(|briefing| briefing.lineage.clone()).unwrap_or_default();
    let verified = block_on(unless_interrupted(backup::fetch(&store, &lineage, wanted.target(), path)))?;
    warn(&verified.warnings);
    Ok(verified)
}

pub fn describe(Verified { location, snapshot, replayed, .. }: &Verified) -> String {
    let deltas =
        replayed.map(|it| format!(" and its deltas up to revision {}, of {:.0}", it.revision, it.time));
    format!("verified {location}{}: {}", deltas.unwrap_or_default(), Bytes(snapshot.size))
}

fn drill(warden: Warden, keys: &Keys, timeout: Duration, output: Output) -> Result<()> {
    let before = warden.status()?.maintenance.own_drill;
    warden.request(&Request::Drill(Identities::read(&keys.identity)?))?;
    let (began, mut progress) = (Timestamp::now(), Ticker::begin());
    let drill = loop {
        let status = warden.status()?;
        if status.observed_at > began && status.quorum && !status.maintenance.drill_running {
            let new = status.maintenance.own_drill.filter(|drill| Some(drill) != before.as_ref());
            break new.context("the drill was cut short, as by a restart of the warden")?;
        }
        ensure!(progress.elapsed() < timeout, "the drill has not ended after {}", Span(timeout));
        progress.show("restoring the newest backup, and comparing it with the cluster");
        std::thread::sleep(POLL);
    };
    drop(progress);
    output.print(&drill, |it| format!("{}: {}", it.result, it.message))?;
    ensure!(drill.result.is_good(), "the drill has not passed");
    Ok(())
}

fn save(outcome: &mut Outcome, dest: Option<Location>, if_older_than: Option<Duration>) -> Result<()> {
    let (briefing, is_named) = (ask_briefing(outcome.warden, true)?, dest.is_some());
    let of_spec =
        briefing.backup.as_ref().and_then(|backup| open(Some(backup.location().ok()?), Some(&briefing)).ok());
    let (store, dialer) = (open(dest, Some(&briefing))?, briefing.dialer()?);
    if let Some(oldest) = if_older_than.map(|age| Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN))
    {
        let is_recent =
            |it: &Stored| Some(it.name.cluster_id) == briefing.lineage.id && it.name.time > oldest;
        if let Some(recent) = block_on(store.list())?.into_iter().rfind(is_recent) {
            say!("unchanged: {} is from {:.0}", recent.location, recent.name.time);
            return outcome.add(json!({ "location": recent.location }));
        }
    }
    if outcome.dry_run {
        outcome.changed_if(true);
        outcome.conclude("a healthy member can give a snapshot");
        return Ok(());
    }
    let mut backup_job = briefing.backup_job.context("the warden named no member")?;
    // This user may be unable to write where the warden can.
    backup_job.spools.push(backup::VAR_TMP.into());
    backup_job.begins_chain &= of_spec.is_some_and(|it| it.is_same_folder(&store));
    if !is_named {
        block_on(backup_job.protect_previous_backup(&store))?;
    }
    let taken = block_on(backup_job.run(&dialer, &store, &Progress::shown("saving").catching_signals()?))?;
    if briefing.backup.as_ref().is_some_and(|it| Packing::of(it).encrypts())
        && !backup::is_encrypted(&taken.location)
    {
        outcome.warn([Problem::new(
            format!("{} is not encrypted", taken.location),
            "name a folder, or a file that ends in .age",
        )]);
    }
    outcome.warn(taken.outvoted.iter().map(|name| {
        let fix = format!("etcd-warden member replace {name}");
        Problem::new(format!("the data of {name} differs from the majority's"), fix)
    }));
    outcome.changed_if(true);
    let size = Bytes(taken.snapshot.size);
    say!("saved {}: {size} from {}, sha256 {}", taken.location, taken.member, taken.snapshot.sha256);
    outcome.add(&taken)
}

fn ask_briefing(warden: Warden, with_backup_job: bool) -> Result<Briefing> {
    match warden.ask(&Request::Briefing { with_backup_job }, DEFAULT_PATIENCE)? {
        Reply::Briefing(briefing) => Ok(*briefing),
        other => Err(unexpected(other)),
    }
}

/// The warden's briefing, if it can add anything. It is required only when no location is named.
fn briefing_if_needed(warden: Warden, named: Option<&Location>) -> Result<Option<Briefing>> {
    Ok(match named {
        Some(Location::Path(path)) if !Path::new(path).is_dir() && !backup::is_encrypted(path) => None,
        Some(_) => ask_briefing(warden, false).ok(),
        None => Some(ask_briefing(warden, false).context("no place was named, and the spec's is not known")?),
    })
}

/// This node's own backups, if the spec has no destination.
fn own_backups(Warden(state_dir): Warden, briefing: Option<&Briefing>) -> Option<Location> {
    briefing?.backup.is_none().then(|| OwnBackups::in_state_dir(state_dir).location())
}

fn open_to_read(
    warden: Warden,
    named: Option<Location>,
    briefing: Option<&Briefing>,
    keys: &Keys,
) -> Result<BackupStore> {
    let identities = match briefing.filter(|_| keys.identity.is_empty()) {
        Some(briefing) => Identities::of_spec(briefing.backup.as_ref(), &briefing.secrets_dir),
        None => Identities::read(&keys.identity)?,
    };
    Ok(open(named.or_else(|| own_backups(warden, briefing)), briefing)?.with_identities(identities))
}

fn open(named: Option<Location>, briefing: Option<&Briefing>) -> Result<BackupStore> {
    let spec = briefing.and_then(|briefing| Some((briefing.backup.as_ref()?, &briefing.secrets_dir)));
    let location = match (named, spec) {
        (Some(named), _) => named,
        (None, Some((backup, _))) => backup.location()?,
        (None, None) => bail!(BadInput::new(
            "the spec has no backup.destination",
            "name a file, a folder or s3://BUCKET/PREFIX"
        )),
    };
    let access = match spec {
        Some((backup, secrets)) => Access::from_env().or_spec(backup, secrets),
        None => Access::from_env(),
    };
    BackupStore::open(&location, &access)
}
