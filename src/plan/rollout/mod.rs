//! Bringing running members to the spec's version and configuration, one restart at a time.
//!
//! There is no record of a rollout to resume. It is the difference between the spec and what members run,
//! which any warden can see. Each member's own warden restarts it, when it is that member's turn.

mod check;
mod downgrade;
mod fetch;
mod forecast;
pub mod probation;
pub mod replay;
mod route;
mod vet;

use std::sync::Arc;

use self::check::Journey;
pub use self::check::{images_to_try, running};
use self::downgrade::Stage;
pub use self::downgrade::make_way_for_join;
pub use self::fetch::{fetch_etcd, is_fetching};
pub use self::forecast::{forecast, known_faults};
use self::vet::vet;
pub use self::vet::vet_change;
use super::{Decision, max_learners, quorum, tls, transport};
use crate::model::{
    Cluster, Condition, Desired, Guard, Member, NodeState, OwnMember, Probation, Purpose, Settings,
    SnapshotOrder, SnapshotState, Step, UpgradeSnapshotRecord, Wait, World,
};
use crate::spec::Version;

enum Next<'a> {
    /// A restart of any one of these members, on that version.
    Restart(Vec<(&'a Member, Version)>),
    /// A snapshot of the minor version that the cluster is about to leave.
    Snapshot { minor: u32 },
    /// Enabling the downgrade from this minor version.
    Downgrade { leaving: u32 },
}

/// Whether any member is known not to run as the spec asks.
pub fn is_pending(cluster: Cluster) -> bool {
    cluster.assigned().any(|member| lags(cluster, member))
}

/// Whether the member is known to run another version or configuration than the spec's.
pub fn lags(cluster: Cluster, member: &Member) -> bool {
    let settings = cluster.report(member.id).and_then(|report| report.settings.as_ref());
    running(cluster, member).zip(cluster.spec.version).is_some_and(|(it, wanted)| !wanted.accepts(it))
        || settings.is_some_and(|settings| !settings.has_configuration_of(cluster.spec))
}

/// Why `cluster`'s spec must be refused, as far as that can be known before it is in force.
pub fn may_begin(cluster: Cluster) -> Result<(), Wait> {
    vet(cluster).map_err(Wait::SpecRefused)?;
    downgrade::require_wardens(cluster)?;
    check::journeys(cluster).map(drop)
}

/// No member leaves a minor version until all have reached it and its patch floor, and a snapshot is kept.
/// Nothing restarts while the rollout is halted, paused or refused.
fn next(cluster: Cluster<'_>) -> Result<Next<'_>, Wait> {
    if let Some(halt) = cluster.state.halt_of(cluster.desired.generation)
        && Guard::FailureHaltsRollout.is_on()
    {
        return Err(Wait::RolloutStopped { name: halt.name.clone(), why: halt.why.clone() });
    }
    cluster.require_unpaused()?;
    vet(cluster).map_err(Wait::SpecRefused)?;
    let journeys = check::journeys(cluster)?;
    check::require_ready(cluster, &journeys)?;
    if let Some((leaving, stage)) = downgrade::next_step(cluster) {
        return next_downwards(cluster, &journeys, leaving, stage);
    }

    let versions = || cluster.view.members.iter().filter_map(|member| running(cluster, member));
    let oldest = versions().min().ok_or(Wait::Looking)?;
    let may_leave = |running: Version| {
        running.minor == oldest.minor && route::unmet_floor(cluster.spec, oldest).is_none()
    };
    let turns = journeys.iter().filter_map(|&Journey { member, running, ref stops, .. }| {
        let stop = *stops.first()?;
        (stop.minor <= running.minor || may_leave(running)).then_some((member, stop))
    });
    let turns: Vec<_> = turns.collect();

    let newest = versions().max().unwrap_or(oldest);
    let begins_minor = turns.iter().any(|(_, stop)| stop.minor > newest.minor);
    if begins_minor && lacks_snapshot(cluster, oldest.minor) {
        return Ok(Next::Snapshot { minor: oldest.minor });
    }
    Ok(Next::Restart(turns))
}

/// A downgrade takes a snapshot, is enabled, and waits for every storage version. Then the members restart.
fn next_downwards<'a>(
    cluster: Cluster<'a>,
    journeys: &[Journey<'a>],
    leaving: u32,
    stage: Stage,
) -> Result<Next<'a>, Wait> {
    if stage == Stage::Due {
        downgrade::require_wardens(cluster)?;
        let is_first = lacks_snapshot(cluster, leaving);
        return Ok(if is_first { Next::Snapshot { minor: leaving } } else { Next::Downgrade { leaving } });
    }
    downgrade::require_storage(cluster, leaving - 1)?;
    let due = journeys.iter().filter(|journey| journey.running.minor == leaving);
    Ok(Next::Restart(due.filter_map(|journey| Some((journey.member, *journey.stops.first()?))).collect()))
}

fn lacks_snapshot(cluster: Cluster, minor: u32) -> bool {
    let snapshot = cluster.state.upgrade_snapshots.get(&minor);
    snapshot.is_none_or(|it| it.generation != cluster.desired.generation)
        && Guard::SnapshotBeforeUpgrade.is_on()
}

/// The coordinator's part of a rollout: the snapshot before a minor step, and the calls of a downgrade.
/// Otherwise it reports.
pub fn advance(cluster: Cluster) -> Decision {
    if let Some(hold) = cluster.state.slot.as_ref().filter(|hold| hold.purpose == Purpose::Restart)
        && let Some(member) = cluster.view.member(hold.member)
        && cluster.report(member.id).is_some()
    {
        let trouble = cluster.trouble(member).map(|trouble| format!(": {trouble}")).unwrap_or_default();
        let for_the_spec = || Wait::RollingOut(format!("restarting {}{trouble}", member.label()));
        return Some(Err(tls::explain_restart(cluster, member).unwrap_or_else(for_the_spec)));
    }
    if downgrade::is_unwanted(cluster) && !cluster.spec.paused {
        return Some(downgrade::cancel(cluster));
    }
    if !is_pending(cluster) {
        return None;
    }
    Some(next(cluster).and_then(|next| match next {
        Next::Snapshot { minor } => take_snapshot(cluster, minor),
        Next::Downgrade { leaving } => downgrade::enable(cluster, leaving),
        Next::Restart(turns) => {
            let first = turns.first().ok_or(Wait::Looking)?;
            quorum::may_disrupt(cluster, first.0)?;
            let each = turns.iter().map(|(member, version)| format!("{} to {version}", member.label()));
            Err(Wait::RollingOut(format!("next are {}", each.collect::<Vec<_>>().join(", "))))
        }
    }))
}

fn take_snapshot(cluster: Cluster, minor: u32) -> Result<Step, Wait> {
    let order = SnapshotOrder { generation: cluster.desired.generation, minor };
    let taken = cluster.world.local.rollout.snapshot.as_ref().filter(|(taken, _)| *taken == order);
    match taken.map(|(_, state)| state) {
        None => {
            // A follower, because serving a snapshot slows a member down.
            let is_sound = |it: &&Member| quorum::is_dependable(cluster, it) && !cluster.is_outvoted(it.id);
            let source = cluster.view.voters().filter(is_sound).min_by_key(|voter| cluster.leads(voter));
            Ok(Step::SnapshotForUpgrade { via: source.ok_or(Wait::NoLeader)?.id, order })
        }
        Some(SnapshotState::Streaming) => {
            Err(Wait::RollingOut(format!("taking a snapshot before leaving 3.{minor}")))
        }
        Some(SnapshotState::Failed(why)) => Err(Wait::SnapshotFailed { minor, why: why.clone() }),
        Some(SnapshotState::Saved(path)) => {
            let node = cluster.world.node.name.clone();
            let note = format!("kept a verified snapshot of etcd 3.{minor} in {path} on {node}");
            let kept = UpgradeSnapshotRecord { generation: order.generation, node, path: path.clone() };
            let commit = cluster.edit_state(|state| _ = state.upgrade_snapshots.insert(minor, kept));
            Ok(Step::Commit(commit.noting(note)))
        }
    }
}

/// The members that may restart next, each with its version.
fn turns(cluster: Cluster<'_>) -> Vec<(&Member, Version)> {
    match is_pending(cluster).then(|| next(cluster)) {
        Some(Ok(Next::Restart(turns))) => turns,
        _ => vec![],
    }
}

/// The settings that this node's member is to be restarted with now.
pub fn own_turn(cluster: Cluster, own: &OwnMember) -> Option<Settings> {
    let (member, version) = turns(cluster).into_iter().find(|(member, _)| member.id == own.id)?;
    let running = running(cluster, member)?;
    // The cluster's version follows its members' by some seconds, and must not be two behind.
    let has_followed = cluster.world.local.rollout.cluster_minor == Some(running.minor);
    let is_reported = cluster.report(own.id)?.settings.as_ref() == Some(&own.settings);
    let may_step = version.minor <= running.minor || has_followed || !Guard::ClusterVersionFirst.is_on();
    let settings = || Settings::new(&own.settings.site, version, cluster.spec);
    (is_reported && may_step).then(|| settings().with_max_learners(max_learners::after_restart(cluster, own)))
}

/// The leader restarts after every follower that is due, so that leadership moves once.
pub fn await_followers(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    if !cluster.leads(member) {
        return Ok(());
    }
    let turns = turns(cluster);
    let is_due = |id| {
        turns.iter().any(|(due, _)| due.id == id)
            || tls::awaits_restart(cluster, id)
            || transport::awaits_restart(cluster, id)
    };
    match cluster.assigned().find(|other| other.id != member.id && other.is_healthy() && is_due(other.id)) {
        Some(follower) => Err(Wait::RollingOut(format!("the leader waits for {}", follower.label()))),
        None => Ok(()),
    }
}

/// While a rollout is halted or refused, a new member takes settings that a member is seen to run on.
pub fn proven_settings(world: &World) -> Option<&Settings> {
    let records = world.cluster_view.any()?.records.as_ref().ok()?;
    let Desired { generation, spec, .. } = records.desired.as_ref()?;
    let is_refused =
        || Cluster::current(world).is_some_and(|cluster| is_pending(cluster) && vet(cluster).is_err());
    if records.state.as_ref()?.halt_of(*generation).is_none() && !is_refused() {
        return None;
    }
    let reports = records.nodes.iter().filter_map(|node| node.member.as_ref());
    let answering = reports.filter(|report| report.condition == Condition::Answering);
    answering
        .filter_map(|report| report.settings.as_deref())
        .min_by_key(|it| (it.version, it.has_configuration_of(spec)))
}

/// The node state once the member is to run on `settings`, with the way back.
pub fn switch_to(world: &World, own: &OwnMember, settings: Settings) -> NodeState {
    let generation = world.desired().map_or(0, |desired| desired.generation);
    let limit = own.settings.max_learners.or(settings.max_learners);
    let settings = settings.with_max_learners(limit);
    let probation = Probation { generation, other: own.settings.clone(), failure: None };
    let switched =
        world.node_state.with_member(|own| (own.settings, own.outdated) = (Arc::new(settings), true));
    NodeState { probation: Some(probation), ..switched }
}
