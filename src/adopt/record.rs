//! What `adopt` and `release` share: the record that makes them resumable, and their final steps.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use super::migrator::{Migrator, catch_signals};
use super::paths::installed_certificates;
use super::spec_file::write_spec_and_secrets;
use super::standalone::{Place, Standalone};
use crate::agent::start::{ADOPTED, Flags, LAST_RUN, MIGRATION};
use crate::fs::remove_durably;
use crate::model::NodeState;
use crate::paint::warn;
use crate::plan::adopt::{Migration, Phase, Side};
use crate::store::StateDir;

/// The file with the report of `release`. While it exists, a warden does nothing.
pub const RELEASED: &str = "released.json";

/// An adoption or a release in progress, saved so that it can be resumed after a crash.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "transfer")]
    pub migration: Migration,
    pub standalone: Standalone,
    pub flags: Flags,
    /// The lines to print if it succeeds.
    pub report: Vec<String>,
}

pub fn announce_pauses(migration: &Migration, standalone: &Standalone) {
    if migration.known.members.len() <= 2 {
        warn(["a cluster of one or two has no member to spare, so writes pause for the restart"]);
    }
    if matches!(standalone.place, Place::Pod { .. }) {
        warn(["if the kubelet's API server dials only this member, the restart takes a minute or two"]);
    }
}

/// Finishes an interrupted adoption or release, if there is one. Returns its direction if it succeeded.
pub async fn resume(state: &StateDir, patience: Duration, is_command: bool) -> Result<Option<Side>> {
    let Some(record) = state.load::<Record>(MIGRATION)? else { return Ok(None) };
    let tls = installed_certificates(state.path());
    let mut migrator =
        Migrator::open(state, &record.flags, &record.migration, tls.as_ref(), patience).await?;
    let (to, had_begun) = (record.migration.to, record.migration.phase != Phase::Queueing);
    migrator.is_resumed = true;
    if is_command {
        catch_signals()?;
    }
    match finish(state, &mut migrator, record).await? {
        Ok(()) => Ok(Some(to)),
        Err(failure) if had_begun && is_command => Err(failure),
        Err(failure) => {
            warn([failure]);
            Ok(None)
        }
    }
}

/// Carries out an adoption or a release, and saves its result in the state directory.
/// The inner error means that it has ended with the member where it was.
pub async fn finish(state: &StateDir, migrator: &mut Migrator, record: Record) -> Result<Result<()>> {
    let (mut migration, standalone) = (record.migration.clone(), &record.standalone);
    let save = |migration: &Migration| {
        state.save(MIGRATION, &Record { migration: migration.clone(), ..record.clone() })
    };
    save(&migration)?;
    let verb = if migration.to == Side::Warden { "adopt" } else { "release" };
    let node_state = migrator.carry_out(&mut migration, standalone, save).await;
    let node_state = node_state.with_context(|| format!("unfinished, so run `etcd-warden {verb}` again"))?;

    let name = &migration.member.name;
    let outcome = match (migration.phase, migration.to) {
        (Phase::Settling(Some(why)), Side::Warden) => {
            Err(anyhow!("{name} was not adopted, and is left to {}: {why}", standalone.place))
        }
        (Phase::Settling(Some(why)), Side::Standalone) => {
            Err(anyhow!("{name} was not released, and is left to the warden: {why}"))
        }
        (_, Side::Warden) => {
            state.save(LAST_RUN, &record.flags)?;
            state.save(ADOPTED, &defaults(&record.flags))?;
            state.save_node_state(&node_state)?;
            remove_state_file(state, RELEASED).map(Ok)?
        }
        (_, Side::Standalone) => mark_released(state, &record.report).map(Ok)?,
    };
    remove_state_file(state, MIGRATION)?;
    if outcome.is_ok() {
        record.report.iter().for_each(|line| say!("{line}"));
        if migration.to == Side::Warden {
            write_spec_and_secrets(state.path(), &record.flags, &node_state);
        }
    }
    Ok(outcome)
}

/// The flags that every later `run` must still know, even one that is given other flags.
fn defaults(flags: &Flags) -> Flags {
    let Flags { node_name, address, secrets_dir, etcd_dir, data_dir, runtime, manifest_dir, .. } =
        flags.clone();
    let Flags { client_port, peer_port, metrics_port, warden_port, .. } = *flags;
    let ports = Flags { client_port, peer_port, metrics_port, warden_port, ..Flags::default() };
    Flags { node_name, address, secrets_dir, etcd_dir, data_dir, runtime, manifest_dir, ..ports }
}

/// Marks the node as released, and clears its node state.
/// The mark is written first, so that no warden takes it for a node that merely has no state.
pub fn mark_released(state: &StateDir, report: &[String]) -> Result<()> {
    state.save(RELEASED, &report.to_vec())?;
    state.save_node_state(&NodeState::default())?;
    remove_state_file(state, ADOPTED)
}

fn remove_state_file(state: &StateDir, name: &str) -> Result<()> {
    remove_durably(&state.path().join(name)).map(drop)
}
