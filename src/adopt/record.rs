//! What `adopt` and `release` share: resuming from their record, and their final steps.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::migrator::{Migrator, Record, catch_signals};
use super::paths::{installed_certificates, kubeadms_manifest};
use super::standalone::{Place, Standalone, placeholder, supply_secrets};
use crate::agent::start::{ADOPTED, Flags, LAST_RUN, MIGRATION};
use crate::fs::{remove_durably, write_atomically};
use crate::kube::Document;
use crate::model::{Desired, NodeState};
use crate::node::Places;
use crate::paint::warn;
use crate::pki::TlsSet;
use crate::plan::adopt::{Migration, Phase, Side};
use crate::problem::Problem;
use crate::runtime::static_pod::GatewayPod;
use crate::spec::Spec;
use crate::store::StateDir;

/// The file with the report of `release`. While it exists, a warden does nothing.
pub const RELEASED: &str = "released.json";

pub fn announce_pauses(migration: &Migration, standalone: &Standalone, has_gateway: bool) {
    if migration.known.members.len() <= 2 {
        warn(["a cluster of one or two has no member to spare, so writes pause for the restart"]);
    }
    if matches!(standalone.place, Place::Pod { .. }) && !has_gateway {
        warn(["if the kubelet's API server dials only this member, the restart takes a minute or two"]);
    }
}

/// Why there is no dry run while a member is on its way.
pub fn unfinished() -> Problem {
    Problem::new("an adopt or a release is unfinished here", "run it again")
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
pub async fn finish(state: &StateDir, migrator: &mut Migrator, mut record: Record) -> Result<Result<()>> {
    state.save(MIGRATION, &record)?;
    let verb = if record.migration.to == Side::Warden { "adopt" } else { "release" };
    let node_state = migrator.carry_out(&mut record, state).await;
    let node_state = node_state.with_context(|| format!("unfinished, so run `etcd-warden {verb}` again"))?;

    let Record { migration, standalone, flags, report } = record;
    let name = &migration.member.name;
    let has_failed = matches!(migration.phase, Phase::Settling(Some(_)));
    match (&standalone.place, if has_failed { migration.to.other() } else { migration.to }) {
        (Place::Pod { .. }, Side::Warden) => leave_placeholder(&flags, &migration.known.desired.spec)?,
        (Place::Pod { .. }, Side::Standalone) => {
            GatewayPod::in_dir(&flags.manifest_dir()).remove(state.path())?
        }
        (Place::Unit { .. }, _) => {}
    }
    let outcome = match (migration.phase, migration.to) {
        (Phase::Settling(Some(why)), Side::Warden) => {
            Err(anyhow!("{name} was not adopted, and is left to {}: {why}", standalone.place))
        }
        (Phase::Settling(Some(why)), Side::Standalone) => {
            Err(anyhow!("{name} was not released, and is left to the warden: {why}"))
        }
        (_, Side::Warden) => {
            state.save(LAST_RUN, &flags)?;
            state.save(ADOPTED, &defaults(&flags))?;
            state.save_node_state(&node_state)?;
            remove_state_file(state, RELEASED).map(Ok)?
        }
        (_, Side::Standalone) => mark_released(state, &report).map(Ok)?,
    };
    remove_state_file(state, MIGRATION)?;
    if outcome.is_ok() {
        report.iter().for_each(|line| say!("{line}"));
        if migration.to == Side::Warden {
            write_spec_and_secrets(state.path(), &flags, &node_state);
        }
    }
    Ok(outcome)
}

/// Keeps kubeadm away from a member that it used to run.
pub fn leave_placeholder(flags: &Flags, spec: &Spec) -> Result<()> {
    if spec.is_kubeadms() { placeholder::leave_at(&kubeadms_manifest(flags)) } else { Ok(()) }
}

/// The flags that every later `run` must still know, even one that is given other flags.
fn defaults(flags: &Flags) -> Flags {
    let Flags { node_name, address, secrets_dir, etcd_dir, data_dir, runtime, manifest_dir, .. } =
        flags.clone();
    let Flags { client_port, peer_port, metrics_port, warden_port, .. } = *flags;
    let ports = Flags {
        client_port,
        peer_port,
        metrics_port,
        warden_port,
        ..Flags::default().with_addresses(flags.addresses())
    };
    let wal_dir = flags.wal_dir.clone();
    Flags { node_name, address, secrets_dir, etcd_dir, data_dir, wal_dir, runtime, manifest_dir, ..ports }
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

/// The spec as an `EtcdCluster` document in YAML.
pub fn document(desired: &Desired) -> Result<String> {
    Ok(serde_saphyr::to_string(&Document::of(&desired.name, &desired.spec))?)
}

/// Writes the warden's spec file and secrets, if missing. The member needs neither, so a failure warns.
pub fn write_spec_and_secrets(state_dir: &Path, flags: &Flags, node_state: &NodeState) {
    let write = || {
        let desired = &node_state.cluster.as_ref().context("this node knows no cluster")?.desired;
        let (mut written, file) = (vec![], Places::config_dir(state_dir).join("cluster.yaml"));
        if !file.exists() {
            std::fs::create_dir_all(Places::config_dir(state_dir))?;
            write_atomically(&file, document(desired)?.as_bytes(), 0o644)
                .with_context(|| format!("cannot write {}", file.display()))?;
            written.push(file);
        }
        if let (Some(dir), Some(names), Some(set)) =
            (&flags.secrets_dir, desired.spec.secrets(), installed_certificates(state_dir))
        {
            written.extend(supply_secrets(dir, &names, &set)?);
            if TlsSet::load(dir, &names).is_ok_and(|it| (&it.peer, &it.server) != (&set.peer, &set.server)) {
                let change = "has other certificates than the member, and the warden will change to them";
                warn([format!("{} {change}", dir.display())]);
            }
        }
        anyhow::Ok(written)
    };
    let fix = "run `etcd-warden adopt` again, as root on the host";
    match write() {
        Ok(written) => written.iter().for_each(|path| say!("wrote {}", path.display())),
        Err(error) => warn([Problem::new(format!("{error:#}"), fix)]),
    }
}
