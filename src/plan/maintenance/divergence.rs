//! Whether the members hold the same data. One that a majority outvotes is named, and gives neither a backup
//! nor, as leader, a snapshot to another member. Replacing it is the operator's decision.

use std::time::Duration;

use super::{disarm, step};
use crate::model::{
    Alarm, Call, Capability, Cluster, Commit, Comparison, Divergence, HashCheck, MaintenanceStep,
    MaintenanceWait, Member, Step, Wait,
};
use crate::plan::{Decision, membership};

const PERIOD: Duration = Duration::from_hours(1);
/// The least time between comparisons. Each reads every database, and must not burden a member that flaps.
const MIN_GAP: Duration = Duration::from_secs(30);

/// Whose data differs: as recorded, with what this warden has found since, which an alarm keeps unrecorded.
pub fn divergence(cluster: Cluster) -> Divergence {
    let recorded = &cluster.state.maintenance.divergence;
    let mut known =
        cluster.world.jobs.comparison.outcome().map_or_else(|| recorded.clone(), |own| recorded.after(own));
    known.outvoted.retain(|id| cluster.view.member(*id).is_some());
    known.split &= cluster.view.voters().count() > 1;
    known
}

/// The members whose hashes to compare, if any. Hashes of different minor versions need not be equal.
pub fn hash_check(cluster: Cluster) -> Option<HashCheck> {
    let oldest = cluster.view.oldest_version().filter(|oldest| oldest.has(Capability::HashKv))?;
    let healthy = cluster.view.healthy_voters();
    let is_uniform =
        healthy.clone().flat_map(|voter| &voter.probe).all(|probe| probe.version.minor == oldest.minor);
    let hash_check =
        HashCheck { members: healthy.map(|voter| voter.id).collect(), voters: cluster.view.voters().count() };
    (is_uniform && hash_check.members.len() > 1).then_some(hash_check)
}

/// The coordinator records what was found, moves leadership off an outvoted member, and compares when due.
/// Under a CORRUPT alarm every warden compares.
pub fn watch(cluster: Cluster) -> Decision {
    match cluster.view.alarm() {
        Some(Alarm::Corrupt) => compare_when_due(cluster, true),
        None if cluster.is_coordinator() => record(cluster)
            .or_else(|| move_leader_if_outvoted(cluster))
            .map(Ok)
            .or_else(|| compare_when_due(cluster, false)),
        _ => None,
    }
}

/// Compares hashes each hour, and sooner if a member has been away, since members diverge in a crash.
fn compare_when_due(cluster: Cluster, is_alarmed: bool) -> Decision {
    let (jobs, hash_check) = (&cluster.world.jobs, hash_check(cluster)?);
    let is_inconclusive = jobs.comparison.outcome() == Some(&Comparison::default());
    let has_newcomer = hash_check.members.iter().any(|id| !jobs.compared.contains(id));
    let gap = if has_newcomer || (is_alarmed && is_inconclusive) { MIN_GAP } else { PERIOD };
    let is_calm = is_alarmed || cluster.state.is_idle();
    let is_due = is_calm && !jobs.comparison.is_running() && jobs.comparison.rest_left(gap).is_zero();
    is_due.then(|| step(MaintenanceStep::Compare(hash_check)))
}

fn record(cluster: Cluster) -> Option<Step> {
    let (now, before) = (divergence(cluster), &cluster.state.maintenance.divergence);
    let note = match now.outvoted.difference(&before.outvoted).find_map(|id| cluster.view.member(*id)) {
        _ if now == *before => return None,
        Some(member) => format!("found that the data of {} differs from the majority's", member.label()),
        None if now.split => "found that the members' data differs, with no majority".into(),
        None if now.outvoted.is_empty() => "no member's data is known to differ any more".into(),
        None => "fewer members' data differs than before".into(),
    };
    Some(Step::Commit(cluster.edit_state(|state| state.maintenance.divergence = now).noting(note)))
}

fn move_leader_if_outvoted(cluster: Cluster) -> Option<Step> {
    let leader = cluster.view.leader()?;
    if !cluster.is_outvoted(leader) || cluster.spec.paused {
        return None;
    }
    let goes_to_majority =
        |call: &Call| matches!(call, Call::MoveLeader { to, .. } if !cluster.is_outvoted(*to));
    membership::hand_over(cluster, leader).filter(goes_to_majority).map(Step::Call)
}

/// Disarms a CORRUPT alarm only if every outvoted member is condemned.
/// etcd raises it anew for as long as such a member is there, and its removal needs writes.
pub fn answer_alarm(cluster: Cluster) -> Result<Step, Wait> {
    let outvoted = divergence(cluster).outvoted;
    if !outvoted.is_empty() && outvoted.is_subset(&cluster.state.condemned) && !cluster.spec.paused {
        let note = "disarmed the CORRUPT alarm, to go on replacing the outvoted member".into();
        return disarm(cluster, Alarm::Corrupt, cluster.edit_state(|_| {}).noting(note));
    }
    Err(blame(cluster))
}

fn blame(cluster: Cluster) -> Wait {
    let outvoted = divergence(cluster).outvoted.into_iter().filter_map(|id| cluster.view.member(id));
    MaintenanceWait::Corrupt { outvoted: outvoted.map(|member| member.label()).collect() }.into()
}

/// The step that records a `member replace`. A CORRUPT alarm gives way only for a member that is outvoted.
pub fn past_corrupt_alarm(cluster: Cluster, member: &Member, mut commit: Commit) -> Result<Step, Wait> {
    if cluster.view.alarm() != Some(Alarm::Corrupt) {
        return Ok(Step::Commit(commit));
    }
    let found = divergence(cluster);
    if !found.outvoted.contains(&member.id) {
        return Err(blame(cluster));
    }
    commit.state.iter_mut().for_each(|state| state.maintenance.divergence = found.clone());
    disarm(cluster, Alarm::Corrupt, commit)
}
