//! Moving a running cluster to mutual TLS, from plain HTTP, from auto-TLS, or from TLS on one port.
//!
//! The cluster state names a stage, which any warden advances once every member runs it. The restarts are
//! the ordinary ones: through the disruption slot, on probation, and the leader's last.

mod route;

use super::request::RequestDecision;
use super::{Decision, disruption};
use crate::model::{
    ClientGate, Cluster, Condition, Guard, Member, MemberId, Mode, Modes, OwnMember, Posture, Settings, Step,
    TlsWait, TransportChange, View, Wait, World,
};
use crate::problem::Problem;
use crate::spec::Spec;

/// The spec may ask only for what the members can be brought to with no outage.
pub fn may_change(cluster: Cluster, new: &Spec) -> Result<(), Problem> {
    route::stages(cluster, new).map(drop)
}

/// The change with which a pivot begins if its boot members speak plain HTTP, and so could dial no successor
/// that listens with TLS. Their clients get the same gate as in any other move.
pub fn for_pivot(view: &View, spec: &Spec) -> Option<TransportChange> {
    let (wanted, is_plain) = (Modes::of(spec), |url: &str| url.starts_with("http://"));
    let has_plain_peers = view.members.iter().flat_map(|member| &member.peer_urls).any(|url| is_plain(url));
    let has_plain_clients = spec.boot_endpoint().is_some_and(is_plain) && wanted.clients == Mode::MutualTls;
    let clients = if has_plain_clients { Mode::HttpOrTls } else { wanted.clients };
    let from = Modes { peers: Mode::HttpOrTls, clients };
    (has_plain_peers && wanted.peers == Mode::MutualTls).then_some(TransportChange {
        from,
        stage: from,
        wardens: Mode::MutualTls,
        confirmed: false,
    })
}

/// Advances the change, or says why not.
pub fn steer(cluster: Cluster) -> Decision {
    let change = cluster.state.transport?;
    Some(successor(cluster, change).and_then(|next| record(cluster, change, next)))
}

/// The next stage, or `None` when the change is over.
/// A stage ends only when every member runs it, and a gate only when the operator has confirmed it.
fn successor(cluster: Cluster, change: TransportChange) -> Result<Option<TransportChange>, Wait> {
    let next = route::next(change, cluster.spec).map_err(Wait::SpecRefused)?;
    let is_withdrawn = next.is_none() && !change.has_begun();
    if is_withdrawn || next.is_some_and(|next| route::is_way_back(&change, &next)) {
        return Ok(next);
    }
    require_complete(cluster, change)?;
    if !change.has_begun() {
        require_secrets(cluster)?;
    }
    let client_dir = cluster.world.local.tls.client_dir.clone();
    match next.and_then(|next| route::gate(&change, &next)) {
        _ if change.confirmed || !Guard::ModeAwaitsClients.is_on() => Ok(next),
        Some(ClientGate::ClientsKnowCa) => Err(TlsWait::ClientsKnowCa { client_dir }.into()),
        Some(ClientGate::ClientsMoved) => Err(TlsWait::ClientsMoved { client_dir }.into()),
        None => Ok(next),
    }
}

fn require_complete(cluster: Cluster, change: TransportChange) -> Result<(), Wait> {
    let describe = |it: &Member| Some(format!("{}: {}", it.label(), shortfall(cluster, change, it)?));
    let behind: Vec<_> = cluster.view.members.iter().filter_map(describe).collect();
    if behind.is_empty() || !Guard::ModeAwaitsMembers.is_on() {
        return Ok(());
    }
    if let Some(halt) = cluster.state.halt_of(cluster.desired.generation) {
        return Err(Wait::RolloutStopped { name: halt.name.clone(), why: halt.why.clone() });
    }
    let unowned = cluster.view.members.iter().find(|it| it.has_voted() && !cluster.state.is_assigned(it.id));
    let (stage, unowned) = (change.stage.to_string(), unowned.map(|member| member.label()));
    Err(TlsWait::MovingToTls { stage, behind, unowned }.into())
}

fn shortfall(cluster: Cluster, change: TransportChange, member: &Member) -> Option<&'static str> {
    let Some((warden, report)) = cluster.warden(member.id).zip(cluster.report(member.id)) else {
        return Some("no warden reports on it");
    };
    if change.has_begun() && !warden.node.site.tls {
        Some("its warden has yet to use its certificates")
    } else if report.site.modes() != change.stage {
        Some("it has yet to restart")
    } else if cluster.state.hold_on(member.id).is_some() {
        Some("it holds the disruption slot")
    } else if !member.is_listed_as(&report.site) {
        Some("its peer URL has yet to be updated")
    } else {
        (!member.is_healthy() || report.condition != Condition::Answering).then_some("it is not healthy")
    }
}

/// The members' nodes and the coordinator's must have installed secrets from one CA. A warden without them
/// could not verify the others' records from here on.
fn require_secrets(cluster: Cluster) -> Result<(), Wait> {
    let coordinator = cluster.records.coordinator.as_ref().map(|it| &it.node);
    let is_needed = |node: &String| cluster.state.has_member_on(node) || coordinator == Some(node);
    let mut wardens: Vec<_> = cluster.nodes().filter(|warden| is_needed(&warden.node.name)).collect();
    let trusts = wardens.iter().map(|warden| {
        let usable =
            warden.tls.as_ref().filter(|tls| tls.offered.as_ref() == Some(&tls.trust) && !tls.expired);
        usable.map(|tls| &tls.trust)
    });
    let trusts: Vec<_> = trusts.collect();
    if trusts.iter().all(|trust| trust.is_some() && trust == &trusts[0]) {
        return Ok(());
    }
    if trusts.contains(&None) {
        let mut lacks = trusts.iter().map(Option::is_none);
        wardens.retain(|_| lacks.next() == Some(true));
    }
    Err(TlsWait::SecretsAwaited { nodes: wardens.iter().map(|it| it.node.name.clone()).collect() }.into())
}

