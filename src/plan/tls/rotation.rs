//! The stages of a change of CA. Each begins only when every member has completed the one before.

use super::{report_on, reports, trial};
use crate::model::{Cluster, Guard, Member, Rotation, Stage, Step, TlsReport, TlsWait, Trust, Wait};
use crate::plan::request::RequestDecision;
use crate::plan::{Decision, disruption, rollout};
use crate::problem::Problem;

/// Begins or advances a change of CA. While that waits, another node's failed trial is the reason given.
pub fn steer(cluster: Cluster) -> Decision {
    match (advance(cluster), trial::failure_of(cluster, None)) {
        (None | Some(Err(_)), Some(failure)) => Some(Err(failure.into())),
        (decision, _) => decision,
    }
}

fn advance(cluster: Cluster) -> Decision {
    match (proposal(cluster), &cluster.state.rotation) {
        (Some(anew), _) => Some(record(cluster, Some(anew))),
        (None, Some(rotation)) => Some(successor(cluster, rotation).and_then(|next| record(cluster, next))),
        (None, None) => unserved(cluster).or_else(|| partly_offered(cluster)).map(|wait| Err(wait.into())),
    }
}

/// The rotation to begin, or to begin anew, if the offered CAs call for one.
/// Every member's node must offer the same CAs, so that one stray secret changes nobody's trust.
fn proposal(cluster: Cluster) -> Option<Rotation> {
    let reports: Vec<_> =
        cluster.view.members.iter().map(|member| report_on(cluster, member.id)).collect::<Option<_>>()?;
    let to = reports.first()?.offered.as_ref()?;
    if reports.iter().any(|report| report.offered.as_ref() != Some(to)) {
        return None;
    }
    let trusts = || reports.iter().map(|report| report.trust.clone());
    // The cluster state has only thumbprints. A CA that no node has any more could never be installed.
    let at_hand = || trusts().fold(to.clone(), |all, own| all.union(&own));
    let (from, in_use) = match &cluster.state.rotation {
        Some(rotation) if rotation.to == *to && at_hand().covers(&rotation.guidance().trust) => return None,
        Some(rotation) => (
            trusted_by_all(rotation).intersection(&at_hand()),
            rotation.guidance().trust.intersection(&at_hand()),
        ),
        None if reports.iter().all(|report| report.trust == *to) => return None,
        None => (trusts().reduce(|all, own| all.intersection(&own))?, at_hand()),
    };
    let round = cluster.state.rotation.as_ref().map_or(0, |rotation| rotation.round.wrapping_add(1));
    let both = in_use.union(to);
    Some(Rotation { from, both, to: to.clone(), stage: Stage::TrustBoth, confirmed: false, round })
}

/// The CAs that every member is known to trust at this stage.
fn trusted_by_all(Rotation { from, to, stage, .. }: &Rotation) -> Trust {
    match stage {
        Stage::TrustBoth | Stage::ClientsTrust => from.clone(),
        Stage::NewLeaves | Stage::ClientsReissued => from.union(to),
        Stage::DropOld => to.clone(),
    }
}

/// The rotation at its next stage, or `None` when it is over.
/// A stage ends only when every member has completed it, and a gate only when the operator has confirmed it.
fn successor(cluster: Cluster, rotation: &Rotation) -> Result<Option<Rotation>, Wait> {
    let client_dir = cluster.world.local.tls.client_dir.clone();
    match rotation.stage {
        _ if rotation.confirmed || !Guard::GatesAwaitConfirmation.is_on() => {}
        Stage::ClientsTrust => return Err(TlsWait::ClientsTrust { client_dir }.into()),
        Stage::ClientsReissued => return Err(TlsWait::ClientsReissued { client_dir }.into()),
        Stage::TrustBoth | Stage::NewLeaves | Stage::DropOld => {}
    }
    require_complete(cluster, rotation)?;
    // A gate that concerns no client is left out, as when only the peers' CA changes.
    let servers_change = !rotation.from.operator.is_superset(&rotation.to.operator);
    let clients_change = !rotation.to.server.is_superset(&rotation.both.server);
    let stage = match rotation.stage {
        Stage::TrustBoth if servers_change => Stage::ClientsTrust,
        Stage::TrustBoth | Stage::ClientsTrust => Stage::NewLeaves,
        Stage::NewLeaves if clients_change => Stage::ClientsReissued,
        Stage::NewLeaves | Stage::ClientsReissued if rotation.both != rotation.to => Stage::DropOld,
        Stage::NewLeaves | Stage::ClientsReissued | Stage::DropOld => return Ok(None),
    };
    Ok(Some(Rotation { stage, confirmed: false, ..rotation.clone() }))
}

fn require_complete(cluster: Cluster, rotation: &Rotation) -> Result<(), Wait> {
    let describe = |it: &Member| Some(format!("{}: {}", it.label(), shortfall(cluster, rotation, it)?));
    let behind: Vec<_> = cluster.view.members.iter().filter_map(describe).collect();
    if behind.is_empty() {
        return Ok(());
    }
    let is_unattended = |id| cluster.warden(id).is_none() && cluster.state.hold_on(id).is_none();
    let absent = cluster.assigned().find(|member| !member.is_healthy() && is_unattended(member.id));
    let absent = absent.map(|member| member.label());
    Err(TlsWait::RotatingCa { stage: rotation.stage, behind, absent }.into())
}

