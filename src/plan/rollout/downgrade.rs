//! Going back a minor version, through etcd's downgrade protocol.
//!
//! Enabling a downgrade lowers the cluster's version, and then each member's storage version. Only from then on
//! does the older etcd start. The cluster's version rises again once no downgrade is enabled and no member runs
//! the older etcd, so from the first restart on, the downgrade can do without being enabled.
//!
//! etcd holds all of that state, and every member reports it. So nothing is recorded but the snapshot.

use super::running;
use crate::model::{Call, Capability, Cluster, Format, Guard, Member, Probe, Step, Wait};
use crate::spec::Version;

/// How far the downgrade by one minor version has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Every member runs the newer version, and no downgrade is enabled.
    Due,
    /// It is enabled, or a member that stays runs the older version.
    Begun,
}

fn versions(cluster: Cluster<'_>) -> impl Iterator<Item = (&Member, Version)> + Clone {
    cluster.view.members.iter().filter_map(move |member| Some((member, running(cluster, member)?)))
}

/// The minor version that the wardens' members are to leave next, downwards, and the stage of that.
pub fn next_step(cluster: Cluster) -> Option<(u32, Stage)> {
    let assigned = versions(cluster).filter(|(member, _)| cluster.state.is_assigned(member.id));
    let newest = assigned.map(|(_, version)| version).max()?;
    if cluster.spec.version?.minor() >= newest.minor || !newest.has(Capability::Downgrade) {
        return None;
    }
    let is_mixed =
        versions(cluster).any(|(member, it)| it.minor < newest.minor && !cluster.state.is_leaving(member.id));
    let is_enabled = cluster.view.probes().all(|probe| probe.downgrade_minor == Some(newest.minor - 1))
        && cluster.view.probes().next().is_some();
    Some((newest.minor, if is_mixed || is_enabled { Stage::Begun } else { Stage::Due }))
}

/// A downgrade begins only if every warden knows the protocol, since any of them may have to end it.
pub fn require_wardens(cluster: Cluster) -> Result<(), Wait> {
    let is_due = matches!(next_step(cluster), Some((_, Stage::Due)));
    match cluster.nodes().find(|it| is_due && it.release.formats.last() == Some(&Format::FIRST)) {
        Some(old) => Err(Wait::WardenToAct {
            node: old.node.name.clone(),
            what: "be upgraded, since its release cannot downgrade etcd",
        }),
        None => Ok(()),
    }
}

/// Every member that has a storage version must have this one.
pub fn require_storage(cluster: Cluster, minor: u32) -> Result<(), Wait> {
    let differs =
        |probe: &Probe| probe.version.has(Capability::Downgrade) && probe.storage_minor != Some(minor);
    let others = cluster.view.members.iter().filter(|member| member.probe.as_ref().is_ok_and(differs));
    let names: Vec<_> = others.map(|member| member.label()).collect();
    if names.is_empty() || !Guard::StorageVersionFirst.is_on() {
        return Ok(());
    }
    Err(Wait::StorageVersion { minor, names })
}

/// Enables the downgrade from `leaving`. etcd refuses that until the cluster's version has come up to it.
pub fn enable(cluster: Cluster, leaving: u32) -> Result<Step, Wait> {
    let minor = leaving - 1;
    if enabled(cluster).next().is_some() {
        return Err(Wait::RollingOut(format!(
            "not every member has heard of the downgrade to 3.{minor} yet"
        )));
    }
    require_storage(cluster, leaving)?;
    Ok(Step::Call(Call::EnableDowngrade { via: cluster.view.leader().ok_or(Wait::NoLeader)?, minor }))
}

/// The target of the downgrade, from each healthy voter that reports one. One that is cut off may be outdated.
fn enabled(cluster: Cluster<'_>) -> impl Iterator<Item = u32> {
    cluster.view.healthy_voters().filter_map(|voter| voter.probe.as_ref().ok()?.downgrade_minor)
}

/// Whether a downgrade is enabled that the spec does not call for, or whose rollout has stopped.
/// The cluster's version could never rise again.
pub fn is_unwanted(cluster: Cluster) -> bool {
    let is_halted = cluster.state.halt_of(cluster.desired.generation).is_some();
    let wanted = next_step(cluster).filter(|_| !is_halted).map(|(leaving, _)| leaving - 1);
    enabled(cluster).any(|target| Some(target) != wanted)
}

/// Cancels the downgrade through a member on the newest version, since one on 3.5 would not answer.
pub fn cancel(cluster: Cluster) -> Result<Step, Wait> {
    let via = cluster.view.healthy_voters().max_by_key(|voter| running(cluster, voter));
    Ok(Step::Call(Call::CancelDowngrade { via: via.ok_or(Wait::NoLeader)?.id }))
}

/// No version of etcd can join while a downgrade is enabled, so a join cancels it. The rollout resumes it.
pub fn make_way_for_join(cluster: Cluster) -> Option<Step> {
    let is_enabled =
        enabled(cluster).next().is_some() || cluster.world.local.rollout.is_downgrade_left_enabled;
    cancel(cluster).ok().filter(|_| is_enabled && Guard::NoJoinDuringDowngrade.is_on())
}
