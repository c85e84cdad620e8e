//! What must hold before a transfer stops anything.

use std::sync::Arc;

use super::{Phase, Side, Transfer};
use crate::plan::request::Refusal;
use crate::plan::{
    Commit, Desired, KnownCluster, Ledger, Life, Member, MemberId, OwnMember, Purpose, Scene, Settings,
    Sight, View, Wait, World, no_quorum, node,
};

fn refuse<T>(why: String) -> Result<T, Refusal> {
    Err(Refusal::Invalid(why))
}

fn current(world: &World) -> Result<&View, Wait> {
    let view = world.sight.current().ok_or_else(|| no_quorum(world))?;
    let records = view.records.as_ref().map_err(Wait::from)?;
    if records.is_set_aside {
        Err(crate::plan::records::awaited(records, "a member's node"))
    } else {
        Ok(view)
    }
}

fn listed(view: &View, id: MemberId) -> Result<&Member, Refusal> {
    view.member(id).map_or_else(|| refuse(format!("{id} is not a member of cluster {}", view.cluster)), Ok)
}

/// The member takes the cluster's spec if there is one, and otherwise the cluster takes `derived`.
pub fn adoption(world: &World, id: MemberId, derived: &Desired) -> Result<Transfer, Refusal> {
    let view = current(world)?;
    let member = listed(view, id)?;
    let version =
        member.probe.as_ref().map_err(|error| Wait::Degraded { troubles: vec![error.clone()] })?.version;
    let records = view.records.as_ref().ok();
    let desired = records.and_then(|records| records.desired.clone()).unwrap_or_else(|| {
        let mut desired = derived.clone();
        Arc::make_mut(&mut desired.spec).size = view.members.len();
        desired
    });
    let settings = Arc::new(Settings::new(&world.node.site, version, &desired.spec));
    let known = KnownCluster {
        id: view.cluster,
        desired,
        members: view.members.iter().map(|member| member.entry.clone()).collect(),
        boot_members: Default::default(),
        sites: vec![],
        nodes: Default::default(),
        epoch: records.and_then(|it| Some(it.ledger.as_ref()?.epoch.clone())).unwrap_or_default(),
        rotation: None,
        version: view.oldest_version(),
        outvoted: Default::default(),
    };
    let member =
        OwnMember { id, name: member.name.clone(), settings, life: Life::Established, outdated: false };
    Ok(Transfer { to: Side::Warden, known: known.into(), member, phase: Phase::Queueing })
}

/// `None` on a node that has no member.
pub fn release(world: &World) -> Option<Transfer> {
    let (known, member) = world.memory.cluster.clone().zip(world.memory.member.clone())?;
    Some(Transfer { to: Side::Standalone, known, member, phase: Phase::Queueing })
}

/// The commit that takes the disruption slot, and opens the records if need be. `None` once it is held.
pub fn admit(world: &World, transfer: &Transfer) -> Result<Option<Commit>, Refusal> {
    let view = current(world)?;
    let supposed = with_records(world, view, transfer);
    let scene = Scene::current(&supposed).ok_or(Wait::Looking)?;
    let member = listed(view, transfer.member.id)?;
    let hold = scene.ledger.slot.as_ref();
    let is_ours = |purpose, id| purpose == Purpose::Restart && id == member.id;
    if let Some(hold) = hold.filter(|hold| !is_ours(hold.purpose, hold.member)) {
        return Err(Wait::behind(hold).into());
    }
    if let Some(task) = scene.ledger.task() {
        return Err(Wait::Busy(task.to_string()).into());
    }
    match transfer.to {
        Side::Warden => may_adopt(scene, member, &transfer.member.settings)?,
        Side::Standalone => may_release(scene, member)?,
    }
    require_health(scene)?;
    if hold.is_some() {
        return Ok(None);
    }
    let mut commit = node::take_slot(scene, member, Purpose::Restart)?;
    let has_spec = view.records.as_ref().is_ok_and(|records| records.desired.is_some());
    commit.desired = (!has_spec).then(|| scene.desired.clone());
    let verb = if transfer.to == Side::Warden { "adopt" } else { "release" };
    Ok(Some(commit.noting(format!(
        "{} took the disruption slot to {verb} {}",
        world.node.name,
        member.label()
    ))))
}

