//! What `adopt` and `release` share: the record that makes them resumable, and their final steps.

mod release;
mod takeover;
mod turn;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

pub use self::release::release;
pub use self::takeover::{Args as AdoptArgs, adopt};
pub use self::turn::{await_turn, restart_if_stood_aside};
use super::flags::{Flags, RuntimeKind};
use super::{LAST_RUN, runtime};
use crate::adopt::standalone::{Place, Standalone};
use crate::adopt::{CommandObserver, INTERRUPTED, Migrator, installed_certificates};
use crate::agent::inputs::Inputs;
use crate::fs::remove_durably;
use crate::model::{ClusterId, Node, NodeState, Site};
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::plan::adopt::{Migration, Phase, Side};
use crate::runtime::Binaries;
use crate::runtime::static_pod::host_binary;
use crate::spec::Version;
use crate::store::StateDir;

/// The file that holds the [`Record`]. It exists only while an adoption or a release is under way.
const RECORD: &str = "transfer.json";
/// The file with the flags that `adopt` found. They are the defaults of every later `run`.
pub const ADOPTED: &str = "adopted.json";
/// The file with the report of `release`. While it exists, a warden does nothing.
const RELEASED: &str = "released.json";
/// The `PATH` of a unit, and so of the packaged warden.
const ON_PATH: [&str; 4] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"];
const PATIENCE: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct Patience {
    /// How long to wait for this node's turn, and then for the member before it is put back
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_timeout)]
    timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let range = Duration::from_secs(5)..=Duration::from_hours(24);
    range.contains(&timeout).then_some(timeout).ok_or("choose from 5s to 24h".into())
}

/// An adoption or a release in progress, saved so that it can be resumed after a crash.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "transfer")]
    migration: Migration,
    standalone: Standalone,
    flags: Flags,
    /// The lines to print if it succeeds.
    report: Vec<String>,
}

pub fn is_under_way(state_dir: &Path) -> bool {
    state_dir.join(RECORD).exists()
}

/// Where the spec file and secrets belong: under `/etc` for the package's units, else in the state directory.
fn config_dir(state_dir: &Path) -> PathBuf {
    match state_dir.strip_prefix("/var/lib").ok().and_then(Path::to_str) {
        Some(name) if name == "etcd-warden" || name.starts_with("etcd-warden@") => {
            Path::new("/etc").join(name)
        }
        _ => state_dir.into(),
    }
}

/// The command that starts this node's warden. A warden run by hand would block the package's unit.
pub fn way_to_start(state_dir: &Path, is_under_systemd: bool) -> String {
    match config_dir(state_dir).strip_prefix("/etc") {
        Ok(unit) if is_under_systemd => format!("systemctl enable --now {}", unit.display()),
        _ => format!("etcd-warden run --state-dir {}", state_dir.display()),
    }
}

fn observer(
    flags: &Flags,
    site: &Site,
    node_state: NodeState,
    cluster: Option<ClusterId>,
    tls: Option<&TlsSet>,
) -> Result<CommandObserver> {
    let (labels, taints) = (flags.label.iter().cloned().collect(), flags.taint.clone());
    let node = Node { name: flags.node_name()?, site: site.clone(), labels, taints, cordoned: false };
    let inputs = Inputs { join: vec![site.client_url()], cluster, ..Inputs::default() };
    Ok(CommandObserver::new(node, node_state, tls, inputs))
}

/// The `--etcd-dir` with which this version of etcd is found. The directories of a unit's `PATH` are tried
/// too, because sudo or cron may give a command a shorter `PATH` than the warden has.
async fn etcd_dir(flags: &Flags, version: Version) -> Option<PathBuf> {
    for dir in [flags.etcd_dir.clone()].into_iter().chain(ON_PATH.map(|dir| Some(dir.into()))) {
        if Binaries::new(dir.clone()).for_member(version).await.is_ok() {
            return dir;
        }
    }
    flags.etcd_dir.clone()
}

