//! `backup save|list|verify`.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::show::Output;
use super::warden::{Warden, unexpected};
use super::{BadInput, table, warn};
use crate::agent::briefing::Briefing;
use crate::agent::control::{Reply, Request};
use crate::backup::{self, Access, Progress, Shelf, Stored};
use crate::etcd::Dialer;
use crate::executor::block_on;
use crate::pki::TlsSet;
use crate::spec::{Bytes, Location};

/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(5);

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
            let (location, access) = locate(warden, folder)?;
            let shelf = Shelf::open(&location, &access)?;
            output.print(&block_on(shelf.list())?, |stored| listing(stored))
        }
        Command::Verify { source, output } => {
            let (location, access) = locate(warden, source)?;
            let verified = block_on(backup::verify(&location, &access, &Progress::shown("verifying")))?;
            output.print(&verified, |it| {
                format!(
                    "verified {}: {}, sha256 {}",
                    it.location,
                    Bytes(it.snapshot.size),
                    it.snapshot.sha256
                )
            })
        }
    }
}

fn save(warden: Warden, dest: Option<Location>, output: Output) -> Result<()> {
    let briefing = brief(warden, true)?;
    let (location, access) = resolve(dest, Some(&briefing))?;
    let (shelf, dialer) = (Shelf::open(&location, &access)?, dialer(&briefing)?);
    let errand = briefing.errand.context("the warden named no member")?;
    let taken = block_on(errand.run(&dialer, &shelf, &Progress::shown("saving").catching_signals()?))?;
    let passed_over = taken.outvoted.iter().map(|name| {
        format!("the data of {name} differs from the majority's\n  fix: etcd-warden member replace {name}")
    });
    warn(&passed_over.collect::<Vec<_>>());
    output.print(&taken, |it| {
        format!(
            "saved {}: {} from {}, sha256 {}",
            it.location,
            Bytes(it.snapshot.size),
            it.member,
            it.snapshot.sha256
        )
    })
}

fn brief(warden: Warden, with_errand: bool) -> Result<Briefing> {
    match warden.ask(&Request::Briefing { with_errand }, PATIENCE)? {
        Reply::Briefing(briefing) => Ok(*briefing),
        other => Err(unexpected(other)),
    }
}

/// The place, and the way to it. A warden is asked only for what it may add, and one that is named needs none.
pub fn locate(warden: Warden, named: Option<Location>) -> Result<(Location, Access)> {
    let briefing = match named {
        Some(Location::Path(_)) => None,
        Some(Location::S3 { .. }) => brief(warden, false).ok(),
        None => Some(brief(warden, false).context("no place was named, and the spec's is not known")?),
    };
    resolve(named, briefing.as_ref())
}

fn resolve(named: Option<Location>, briefing: Option<&Briefing>) -> Result<(Location, Access)> {
    let spec = briefing.and_then(|briefing| Some((briefing.backup.as_ref()?, &briefing.secrets_dir)));
    let location = match (named, spec) {
        (Some(named), _) => named,
        (None, Some((backup, _))) => backup.location()?,
        (None, None) => bail!(BadInput(
            "the spec has no backup.destination\n  fix: name a file, a folder or s3://BUCKET/PREFIX".into()
        )),
    };
    let access = spec
        .into_iter()
        .fold(Access::from_env(), |access, (backup, secrets)| access.or_spec(&backup.s3, secrets));
    Ok((location, access))
}

fn dialer(Briefing { secrets, secrets_dir, tls_dir, .. }: &Briefing) -> Result<Dialer> {
    let set = match (TlsSet::load_copy(tls_dir), secrets) {
        (Ok(copy), _) => copy,
        (Err(_), Some(names)) => TlsSet::load(secrets_dir, names)?,
        (Err(_), None) => return Ok(Dialer::new(Err("this node has no TLS certificates".into()))),
    };
    Ok(Dialer::new(Ok(set.operator.client_config()?)))
}

fn listing(stored: &[Stored]) -> String {
    let row = |Stored { location, name, size }: &Stored| {
        let kind = if name.scheduled { "scheduled" } else { "manual" };
        [
            name.serial.to_string(),
            name.time.to_string(),
            kind.into(),
            Bytes(*size).to_string(),
            location.clone(),
        ]
    };
    match stored {
        [] => "no backups".into(),
        _ => table::table(["SERIAL", "TIME", "KIND", "SIZE", "LOCATION"], stored.iter().map(row)),
    }
}
