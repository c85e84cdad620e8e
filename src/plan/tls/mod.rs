//! Changing certificates with no outage.
//!
//! Each warden installs its own node's files (`install`), if they suit the members' settings (`demands`), and
//! goes back if they do not work (`trial`). A change of CA goes by stages in the cluster state, which any
//! warden advances (`rotation`). The restarts are the ordinary ones, through the disruption slot.

mod demands;
mod install;
mod rotation;
mod trial;

pub use demands::{Demands, suit_certificates};
pub use install::renew;
pub use rotation::{confirm, explain_restart};

use super::{Decision, transport};
use crate::model::{
    Cluster, ClusterView, Credentials, Data, Guard, Guidance, Install, InstallFor, Member, MemberId,
    OwnMember, PeerGuidance, Reload, Stage, TlsReport, TransportChange, Trust, World,
};

/// Decides for this node's certificates, a change of CA and a move to TLS: the first step, or else the first
/// reason to wait.
pub fn tend(world: &World) -> Decision {
    let (tls, cluster) = (&world.local.tls, Cluster::current(world));
    let has_certificates = tls.installed.is_some() || tls.offered.is_some();
    let own = has_certificates.then(|| install::next(world)).flatten();
    let may_rotate =
        |it: &Cluster| has_certificates && (it.state.transport.is_none() || it.state.rotation.is_some());
    let rotation = cluster.filter(|it| may_rotate(it) && !awaits_use(world)).and_then(rotation::steer);
    let decisions = [own, rotation, cluster.and_then(transport::steer)];
    decisions.into_iter().flatten().min_by_key(Result::is_err)
}

/// Whether the spec names secrets that nothing uses yet, so that they may still change freely.
fn awaits_use(world: &World) -> bool {
    latest_change(world).is_some_and(|change| !change.has_begun())
}

fn latest_change(world: &World) -> Option<TransportChange> {
    Cluster::current(world).map_or(world.transport_change(), |cluster| cluster.state.transport)
}

pub fn report(world: &World) -> Option<TlsReport> {
    let tls = &world.local.tls;
    let installed = tls.installed.as_ref()?;
    let has_member = world.node_state.member.is_some();
    // Others end a stage on this report, so it says nothing that this node may have to take back.
    let keeps_trust = tls.trial.as_ref().is_none_or(|trial| trial.former.trust == installed.trust);
    Some(TlsReport {
        trust: installed.trust.clone(),
        is_read: world.node_state.reload.is_none() && keeps_trust,
        serves: (tls.served && tls.trial.is_none()).then(|| installed.issuers.clone()),
        leaves: if has_member { tls.leaves.clone() } else { None },
        superseded: if has_member { tls.superseded.clone() } else { vec![] },
        renewal: trial::renewal(world, install::awaited_leaves(world)),
        offered: tls.offered.as_ref().map(|offered| offered.trust.clone()),
        expired: tls.expired,
        round: Cluster::current(world).and_then(|cluster| Some(cluster.state.rotation.as_ref()?.round)),
    })
}

fn reports(cluster: Cluster<'_>) -> impl Iterator<Item = &TlsReport> {
    cluster.assigned().filter_map(move |member| report_on(cluster, member.id))
}

fn report_on(cluster: Cluster<'_>, id: MemberId) -> Option<&TlsReport> {
    cluster.warden(id)?.tls.as_ref()
}

/// The CAs that a node should trust and take its leaves from.
/// What a rotation asks for, or else what the members run on, if they are agreed and it still works.
pub fn guidance(cluster: Cluster) -> Option<Guidance> {
    if let Some(rotation) = &cluster.state.rotation {
        return Some(rotation.guidance());
    }
    let trust = &reports(cluster).find(|report| !report.expired)?.trust;
    let is_agreed = reports(cluster).all(|report| report.is_read && report.trust == *trust);
    is_agreed.then(|| Guidance { trust: trust.clone(), issuers: trust.clone() })
}

