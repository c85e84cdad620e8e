//! Wardens of different releases side by side: no record is written that one of them cannot read, and one
//! that meets such a record all the same stands aside.

mod additions;
mod scan;

use std::collections::BTreeMap;

#[cfg(test)]
pub use self::additions::ADDITIONS;
pub use self::additions::needed_by;
use super::{Decision, Plan, member, tls};
use crate::model::{ClusterState, Commit, Format, Launch, Records, Release, Step, Wait, World};

/// A commit that has passed [`permit`]. The store takes no other, so no writer can leave the rule out.
#[derive(Clone, Copy)]
pub struct Permit<'a>(&'a Commit);

impl<'a> Permit<'a> {
    /// A permit for a new epoch's first records, in data that no warden reads yet. Such a repair never waits.
    pub fn for_new_epoch(commit: &'a Commit) -> Self {
        Self(commit)
    }

    /// A permit for the simulation, which checks the rule by itself.
    #[cfg(test)]
    pub fn assumed(commit: &'a Commit) -> Self {
        Self(commit)
    }

    pub fn commit(self) -> &'a Commit {
        self.0
    }
}

/// A commit may be written only in a format that every warden of the cluster reads. Nobody waits for an
/// unregistered warden whose member the commit gives up, or a dead host could never be retired.
pub fn permit<'a>(world: &World, commit: &'a Commit) -> Result<Permit<'a>, Wait> {
    let is_given_up = |node: &str| {
        commit.state.as_ref().is_some_and(|state| {
            state.condemned.iter().any(|id| state.node_of(*id).is_some_and(|it| it == node))
        })
    };
    let nodes = fleet(world).into_iter().filter(|(node, release)| release.is_some() || !is_given_up(node));
    unless_held_back(world, needed_by(&(&commit.state, &commit.desired)), nodes).map(|()| Permit(commit))
}

/// A format may be written only if every warden is known to read it, or it is in use already, which shuts
/// out nobody new. So a repair, which adds nothing to the records' format, never waits here.
pub fn may_write(world: &World, format: Format) -> Result<(), Wait> {
    unless_held_back(world, format, fleet(world))
}

/// Whether no warden of 0.1.0 is there or may return.
pub fn is_all_new(world: &World) -> bool {
    may_write(world, Format(2)).is_ok()
}

/// Only a registered warden holds a registration back. After a power cut, each would wait for the others.
pub fn may_register(world: &World, format: Format) -> Result<(), Wait> {
    unless_held_back(world, format, fleet(world).into_iter().filter(|(_, release)| release.is_some()))
}

fn unless_held_back<'a>(
    world: &World,
    format: Format,
    nodes: impl IntoIterator<Item = (&'a str, Option<&'a Release>)>,
) -> Result<(), Wait> {
    require_readable(world)?;
    if format == Format::FIRST || format <= in_use(world) {
        return Ok(());
    }
    let objection = |(node, release): (&str, Option<&Release>)| match release {
        Some(release) if release.formats.contains(&format) => None,
        Some(release) => Some(format!("{node} runs {}", release.version)),
        None => Some(format!("{node} has a member, and its warden is not registered")),
    };
    let wardens: Vec<_> = nodes.into_iter().filter_map(objection).collect();
    if wardens.is_empty() { Ok(()) } else { Err(Wait::FormatHeldBack { format, wardens }) }
}

/// Turns a step that may not be written yet into the reason why.
pub(super) fn hold_back(world: &World, decision: Decision) -> Decision {
    let check = |step: Step| match &step {
        Step::Open(commit) | Step::Commit(commit) => permit(world, commit).map(drop).map(|()| step),
        Step::Register(registration) => may_register(world, needed_by(registration)).map(|()| step),
        _ => Ok(step),
    };
    decision.map(|decision| decision.and_then(check))
}

/// The newest format that a warden must read to take part.
pub fn in_use(world: &World) -> Format {
    let state = records(world).and_then(|records| records.state.as_ref());
    needed_by(&(state, world.desired())).max(records(world).map_or(Format::FIRST, |records| records.format))
}

/// The nodes that count, each with its warden's release. That of a member's node is unknown while it is not
/// registered, since it may return as any release.
pub fn fleet(world: &World) -> BTreeMap<&str, Option<&Release>> {
    let state = records(world).and_then(|records| records.state.as_deref());
    let assignments = state.iter().flat_map(|state| state.assignments.values()).map(|it| &it.node);
    let joining = state.and_then(ClusterState::join).map(|join| &join.node);
    let registered = records(world).into_iter().flat_map(|records| &records.nodes);

    let mut fleet: BTreeMap<_, _> = assignments.chain(joining).map(|node| (node.as_str(), None)).collect();
    fleet.extend(registered.map(|warden| (warden.node.name.as_str(), Some(&*warden.release))));
    fleet.insert(&world.node.name, Some(&world.release));
    fleet
}

fn records(world: &World) -> Option<&Records> {
    world.cluster_view.current()?.records.as_ref().ok()
}

pub fn require_readable(world: &World) -> Result<(), Wait> {
    world.too_new().map_or(Ok(()), |found| Err(Wait::FormatTooNew(found.clone())))
}

/// The whole plan of a warden that has met a format too new for it: it only keeps its member running.
pub(super) fn stand_aside(world: &World) -> Option<Plan> {
    let cluster = Some(Err(require_readable(world).err()?));
    let member = if world.node_state.too_new.is_some() { only_resume(world) } else { keep_member(world) };
    Some(Plan { tls: tls::renew(world).map(Ok), member, cluster, resigns: true, ..Plan::default() })
}

/// Keeps the member running while the records in etcd are too new.
/// It suggests no fix: advice that is given without them may be to destroy what they describe.
fn keep_member(world: &World) -> Decision {
    world.node_state.member.as_ref()?;
    member::look_after_member(world)
        .filter(|decision| !decision.as_ref().is_err_and(|wait| wait.fix().is_some()))
}

/// Only resumes the member, while the state directory is too new.
/// Nothing can be saved then, and only a start from the member's data needs no record.
fn only_resume(world: &World) -> Decision {
    let is_down = !world.local.process.is_up() && world.local.has_data();
    let may_run = world.node_state.member.is_some() && !world.node_state.recovery.is_under_way();
    match may_run.then(|| member::look_after_member(world)).flatten() {
        resume @ Some(Ok(Step::Launch(Launch::Resume)) | Err(Wait::BackingOff { .. })) => resume,
        _ if is_down => {
            let why = "it is down, and only a newer warden can tell whether it may start";
            Some(Err(Wait::LocalUnknown(why.into())))
        }
        _ => None,
    }
}
