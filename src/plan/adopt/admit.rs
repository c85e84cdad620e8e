//! What must hold before an adoption or a release stops anything.

use std::sync::Arc;

use super::{Migration, Phase, Side};
use crate::model::{
    Cluster, ClusterView, Commit, Desired, KnownCluster, Lifecycle, Member, MemberId, OwnMember, Posture,
    Settings, View, Wait, World,
};
use crate::plan::max_learners;
use crate::plan::request::Refusal;
use crate::plan::{disruption, no_quorum, records};
use crate::problem::Problem;

fn refuse(message: impl Into<String>, fix: impl Into<String>) -> Result<(), Refusal> {
    Err(Problem::new(message, fix).into())
}

fn current(world: &World) -> Result<&View, Wait> {
    let view = world.cluster_view.current().ok_or_else(|| no_quorum(world))?;
    let records = view.records.as_ref().map_err(Wait::from)?;
    if records.is_set_aside { Err(records::awaited(records, "a member's node")) } else { Ok(view) }
}

fn listed(view: &View, id: MemberId) -> Result<&Member, Refusal> {
    view.member(id)
        .ok_or_else(|| Refusal::Invalid(format!("{id} is not a member of cluster {}", view.cluster)))
}

/// The migration that adopts member `id`. A cluster that has no spec yet takes `derived`.
pub fn adoption(world: &World, id: MemberId, derived: &Desired) -> Result<Migration, Refusal> {
    let view = current(world)?;
    let member = listed(view, id)?;
    if let Some(own) =
        world.node_state.member.as_ref().filter(|own| own.id != id && view.member(own.id).is_some())
    {
        let message = format!("this node's warden has {} already, which is still a member", own.name);
        refuse(message, format!("on another node, run `etcd-warden member replace {}`", own.id))?;
    }
    let version =
        member.probe.as_ref().map_err(|error| Wait::Degraded { troubles: vec![error.clone()] })?.version;
    let desired = view.desired().cloned().unwrap_or_else(|| {
        let mut desired = derived.clone();
        Arc::make_mut(&mut desired.spec).size = view.members.len();
        desired
    });
    let settings = Settings::new(&world.node.site, version, &desired.spec);
    let settings = Arc::new(settings.with_max_learners(max_learners::as_needed(world)));
    let known = KnownCluster {
        members: view.entries(),
        epoch: view.state().map(|state| state.epoch.clone()).unwrap_or_default(),
        transport: view.state().and_then(|state| state.transport),
        version: view.oldest_version(),
        ..KnownCluster::new(view.cluster, desired)
    };
    let member = OwnMember::established(id, member.name.clone(), settings);
    Ok(Migration { to: Side::Warden, known: known.into(), member, phase: Phase::Queueing })
}

pub fn release(world: &World) -> Option<Migration> {
    let (known, member) = world.node_state.cluster.clone().zip(world.node_state.member.clone())?;
    Some(Migration { to: Side::Standalone, known, member, phase: Phase::Queueing })
}

/// The commit that takes the disruption slot, and opens the records if need be. `None` once it is held.
pub fn admit(world: &World, migration: &Migration) -> Result<Option<Commit>, Refusal> {
    let view = current(world)?;
    let supposed = with_records(world, view, migration);
    let cluster = Cluster::current(&supposed).ok_or(Wait::Looking)?;
    let member = listed(view, migration.member.id)?;
    let is_held = disruption::is_held_for_migration(cluster, member)?;
    match migration.to {
        Side::Warden => may_adopt(cluster, member, &migration.member.settings)?,
        Side::Standalone => {
            may_release(cluster, member)?;
            max_learners::may_drop(cluster)?
        }
    }
    require_health(cluster)?;
    if is_held {
        return Ok(None);
    }
    let mut commit = disruption::take(cluster, member, migration.disruption())?;
    commit.desired = view.desired().is_none().then(|| cluster.desired.clone());
    Ok(Some(commit))
}

