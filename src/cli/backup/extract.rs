//! `backup extract`: some keys as they were, to print or to put back.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{Wanted, ask_briefing, briefing_if_needed, fetch_with};
use crate::api::Briefing;
use crate::backup;
use crate::block_on::block_on;
use crate::cli::outcome::{Changing, Outcome};
use crate::cli::warden::Warden;
use crate::etcd::Client;
use crate::etcd::mvcc::{Backend, Pair};
use crate::problem::Problem;
use crate::spec::Location;
use crate::store::keys::ALL as RECORDS;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A folder of backups, a snapshot file, or a bucket's URL [default: as for `backup list`]
    source: Option<Location>,
    /// The beginning of the keys that are meant. Repeat it
    #[arg(long, value_name = "PREFIX", required = true)]
    prefix: Vec<String>,
    #[command(flatten)]
    wanted: Wanted,
    /// Print no values
    #[arg(long, conflicts_with = "put")]
    keys_only: bool,
    /// Put the keys that the cluster lacks back into it
    #[arg(long, requires = "confirm")]
    put: bool,
    /// The cluster's name, to show that --put is meant
    #[arg(long, value_name = "CLUSTER", requires = "put")]
    confirm: Option<String>,
    /// Also replace the keys that the cluster has
    #[arg(long, requires = "put")]
    overwrite: bool,
    #[command(flatten)]
    how: Changing,
}

pub fn run(warden: Warden, args: &Args) -> Result<()> {
    let briefing = match &args.confirm {
        Some(name) => Some(confirmed(ask_briefing(warden, true)?, name.trim())?),
        None => briefing_if_needed(warden, args.source.as_ref())?,
    };
    let scratch = backup::scratch_dir()?;
    let path = scratch.path().join("snapshot.db");
    fetch_with(warden, briefing.as_ref(), args.source.clone(), &args.wanted, &path)?;
    let backend = Backend::open(&path)?;
    // It holds every Secret, and a signal would leave it behind.
    drop(scratch);
    // Old records would take the wardens back to a membership that is gone.
    let is_barred = |key: &[u8]| args.put && key.starts_with(RECORDS.as_bytes());
    let pairs = backend
        .pairs(|key| args.prefix.iter().any(|it| key.starts_with(it.as_bytes())) && !is_barred(key))?;
    let revision = backend.revision()?;
    let message = format!("no key began with {} at revision {revision}", args.prefix.join(" or "));
    ensure!(
        !pairs.is_empty(),
        Problem::new(message, "check the prefix, or ask for an earlier revision or time")
    );
    match briefing.filter(|_| args.put) {
        Some(briefing) => args.how.run(warden, |it| put(it, &briefing, &backend, &pairs, args.overwrite)),
        None => print(revision, &pairs, args),
    }
}

fn confirmed(briefing: Briefing, name: &str) -> Result<Briefing> {
    let actual = briefing.lineage.name.as_deref().unwrap_or_default();
    let message = format!("this cluster is {actual}, and not {name}");
    ensure!(
        actual == name,
        Problem::new(message, "check the node, and give its cluster's name to --confirm")
    );
    Ok(briefing)
}

/// Text as it is, and anything else with escapes, so that no value takes the terminal over.
fn shown(bytes: &[u8]) -> String {
    let text =
        str::from_utf8(bytes).ok().filter(|text| !text.contains(|c: char| c.is_control() && c != '\n'));
    text.map_or_else(|| bytes.escape_ascii().to_string(), String::from)
}

/// Prints in the forms of `etcdctl get`.
fn print(revision: i64, pairs: &[Pair], args: &Args) -> Result<()> {
    let entry = |Pair { key, value, create_revision, mod_revision, version, lease }: &Pair| {
        let (key, value) =
            (BASE64_STANDARD.encode(key), (!args.keys_only).then(|| BASE64_STANDARD.encode(value)));
        json!({
            "key": key, "value": value, "create_revision": create_revision, "mod_revision": mod_revision,
            "version": version, "lease": lease,
        })
    };
    args.how.output.print(
        &json!({ "revision": revision, "kvs": Vec::from_iter(pairs.iter().map(entry)) }),
        |_| {
            let lines =
                pairs.iter().flat_map(|pair| [Some(&pair.key), (!args.keys_only).then_some(&pair.value)]);
            Vec::from_iter(lines.flatten().map(|bytes| shown(bytes))).join("\n")
        },
    )
}

fn put(
    outcome: &mut Outcome,
    briefing: &Briefing,
    backend: &Backend,
    pairs: &[Pair],
    overwrites: bool,
) -> Result<()> {
    let (job, revision) = (briefing.backup_job.as_ref(), backend.revision()?);
    let url = job
        .and_then(|job| job.routes.get(&job.order.sources.first()?.0))
        .context("the warden named no member")?;
    let were_put = block_on(async {
        let client = Client::new(&briefing.dialer()?, url).await?;
        backup::put_back(&client, pairs, &backend.leases()?, overwrites, outcome.dry_run).await
    })?;
    let keys = |wanted| {
        Vec::from_iter(pairs.iter().zip(&were_put).filter(|it| *it.1 == wanted).map(|it| shown(&it.0.key)))
    };
    let (put, left) = (keys(true), keys(false));
    outcome.changed_if(!put.is_empty());
    put.iter().for_each(|key| say!("put {key}"));
    let (unchanged, dry_run) =
        (if put.is_empty() { "unchanged: " } else { "" }, if outcome.dry_run { " (dry run)" } else { "" });
    let (count, others) = (put.len(), left.len());
    say!(
        "{unchanged}{count} put back, and {others} left as the cluster has them, from revision {revision}{dry_run}"
    );
    outcome.add(json!({ "revision": revision, "put": put, "left": left }))
}
