//! A node with no member: accepting an invitation, or finding that it had a member after all.

use std::sync::Arc;

use super::{clone, keep, pair};
use crate::plan::*;

pub fn await_member(world: &World) -> Verdict {
    if let Some(verdict) = clone::stand_back(world).or_else(|| keep::missing_mount(world)) {
        return Some(verdict);
    }
    let view = world.sight.any().filter(|view| Some(view.cluster) == world.cluster_id())?;
    let scene = Scene::current(world);
    if let Data::Holds { cluster, member } = world.local.data {
        return Some(match view.member(member) {
            _ if cluster != view.cluster => Err(Wait::ForeignData { found: cluster, expected: view.cluster }),
            Some(listed) if is_standalone(world, view, listed) => {
                Err(Wait::NotAdopted { name: listed.label() })
            }
            Some(listed) => take_up(world, listed, listed.label(), Life::Established),
            None => scene.map(|_| Ok(Step::Retire { set_aside_as: Some(member.to_string()) }))?,
        });
    }
    answer_invitation(world, view).or_else(|| pair::enter_as_second(world, view)).or_else(|| {
        former_member(world, view).map(|lost| take_up(world, lost, lost.label(), Life::Established))
    })
}

/// Its data is here, but no warden has it. The exception is a warden's own member whose seat was lost too.
fn is_standalone(world: &World, view: &View, member: &Member) -> bool {
    let is_recorded = view.records.iter().flat_map(|records| &records.ledger).any(|ledger| {
        ledger.seats.contains_key(&member.id)
            || ledger.join().is_some_and(|join| member.listens_at(&join.peer_url))
    });
    // Any pod that has the data open looks like the warden's own.
    let runs_pods = world.local.outfit.runs_pods();
    let is_named_by_a_warden =
        world.cluster_name().is_some_and(|name| member.name.starts_with(&format!("{name}-")));
    let runs_here = world.local.process.is_up() && is_named_by_a_warden && !runs_pods;
    member.has_started() && !is_recorded && !runs_here
}

fn answer_invitation(world: &World, view: &View) -> Verdict {
    let join = view.records.as_ref().ok()?.ledger.as_ref()?.join()?;
    if join.node != world.node.name || join.peer_url != world.node.site.peer_url() {
        return None;
    }
    let invited = world.memory.invitation.as_ref() == Some(&join.name);
    // The invitation is used up here, so one that is still there proves that the member has never run.
    // No quorum is needed for that, and this member may be what the quorum lacks.
    if let Some(id) = join.member() {
        return view
            .member(id)
            .filter(|_| invited)
            .map(|added| take_up(world, added, join.name.clone(), Life::Unborn));
    }
    let scene = Scene::current(world)?;
    let is_fit = world.obstacle().is_none() && world.local.blind_to.is_empty();
    if !invited {
        // Past the check, it was this node before a reimaging that was found fit.
        let accept =
            || Ok(Step::Remember(Memory { invitation: Some(join.name.clone()), ..world.memory.clone() }));
        return (is_fit || join.stage == JoinStage::Checking).then(accept);
    }

    (join.stage == JoinStage::Checking && is_fit).then(|| {
        let confirmed = Task::Join(Join { stage: JoinStage::Adding, ..join.clone() });
        Ok(Step::Commit(scene.edit_ledger(|ledger| {
            ledger.operation.iter_mut().for_each(|operation| operation.task = confirmed.clone())
        })))
    })
}

/// The member that this node ran before it was reimaged. One that answers is running somewhere else.
fn former_member<'a>(world: &World, view: &'a View) -> Option<&'a Member> {
    let ledger = view.records.as_ref().ok()?.ledger.as_ref()?;
    let peer_url = world.node.site.peer_url();
    let is_withdrawn = |member: &Member| ledger.is_leaving(member.id) && !member.has_started();
    let was_joining = ledger.join().is_some_and(|join| join.peer_url == peer_url)
        || ledger.loose_adds.contains_key(&peer_url);
    // A name alone proves little: a clone has it too, and the original may only be rebooting.
    let is_overdue = |member: &Member| {
        let away_for = world.clocks.unreachable_for(member.id);
        away_for.zip(world.spec()).is_some_and(|(away_for, spec)| away_for >= spec.replace_after())
    };
    view.members.iter().filter(|member| member.probe.is_err() && !is_withdrawn(member)).find(|member| {
        match ledger.seats.get(&member.id) {
            Some(seat) => {
                member.listens_at(&peer_url) || (seat.node == world.node.name && is_overdue(member))
            }
            None => was_joining && member.has_started() && member.listens_at(&peer_url),
        }
    })
}

pub fn take_up(world: &World, member: &Member, name: String, life: Life) -> Result<Step, Wait> {
    let version = world.local.etcd.clone().map_err(Wait::LocalObstacle)?;
    let spec = rollout::proven_settings(world).map(Settings::as_spec).or_else(|| world.spec().cloned());
    let settings = Arc::new(Settings::new(&world.node.site, version, &spec.ok_or(Wait::NoSpec)?));
    let own = OwnMember { id: member.id, name, settings, life, outdated: false };
    let provenance = Some(Arc::new(world.provenance_of(member.id)));
    Ok(Step::Remember(Memory { member: Some(own), invitation: None, provenance, ..world.memory.clone() }))
}