/// The world as it would be with any missing records opened.
/// The members that are found are nobody's yet. None is a boot member, so none is on its way out.
fn with_records(world: &World, view: &View, migration: &Migration) -> World {
    let (mut view, known) = (view.clone(), &migration.known);
    let state = view.first_state(&known.desired.name, known.epoch.clone());
    if let Ok(records) = &mut view.records {
        records.desired.get_or_insert_with(|| known.desired.clone());
        let state = Arc::make_mut(records.state.get_or_insert_with(|| state.into()));
        // A coordinator frees the slot of a member that has left, and there may be none until the adoption.
        state.slot.take_if(|hold| view.members.iter().all(|member| member.id != hold.member));
    }
    World { cluster_view: ClusterView::Current(view), ..world.clone() }
}

fn require_health(cluster: Cluster) -> Result<(), Refusal> {
    if let Some(alarm) = cluster.view.alarm() {
        return refuse(format!("etcd's {alarm} alarm is raised"), "remove its cause, and disarm it");
    }
    let troubles = cluster.troubles();
    if troubles.is_empty() { Ok(()) } else { Err(Wait::Degraded { troubles }.into()) }
}

/// A member may be adopted only if it is a voter at this node's peer URL, is neither a boot member nor
/// another warden's, and fits the spec so that the wardens would neither remove nor move it.
fn may_adopt(cluster: Cluster, member: &Member, settings: &Settings) -> Result<(), Refusal> {
    let (name, here, site) = (member.label(), &cluster.world.node.name, &settings.site);
    let state = cluster.state;
    let is_here = |id| state.node_of(id) == Some(here);
    let fits_spec = settings.has_configuration_of(cluster.spec)
        && Posture::of(cluster.spec, state.transport).site(site, None) == *site;
    if !member.is_voter() {
        refuse(format!("{name} is a learner"), "promote it first")
    } else if !member.is_listed_as(site) {
        let (listed, configured) = (member.peer_urls.join(","), site.peer_urls().join(","));
        refuse(
            format!("the cluster knows {name} at {listed}, and its configuration says {configured}"),
            "make them agree, with `etcdctl member update` or initial-advertise-peer-urls",
        )
    } else if cluster.is_boot(member.id) {
        let why = format!("{name} is a boot member of a pivot, which gives it a successor instead");
        Err(Refusal::Invalid(why))
    } else if let Some(warden) = cluster.warden(member.id).filter(|warden| warden.node.name != *here) {
        Err(Refusal::Invalid(format!("{name} belongs to the warden on {}", warden.node.name)))
    } else if let Some(other) = cluster.assigned().find(|other| other.id != member.id && is_here(other.id)) {
        refuse(format!("a node called {here} has {} already", other.label()), "pass another --node-name")
    } else if !fits_spec {
        refuse(
            format!("the cluster's spec does not fit {name}, or has just changed"),
            "compare them with --dry-run",
        )
    } else if !state.is_assigned(member.id) && cluster.assigned().count() >= cluster.spec.size {
        refuse(
            "the wardens have as many members as the spec's size, so one would be removed",
            format!("raise the size to {}", cluster.view.members.len()),
        )
    } else if let Some(misfit) = cluster.misfit(&cluster.world.node) {
        refuse(
            format!("{here} {misfit}, so {name} would be moved away"),
            "pass the node's --label and --taint",
        )
    } else {
        Ok(())
    }
}

/// A member may be released only if the wardens are not in the middle of changing it.
fn may_release(cluster: Cluster, member: &Member) -> Result<(), Refusal> {
    let node_state = &cluster.world.node_state;
    let own = node_state.member.as_ref();
    let is_outdated = own.is_some_and(|own| own.outdated || own.lifecycle != Lifecycle::Established);
    let unfinished = if cluster.state.rotation.is_some() {
        "a CA rotation"
    } else if cluster.state.transport.is_some() {
        "a move to TLS"
    } else if cluster.state.condemned.contains(&member.id) {
        "its replacement"
    } else if is_outdated || node_state.probation.is_some() || node_state.reload.is_some() {
        "a restart"
    } else if own.is_some_and(|own| !member.is_listed_as(&own.settings.site)) {
        "a change of address"
    } else if node_state.recovery.is_under_way() {
        "a restore or a recovery"
    } else {
        return Ok(());
    };
    refuse(
        format!("{} is in the middle of {unfinished}", member.label()),
        "let the wardens finish; `etcd-warden status` shows what is left",
    )
}
