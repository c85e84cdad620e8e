//! Which members get `--max-learners`.
//!
//! Each member checks its own limit as it applies an add, and 3.6 checks again as it replays its log. Members
//! that disagree on one add disagree on the voters from then on. So the limit is raised only on a log that holds
//! no add which was refused under the old one, and is dropped only once a snapshot has replaced the adds.

use crate::model::{
    Capability, Cluster, Condition, Guard, Join, MAX_LEARNERS, Member, OwnMember, Wait, World,
};
use crate::spec::Spec;

/// The limit of a cluster's first member. The etcd of a `kubeadm join` has none, and would not start beside
/// the learner of another.
pub fn of_founder(spec: &Spec) -> Option<usize> {
    (!spec.is_kubeadms()).then_some(MAX_LEARNERS)
}

/// The limit of a member that has yet to run: that of the others, or a founder's if it succeeds a boot member.
pub fn of_joiner(world: &World) -> Option<usize> {
    let reports = world.cluster_view.any().and_then(|view| view.records.as_ref().ok()).map(|it| &it.nodes);
    let mut settings = reports.into_iter().flatten().filter_map(|it| it.member.as_ref()?.settings.as_ref());
    let of_pivot =
        || Cluster::current(world).filter(|it| it.assigned().count() <= 1 && is_raised_by_pivot(*it));
    as_needed(world)
        .or_else(|| settings.find_map(|it| it.max_learners))
        .or_else(|| of_founder(of_pivot()?.spec))
}

/// The limit of a member whose past is unknown.
pub fn as_needed(world: &World) -> Option<usize> {
    let remembered = || world.node_state.cluster.as_ref().is_some_and(|known| known.needs_max_learners);
    world.last_state().map_or_else(remembered, |state| state.learners.is_some()).then_some(MAX_LEARNERS)
}

/// The limit of a member that restarts for a rollout anyway. A member that no warden runs would never follow.
pub fn after_restart(cluster: Cluster, own: &OwnMember) -> Option<usize> {
    let is_clean = cluster.world.local.rollout.has_clean_log || !Guard::RaiseOnlyWithCleanLog.is_on();
    let may_raise = is_clean
        && cluster.assigned().count() == cluster.view.members.len()
        && super::format::is_all_new(cluster.world)
        && late_learners(cluster).next().is_none();
    own.settings.max_learners.or(of_founder(cluster.spec).filter(|_| may_raise))
}

/// A boot member's log cannot be read. But one that was always alone, with every add answered, refused none.
pub fn is_raised_by_pivot(Cluster { state, spec, .. }: Cluster) -> bool {
    state.boot_members.len() == 1
        && state.unanswered_adds.is_empty()
        && !spec.keeps_boot_members()
        && of_founder(spec).is_some()
}

/// The limit that every member is known to have. A learner that has yet to start will get the same.
pub fn shared(cluster: Cluster) -> Option<usize> {
    let limit_of = |id| {
        let report = cluster.report(id).filter(|report| report.condition == Condition::Answering)?;
        report.settings.as_ref()?.max_learners
    };
    let members =
        cluster.view.members.iter().filter(|it| it.has_started() || !cluster.state.is_joining(it.id));
    let mut limits = members.map(|member| limit_of(member.id));
    if !Guard::SeveralLearnersOnlyIfAllAllow.is_on() {
        return limits.flatten().next();
    }
    limits.next()?.filter(|first| limits.all(|limit| limit == Some(*first)))
}

/// The peer URLs at which an unanswered add may still put a learner.
pub fn late_learners(cluster: Cluster<'_>) -> impl Iterator<Item = &String> {
    let is_recent = cluster.world.clocks.unanswered_adds.total() < cluster.spec.replace_after()
        && Guard::LateLearnerCounts.is_on();
    cluster.state.unanswered_adds.keys().filter(move |url| is_recent && cluster.view.member_at(url).is_none())
}

/// A join waits while its learner could be the second by accident, unless the cluster state allows for several.
pub fn await_other_learners(cluster: Cluster, join: &Join) -> Result<(), Wait> {
    let may_have_flag = cluster.view.newest_version().is_some_and(|it| it.has(Capability::MaxLearners));
    if !may_have_flag || (cluster.state.learners.is_some() && shared(cluster).is_some()) {
        return Ok(());
    }
    if let Some(other) =
        cluster.view.members.iter().find(|it| !it.is_voter() && !cluster.state.is_joining(it.id))
    {
        return Err(behind_learner(other));
    }
    // Members that all lack the flag all refuse a late add.
    let lacks_flag =
        |id| cluster.report(id).is_some_and(|it| it.settings.iter().all(|it| it.max_learners.is_none()));
    let matters = !cluster.assigned().all(|member| lacks_flag(member.id));
    match late_learners(cluster).find(|url| matters && **url != join.peer_url) {
        Some(url) => Err(Wait::LooseAdd { act: format!("add {}", join.name), peer_url: url.clone() }),
        None => Ok(()),
    }
}

/// A member may be left to run without the limit only once no member's log needs it.
pub fn may_drop(cluster: Cluster) -> Result<(), Wait> {
    let is_needed = cluster.state.learners.is_some() && Guard::KeepLimitUntilSnapshot.is_on();
    if is_needed { Err(awaiting_snapshot()) } else { Ok(()) }
}

pub fn awaiting_snapshot() -> Wait {
    Wait::Busy("a raft snapshot on every member, after several learners have joined".into())
}

pub fn behind_learner(learner: &Member) -> Wait {
    Wait::Busy(format!(
        "{} is a learner that no warden runs; promote or remove it with etcdctl",
        learner.label()
    ))
}
