//! The quorum rules: no act of a warden takes the cluster below quorum.

use super::membership;
use crate::model::{Cluster, Commit, Guard, Member, MemberId, Role, Wait, World};

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// A voter is up if it is healthy and does not hold the disruption slot, whose holder may stop at any moment.
fn is_up(cluster: Cluster, voter: &Member) -> bool {
    voter.is_healthy() && !(cluster.state.hold_on(voter.id).is_some() && Guard::HolderCountsAsDown.is_on())
}

/// A voter is dependable if it is up and has its data. One whose files were deleted serves on, but not long.
pub fn is_dependable(cluster: Cluster, voter: &Member) -> bool {
    is_up(cluster, voter) && !cluster.has_lost_data(voter.id)
}

fn require_majority(
    cluster: Cluster,
    act: impl Fn() -> String,
    healthy: usize,
    voters: usize,
) -> Result<(), Wait> {
    if healthy >= majority(voters) {
        return Ok(());
    }
    Err(Wait::QuorumAtRisk { act: act(), healthy, voters, troubles: cluster.troubles() })
}

/// The voters other than `member`, and how many of them count.
/// Any recorded removal may land too: at worst those of voters that count do, and the others do not.
fn others(cluster: Cluster, member: &Member, counts: fn(Cluster, &Member) -> bool) -> (usize, usize) {
    let may_vanish = |voter: &Member| {
        cluster.state.is_leaving(voter.id) && counts(cluster, voter) && Guard::RemovalSafeEitherWay.is_on()
    };
    let others = cluster.view.voters().filter(|voter| voter.id != member.id && !may_vanish(voter));
    (others.clone().count(), others.filter(|voter| counts(cluster, voter)).count())
}

/// A voter may stop only if the others are still a majority without it.
pub fn may_stop(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    if !Guard::MajorityAfterStop.is_on() {
        return Ok(());
    }
    let act = || format!("stop {}", member.label());
    let (others, healthy) = others(cluster, member, is_dependable);
    let voters = others + usize::from(member.is_voter());
    require_majority(cluster, act, healthy, voters)?;
    allow_for_unanswered_adds(cluster, act, None, healthy, voters)
}

/// A voter may restart if it may stop. One voter or two have no majority to spare, so they may restart
/// whenever the other is dependable and no unanswered add of a voter can land.
pub fn may_restart(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let others_are_well =
        cluster.view.voters().all(|voter| voter.id == member.id || is_dependable(cluster, voter));
    if cluster.view.voters().count() > 2 || !others_are_well {
        return may_stop(cluster, member);
    }
    let act = || format!("restart {}", member.label());
    await_unanswered_adds(cluster, act, |url| cluster.view.member_at(url).is_none())
}

/// A member may be removed only if there is a healthy majority now, and among those that remain.
pub fn may_remove(cluster: Cluster, member: &Member, is_repair: bool) -> Result<(), Wait> {
    if !Guard::MajorityAfterRemoval.is_on() {
        return Ok(());
    }
    let act = || format!("remove {}", member.label());
    let is_up_now =
        |voter: &&Member| if voter.id == member.id { voter.is_healthy() } else { is_up(cluster, voter) };
    let up_now = cluster.view.voters().filter(is_up_now).count();
    require_majority(cluster, act, up_now, cluster.view.voters().count())?;

    // A healthy voter with its data is not given up for one that has lost its own. Any other may be.
    let is_sound = member.is_healthy() && !cluster.has_lost_data(member.id);
    let (voters, healthy) = others(cluster, member, if is_sound { is_dependable } else { is_up });
    require_majority(cluster, act, healthy, voters)?;
    // A member that still serves may be what keeps the quorum once a late add has landed.
    if is_repair && !member.is_healthy() {
        return Ok(());
    }
    allow_for_unanswered_adds(cluster, act, Some(member.id), healthy, voters)
}

/// A member may be added only if every voter is up.
/// A new voter needs that, and etcd may refuse even a learner otherwise.
pub fn may_add(cluster: Cluster) -> Result<(), Wait> {
    let all_healthy = cluster.view.voters().all(|voter| is_up(cluster, voter));
    match &cluster.state.slot {
        _ if all_healthy || !Guard::AddOnlyWhenAllHealthy.is_on() => Ok(()),
        Some(hold) => Err(Wait::behind(hold)),
        None => Err(Wait::VoterUnhealthy { act: "add a member".into(), troubles: cluster.troubles() }),
    }
}

/// A learner may be promoted only if a majority of the enlarged set of voters is up.
/// It counts as up itself: the caller has seen it caught up.
pub fn may_promote(cluster: Cluster, learner: &Member) -> Result<(), Wait> {
    let healthy = cluster.view.voters().filter(|voter| is_up(cluster, voter)).count();
    let act = || format!("promote {}", learner.label());
    require_majority(cluster, act, healthy + 1, cluster.view.voters().count() + 1)
}

