//! Wardens of different releases side by side: no record is written that one of them cannot read, and one
//! that meets such a record all the same stands aside.

mod additions;
mod scan;
mod too_new;

use std::collections::BTreeMap;

#[cfg(test)]
pub use self::additions::ADDITIONS;
pub use self::additions::needed_by;
pub use self::too_new::require_readable;
pub(super) use self::too_new::stand_aside;
use super::Decision;
use crate::model::{ClusterState, Commit, Format, Records, Release, Step, Wait, World};

/// A commit that has passed [`permit`]. The store takes no other, so no writer can leave the rule out.
#[derive(Clone, Copy)]
pub struct Permit<'a>(&'a Commit);

impl<'a> Permit<'a> {
    /// A permit for the first records of a new epoch, in data that no warden reads yet.
    /// That is a repair, and never waits.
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

/// A commit may be written only in a format that every warden of the cluster reads.
pub fn permit<'a>(world: &World, commit: &'a Commit) -> Result<Permit<'a>, Wait> {
    may_write(world, needed_by(&(&commit.state, &commit.desired))).map(|()| Permit(commit))
}

/// A format may be written only if it is in use already, or every warden is known to read it.
/// A format that is in use already shuts nobody out who is not shut out now. So a repair, which adds nothing
/// to the records' format, never waits here.
pub fn may_write(world: &World, format: Format) -> Result<(), Wait> {
    require_readable(world)?;
    if format == Format::FIRST || format <= in_use(world) {
        return Ok(());
    }
    let wardens = holding_back(world, format);
    if wardens.is_empty() { Ok(()) } else { Err(Wait::FormatHeldBack { format, wardens }) }
}

/// Turns a step that may not be written yet into the reason why.
pub(super) fn hold_back(world: &World, decision: Decision) -> Decision {
    let check = |step: Step| match &step {
        Step::Open(commit) | Step::Commit(commit) => permit(world, commit).map(drop).map(|()| step),
        Step::Register(registration) => may_write(world, needed_by(registration)).map(|()| step),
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
    let assignments =
        state.iter().flat_map(|state| state.assignments.values()).map(|assignment| &assignment.node);
    let joining = state.and_then(ClusterState::join).map(|join| &join.node);
    let registered = records(world).into_iter().flat_map(|records| &records.nodes);

    let mut fleet: BTreeMap<_, _> = assignments.chain(joining).map(|node| (node.as_str(), None)).collect();
    fleet.extend(registered.map(|warden| (warden.node.name.as_str(), Some(&*warden.release))));
    fleet.insert(&world.node.name, Some(&world.release));
    fleet
}

/// Each node that is not known to read `format`, with why.
fn holding_back(world: &World, format: Format) -> Vec<String> {
    let objection = |(node, release): (&str, Option<&Release>)| match release {
        Some(release) if release.formats.contains(&format) => None,
        Some(release) => Some(format!("{node} runs {}", release.version)),
        None => Some(format!("{node} has a member, and its warden is not registered")),
    };
    fleet(world).into_iter().filter_map(objection).collect()
}

fn records(world: &World) -> Option<&Records> {
    world.cluster_view.current()?.records.as_ref().ok()
}
