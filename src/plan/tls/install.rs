//! Which leaves and which CAs this node's copy should hold.

use super::{awaits_use, guidance, order, trial};
use crate::model::{
    Cluster, ClusterView, Credentials, Guard, Guidance, Install, InstallFor, KnownCluster, NodeState,
    PeerGuidance, Rotation, Step, Thumbprint, TlsWait, Trust, World,
};
use crate::plan::Decision;

/// The next step for this node's certificates: end a trial, or install what is wanted.
pub fn next(world: &World) -> Decision {
    if let Some(step) = trial::conclude(world) {
        return Some(Ok(step));
    }
    match wanted(world)? {
        Ok(order) => in_turn(world, order),
        Err(wait) => Some(Err(wait.into())),
    }
}

/// The install that is safe whatever the cluster is doing, and so is done before it is asked.
pub fn renew(world: &World) -> Option<Step> {
    // A warden that stands aside cannot register, so it takes no turn.
    if world.node_state.too_new.is_none() && world.too_new().is_some() {
        return trial::conclude(world).or_else(|| in_turn(world, renewed(world)?)?.ok());
    }
    renewed(world).filter(|order| order.purpose == InstallFor::Keeping).map(Step::Install)
}

/// New leaves that this node has yet to install.
pub fn awaited_leaves(world: &World) -> Option<Thumbprint> {
    let installed = world.local.tls.installed.as_ref()?;
    Some(wanted(world)?.ok()?.leaves).filter(|leaves| *leaves != installed.leaves)
}

/// Installs `wanted`. New leaves on trial wait for this node's turn; what has failed is not tried again.
fn in_turn(world: &World, wanted: Install) -> Decision {
    let tls = &world.local.tls;
    let (Some(installed), InstallFor::Trial) = (&tls.installed, &wanted.purpose) else {
        return Some(Ok(Step::Install(wanted)));
    };
    let is_rejected = |order: &Install| {
        let rejected =
            tls.rejected.as_ref().filter(|it| (it.leaves, &it.trust) == (order.leaves, &order.trust));
        rejected.map(|it| TlsWait::CertificatesPutBack { node: world.node.name.clone(), why: it.why.clone() })
    };
    let has_turn = match is_rejected(&wanted) {
        Some(wait) => return Some(Err(wait.into())),
        // New CAs take a restart, and that has its own turn.
        None if wanted.leaves == installed.leaves => Ok(()),
        None => trial::may_begin(world, wanted.leaves),
    };
    let Err(wait) = has_turn else { return Some(Ok(Step::Install(wanted))) };
    // The member that has the turn may be waiting for this one to read the new CAs.
    let only_cas = install(world, installed, &wanted.trust, false);
    if wanted.trust != installed.trust && is_rejected(&only_cas).is_none() {
        return Some(Ok(Step::Install(only_cas)));
    }
    wait.map(|wait| Err(wait.into()))
}

type Wanted = Option<Result<Install, TlsWait>>;

fn wanted(world: &World) -> Wanted {
    match (renewed(world), guided(world)) {
        // New leaves may wait long for their turn, and must not hold up the CAs.
        (Some(renewed), Some(Ok(guided))) if renewed.purpose == InstallFor::Trial => Some(Ok(guided)),
        (renewed, guided) => renewed.map(Ok).or(guided),
    }
}

/// What the cluster's guidance asks this node to install, or a peer's if the cluster gives none.
fn guided(world: &World) -> Wanted {
    let installed = world.local.tls.installed.as_ref()?;
    let cluster = Cluster::current(world);
    let Some(guidance) = cluster.and_then(guidance) else {
        return find_way_back(world, installed).or_else(|| outlive_expiry(world, installed).map(Ok));
    };
    let guidance = match &cluster?.state.rotation {
        _ if is_unattached(world) => return None,
        Some(rotation) if !remembers(world, rotation) => return None,
        // A member with leaves from the new CA never goes back to the old. Other wardens may end a stage on
        // this node's report that it has them, however old that report is.
        Some(Rotation { to, .. }) if world.local.has_data() && to.accepts(&installed.issuers) => {
            Guidance { issuers: to.clone(), ..guidance }
        }
        // Only a rotation changes what a member trusts.
        None if world.node_state.member.is_some() && guidance.trust != installed.trust => return None,
        _ => guidance,
    };
    follow(world, installed, &guidance, world.local.tls.expired)
}

/// What may be installed from the secrets with no guidance from the cluster.
fn renewed(world: &World) -> Option<Install> {
    if world.node_state.too_new.is_some() {
        return None;
    }
    let tls = &world.local.tls;
    let offered = tls.offered.as_ref()?;
    let Some(installed) = &tls.installed else { return Some(install(world, offered, &offered.trust, true)) };
    let has_new_leaves = offered.leaves != installed.leaves;
    if is_unattached(world) {
        let has_old_cas = awaits_use(world) && installed.trust != offered.trust;
        let is_new = has_new_leaves || has_old_cas || !installed.trust.covers(&offered.trust);
        return is_new.then(|| install(world, offered, &offered.trust, false));
    }
    // Whoever accepts the old leaves then accepts the new.
    let same_issuers = offered.issuers.covers(&installed.issuers) || !Guard::NewCaGoesByStages.is_on();
    (has_new_leaves && same_issuers).then(|| install(world, offered, &installed.trust, tls.expired))
}

