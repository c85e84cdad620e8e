//! Raising the quota under a NOSPACE alarm, when the spec that raises it cannot be recorded.
//!
//! The warden that was given the spec holds it back. The others take only its quota, from its peer status.
//! Once the full members run with that, the holder disarms the alarm and records the spec.

use std::sync::Arc;

use crate::model::{
    Alarm, Cluster, Commit, Desired, Launch, MaintenanceStep, MaintenanceWait, Member, NodeState, OwnMember,
    Probation, Probe, Settings, Source, Step, Wait, World,
};
use crate::plan::request::RequestDecision;
use crate::plan::{member, rollout};
use crate::problem::Problem;
use crate::spec::Spec;

/// The least room in a file that is not full. etcd counts the request too, which may take 1.5 MiB.
const MIN_HEADROOM: u64 = 2 << 20;

/// Whether the database file is too close to `quota` to take writes.
pub fn fills(probe: &Probe, quota: u64) -> bool {
    probe.db_size >= quota - (quota / 50).max(MIN_HEADROOM).min(quota / 2)
}

/// The member's quota. Its warden knows best: old versions do not tell, and a restart may go unseen.
pub fn of(cluster: Cluster, member: &Member) -> Option<u64> {
    by_its_warden(cluster, member).or_else(|| cluster.world.jobs.quotas.get(&member.id).copied())
}

fn by_its_warden(cluster: Cluster, member: &Member) -> Option<u64> {
    if cluster.is_own(member) { own_quota(cluster.world) } else { cluster.peer_status_on(member)?.quota }
}

pub fn own_quota(world: &World) -> Option<u64> {
    Some(running_settings(&world.node_state)?.as_spec().quota())
}

/// The settings that the process runs with. New ones are saved before the restart that puts them in force.
fn running_settings(node_state: &NodeState) -> Option<&Arc<Settings>> {
    let own = node_state.member.as_ref()?;
    match node_state.open_probation() {
        Some(probation) if own.outdated => Some(&probation.other),
        _ => Some(&own.settings),
    }
}

fn highest_running(cluster: Cluster) -> Option<u64> {
    cluster.assigned().filter_map(|member| by_its_warden(cluster, member)).max()
}

/// The highest quota that anybody has asked for, if the file fits in it. One that a member runs with counts,
/// so that a raise outlasts the warden that began it.
pub fn raised(cluster: Cluster, probe: &Probe) -> Option<u64> {
    let proposed =
        cluster.peers().filter_map(|peer| peer.proposed_quota).chain(proposed_quota(cluster.world));
    let highest = proposed.chain(highest_running(cluster)).fold(cluster.spec.quota(), u64::max);
    (!fills(probe, highest)).then_some(highest)
}

/// The next step towards running this node's member with `quota`, and with nothing else changed.
pub fn restart_with(world: &World, quota: u64) -> Option<Result<Step, Wait>> {
    let (own, running) = world.node_state.member.as_ref().zip(running_settings(&world.node_state))?;
    let raised = Settings { pod: running.pod.with_quota(quota), ..Settings::clone(running) };
    Some(match &world.node_state.probation {
        Some(Probation { other, failure: Some(why), .. }) if **other == raised => {
            let (act, name) = ("raise the quota of", own.name.clone());
            Err(MaintenanceWait::ChoreFailed { act, name, why: why.clone() }.into())
        }
        _ if *own.settings == raised => Ok(Step::Launch(Launch::Restart)),
        _ => {
            let as_it_runs = OwnMember { settings: running.clone(), ..own.clone() };
            Ok(Step::SaveState(rollout::switch_to(world, &as_it_runs, raised)))
        }
    })
}

/// The change that `apply`, the spec file or the resource would record here if it could.
fn proposal(cluster: Cluster) -> Option<Commit> {
    let submitted = || match member::submit_spec(cluster.world)? {
        Ok(Step::Commit(commit)) => Some(commit),
        _ => None,
    };
    let raises =
        |commit: &Commit| commit.desired.as_ref().is_some_and(|it| it.spec.quota() > cluster.spec.quota());
    held_back(cluster).or_else(submitted).filter(raises)
}

/// Under NOSPACE, the higher quota of a spec that this node was given and cannot record.
pub fn proposed_quota(world: &World) -> Option<u64> {
    let cluster = Cluster::current(world).filter(|cluster| cluster.view.alarm() == Some(Alarm::NoSpace))?;
    Some(proposal(cluster)?.desired?.spec.quota())
}

/// What `apply` was given under the alarm, unless the spec has changed since.
pub fn held_back(cluster: Cluster) -> Option<Commit> {
    let follows = |it: &Desired| it.generation == cluster.desired.generation.saturating_add(1);
    cluster.world.jobs.held_back.clone().filter(|commit| commit.desired.as_ref().is_some_and(follows))
}

/// The change of spec to record with the disarming, or a rollout would put back a quota that members exceed.
pub fn to_record(cluster: Cluster) -> Result<Option<Commit>, Wait> {
    if let Some(commit) = proposal(cluster) {
        return Ok(Some(commit));
    }
    if let Some(holder) = cluster.peers().find(|peer| peer.proposed_quota.is_some()) {
        let node = holder.node.clone();
        return Err(Wait::WardenToAct { node, what: "record the spec that it was given" });
    }
    let is_too_low = cluster.view.probes().any(|probe| fills(probe, cluster.spec.quota()));
    let in_force = highest_running(cluster).filter(|quota| is_too_low && *quota > cluster.spec.quota());
    Ok(in_force.map(|quota| set_in_spec(cluster, quota)))
}

fn set_in_spec(cluster: Cluster, quota: u64) -> Commit {
    cluster.edit_spec(Spec { pod: cluster.spec.pod.with_quota(quota), ..cluster.spec.clone() })
}

/// What becomes of an `apply` under the alarm, given what it would come to at any other time.
pub fn past_nospace_alarm(
    cluster: Cluster,
    (name, quota): (&str, u64),
    ordinary: RequestDecision,
    warnings: &mut Vec<String>,
) -> RequestDecision {
    if cluster.view.alarm() != Some(Alarm::NoSpace) || quota <= cluster.spec.quota() {
        return ordinary;
    }
    let follows_resource = cluster.world.source.as_ref().and_then(Source::edition).is_some();
    let commit = match ordinary {
        Ok(Some(Step::Commit(commit))) => Commit { state: None, ..commit },
        // The resource may be stored in this very etcd, and then nobody can edit it.
        _ if follows_resource && name == cluster.desired.name => {
            let message = "only the quota is taken, since the Kubernetes resource is the source of the spec";
            warnings.push(Problem::new(message, "set it there too, once writes are back").into());
            set_in_spec(cluster, quota)
        }
        other => return other,
    };
    warnings.push(
        "etcd refuses writes under a NOSPACE alarm, so the full members restart with the higher quota first, \
         and the spec is recorded after that"
            .into(),
    );
    Ok(Some(Step::Maintenance(MaintenanceStep::HoldBack(commit.into()))))
}
