//! Bringing running members to the spec's version and configuration, one restart at a time.
//!
//! There is no record of a rollout to resume. It is the difference between the spec and what members run,
//! which any warden can see. Each member's own warden restarts it, when it is that member's turn.

mod check;
mod outlook;
pub mod probation;
mod route;
mod vet;

use std::sync::Arc;

use self::check::Journey;
pub use self::check::{images_to_try, running};
pub use self::outlook::{known_faults, outlook};
use self::vet::vet;
pub use self::vet::vet_change;
use super::guard::Guard;
use super::*;
use crate::spec::Version;

/// What a rollout needs next.
enum Next<'a> {
    /// Of any one of these members, on that version.
    Restart(Vec<(&'a Member, Version)>),
    Snapshot {
        minor: u32,
    },
}

/// Whether any member is known not to run as the spec asks.
pub fn is_pending(scene: Scene) -> bool {
    scene.seated().any(|member| lags(scene, member))
}

pub fn lags(scene: Scene, member: &Member) -> bool {
    let settings = scene.report(member.id).and_then(|report| report.settings.as_ref());
    running(scene, member).zip(scene.spec.version).is_some_and(|(it, wanted)| !wanted.accepts(it))
        || settings.is_some_and(|settings| !settings.has_configuration_of(scene.spec))
}

/// Why `scene`'s spec must be refused, as far as that can be known before it is in force.
pub fn may_begin(scene: Scene) -> Result<(), Wait> {
    vet(scene).map_err(Wait::SpecRefused)?;
    check::journeys(scene).map(drop)
}

fn next(scene: Scene<'_>) -> Result<Next<'_>, Wait> {
    let halt = scene.ledger.halt_of(scene.desired.generation);
    if let Some(Halt { name, why, .. }) = halt.filter(|_| Guard::FailureHaltsRollout.is_on()).cloned() {
        return Err(Wait::RolloutStopped { name, why });
    }
    if scene.spec.paused {
        return Err(Wait::Paused);
    }
    vet(scene).map_err(Wait::SpecRefused)?;
    let journeys = check::journeys(scene)?;
    check::all_set(scene, &journeys)?;

    let versions = || scene.view.members.iter().filter_map(|member| running(scene, member));
    let oldest = versions().min().ok_or(Wait::Looking)?;
    let may_leave =
        |running: Version| running.minor == oldest.minor && route::unmet_floor(scene.spec, oldest).is_none();
    let turn = |&Journey { member, running, ref stops }: &Journey<'_>| {
        let stop = *stops.first()?;
        (stop.minor <= running.minor || may_leave(running)).then_some((member.id, stop))
    };
    let turns =
        journeys.iter().filter_map(turn).filter_map(|(id, stop)| Some((scene.view.member(id)?, stop)));
    let turns: Vec<_> = turns.collect();

    let newest = versions().max().unwrap_or(oldest);
    let is_kept =
        scene.ledger.keepsakes.get(&oldest.minor).is_some_and(|it| it.generation == scene.desired.generation);
    let begins_minor = turns.iter().any(|(_, stop)| stop.minor > newest.minor);
    Ok(match begins_minor && !is_kept && Guard::SnapshotBeforeUpgrade.is_on() {
        true => Next::Snapshot { minor: oldest.minor },
        false => Next::Restart(turns),
    })
}

/// The coordinator's part: the snapshot before a minor step, and otherwise only the telling.
pub fn advance(scene: Scene) -> Verdict {
    if let Some(hold) = scene.ledger.slot.as_ref().filter(|hold| hold.purpose == Purpose::Restart)
        && let Some(member) = scene.view.member(hold.member)
        && scene.report(member.id).is_some()
    {
        let trouble = scene.trouble(member).map(|trouble| format!(": {trouble}")).unwrap_or_default();
        let for_the_spec = || Wait::RollingOut(format!("restarting {}{trouble}", member.label()));
        return Some(Err(trust::explain_restart(scene, member).unwrap_or_else(for_the_spec)));
    }
    if !is_pending(scene) {
        return None;
    }
    Some(next(scene).and_then(|next| match next {
        Next::Snapshot { minor } => take_snapshot(scene, minor),
        Next::Restart(turns) => {
            let first = turns.first().ok_or(Wait::Looking)?;
            quorum::may_disrupt(scene, first.0)?;
            let each = turns.iter().map(|(member, version)| format!("{} to {version}", member.label()));
            Err(Wait::RollingOut(format!("next are {}", each.collect::<Vec<_>>().join(", "))))
        }
    }))
}

fn take_snapshot(scene: Scene, minor: u32) -> Result<Step, Wait> {
    let order = SnapshotOrder { generation: scene.desired.generation, minor };
    let taken = scene.world.local.outfit.snapshot.as_ref().filter(|(taken, _)| *taken == order);
    match taken.map(|(_, state)| state) {
        None => {
            // A follower, because serving a snapshot slows a member down.
            let healthy = scene
                .view
                .voters()
                .filter(|voter| quorum::is_dependable(scene, voter) && !scene.is_outvoted(voter.id));
            let source = healthy.min_by_key(|voter| Some(voter.id) == scene.view.leader());
            Ok(Step::SnapshotForUpgrade { via: source.ok_or(Wait::NoLeader)?.id, order })
        }
        Some(SnapshotState::Streaming) => {
            Err(Wait::RollingOut(format!("taking a snapshot before leaving 3.{minor}")))
        }
        Some(SnapshotState::Failed(why)) => Err(Wait::SnapshotFailed { minor, why: why.clone() }),
        Some(SnapshotState::Saved(path)) => {
            let node = scene.world.node.name.clone();
            let note = format!("kept a verified snapshot of etcd 3.{minor} in {path} on {node}");
            let kept = Keepsake { generation: order.generation, node, path: path.clone() };
            Ok(Step::Commit(
                scene.edit_ledger(|ledger| _ = ledger.keepsakes.insert(minor, kept)).noting(note),
            ))
        }
    }
}

fn turns(scene: Scene<'_>) -> Vec<(&Member, Version)> {
    match is_pending(scene).then(|| next(scene)) {
        Some(Ok(Next::Restart(turns))) => turns,
        _ => vec![],
    }
}

/// The settings that this node's member is to be restarted with now.
pub fn own_turn(scene: Scene, own: &OwnMember) -> Option<Settings> {
    let (member, version) = turns(scene).into_iter().find(|(member, _)| member.id == own.id)?;
    let running = running(scene, member)?;
    // The cluster's version follows its members' by some seconds, and must not be two behind.
    let has_followed = scene.world.local.outfit.cluster_minor == Some(running.minor);
    let is_reported = scene.report(own.id)?.settings.as_ref() == Some(&own.settings);
    let may_step = version.minor <= running.minor || has_followed || !Guard::ClusterVersionFirst.is_on();
    (is_reported && may_step).then(|| Settings::new(&own.settings.site, version, scene.spec))
}

/// Repairs go first, and the leader last, so that leadership moves once.
pub fn may_take_turn(scene: Scene, member: &Member) -> Result<(), Wait> {
    if let Some(Ok(task)) = cluster::next_task(scene) {
        return Err(Wait::Busy(task.to_string()));
    }
    let follower = || {
        let turns = turns(scene);
        let is_due = |id| turns.iter().any(|(due, _)| due.id == id) || trust::awaits_restart(scene, id);
        scene.seated().find(|other| other.id != member.id && other.is_healthy() && is_due(other.id))
    };
    match (scene.view.leader() == Some(member.id)).then(follower).flatten() {
        Some(follower) => Err(Wait::RollingOut(format!("the leader waits for {}", follower.label()))),
        None => Ok(()),
    }
}

/// While a rollout is halted or refused, a new member takes settings that a member is seen to run on, and not the spec's.
pub fn proven_settings(world: &World) -> Option<&Settings> {
    let records = world.sight.any()?.records.as_ref().ok()?;
    let Desired { generation, spec, .. } = records.desired.as_ref()?;
    let is_refused = || Scene::current(world).is_some_and(|scene| is_pending(scene) && vet(scene).is_err());
    if records.ledger.as_ref()?.halt_of(*generation).is_none() && !is_refused() {
        return None;
    }
    let reports = records.nodes.iter().filter_map(|node| node.member.as_ref());
    let answering = reports.filter(|report| report.condition == Condition::Answering);
    answering
        .filter_map(|report| report.settings.as_deref())
        .min_by_key(|it| (it.version, it.has_configuration_of(spec)))
}

/// The member's memory once it is to run on `settings`, with the way back.
pub fn switch_to(world: &World, own: &OwnMember, settings: Settings) -> Memory {
    let generation = world.desired().map_or(0, |desired| desired.generation);
    let probation = Probation { generation, other: own.settings.clone(), failure: None };
    let switched = world.memory.with_member(|own| (own.settings, own.outdated) = (Arc::new(settings), true));
    Memory { probation: Some(probation), ..switched }
}