/// The majority must also hold with one more dead voter, for as long as an unanswered add may land.
/// An unanswered add of a voter may yet put a dead voter in the list, unless its peer URL stays taken.
/// etcd admits one such add at most, since it then sees a member that is not connected.
fn allow_for_unanswered_adds(
    cluster: Cluster,
    act: impl Fn() -> String,
    leaving: Option<MemberId>,
    healthy: usize,
    voters: usize,
) -> Result<(), Wait> {
    if healthy >= majority(voters + 1) {
        return Ok(());
    }
    let is_free =
        |peer_url: &str| cluster.view.member_at(peer_url).is_none_or(|member| Some(member.id) == leaving);
    await_unanswered_adds(cluster, act, is_free)
}

/// Waits for as long as an unanswered add of a voter may land at a peer URL that matters.
pub fn await_unanswered_adds(
    cluster: Cluster,
    act: impl Fn() -> String,
    matters: impl Fn(&str) -> bool,
) -> Result<(), Wait> {
    let is_recent = cluster.world.clocks.unanswered_adds.total() < cluster.spec.replace_after()
        && Guard::UnansweredAddCounts.is_on();
    let mut adds = cluster.state.unanswered_adds.iter();
    match adds.find(|(url, role)| is_recent && **role == Role::Voter && matters(url)) {
        Some((peer_url, _)) => Err(Wait::LooseAdd { act: act(), peer_url: peer_url.clone() }),
        None => Ok(()),
    }
}

/// A member may be disrupted by choice only if no other holds the disruption slot, no host's clients have yet
/// to connect to another member, and no other member's node is cordoned while its own is not.
/// A cordon is a sign that somebody is about to take that node down.
pub fn may_disrupt(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    if let Some(hold) = &cluster.state.slot
        && hold.member != member.id
        && Guard::OneHolderAtATime.is_on()
    {
        return Err(Wait::behind(hold));
    }
    // Clients that have not found the newest member may have no other than this one.
    // A gateway dials one member at a time, and finds the next at once.
    for host in cluster.nodes().filter(|host| host.gateway.is_none()) {
        if let Some(newest) = host.unconnected.and_then(|id| cluster.view.member(id))
            && newest.id != member.id
        {
            return Err(Wait::ClientsConnecting { node: host.node.name.clone(), name: newest.label() });
        }
    }
    let is_cordoned = |id| cluster.warden(id).filter(|warden| warden.node.cordoned);
    match cluster.assigned().find_map(|other| is_cordoned(other.id)) {
        Some(warden) if is_cordoned(member.id).is_none() => {
            Err(Wait::Cordoned { node: warden.node.name.clone() })
        }
        _ => Ok(()),
    }
}

/// How many more voters can fail without the loss of quorum.
pub fn failure_tolerance(cluster: Cluster) -> usize {
    let healthy = cluster.view.voters().filter(|voter| is_dependable(cluster, voter)).count();
    healthy.saturating_sub(majority(cluster.view.voters().count()))
}

/// A warning if a command's `commit` leads to a cluster that can survive no failure.
pub fn lost_tolerance(cluster: Cluster, commit: &Commit) -> Option<String> {
    let (before, after) = (cluster.state, commit.state.as_ref().unwrap_or(cluster.state));
    let size = commit.desired.as_ref().map_or(cluster.spec.size, |desired| desired.spec.size);
    let has_none = |member: &Member, stays_listed: bool| {
        let (others, healthy) = others(cluster, member, is_dependable);
        healthy <= majority(others + usize::from(stays_listed))
    };
    let goes_first = |member: &&Member| {
        let has_successor =
            member.is_healthy() && size >= cluster.spec.size && membership::ready_spare(cluster).is_ok();
        after.condemned.contains(&member.id) && !before.condemned.contains(&member.id) && !has_successor
    };
    let is_held = |member: &&Member| after.hold_on(member.id).is_some() && before.slot.is_none();
    let when = if size < 3 && size < cluster.spec.size {
        format!("at a size of {size}")
    } else if let Some(member) = cluster.view.voters().find(goes_first).filter(|it| has_none(it, false)) {
        format!("until {} has a successor", member.label())
    } else {
        let member = cluster.view.voters().find(is_held).filter(|it| has_none(it, true))?;
        format!("while {} is down", member.label())
    };
    Some(format!("{when}, the cluster cannot survive the failure of a member"))
}

/// Whether the cluster serves now, and has no voter to spare while this node's member restarts.
pub fn restart_pauses_writes(world: &World) -> bool {
    world.cluster_view.current().is_some_and(|view| view.voters().count() <= 2)
}

/// Whether a quorum shows that this node's member has no vote.
pub fn runs_a_learner(world: &World) -> bool {
    let own = world.node_state.member.as_ref().zip(world.cluster_view.current());
    own.and_then(|(own, view)| view.member(own.id)).is_some_and(|member| !member.is_voter())
}
