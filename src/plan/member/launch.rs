//! Taking a member up as this node's own, and starting it.

use std::sync::Arc;

use super::clone;
use crate::model::{
    ClusterView, Launch, Lifecycle, Member, OwnMember, Process, Settings, Step, View, Wait, World,
};
use crate::plan::{max_learners, rollout, save};

/// The step that saves `member` as this node's own, with the settings that it is to run on.
pub fn take_up(world: &World, member: &Member, name: String, lifecycle: Lifecycle) -> Result<Step, Wait> {
    let version = world.local.etcd.clone().map_err(Wait::LocalObstacle)?;
    let spec = rollout::proven_settings(world).map(Settings::as_spec).or_else(|| world.spec().cloned());
    let limit =
        if lifecycle == Lifecycle::Unborn { max_learners::of_joiner } else { max_learners::as_needed };
    let settings = Settings::new(&world.node.site, version, &spec.ok_or(Wait::NoSpec)?);
    let settings = Arc::new(settings.with_max_learners(limit(world)));
    let own = OwnMember { id: member.id, name, settings, lifecycle, outdated: false };
    Ok(save(world, |it| {
        it.member = Some(own);
        it.invitation = None;
        it.provenance = Some(Arc::new(world.provenance_of(member.id)));
    }))
}

pub fn start_empty(world: &World, own: &OwnMember, view: &View) -> Result<Step, Wait> {
    start(world, own, Launch::Empty(view.entries()))
}

pub fn start(world: &World, own: &OwnMember, launch: Launch) -> Result<Step, Wait> {
    match &world.local.process {
        // It may be running at the address where it is listed. One observation will do, whatever it shows.
        _ if world.cluster_view == ClusterView::Unobserved && !clone::is_listed_here(world, own) => {
            Err(Wait::Looking)
        }
        _ if own.settings.site != world.node.site => Ok(move_here(world)),
        Process::Stopped(exit) if world.local.backing_off => {
            Err(Wait::BackingOff { name: own.name.clone(), exit: exit.clone() })
        }
        _ => Ok(Step::Launch(launch)),
    }
}

/// The step that moves the member's settings to this node's present site.
pub fn move_here(world: &World) -> Step {
    Step::SaveState(world.node_state.with_member(|own| {
        Arc::make_mut(&mut own.settings).site = world.node.site.clone();
        own.outdated = true;
    }))
}