/// Records the next stage, unless the cluster is paused or busy with its membership or its CA.
fn record(cluster: Cluster, change: TransportChange, next: Option<TransportChange>) -> Result<Step, Wait> {
    cluster.require_unpaused()?;
    // A joiner has confirmed that it is fit for this stage, and is not in the list yet.
    disruption::await_operation(cluster)?;
    if cluster.state.rotation.is_some() {
        return Err(Wait::Busy("the CA rotation".into()));
    }
    // After the last commit no checksum is believed, so it has to be signed with a key.
    if cluster.world.transport_change() != Some(change) || lacks_certificates(cluster) {
        return Err(Wait::Looking);
    }
    let note = match next {
        Some(_) if !change.has_begun() => "began the move to TLS".into(),
        Some(next) => format!("the move to TLS has reached {}", next.stage),
        None => format!("ended the move to TLS, with {}", change.stage),
    };
    Ok(Step::Commit(cluster.edit_state(|state| state.transport = next).noting(note)))
}

/// Whether the others sign with their keys by now, and this node has none.
pub fn lacks_certificates(cluster: Cluster) -> bool {
    cluster.state.transport.is_some_and(|it| it.has_begun()) && cluster.world.local.tls.installed.is_none()
}

/// Whether the member has yet to restart for the stage in force.
pub fn awaits_restart(cluster: Cluster, id: MemberId) -> bool {
    let is_halted = cluster.state.halt_of(cluster.desired.generation).is_some();
    !is_halted && cluster.report(id).is_some_and(|report| report.site.modes() != stage(cluster))
}

/// What members are to run now. One may have been put back just as the move ended.
fn stage(cluster: Cluster) -> Modes {
    Posture::of(cluster.spec, cluster.state.transport).members
}

/// The settings that this node's member is to be restarted with now. Every voter must be healthy, and listed
/// as it listens: two members that are not cannot dial each other.
pub fn own_turn(cluster: Cluster, own: &OwnMember) -> Option<Settings> {
    let (stage, tls) = (stage(cluster), &cluster.world.local.tls);
    let is_settled = |member: &Member| {
        member.is_healthy() && cluster.report(member.id).is_some_and(|it| member.is_listed_as(&it.site))
    };
    let is_due = awaits_restart(cluster, own.id)
        && cluster.report(own.id)?.settings.as_ref() == Some(&own.settings)
        && (tls.installed.is_some() && !tls.is_unfit && !tls.expired)
        && (cluster.view.voters().all(is_settled) || !Guard::ListedBeforeNextRestart.is_on());
    is_due
        .then(|| Settings { site: own.settings.site.secured(true, stage), ..Settings::clone(&own.settings) })
}

/// Why this node may not join yet. A stage that is over stays over, so a joiner starts in the present one.
pub fn obstacle(world: &World) -> Option<String> {
    let cluster = Cluster::current(world)?;
    let stage = cluster.state.transport.map(|change| change.stage);
    let is_behind = match world.transport_change() {
        None if stage.is_none() => false,
        _ => world.node.site.modes() != stage.unwrap_or(Modes::of(cluster.spec)),
    };
    is_behind.then(|| "it has yet to follow the move to TLS".into())
}

/// Records the operator's word that the clients are ready, which they cannot be before the gate is reached.
pub fn confirm(cluster: Cluster, gate: ClientGate) -> RequestDecision {
    let stages = route::stages(cluster, cluster.spec)?;
    let ahead = stages.array_windows().position(|[from, to]| route::gate(from, to) == Some(gate));
    let (Some(change), Some(ahead)) = (cluster.state.transport, ahead) else {
        let fix = "one begins when the spec asks for mutual TLS on the client port";
        let is_passed = stages.iter().all(|it| matches!(it.stage.clients, Mode::ServerTls | Mode::MutualTls));
        return if is_passed {
            Ok(None)
        } else {
            Err(Problem::new(format!("no move to TLS has the gate {gate}"), fix).into())
        };
    };
    if ahead > 0 {
        return Err(successor(cluster, change).err().unwrap_or(Wait::Busy("the move to TLS".into())).into());
    }
    if change.confirmed {
        return Ok(None);
    }
    require_complete(cluster, change)?;
    let commit =
        cluster.edit_state(|state| state.transport = Some(TransportChange { confirmed: true, ..change }));
    Ok(Some(Step::Commit(commit.noting(format!("a person confirmed {gate}")))))
}

/// The way to `spec` for `plan`: a line for each gate, and for each round of restarts.
pub fn forecast(cluster: Cluster, spec: &Spec) -> Vec<String> {
    let stages = route::stages(cluster, spec).unwrap_or_default();
    let lines = stages.array_windows().flat_map(|[from, to]| {
        let gate = route::gate(from, to).filter(|_| !from.confirmed);
        let stage = match from.stage == to.stage {
            true => "wait for the secrets on every member's node".into(),
            false => format!("restart one at a time, with {}", to.stage),
        };
        gate.map(|gate| format!("wait for `etcd-warden pki confirm {gate}`")).into_iter().chain([stage])
    });
    lines.collect()
}
