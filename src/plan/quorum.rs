//! The arithmetic behind the first promise: no act of a warden takes the cluster below quorum.

use super::guard::Guard;
use super::{Member, MemberId, Role, Scene, Wait};

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

/// The holder of the disruption slot may stop at any moment, however well it looks.
fn is_up(scene: Scene, voter: &Member) -> bool {
    voter.is_healthy() && !(scene.ledger.hold_on(voter.id).is_some() && Guard::HolderCountsAsDown.is_on())
}

/// A member whose files were deleted under it serves on, but not for long.
pub fn is_dependable(scene: Scene, voter: &Member) -> bool {
    is_up(scene, voter) && !scene.has_lost_data(voter.id)
}

fn require_majority(
    scene: Scene,
    act: impl Fn() -> String,
    healthy: usize,
    voters: usize,
) -> Result<(), Wait> {
    if healthy >= majority(voters) {
        return Ok(());
    }
    Err(Wait::QuorumAtRisk { act: act(), healthy, voters, troubles: scene.troubles() })
}

/// The voters other than `member`, and how many of them count.
/// Any recorded removal may land too: at worst those of voters that count do, and the others do not.
fn others(scene: Scene, member: &Member, counts: fn(Scene, &Member) -> bool) -> (usize, usize) {
    let may_vanish = |voter: &Member| {
        scene.ledger.is_leaving(voter.id) && counts(scene, voter) && Guard::RemovalSafeEitherWay.is_on()
    };
    let others = scene.view.voters().filter(|voter| voter.id != member.id && !may_vanish(voter));
    (others.clone().count(), others.filter(|voter| counts(scene, voter)).count())
}

/// A voter may stop only if the others are still a majority without it.
pub fn may_stop(scene: Scene, member: &Member) -> Result<(), Wait> {
    if !Guard::MajorityAfterStop.is_on() {
        return Ok(());
    }
    let act = || format!("stop {}", member.label());
    let (others, healthy) = others(scene, member, is_dependable);
    let voters = others + usize::from(member.is_voter());
    require_majority(scene, act, healthy, voters)?;
    allow_for_loose_adds(scene, act, None, healthy, voters)
}

/// As [`may_stop`], but one voter or two have no majority to spare: they restart if both are well.
pub fn may_restart(scene: Scene, member: &Member) -> Result<(), Wait> {
    let others_are_well =
        scene.view.voters().all(|voter| voter.id == member.id || is_dependable(scene, voter));
    if scene.view.voters().count() > 2 || !others_are_well {
        return may_stop(scene, member);
    }
    await_loose_adds(
        scene,
        || format!("restart {}", member.label()),
        |url| scene.view.member_at(url).is_none(),
    )
}

/// A member may be removed only if there is a healthy majority now, and among those that remain.
pub fn may_remove(scene: Scene, member: &Member, is_repair: bool) -> Result<(), Wait> {
    if !Guard::MajorityAfterRemoval.is_on() {
        return Ok(());
    }
    let act = || format!("remove {}", member.label());
    let is_up_now =
        |voter: &&Member| if voter.id == member.id { voter.is_healthy() } else { is_up(scene, voter) };
    require_majority(scene, act, scene.view.voters().filter(is_up_now).count(), scene.view.voters().count())?;

    // A sound voter is not given up for a doomed one. A dead or doomed voter may be.
    let is_sound = member.is_healthy() && !scene.has_lost_data(member.id);
    let (voters, healthy) = others(scene, member, if is_sound { is_dependable } else { is_up });
    require_majority(scene, act, healthy, voters)?;
    // A member that still serves may be what keeps the quorum once a late add has landed.
    if is_repair && !member.is_healthy() {
        Ok(())
    } else {
        allow_for_loose_adds(scene, act, Some(member.id), healthy, voters)
    }
}

/// A new voter, or a learner that etcd may refuse otherwise, needs every voter healthy.
pub fn may_add(scene: Scene) -> Result<(), Wait> {
    let all_healthy = scene.view.voters().all(|voter| is_up(scene, voter));
    match &scene.ledger.slot {
        _ if all_healthy || !Guard::AddOnlyWhenAllHealthy.is_on() => Ok(()),
        Some(hold) => Err(Wait::behind(hold)),
        None => Err(Wait::VoterUnhealthy { act: "add a member".into(), troubles: scene.troubles() }),
    }
}

/// The learner counts among the healthy: the caller has seen it caught up.
pub fn may_promote(scene: Scene, learner: &Member) -> Result<(), Wait> {
    let healthy = scene.view.voters().filter(|voter| is_up(scene, voter)).count();
    require_majority(
        scene,
        || format!("promote {}", learner.label()),
        healthy + 1,
        scene.view.voters().count() + 1,
    )
}

/// An unanswered add of a voter may yet put a dead voter in the list, unless its peer URL stays taken.
/// etcd admits one such add at most, since it then sees a member that is not connected.
fn allow_for_loose_adds(
    scene: Scene,
    act: impl Fn() -> String,
    leaving: Option<MemberId>,
    healthy: usize,
    voters: usize,
) -> Result<(), Wait> {
    if healthy >= majority(voters + 1) {
        return Ok(());
    }
    let is_free =
        |peer_url: &str| scene.view.member_at(peer_url).is_none_or(|member| Some(member.id) == leaving);
    await_loose_adds(scene, act, is_free)
}

/// Waits for as long as an unanswered add of a voter may land at a peer URL that matters.
pub fn await_loose_adds(
    scene: Scene,
    act: impl Fn() -> String,
    matters: impl Fn(&str) -> bool,
) -> Result<(), Wait> {
    let is_recent =
        scene.world.clocks.adds_loose_for() < scene.spec.replace_after() && Guard::LooseAddCounts.is_on();
    match scene
        .ledger
        .loose_adds
        .iter()
        .find(|(url, role)| is_recent && **role == Role::Voter && matters(url))
    {
        Some((peer_url, _)) => Err(Wait::LooseAdd { act: act(), peer_url: peer_url.clone() }),
        None => Ok(()),
    }
}

/// Nothing is disrupted by choice while somebody else has, or is about to have, a node down.
pub fn may_disrupt(scene: Scene, member: &Member) -> Result<(), Wait> {
    let held = scene.ledger.slot.as_ref().filter(|hold| hold.member != member.id);
    if let Some(hold) = held.filter(|_| Guard::OneHolderAtATime.is_on()) {
        return Err(Wait::behind(hold));
    }
    // Clients that have not found the newest member may have no other than this one.
    let lagging = scene
        .nodes()
        .find_map(|host| Some((host, scene.view.member(host.unconnected.filter(|id| *id != member.id)?)?)));
    if let Some((host, newest)) = lagging {
        return Err(Wait::ClientsConnecting { node: host.node.name.clone(), name: newest.label() });
    }
    let is_cordoned = |id| scene.keeper(id).filter(|keeper| keeper.node.cordoned);
    match scene.seated().find_map(|other| is_cordoned(other.id)) {
        Some(keeper) if is_cordoned(member.id).is_none() => {
            Err(Wait::Cordoned { node: keeper.node.name.clone() })
        }
        _ => Ok(()),
    }
}

/// How many more voters can fail without the loss of quorum.
pub fn failure_tolerance(scene: Scene) -> usize {
    let healthy = scene.view.voters().filter(|voter| is_dependable(scene, voter)).count();
    healthy.saturating_sub(majority(scene.view.voters().count()))
}