/// The members that are found are nobody's yet. None is a boot member, so none is on its way out.
fn with_records(world: &World, view: &View, transfer: &Transfer) -> World {
    let (mut view, known) = (view.clone(), &transfer.known);
    let ledger = Ledger {
        next_ordinal: view.next_ordinal(&known.desired.name),
        cluster: Some(view.cluster),
        epoch: known.epoch.clone(),
        ..Ledger::default()
    };
    if let Ok(records) = &mut view.records {
        records.desired.get_or_insert_with(|| known.desired.clone());
        records.ledger.get_or_insert_with(|| ledger.into());
    }
    World { sight: Sight::Current(view), ..world.clone() }
}

fn require_health(scene: Scene) -> Result<(), Refusal> {
    if let Some(alarm) = scene.view.alarm() {
        return refuse(format!("etcd's {alarm} alarm is raised\n  fix: remove its cause, and disarm it"));
    }
    let troubles = scene.troubles();
    if troubles.is_empty() { Ok(()) } else { Err(Wait::Degraded { troubles }.into()) }
}

fn may_adopt(scene: Scene, member: &Member, settings: &Settings) -> Result<(), Refusal> {
    let (name, here, peer_url) = (member.label(), &scene.world.node.name, settings.site.peer_url());
    let seat = |member: &Member| scene.ledger.seats.get(&member.id).map(|seat| &seat.node);
    if !member.is_voter() {
        refuse(format!("{name} is a learner\n  fix: promote it first"))
    } else if member.peer_urls != [peer_url.clone()] {
        refuse(format!(
            "the cluster knows {name} at {}, and its configuration says {peer_url}\n  \
             fix: make them agree on one URL, with `etcdctl member update` or initial-advertise-peer-urls",
            member.peer_urls.join(",")
        ))
    } else if scene.is_boot(member.id) {
        refuse(format!("{name} is a boot member of a pivot, which gives it a successor instead"))
    } else if let Some(keeper) = scene.keeper(member.id).filter(|keeper| keeper.node.name != *here) {
        refuse(format!("{name} belongs to the warden on {}", keeper.node.name))
    } else if let Some(other) =
        scene.seated().find(|other| other.id != member.id && seat(other) == Some(here))
    {
        refuse(format!("a node called {here} has {} already\n  fix: pass another --node-name", other.label()))
    } else if !settings.has_configuration_of(scene.spec) || settings.site.tls != scene.spec.tls.is_some() {
        refuse(format!(
            "the cluster's spec does not fit {name}, or has just changed\n  fix: compare them with --dry-run"
        ))
    } else if seat(member).is_none() && scene.seated().count() >= scene.spec.size {
        let size = scene.view.members.len();
        refuse(format!(
            "the wardens have as many members as the spec's size, so one would be removed\n  fix: raise the size to {size}"
        ))
    } else if let Some(misfit) = scene.misfit(&scene.world.node) {
        refuse(format!(
            "{here} {misfit}, so {name} would be moved away\n  fix: pass the node's --label and --taint"
        ))
    } else {
        Ok(())
    }
}

fn may_release(scene: Scene, member: &Member) -> Result<(), Refusal> {
    let memory = &scene.world.memory;
    let is_outdated = memory.member.as_ref().is_some_and(|own| own.outdated || own.life != Life::Established);
    let unfinished = if scene.ledger.rotation.is_some() {
        "a CA rotation"
    } else if scene.ledger.condemned.contains(&member.id) {
        "its replacement"
    } else if is_outdated || memory.probation.is_some() || memory.reload.is_some() {
        "a restart"
    } else if memory.member.as_ref().is_some_and(|own| !member.listens_at(&own.settings.site.peer_url())) {
        "a change of address"
    } else if memory.rebuild.is_under_way() {
        "a restore or a recovery"
    } else {
        return Ok(());
    };
    refuse(format!(
        "{} is in the middle of {unfinished}\n  fix: let the wardens finish; `etcd-warden status` shows what is left",
        member.label()
    ))
}
