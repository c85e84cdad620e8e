//! Founding a cluster. It happens only at the operator's request, never on a warden's own decision.
//!
//! The claim is saved, and so shown, before peers are asked.
//! Of two nodes that found at once, at least one sees the other.

use std::sync::Arc;

use crate::model::{
    ClusterId, ClusterView, Data, Guard, KnownCluster, MemberId, OwnMember, Settings, Source, Step, Wait,
    World,
};
use crate::plan::{Decision, max_learners, membership, save};
use crate::spec;

/// A node may found a cluster only if there is no sign of another, and it is fit to run a member.
pub fn may_found(world: &World) -> Result<Step, Wait> {
    let source = world.source.as_ref().ok_or(Wait::NoSpec)?;
    require_no_other_cluster(world, None)?;
    let node = &world.node;
    if let Some(why) = spec::misfit(&source.spec.pod, &node.name, &node.labels, &node.taints) {
        return Err(Wait::LocalObstacle(format!("it {why}")));
    }
    if let Some(obstacle) = world.obstacle() {
        return Err(Wait::LocalObstacle(obstacle));
    }
    Ok(Step::Found { name: first_name(source), settings: settings(world, source)? })
}

/// The next step of a founding: make the data, take it up, or give up if founding is no longer allowed.
pub fn found(world: &World) -> Decision {
    if world.cluster_view == ClusterView::Unobserved {
        return None;
    }
    Some(match (&world.local.data, &world.source) {
        (&Data::Holds { cluster, member }, Some(source)) => take_up(world, source, cluster, member),
        (_, None) => Err(Wait::NoSpec),
        _ => Ok(may_found(world).unwrap_or(save(world, |it| it.founding = false))),
    })
}

fn take_up(world: &World, source: &Source, cluster: ClusterId, id: MemberId) -> Result<Step, Wait> {
    // The warden may have been away since it made the data, and a cluster founded elsewhere meanwhile.
    require_no_other_cluster(world, Some(cluster))?;
    let known = KnownCluster::new(cluster, source.as_first_generation());
    let own = OwnMember::established(id, first_name(source), settings(world, source)?);
    Ok(save(world, |it| {
        it.cluster = Some(Arc::new(known));
        it.member = Some(own);
        it.founding = false;
    }))
}

fn require_no_other_cluster(world: &World, own: Option<ClusterId>) -> Result<(), Wait> {
    if Guard::FoundOnlyAlone.is_on() { membership::require_no_other_cluster(world, own) } else { Ok(()) }
}

fn first_name(source: &Source) -> String {
    format!("{}-0000", source.name)
}

fn settings(world: &World, source: &Source) -> Result<Arc<Settings>, Wait> {
    let version = world.local.etcd.clone().map_err(Wait::LocalObstacle)?;
    let limit = max_learners::of_founder(&source.spec);
    Ok(Arc::new(Settings::new(&world.node.site, version, &source.spec).with_max_learners(limit)))
}
