//! A member on new settings: kept if it turns out healthy, and otherwise put back on the old ones.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{
    Cluster, Desired, Guard, Halt, Launch, Member, NodeState, OwnMember, Probation, Purpose, Settings, Step,
    World,
};
use crate::plan::{disruption, save};
use crate::spec::Span;

/// The least time to become healthy, however short `replaceAfter` is: a large database is slow to open.
const MIN_TIMEOUT: Duration = Duration::from_mins(1);
/// How many rejected connections fail a probation. One may be chance, and a warden tries several a second.
const MAX_REJECTIONS: u32 = 8;
/// For this long after it has passed, a member that keeps dying goes back to its old configuration.
const RELAPSE_WINDOW: Duration = Duration::from_mins(10);

/// Puts a member that fails on new settings back on the old ones, or lets a failing one try the spec's.
/// It needs nothing but this node to go back: with one voter or two, the failing member is the quorum.
pub fn rescue(world: &World, own: &OwnMember) -> Option<Step> {
    if !Guard::FailureIsPutBack.is_on() {
        return None;
    }
    let is_healthy = world.listed(own.id).is_some_and(Member::is_healthy);
    if !is_healthy && let Some(step) = try_spec_configuration(world, own) {
        return Some(step);
    }
    let Some(probation) = &world.node_state.probation else { return watch_for_relapse(world, own) };
    // A launch can fail with the old process still running.
    let failing = if !is_healthy || own.outdated { world.local.rollout.failing.clone() } else { None };
    match &probation.failure {
        None => {
            let withdrawn = || if is_healthy { None } else { withdrawn(world, own, probation) };
            let why = failing.or_else(|| rejecting(world)).or_else(withdrawn).or_else(|| overdue(world))?;
            Some(put_back(world, own, &probation.other, probation.generation, why))
        }
        Some(why) if failing.is_some_and(|exit| is_too_late(own, probation, &exit)) => {
            let forward = Settings { pod: own.settings.pod.clone(), ..Settings::clone(&probation.other) };
            Some(put_back(world, own, &forward, probation.generation, why.clone()))
        }
        Some(_) => {
            // One that serves waits for a safe moment, unless the members say there is no quorum to lose.
            let is_of_use =
                is_healthy || (world.local.rollout.is_steady && world.cluster_view.stale().is_none());
            let is_left_running = own.outdated && world.local.process.is_up() && !is_of_use;
            (is_left_running && world.local.has_data()).then_some(Step::Launch(Launch::Restart))
        }
    }
}

fn overdue(world: &World) -> Option<String> {
    let timeout = world.spec()?.replace_after().max(MIN_TIMEOUT);
    (world.clocks.probation.total() >= timeout)
        .then(|| format!("it was not healthy after {}{}", Span(timeout), failed_dial(world)))
}

/// The failure of a member that turns connections away. It is not merely slow, so it is not waited for.
fn rejecting(world: &World) -> Option<String> {
    let dial = world.local.rollout.failed_dial.as_ref().filter(|dial| dial.rejections >= MAX_REJECTIONS)?;
    Some(format!("it turns new connections away: {}", dial.why))
}

/// The failure of a configuration that the spec no longer asks for, and so is not worth waiting for.
fn withdrawn(world: &World, own: &OwnMember, probation: &Probation) -> Option<String> {
    let Desired { generation, spec, .. } = world.desired()?;
    let is_withdrawn = *generation > probation.generation
        && own.settings.version == probation.other.version
        && !own.settings.has_configuration_of(spec)
        // The database may need a raised quota that the spec keeps.
        && probation.other.as_spec().quota() >= own.settings.as_spec().quota().min(spec.quota());
    is_withdrawn.then(|| format!("the spec changed again before it was healthy{}", failed_dial(world)))
}

fn failed_dial(world: &World) -> String {
    world.local.rollout.failed_dial.as_ref().map(|dial| format!(": {}", dial.why)).unwrap_or_default()
}

/// Whether the member exits because it is too late to go back to the older minor version.
/// The cluster's version may have moved up in the moment that the new one ran. Then only that one starts.
fn is_too_late(own: &OwnMember, probation: &Probation, exit: &str) -> bool {
    probation.other.version.minor > own.settings.version.minor
        && ["downgrad", "version"].iter().any(|word| exit.contains(word))
}

