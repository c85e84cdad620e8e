//! Keeping clients from noticing that a member is stopped, defragmented or removed.
//!
//! Once the departure is in the cluster state, each gateway moves its connections away. If the member leads,
//! each then holds requests back, because raft drops the proposals that it gets during a handover. The wardens
//! pass their gateways' progress on in their registrations, and the act waits for it.

pub mod connection;
pub mod routes;

use std::time::Duration;

use crate::model::{Capability, Cluster, GatewayReport, LocalStep, Member, MemberId, Wait, World};

/// How long gateways have to move their connections. A stuck one must not hold the cluster up.
const DRAIN_LIMIT: Duration = Duration::from_secs(3);
/// When the wait for gateways ends altogether. The others' pause began at [`DRAIN_LIMIT`], and is not over yet.
pub const LIMIT: Duration = Duration::from_millis(3300);

/// Waits until every gateway is ready for `member` to hand over and stop serving.
pub fn await_gateways(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let is_departing = cluster.state.departures().any(|(id, _)| id == member.id);
    let may_have_clients = member.has_voted() && member.is_healthy();
    if !is_departing || !may_have_clients || cluster.world.clocks.departure.total() >= LIMIT {
        return Ok(());
    }
    await_drained(cluster, member)?;
    await_each(cluster, member, |gateway| {
        !hands_over(cluster, member) || gateway.paused_for == Some(member.id)
    })
}

/// Tells this node's gateway when to hold requests back, and when to let them go.
pub fn pause_or_resume(world: &World) -> Option<LocalStep> {
    let wanted = Cluster::current(world).filter(|cluster| is_under_way(*cluster)).and_then(next_to_hand_over);
    (world.local.gateway.as_ref()?.paused_for != wanted).then_some(LocalStep::PauseGateway(wanted))
}

/// Whether gateways are making way for a departure, during which clients wait on each pass of the loop.
pub fn is_under_way(cluster: Cluster) -> bool {
    let clock = &cluster.world.clocks.departure;
    clock.is_running() && clock.total() < LIMIT + connection::LONGEST_PAUSE
}

fn next_to_hand_over(cluster: Cluster) -> Option<MemberId> {
    let mut departing = cluster.state.departures().filter_map(|(id, _)| cluster.view.member(id));
    let leader = departing.find(|member| hands_over(cluster, member))?;
    await_drained(cluster, leader).is_ok().then_some(leader.id)
}

fn hands_over(cluster: Cluster, member: &Member) -> bool {
    cluster.leads(member)
        && cluster.view.voters().count() > 1
        && cluster.view.all_have(Capability::MoveLeader)
}

fn await_drained(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let is_overdue = cluster.world.clocks.departure.total() >= DRAIN_LIMIT;
    await_each(cluster, member, |gateway| is_overdue || gateway.drained.contains(&member.id))
}

fn await_each(
    cluster: Cluster,
    member: &Member,
    is_ready: impl Fn(&GatewayReport) -> bool,
) -> Result<(), Wait> {
    match cluster.nodes().find(|host| host.gateway.as_ref().is_some_and(|gateway| !is_ready(gateway))) {
        Some(host) => Err(Wait::GatewayDraining { node: host.node.name.clone(), name: member.label() }),
        None => Ok(()),
    }
}
