//! Founding a cluster. It happens only at the operator's request, never on a warden's own decision.
//!
//! The claim is saved, and so shown to peers, before they are asked. Of two nodes that found at once,
//! at least one sees the other.

use std::sync::Arc;

use crate::model::{
    ClusterId, ClusterView, Data, Guard, KnownCluster, Lifecycle, MemberId, NodeState, OwnMember, Settings,
    Source, Step, Wait, World,
};
use crate::plan::{Decision, membership};

/// A node may found a cluster only if there is no sign of another, and it is fit to run a member.
pub fn may_found(world: &World) -> Result<Step, Wait> {
    let source = world.source.as_ref().ok_or(Wait::NoSpec)?;
    let evidence = membership::evidence_of_other_cluster(world, None);
    if !evidence.is_empty() && Guard::FoundOnlyAlone.is_on() {
        return Err(Wait::MayExist { evidence });
    }
    if let Some(why) =
        crate::spec::misfit(&source.spec.pod, &world.node.name, &world.node.labels, &world.node.taints)
    {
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
        _ => Ok(may_found(world)
            .unwrap_or(Step::SaveState(NodeState { founding: false, ..world.node_state.clone() }))),
    })
}

fn take_up(world: &World, source: &Source, cluster: ClusterId, id: MemberId) -> Result<Step, Wait> {
    // The warden may have been away since it made the data, and a cluster founded elsewhere meanwhile.
    let evidence = membership::evidence_of_other_cluster(world, Some(cluster));
    if !evidence.is_empty() && Guard::FoundOnlyAlone.is_on() {
        return Err(Wait::MayExist { evidence });
    }
    let desired = source.as_first_generation();
    let known = KnownCluster {
        id: cluster,
        desired,
        members: vec![],
        boot_members: Default::default(),
        sites: vec![],
        nodes: Default::default(),
        epoch: Default::default(),
        rotation: None,
        version: None,
        outvoted: Default::default(),
    };
    let own = OwnMember {
        id,
        name: first_name(source),
        settings: settings(world, source)?,
        lifecycle: Lifecycle::Established,
        outdated: false,
    };
    Ok(Step::SaveState(NodeState {
        cluster: Some(Arc::new(known)),
        member: Some(own),
        founding: false,
        ..world.node_state.clone()
    }))
}

fn first_name(source: &Source) -> String {
    format!("{}-0000", source.name)
}

fn settings(world: &World, source: &Source) -> Result<Arc<Settings>, Wait> {
    let version = world.local.etcd.clone().map_err(Wait::LocalObstacle)?;
    Ok(Arc::new(Settings::new(&world.node.site, version, &source.spec)))
}
