//! What must hold on every node before the first member stops.

use std::collections::BTreeMap;

use super::downgrade::{self, Stage};
use super::{fetch, route};
use crate::model::{
    AvailableVersions, Capability, Cluster, Guard, Member, Purpose, Report, Tried, Wait, World,
};
use crate::spec::Version;

/// A member that has restarts ahead of it.
pub struct Journey<'a> {
    pub member: &'a Member,
    pub running: Version,
    pub stops: Vec<Version>,
    /// The next version that its node has yet to fetch.
    pub to_fetch: Option<Version>,
}

/// The version that a member runs: as it answers itself, or else as its warden reports.
pub fn running(cluster: Cluster, member: &Member) -> Option<Version> {
    let reported = || Some(cluster.report(member.id)?.settings.as_ref()?.version);
    member.probe.as_ref().map(|probe| probe.version).ok().or_else(reported)
}

/// The restarts ahead of each member whose warden reports on it, or all the versions that nodes lack.
pub fn journeys(cluster: Cluster<'_>) -> Result<Vec<Journey<'_>>, Wait> {
    may_go_down(cluster)?;
    let (mut journeys, mut nodes_by_lack) = (vec![], BTreeMap::<_, Vec<_>>::new());
    for member in cluster.assigned() {
        let (Some(warden), Some(running)) = (cluster.warden(member.id), running(cluster, member)) else {
            continue;
        };
        let Some(Report {
            settings: Some(settings),
            available_versions: Some(available_versions),
            fetching,
            ..
        }) = &warden.member
        else {
            continue;
        };
        match fetch::stops(running, settings, cluster.spec, available_versions, fetching.as_deref()) {
            Ok((stops, _)) if stops.is_empty() => {}
            Ok((stops, to_fetch)) => journeys.push(Journey { member, running, stops, to_fetch }),
            Err(lacks) => nodes_by_lack.entry(lacks).or_default().push(warden.node.name.as_str()),
        }
    }
    let needs =
        nodes_by_lack.iter().map(|(lacks, nodes)| format!("on {}: {}", nodes.join(", "), lacks.join(", ")));
    if nodes_by_lack.is_empty() { Ok(journeys) } else { Err(Wait::EtcdLacking { needs: needs.collect() }) }
}

/// The spec may go back as far as etcd's downgrades lead, but not for a pivot.
/// Otherwise it may go back to a lower minor version only while a member that stays is still on it.
/// Once none is, etcd moves the cluster's version up, and no older binary starts after that.
/// A member that holds the slot may be leaving the old version at this moment.
fn may_go_down(cluster: Cluster) -> Result<(), Wait> {
    let (Some(wanted), true) = (cluster.spec.version, Guard::DownOnlyAsEtcdAllows.is_on()) else {
        return Ok(());
    };
    let versions =
        cluster.view.members.iter().filter_map(|member| Some((member.id, running(cluster, member)?)));
    let Some(newest) = versions.clone().map(|(_, version)| version).max() else { return Ok(()) };
    let can_downgrade = newest.has(Capability::Downgrade) && wanted.minor() >= newest.lowest_downgrade();
    if can_downgrade && !cluster.state.assignments.is_empty() {
        return Ok(());
    }
    let is_restarting = |id| cluster.state.holds(id, Purpose::Restart);
    let bound_for = cluster.desired.spec.version.map_or(0, |live| live.minor());
    let may_reach = |(id, it): (_, Version)| it.minor + u32::from(is_restarting(id) && it.minor < bound_for);
    let none_is_above = versions.clone().all(|member| may_reach(member) <= wanted.minor());
    let mut staying = versions.filter(|(id, _)| !cluster.state.is_leaving(*id));
    if none_is_above || staying.any(|member| may_reach(member) <= wanted.minor()) {
        return Ok(());
    }
    let kept = cluster.state.upgrade_snapshots.get(&wanted.minor());
    let snapshot = kept.map(|kept| format!("{} on {}", kept.path, kept.node));
    Err(Wait::VersionMismatch { wanted, running: newest, is_pivot: can_downgrade, snapshot })
}

/// A rollout goes on only if every member is healthy, and each warden has found its node fit for all stops.
/// No member that lacks a warden may be left behind on an older minor version, or by a downgrade.
pub fn require_ready(cluster: Cluster, journeys: &[Journey]) -> Result<(), Wait> {
    let changes_minor = journeys.iter().any(|it| it.stops.iter().any(|stop| stop.minor > it.running.minor));
    let is_behind = |member| {
        running(cluster, member).zip(cluster.spec.version).is_none_or(|(it, to)| it.minor < to.minor())
    };
    let begins_downgrade = matches!(downgrade::next_step(cluster), Some((_, Stage::Due)));
    for member in &cluster.view.members {
        let report = cluster.report(member.id);
        let has_reported = report.is_some_and(|it| it.settings.is_some() && it.available_versions.is_some());
        match cluster.state.node_of(member.id) {
            None if begins_downgrade || (changes_minor && is_behind(member)) => {
                return Err(Wait::NotOurs { name: member.label() });
            }
            Some(node) if !has_reported => {
                return Err(Wait::WardenToAct { node: node.clone(), what: "say what its node can run" });
            }
            Some(node) if journeys.iter().any(|it| it.member.id == member.id) => {
                require_images(cluster, member, node)?
            }
            _ => {}
        }
    }
    require_fetched(cluster, journeys)?;
    let troubles = cluster.troubles();
    if troubles.is_empty() {
        return Ok(());
    }
    Err(Wait::VoterUnhealthy { act: "go on with the rollout".into(), troubles })
}

/// Every node must have fetched all that its member will need. One that is in trouble is named first.
fn require_fetched(cluster: Cluster, journeys: &[Journey]) -> Result<(), Wait> {
    let waiting = journeys.iter().filter(|_| Guard::FetchBeforeStopping.is_on()).filter_map(|journey| {
        let trouble = cluster.report(journey.member.id)?.fetching.as_ref()?.trouble.clone();
        Some((cluster.state.node_of(journey.member.id)?.clone(), journey.to_fetch?, trouble))
    });
    match waiting.min_by_key(|(.., trouble)| trouble.is_none()) {
        Some((node, version, trouble)) => Err(Wait::FetchingEtcd { node, version, trouble }),
        None => Ok(()),
    }
}

/// A node that runs pods must have tried the images of this generation of the spec, without trouble.
fn require_images(cluster: Cluster, member: &Member, node: &str) -> Result<(), Wait> {
    let available = cluster.report(member.id).and_then(|it| it.available_versions.as_deref());
    let Some(AvailableVersions::Images(tried)) = available else { return Ok(()) };
    match tried.as_ref().filter(|tried| tried.generation == cluster.desired.generation) {
        None => Err(Wait::WardenToAct { node: node.into(), what: "try the images" }),
        Some(Tried { trouble: Some(why), .. }) => {
            Err(Wait::ImageNotReady { node: node.into(), why: why.clone() })
        }
        Some(_) => Ok(()),
    }
}

/// The images that this node's member has ahead of it.
pub fn images_to_try(world: &World) -> Vec<Version> {
    let (Some(own), Some(spec)) = (&world.node_state.member, world.spec()) else { return vec![] };
    if spec.check_form().is_err() {
        return vec![];
    }
    let probe = world.listed(own.id).and_then(|member| member.probe.as_ref().ok());
    let running = probe.map_or(own.settings.version, |probe| probe.version);
    route::stops(running, &own.settings, spec, &AvailableVersions::Images(None)).unwrap_or_default()
}
