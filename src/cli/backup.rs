//! The `backup save`, `backup list` and `backup verify` commands.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::show::Output;
use super::table;
use super::warden::{DEFAULT_PATIENCE, Warden, unexpected};
use crate::api::{Briefing, Reply, Request};
use crate::backup::{self, Access, BackupStore, Progress, Stored, Verified};
use crate::block_on::block_on;
use crate::etcd::Dialer;
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::problem::{BadInput, Problem};
use crate::spec::{Bytes, Location};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stream a snapshot from a healthy member, and publish it once its checksum matches
    Save {
        /// A file, a folder, or s3://BUCKET/PREFIX [default: the spec's backup.destination]
        dest: Option<Location>,
        #[command(flatten)]
        output: Output,
    },
    /// List the backups in a folder, oldest first
    List {
        /// A folder, or s3://BUCKET/PREFIX [default: the spec's backup.destination]
        folder: Option<Location>,
        #[command(flatten)]
        output: Output,
    },
    /// Read a snapshot to its end and check it. It needs no warden, and takes etcdctl's snapshots too
    Verify {
        /// A file or an S3 object, or a folder for its newest backup [default: the spec's backup.destination]
        source: Option<Location>,
        #[command(flatten)]
        output: Output,
    },
}

pub fn run(warden: Warden, command: Command) -> Result<()> {
    match command {
        Command::Save { dest, output } => save(warden, dest, output),
        Command::List { folder, output } => {
            let briefing = briefing_if_needed(warden, folder.as_ref())?;
            output.print(&block_on(open(folder, briefing.as_ref())?.list())?, |stored| listing(stored))
        }
        Command::Verify { source, output } => {
            let briefing = briefing_if_needed(warden, source.as_ref())?;
            let store = open(source, briefing.as_ref())?;
            let lineage = briefing.map(|briefing| briefing.lineage).unwrap_or_default();
            let verified = block_on(backup::verify(&store, &lineage))?;
            warn(&verified.warnings);
            output.print(&verified, |Verified { location, snapshot, .. }| {
                format!("verified {location}: {}, sha256 {}", Bytes(snapshot.size), snapshot.sha256)
            })
        }
    }
}

/// Leaves a checked and unpacked copy of the snapshot that `source` stands for at `path`.
pub fn fetch(warden: Warden, source: &Location, path: &Path) -> Result<Verified> {
    let briefing = ask_briefing(warden, false)?;
    let store = open(Some(source.clone()), Some(&briefing))?;
    let verified = block_on(backup::fetch(&store, &briefing.lineage, path))?;
    warn(&verified.warnings);
    Ok(verified)
}

fn save(warden: Warden, dest: Option<Location>, output: Output) -> Result<()> {
    let (briefing, is_named) = (ask_briefing(warden, true)?, dest.is_some());
    let (store, dialer) = (open(dest, Some(&briefing))?, dialer(&briefing)?);
    let mut backup_job = briefing.backup_job.context("the warden named no member")?;
    // This user may be unable to write where the warden can.
    backup_job.spools.push(backup::VAR_TMP.into());
    if !is_named {
        block_on(backup_job.protect_previous_backup(&store))?;
    }
    let taken = block_on(backup_job.run(&dialer, &store, &Progress::shown("saving").catching_signals()?))?;
    warn(taken.outvoted.iter().map(|name| {
        let fix = format!("etcd-warden member replace {name}");
        Problem::new(format!("the data of {name} differs from the majority's"), fix)
    }));
    output.print(&taken, |it| {
        let size = Bytes(it.snapshot.size);
        format!("saved {}: {size} from {}, sha256 {}", it.location, it.member, it.snapshot.sha256)
    })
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
        Some(Location::Path(path)) if !Path::new(path).is_dir() => None,
        Some(_) => ask_briefing(warden, false).ok(),
        None => Some(ask_briefing(warden, false).context("no place was named, and the spec's is not known")?),
    })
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

/// A dialer with the operator's certificate, from the warden's own copy or else from the secrets.
fn dialer(Briefing { secrets, secrets_dir, tls_dir, .. }: &Briefing) -> Result<Dialer> {
    let config = match (TlsSet::load_copy(tls_dir), secrets) {
        (Ok(copy), _) => Ok(copy.operator.client_config()?),
        (Err(_), Some(names)) => Ok(TlsSet::load(secrets_dir, names)?.operator.client_config()?),
        (Err(_), None) => Err(Problem::without_fix("this node has no TLS certificates")),
    };
    Ok(Dialer::new(config))
}

fn listing(stored: &[Stored]) -> String {
    let row = |Stored { location, name, size }: &Stored| {
        let kind = if name.scheduled { "scheduled" } else { "manual" };
        let size = Bytes(*size).to_string();
        [name.serial.to_string(), name.time.to_string(), kind.into(), size, location.clone()]
    };
    let header = ["SERIAL", "TIME", "KIND", "SIZE", "LOCATION"];
    if stored.is_empty() { "no backups".into() } else { table::table(header, stored.iter().map(row)) }
}
