//! New certificates are tried on one member, and kept only once new connections work in both directions.
//!
//! A node claims its turn in its registration, and goes ahead when a quorum shows that claim and no other.
//! The disruption slot is not taken, since no member stops. Going back takes nothing but this node.

use super::order;
use crate::model::{
    Cluster, ClusterView, Install, InstallFor, Member, OwnMember, Purpose, Rejected, Renewal, Step,
    Thumbprint, TlsWait, World,
};
use crate::plan::member;

/// Keeps what is on trial, or goes back.
pub fn conclude(world: &World) -> Option<Step> {
    let tls = &world.local.tls;
    let (trial, installed) = tls.trial.as_ref().zip(tls.installed.as_ref())?;
    let keep = || Step::Install(order(world, installed, &installed.trust, false));
    let Some(own) = &world.node_state.member else { return Some(keep()) };
    let has_read = world.node_state.reload.is_none();
    let is_healthy = world.listed(own.id).is_some_and(Member::is_healthy);
    let failure = match (&trial.outcome, &world.local.rollout.failing) {
        (Some(Err(why)), _) => Some(why.clone()),
        (_, Some(exit)) if has_read && !world.local.process.is_up() => {
            Some(format!("its member keeps exiting ({exit})"))
        }
        _ => None,
    };
    if let Some(why) = failure {
        let back = order(world, &trial.former, &trial.former.trust, has_read && !is_healthy);
        return Some(Step::Install(Install { purpose: InstallFor::GoingBack(why), ..back }));
    }
    (trial.outcome == Some(Ok(())) && has_read && is_healthy && !is_restarting(world, own)).then(keep)
}

fn is_restarting(world: &World, own: &OwnMember) -> bool {
    Cluster::current(world).is_some_and(|cluster| cluster.state.holds(own.id, Purpose::Restart))
}

/// Whether there is a member to try certificates on, and something to go back to.
pub fn has_way_back(world: &World) -> bool {
    let can_run = world.node_state.member.as_ref().is_some_and(|own| member::loss(world, own).is_none());
    can_run && !world.local.tls.expired && !world.local.tls.is_unfit
}

/// New leaves may go on trial only if this node alone claims the turn, and they have failed on no other.
/// No turn is needed without quorum, under an alarm, or for a member that keeps exiting.
/// An error with no reason passes by itself.
pub fn may_begin(world: &World, leaves: Thumbprint) -> Result<(), Option<TlsWait>> {
    // A member that keeps exiting has nothing to lose, and these may be the cure.
    if world.local.rollout.failing.is_some() {
        return Ok(());
    }
    if world.cluster_view == ClusterView::Unobserved || !world.local.process.is_up() {
        return Err(None);
    }
    // Nobody can claim a turn then, and the old certificates may be the cause.
    let Some(cluster) = Cluster::current(world).filter(|cluster| cluster.view.alarm().is_none()) else {
        return Ok(());
    };
    if let Some(wait) = failure_of(cluster, Some(leaves)) {
        return Err(Some(wait));
    }
    if has_claimed(cluster) && rivals(cluster).next().is_none() { Ok(()) } else { Err(None) }
}

/// What this node tells the others of its renewal. `wanted` are the leaves that it has yet to install.
pub fn renewal(world: &World, wanted: Option<Thumbprint>) -> Option<Renewal> {
    let tls = &world.local.tls;
    let (installed, own) = tls.installed.as_ref().zip(world.node_state.member.as_ref())?;
    let is_up = world.local.process.is_up();
    if let Some(trial) = &tls.trial {
        // A member that is down for another reason must not hold the others up until their leaves expire.
        let is_under_way = is_up || world.local.rollout.failing.is_some() || is_restarting(world, own);
        let claims_turn = is_under_way && trial.former.leaves != installed.leaves;
        return Some(Renewal { leaves: installed.leaves, claims_turn, failure: None });
    }
    if let Some(Rejected { leaves, why, .. }) = tls.rejected.clone() {
        return Some(Renewal { leaves, claims_turn: false, failure: Some(why) });
    }
    let (leaves, cluster) = wanted.zip(Cluster::current(world))?;
    // Of two that claim at once, the one whose name sorts later gives way.
    let is_open = rivals(cluster).all(|rival| has_claimed(cluster) && *rival > *world.node.name);
    let claims_turn = is_up && is_open && failure_of(cluster, Some(leaves)).is_none();
    Some(Renewal { leaves, claims_turn, failure: None })
}

/// Another node's failure with these leaves, or with any.
pub fn failure_of(cluster: Cluster, leaves: Option<Thumbprint>) -> Option<TlsWait> {
    let mut others = renewals(cluster).filter(|(node, _)| *node != cluster.world.node.name);
    others.find_map(|(node, renewal)| {
        let why = renewal.failure.clone()?;
        let is_relevant = leaves.is_none_or(|leaves| leaves == renewal.leaves);
        is_relevant.then(|| TlsWait::CertificatesPutBack { node: node.into(), why })
    })
}

fn renewals(cluster: Cluster<'_>) -> impl Iterator<Item = (&str, &Renewal)> {
    cluster.assigned().filter_map(move |member| {
        let warden = cluster.warden(member.id)?;
        Some((warden.node.name.as_str(), warden.tls.as_ref()?.renewal.as_ref()?))
    })
}

fn has_claimed(cluster: Cluster) -> bool {
    renewals(cluster).any(|(node, renewal)| node == cluster.world.node.name && renewal.claims_turn)
}

/// The other nodes that claim the turn.
fn rivals(cluster: Cluster<'_>) -> impl Iterator<Item = &str> {
    let claims = renewals(cluster).filter(|(_, renewal)| renewal.claims_turn).map(|(node, _)| node);
    claims.filter(move |node| *node != cluster.world.node.name)
}