/// Puts back the earlier configuration of a member that keeps dying soon after it passed its probation.
/// A memory limit that is too low kills slowly, and by then every member may have it. The version stays.
fn watch_for_relapse(world: &World, own: &OwnMember) -> Option<Step> {
    let before = world.node_state.earlier_settings.as_ref()?;
    let Some(why) = world.local.rollout.relapsing.clone() else {
        let forget = || save(world, |it| it.earlier_settings = None);
        return (world.clocks.passed.total() >= RELAPSE_WINDOW).then(forget);
    };
    let settings = match before.version == own.settings.version {
        true => Settings { site: own.settings.site.clone(), ..Settings::clone(before) },
        // The earlier configuration may have settings that this version exits on.
        false => {
            let pod = before.as_spec().without_refused(own.settings.version).pod;
            Settings { pod, ..Settings::clone(&own.settings) }
        }
    };
    Some(put_back(world, own, &settings, world.desired()?.generation, why))
}

fn put_back(world: &World, own: &OwnMember, settings: &Settings, generation: u64, why: String) -> Step {
    let probation = Some(Probation { generation, other: own.settings.clone(), failure: Some(why) });
    Step::SaveState(NodeState { probation, earlier_settings: None, ..running_on(world, own, settings) })
}

/// Switches a member that keeps exiting to the spec's configuration, which may be the cure. It needs no turn.
fn try_spec_configuration(world: &World, own: &OwnMember) -> Option<Step> {
    let cluster = Cluster::current(world)?;
    let is_halted = cluster.state.halt_of(cluster.desired.generation).is_some();
    let is_spent = |last: &Probation| last.failure.is_some() && last.generation != cluster.desired.generation;
    let is_open = world.local.rollout.failing.is_some()
        && world.node_state.probation.as_ref().is_none_or(is_spent)
        && !is_halted
        && !cluster.spec.paused
        && !own.settings.has_configuration_of(cluster.spec)
        && super::vet(cluster).is_ok();
    let settings = || Settings::new(&own.settings.site, own.settings.version, cluster.spec);
    is_open.then(|| Step::SaveState(super::switch_to(world, own, settings())))
}

fn running_on(world: &World, own: &OwnMember, settings: &Settings) -> NodeState {
    // The address is the node's, whatever it was then.
    let site = own.settings.site.secured(settings.site.tls, settings.site.modes());
    let settings = Settings { site, ..settings.clone() }.with_max_learners(own.settings.max_learners);
    world.node_state.with_member(|own| (own.settings, own.outdated) = (Arc::new(settings), true))
}

/// Forgets new settings that the process never ran on, so that none waits to strike without the slot.
pub fn take_back(world: &World, own: &OwnMember, member: &Member) -> Option<Step> {
    let probation = world.node_state.open_probation()?;
    let runs_as_before =
        member.probe.as_ref().is_ok_and(|probe| probe.version.minor == probation.other.version.minor);
    (own.outdated && runs_as_before)
        .then(|| Step::SaveState(NodeState { probation: None, ..running_on(world, own, &probation.other) }))
}

/// Ends a healthy member's probation. After a failure, the commit that frees the slot halts the rollout.
pub fn conclude(cluster: Cluster, own: &OwnMember, probation: &Probation) -> Step {
    let why = probation.failure.clone();
    let halt = why.map(|why| Halt { generation: probation.generation, name: own.name.clone(), why });
    let is_unrecorded = halt.as_ref().is_some_and(|halt| {
        halt.generation == cluster.desired.generation && cluster.state.halt_of(halt.generation).is_none()
    });
    let holds_slot = cluster.state.holds(own.id, Purpose::Restart);
    if !holds_slot && !is_unrecorded {
        let node_state = &cluster.world.node_state;
        let is_reconfigured =
            halt.is_none() && !probation.other.has_configuration_of(&own.settings.as_spec());
        let earlier_settings =
            is_reconfigured.then(|| probation.other.clone()).or(node_state.earlier_settings.clone());
        return Step::SaveState(NodeState { probation: None, earlier_settings, ..node_state.clone() });
    }
    let note = match &halt {
        Some(Halt { name, why, .. }) => {
            format!("put {name} back on its old settings, and stopped the rollout: {why}")
        }
        None => format!("restarted {} on etcd {}", own.name, own.settings.version),
    };
    let commit = cluster.edit_state(|state| {
        disruption::release(state, own.id, Purpose::Restart);
        if is_unrecorded {
            state.halt = halt;
        }
    });
    Step::Commit(commit.noting(note))
}