async fn migrator(
    state: &StateDir,
    flags: &Flags,
    migration: &Migration,
    tls: Option<&TlsSet>,
    patience: Duration,
) -> Result<Migrator> {
    let observer = observer(
        flags,
        &migration.member.settings.site,
        state.load_node_state()?,
        Some(migration.known.id),
        tls,
    )?;
    let etcd_dir = etcd_dir(flags, migration.member.settings.version).await;
    if flags.runtime() == RuntimeKind::StaticPod && migration.to == Side::Warden {
        host_binary::install(state.path());
    }
    let runtime = runtime(&Flags { etcd_dir, ..flags.clone() }, state.path()).await?;
    Ok(Migrator::new(observer, runtime, state.path(), &flags.data_dir(state.path()), patience))
}

fn announce_pauses(migration: &Migration, standalone: &Standalone) {
    if migration.known.members.len() <= 2 {
        warn(&["a cluster of one or two has no member to spare, so writes pause for the restart".into()]);
    }
    if matches!(standalone.place, Place::Pod { .. }) {
        warn(&[
            "if the kubelet's API server dials only this member, the restart takes a minute or two".into()
        ]);
    }
}

/// Keeps signals from ending the command, since a lost terminal must not leave the member down.
/// Until the member has stopped, a signal cancels the adoption or release.
fn catch_signals() -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&INTERRUPTED))?;
    }
    Ok(())
}

/// Finishes an interrupted adoption or release, if there is one. Returns its direction if it succeeded.
async fn resume(state: &StateDir, patience: Duration, is_command: bool) -> Result<Option<Side>> {
    let Some(record) = state.load::<Record>(RECORD)? else { return Ok(None) };
    let tls = installed_certificates(state.path());
    let mut migrator = migrator(state, &record.flags, &record.migration, tls.as_ref(), patience).await?;
    let (to, had_begun) = (record.migration.to, record.migration.phase != Phase::Queueing);
    migrator.is_resumed = true;
    if is_command {
        catch_signals()?;
    }
    match finish(state, &mut migrator, record).await? {
        Ok(()) => Ok(Some(to)),
        Err(failure) if had_begun && is_command => bail!(failure),
        Err(failure) => {
            warn(&[failure]);
            Ok(None)
        }
    }
}

/// Carries out an adoption or a release, and saves its result in the state directory.
/// The inner error means that it has ended with the member where it was.
async fn finish(state: &StateDir, migrator: &mut Migrator, record: Record) -> Result<Result<(), String>> {
    let (mut migration, standalone) = (record.migration.clone(), &record.standalone);
    let save = |migration: &Migration| {
        state.save(RECORD, &Record { migration: migration.clone(), ..record.clone() })
    };
    save(&migration)?;
    let verb = if migration.to == Side::Warden { "adopt" } else { "release" };
    let node_state = migrator.carry_out(&mut migration, standalone, save).await;
    let node_state = node_state.with_context(|| format!("unfinished, so run `etcd-warden {verb}` again"))?;

    let name = &migration.member.name;
    let outcome = match (migration.phase, migration.to) {
        (Phase::Settling(Some(why)), Side::Warden) => {
            Err(format!("{name} was not adopted, and is left to {}: {why}", standalone.place))
        }
        (Phase::Settling(Some(why)), Side::Standalone) => {
            Err(format!("{name} was not released, and is left to the warden: {why}"))
        }
        (_, Side::Warden) => {
            state.save(LAST_RUN, &record.flags)?;
            state.save(ADOPTED, &takeover::defaults(&record.flags))?;
            state.save_node_state(&node_state)?;
            remove_state_file(state, RELEASED).map(Ok)?
        }
        (_, Side::Standalone) => release::mark_released(state, &record.report).map(Ok)?,
    };
    remove_state_file(state, RECORD)?;
    if outcome.is_ok() {
        record.report.iter().for_each(|line| say!("{line}"));
    }
    if outcome.is_ok() && migration.to == Side::Warden {
        takeover::write_spec_and_secrets(state.path(), &record.flags, &node_state);
    }
    Ok(outcome)
}

fn remove_state_file(state: &StateDir, name: &str) -> Result<()> {
    remove_durably(&state.path().join(name)).map(drop)
}