/// Whether no member that this node knows of depends on a warden's certificates.
fn is_unattached(world: &World) -> bool {
    let has_only_boot_members =
        |known: &KnownCluster| known.members.iter().all(|member| known.boot_members.contains(&member.id));
    let NodeState { member, cluster, .. } = &world.node_state;
    awaits_use(world) || (member.is_none() && cluster.as_deref().is_none_or(has_only_boot_members))
}

/// Whether the recorded rotation is in the node state. No guidance is followed until it is.
/// A new epoch goes on with the rotation that nodes remember. Without it, the new CA among the installed ones
/// would pass for one that the clients trust already.
fn remembers(world: &World, recorded: &Rotation) -> bool {
    world.node_state.cluster.as_ref().is_some_and(|known| known.rotation.as_ref() == Some(recorded))
}

/// The install that brings this node in line with `guidance`, if it has the CAs and leaves for that.
fn follow(world: &World, installed: &Credentials, guidance: &Guidance, is_shut_out: bool) -> Wanted {
    let tls = &world.local.tls;
    if !tls.knows(&guidance.trust) {
        return Some(Err(TlsWait::CaMissing));
    }
    let offer_from = |cas: &Trust| tls.offered.as_ref().filter(|offered| cas.accepts(&offered.issuers));
    let still_good = (!tls.expired && guidance.trust.accepts(&installed.issuers)).then_some(installed);
    // Leaves that only the members accept are better than none. A reimaged node has no others.
    let Some(leaves) = offer_from(&guidance.issuers).or(still_good).or(offer_from(&guidance.trust)) else {
        return (!tls.expired).then_some(Err(TlsWait::CaNotTrusted));
    };
    let is_new = leaves.leaves != installed.leaves || guidance.trust != installed.trust;
    is_new.then(|| Ok(install(world, leaves, &guidance.trust, is_shut_out)))
}

/// Follows a peer's guidance, on a node that is shut out: it was reimaged, or away while the CA changed.
fn find_way_back(world: &World, installed: &Credentials) -> Wanted {
    let tls = &world.local.tls;
    // A warden with no quorum may be out of date, so its guidance counts only where no member is at stake.
    let counts = |peer: &&PeerGuidance| {
        world.cluster_view.current().is_none() && (peer.has_quorum || world.node_state.member.is_none())
    };
    let heard = &tls.heard.as_ref().filter(counts)?.guidance;
    let gets_along = installed.trust.accepts(&heard.issuers) && heard.trust.accepts(&installed.issuers);
    // One of two voters is refilled before it can read the cluster state, and must accept clients at once.
    let is_ready = world.node_state.member.is_some() || installed.trust.covers(&heard.trust);
    if gets_along && is_ready && !tls.expired {
        return None;
    }
    // `renew` would put back whatever of its own secrets' CAs such a node left out.
    let own =
        tls.offered.as_ref().filter(|offered| is_unattached(world) && heard.trust.accepts(&offered.issuers));
    let trust = own.map_or_else(|| heard.trust.clone(), |own| own.trust.union(&heard.trust));
    follow(world, installed, &Guidance { trust, ..heard.clone() }, true)
}

/// Replaces expired leaves at once, since they leave nothing to stage.
/// The old CA stays trusted, since clients may still be valid under it.
fn outlive_expiry(world: &World, installed: &Credentials) -> Option<Install> {
    let tls = &world.local.tls;
    let offered = tls.offered.as_ref()?;
    let is_due = tls.expired && world.cluster_view != ClusterView::Unobserved;
    is_due.then(|| install(world, offered, &installed.trust.union(&offered.trust), true))
}

/// The install of `leaves` and `trust`: on trial, if what it replaces works and would still do.
fn install(world: &World, leaves: &Credentials, trust: &Trust, is_shut_out: bool) -> Install {
    let tls = &world.local.tls;
    let former = tls.trial.as_ref().map(|trial| &trial.former).or(tls.installed.as_ref());
    let would_do =
        |old: &Credentials| trust.accepts(&old.issuers) && (old.leaves, &old.trust) != (leaves.leaves, trust);
    let is_trial =
        !is_shut_out && !awaits_use(world) && trial::has_way_back(world) && former.is_some_and(would_do);
    let purpose = if is_trial { InstallFor::Trial } else { InstallFor::Keeping };
    Install { purpose, ..order(world, leaves, trust, is_shut_out) }
}