fn shortfall(cluster: Cluster, rotation: &Rotation, member: &Member) -> Option<&'static str> {
    let Some(report) = report_on(cluster, member.id) else { return Some("no warden reports on it") };
    let serves_new = report.serves.as_ref().is_some_and(|issuers| rotation.to.accepts(issuers));
    if report.round != Some(rotation.round) || report.trust != rotation.guidance().trust {
        Some("its node has yet to install the CAs")
    } else if !report.is_read && Guard::StageAwaitsRestarts.is_on() {
        Some("it has yet to restart")
    } else if rotation.stage >= Stage::NewLeaves && !serves_new && Guard::DropOnlyUnusedCa.is_on() {
        Some("it has yet to serve certificates from the new CA")
    } else {
        (!member.is_healthy()).then_some("it is not healthy")
    }
}

/// Records the rotation, unless the cluster is paused or a membership operation is in flight.
fn record(cluster: Cluster, rotation: Option<Rotation>) -> Result<Step, Wait> {
    cluster.require_unpaused()?;
    // A joiner has confirmed that it is fit for this stage, and is not in the list yet.
    disruption::await_operation(cluster)?;
    let note = match &rotation {
        Some(Rotation { stage: Stage::TrustBoth, round: 0, .. }) => "began a CA rotation".into(),
        Some(Rotation { stage: Stage::TrustBoth, .. }) => {
            "began the CA rotation anew, for other secrets".into()
        }
        Some(Rotation { stage, .. }) => format!("the CA rotation has reached {stage}"),
        None => "finished the CA rotation".into(),
    };
    Ok(Step::Commit(cluster.edit_state(|state| state.rotation = rotation).noting(note)))
}

fn nodes_where(cluster: Cluster, holds: impl Fn(&Member, Option<&TlsReport>) -> bool) -> Vec<String> {
    let place = |member: &Member| cluster.state.node_of(member.id).cloned().unwrap_or_else(|| member.label());
    let members = cluster.view.members.iter().filter(|member| holds(member, report_on(cluster, member.id)));
    let mut nodes: Vec<_> = members.map(place).collect();
    nodes.sort();
    nodes
}

/// The reason to wait while a healthy voter has yet to serve its newest leaves.
/// Nodes may each have their own, but a leaf that two shared is out of date once either replaces it.
fn unserved(cluster: Cluster) -> Option<TlsWait> {
    let superseded: Vec<_> = reports(cluster).flat_map(|report| &report.superseded).collect();
    let lacks_secrets = |report: &TlsReport| {
        let mut own = report.leaves.iter().flat_map(|leaves| leaves.thumbprints());
        report.renewal.is_none() && own.any(|leaf| superseded.contains(&&leaf))
    };
    let is_behind = |it: &TlsReport| it.serves.is_none() || it.renewal.is_some() || lacks_secrets(it);
    let nodes = nodes_where(cluster, |member, report| {
        member.is_voter() && member.is_healthy() && report.is_some_and(is_behind)
    });
    let lack = nodes_where(cluster, |_, report| report.is_some_and(lacks_secrets));
    (!nodes.is_empty()).then_some(TlsWait::LeavesNotServed { nodes, lack })
}

/// What a member's restart is for, if that is certificates and not the spec.
pub fn explain_restart(cluster: Cluster, member: &Member) -> Option<Wait> {
    let (warden, report) = cluster.warden(member.id).zip(report_on(cluster, member.id))?;
    let wait = match &cluster.state.rotation {
        _ if rollout::is_pending(cluster) => return None,
        Some(Rotation { stage, .. }) => {
            let behind = vec![format!("{}: it is restarting", member.label())];
            TlsWait::RotatingCa { stage: *stage, behind, absent: None }
        }
        None if report.is_read && report.renewal.is_none() => return None,
        None => TlsWait::LeavesNotServed { nodes: vec![warden.node.name.clone()], lack: vec![] },
    };
    Some(wait.into())
}

/// The reason to wait while only some members' nodes offer a new CA.
fn partly_offered(cluster: Cluster) -> Option<TlsWait> {
    let new = reports(cluster).find_map(|it| it.offered.as_ref().filter(|new| **new != it.trust))?;
    let offers = |report: Option<&TlsReport>| report.is_some_and(|it| it.offered.as_ref() == Some(new));
    Some(TlsWait::NewCaPending {
        files: cluster.world.local.tls.changed_files.clone(),
        have: nodes_where(cluster, |_, report| offers(report)),
        lack: nodes_where(cluster, |_, report| !offers(report)),
    })
}

/// Records the operator's word that the clients are ready, which they cannot be before the gate is reached.
pub fn confirm(cluster: Cluster, gate: Stage) -> RequestDecision {
    let Some(rotation) = &cluster.state.rotation else {
        let fix = "one begins when every member's node has the new secrets";
        return match partly_offered(cluster) {
            _ if proposal(cluster).is_some() => Err(Wait::Busy("beginning the CA rotation".into()).into()),
            Some(why) => Err(Problem::new(format!("no CA rotation is under way: {why}"), fix).into()),
            None => Ok(None),
        };
    };
    if rotation.stage < gate {
        let wait = successor(cluster, rotation).err().unwrap_or(Wait::Busy("the CA rotation".into()));
        return Err(wait.into());
    }
    let confirmed = Rotation { confirmed: true, ..rotation.clone() };
    let commit = cluster.edit_state(|state| state.rotation = Some(confirmed));
    let is_shut = rotation.stage == gate && !rotation.confirmed;
    Ok(is_shut.then(|| Step::Commit(commit.noting(format!("a person confirmed {gate}")))))
}