/// What a warden tells a node that cannot read the cluster state. Without quorum it goes by its own files.
pub fn peer_guidance(world: &World) -> Option<PeerGuidance> {
    if let Some(cluster) = Cluster::current(world) {
        return Some(PeerGuidance { guidance: guidance(cluster)?, has_quorum: true });
    }
    world.node_state.member.as_ref()?;
    let Credentials { trust, issuers, .. } = world.local.tls.installed.clone()?;
    Some(PeerGuidance { guidance: Guidance { trust, issuers }, has_quorum: false })
}

/// Why this node may not join during a change of CA.
/// A stage that is over stays over, so a joiner must bring with it whatever that stage asked of members.
pub fn obstacle(world: &World) -> Option<String> {
    let cluster = Cluster::current(world)?;
    let rotation = cluster.state.rotation.as_ref()?;
    let installed = world.local.tls.installed.as_ref()?;
    let needed =
        if rotation.stage == Stage::TrustBoth { rotation.from.clone() } else { rotation.guidance().trust };
    let lacks_cas = !installed.trust.covers(&needed);
    // A member that has the new CA on trial may go back, and would then refuse a peer with leaves from it.
    let may_go_back = |member: &Member| match report_on(cluster, member.id) {
        Some(report) => !report.is_read || !report.trust.covers(&rotation.both),
        None => member.probe.is_ok(),
    };
    let issuers = match rotation.stage {
        Stage::TrustBoth if cluster.assigned().any(may_go_back) => &rotation.from,
        Stage::TrustBoth | Stage::ClientsTrust | Stage::NewLeaves => &rotation.both,
        Stage::ClientsReissued | Stage::DropOld => &rotation.to,
    };
    let lacks_leaves = !issuers.accepts(&installed.issuers);
    ((lacks_cas || lacks_leaves) && Guard::JoinerKeepsUp.is_on()).then(|| {
        "the cluster is changing its CA, and this node lacks the secrets that the members have".into()
    })
}

/// Whether the member has yet to read the CAs that the cluster state asks for. Its warden may not know yet.
pub fn awaits_restart(cluster: Cluster, id: MemberId) -> bool {
    let wanted = cluster.state.rotation.as_ref().map(|rotation| rotation.guidance().trust);
    report_on(cluster, id)
        .is_some_and(|report| !report.is_read || wanted.is_some_and(|wanted| wanted != report.trust))
}

/// Whether certificate errors keep the member from serving already, so that its restart takes no slot.
pub fn is_shut_out(world: &World, own: &OwnMember) -> bool {
    let serves =
        world.cluster_view.current().and_then(|view| view.member(own.id)).is_some_and(Member::is_healthy);
    world.node_state.reload == Some(Reload::ShutOut)
        && world.cluster_view != ClusterView::Unobserved
        && !serves
}

/// This node's peer URL, if it has neither a member nor data. It says so when it asks a peer for guidance.
pub fn vacancy(world: &World) -> Option<String> {
    (world.node_state.member.is_none() && world.local.data == Data::Empty).then(|| world.node.site.peer_url())
}

/// The install of `leaves` and `trust` for keeping, with the restart that the member needs to read them.
fn order(world: &World, leaves: &Credentials, trust: &Trust, is_shut_out: bool) -> Install {
    let tls = &world.local.tls;
    // A member that keeps exiting is judged on these files only once it has been started on them.
    let reads_leaves = tls.reads_leaves_once || world.local.rollout.failing.is_some();
    // The operator's bundle is the warden's alone.
    let is_unread = tls.installed.as_ref().is_none_or(|old| {
        (&old.trust.peer, &old.trust.server) != (&trust.peer, &trust.server)
            || (old.leaves != leaves.leaves && reads_leaves)
    });
    let urgency = if is_shut_out { Reload::ShutOut } else { Reload::InTurn };
    // In a move to TLS a member may not read them yet, and has its restarts ahead.
    let reads_any =
        |own: &OwnMember| own.settings.site.modes().reads_secrets() || latest_change(world).is_none();
    let needs_restart = world.node_state.member.as_ref().is_some_and(reads_any)
        && (is_unread || world.node_state.reload.is_some());
    let reload = world.node_state.reload.max(needs_restart.then_some(urgency));
    Install { leaves: leaves.leaves, trust: trust.clone(), reload, purpose: InstallFor::Keeping }
}
