//! A member on new settings: kept if it turns out healthy, and otherwise put back on the old ones.

use std::sync::Arc;
use std::time::Duration;

use crate::plan::guard::Guard;
use crate::plan::*;

/// However short `replaceAfter` is, opening a large database takes a while.
const LEAST_PATIENCE: Duration = Duration::from_mins(1);

/// Needs nothing but this node: with one voter or two, the failing member is the quorum.
pub fn rescue(world: &World, own: &OwnMember) -> Option<Step> {
    let listed = world.sight.any().and_then(|view| view.member(own.id));
    if listed.is_some_and(Member::is_healthy) || !Guard::FailureIsPutBack.is_on() {
        return None;
    }
    if let Some(step) = mend(world, own) {
        return Some(step);
    }
    let probation = world.memory.probation.as_ref()?;
    if let Some(why) = failure(world, own, probation) {
        let failure = probation.failure.clone().or(Some(why));
        let other = own.settings.clone();
        let swapped = Probation { other, is_put_back: !probation.is_put_back, failure, ..*probation };
        return Some(Step::Remember(Memory { probation: Some(swapped), ..on_other(world, own, probation) }));
    }
    let is_left_running = own.outdated && world.local.process.is_up() && !world.local.outfit.is_steady;
    let has_data = matches!(world.local.data, Data::Holds { .. });
    (probation.failure.is_some() && is_left_running && has_data).then_some(Step::Launch(Launch::Restart))
}

fn failure(world: &World, own: &OwnMember, probation: &Probation) -> Option<String> {
    let failing = world.local.outfit.failing.clone();
    if probation.is_put_back {
        // The cluster's version may have moved up in the moment that the new one ran. Then only that one starts.
        return failing.filter(|_| probation.other.version.minor > own.settings.version.minor);
    }
    let patience = world.spec()?.replace_after().max(LEAST_PATIENCE);
    let is_overdue = world.clocks.on_probation_for() >= patience;
    failing.or_else(|| {
        is_overdue.then(|| format!("it was not healthy after {}", humantime::format_duration(patience)))
    })
}

/// A member that keeps exiting needs no turn to try the spec's configuration, which may be the cure.
fn mend(world: &World, own: &OwnMember) -> Option<Step> {
    let scene = Scene::current(world).filter(|_| world.local.outfit.failing.is_some())?;
    let is_halted =
        scene.ledger.halt.as_ref().is_some_and(|halt| halt.generation == scene.desired.generation);
    let is_spent = |last: &Probation| last.is_put_back && last.generation != scene.desired.generation;
    let is_open = world.memory.probation.as_ref().is_none_or(is_spent)
        && !is_halted
        && !scene.spec.paused
        && !own.settings.has_configuration_of(scene.spec);
    let settings = || Settings::new(&own.settings.site, own.settings.version, scene.spec);
    is_open.then(|| Step::Remember(super::switch_to(world, own, settings())))
}

fn on_other(world: &World, own: &OwnMember, probation: &Probation) -> Memory {
    let settings = Settings { site: own.settings.site.clone(), ..Settings::clone(&probation.other) };
    world.memory.with_member(|own| (own.settings, own.outdated) = (Arc::new(settings), true))
}

/// Forgets new settings that the process was never started with, so that none waits to strike without the slot.
pub fn take_back(world: &World, own: &OwnMember, member: &Member) -> Option<Step> {
    let probation = world.memory.probation.as_ref().filter(|it| own.outdated && it.failure.is_none())?;
    let runs_as_before =
        member.probe.as_ref().is_ok_and(|probe| probe.version.minor == probation.other.version.minor);
    runs_as_before.then(|| Step::Remember(Memory { probation: None, ..on_other(world, own, probation) }))
}

/// For a member that is healthy again. The slot goes back together with the word that halts the rollout.
pub fn conclude(scene: Scene, own: &OwnMember, probation: &Probation) -> Step {
    let why = probation.failure.clone().filter(|_| probation.is_put_back);
    let halt = why.map(|why| Halt { generation: probation.generation, name: own.name.clone(), why });
    let is_unsaid = halt.as_ref().is_some_and(|halt| {
        halt.generation == scene.desired.generation
            && scene.ledger.halt.as_ref().is_none_or(|said| said.generation != halt.generation)
    });
    let holds_slot = scene.ledger.hold_on(own.id).is_some_and(|hold| hold.purpose == Purpose::Restart);
    if !holds_slot && !is_unsaid {
        return Step::Remember(Memory { probation: None, ..scene.world.memory.clone() });
    }
    let note = match &halt {
        Some(Halt { name, why, .. }) => {
            format!("put {name} back on its old settings, and stopped the rollout: {why}")
        }
        None => format!("restarted {} on etcd {}", own.name, own.settings.version),
    };
    let commit = scene.edit_ledger(|ledger| {
        ledger.slot.take_if(|_| holds_slot);
        ledger.halt = halt.filter(|_| is_unsaid).or(ledger.halt.take());
    });
    Step::Commit(commit.noting(note))
}
