//! Which records a warden believes. Any client of etcd can put, delete or mirror them.

mod put_back;

use std::sync::Arc;

pub use self::put_back::{awaited, from_copy};
use super::Decision;
use crate::model::{
    Authorship, Cluster, ClusterView, Commit, CopyStatus, PeerStatus, Records, RecordsCopy, Source, Step,
    View, World,
};
use crate::spec::Spec;

/// Takes out of the world's view whatever no warden of this cluster wrote, before anything is planned.
pub fn drop_untrusted(world: &mut World) {
    let Some(Ok(read)) = world.cluster_view.any().map(|view| &view.records) else { return };
    let is_registered = |records: &Records, node: &str| records.nodes.iter().any(|it| it.node.name == node);
    let has_stray_coordinator = read.coordinator.as_ref().is_some_and(|it| !is_registered(read, &it.node));
    if read.authorship == Authorship::Signed && read.unsigned.is_empty() && !has_stray_coordinator {
        return;
    }
    let mut records = read.clone();
    if expects_signatures(world) {
        let unsigned = std::mem::take(&mut records.unsigned);
        records.nodes.retain(|registration| !unsigned.contains(&registration.node.name));
        // A node that cannot verify the records either lacks a CA, and is no judge of the coordinator.
        let is_judge = records.authorship == Authorship::Signed;
        records.coordinator =
            records.coordinator.take().filter(|it| !is_judge || is_registered(&records, &it.node));
    }
    if !is_believed(world, &records) {
        // Under an alarm nothing can be put back, and lifting it takes records.
        let is_alarmed = world.cluster_view.any().and_then(View::alarm).is_some();
        let stand_in = if is_alarmed { world.records_copy() } else { None };
        (records.desired, records.state) = stand_in.map(|it| (it.desired.clone(), it.state.clone())).unzip();
        records.is_set_aside = true;
    }
    if let ClusterView::Current(view) | ClusterView::Stale(view) = &mut world.cluster_view {
        view.records = Ok(records);
    }
}

/// Records are believed if a warden of this cluster signed them, and never if they are foreign or damaged.
/// Unsigned ones are believed only where signatures are not expected yet, or a copy has their revision.
fn is_believed(world: &World, records: &Records) -> bool {
    let (copy, revision) = (world.records_copy(), records.revisions.latest());
    let is_whole = records.desired.is_some() && records.state.is_some();
    let is_renamed =
        copy.zip(records.desired.as_ref()).is_some_and(|(it, live)| it.desired.name != live.name);
    match records.authorship {
        Authorship::Signed => true,
        Authorship::Foreign(_) | Authorship::Damaged(_) => false,
        // It cannot tell 0.1.0 from an intruder, so it runs nothing that its own spec does not ask for.
        Authorship::Unsigned
            if world.node_state.cluster.is_none() && peer_statuses(world).next().is_none() =>
        {
            records.desired.as_ref().is_none_or(|live| runs_own_spec(world, &live.spec))
        }
        Authorship::Unsigned if !expects_signatures(world) => !is_renamed && (is_whole || copy.is_none()),
        // The signer's CA may be one that this node has dropped since, or has yet to get.
        Authorship::Unsigned => {
            let of_members =
                members_copies(world).filter_map(|(_, theirs)| theirs.all_sign.then_some(theirs.revision));
            is_whole && copy.map(|own| own.revision).into_iter().chain(of_members).any(|it| it == revision)
        }
    }
}

fn runs_own_spec(world: &World, live: &Spec) -> bool {
    world.source.as_ref().is_some_and(|Source { spec: own, .. }| {
        (&own.repository, &own.image_tag, &own.pod) == (&live.repository, &live.image_tag, &live.pod)
    })
}

/// Whether records must be signed: some copy says that all wardens sign, and no peer says that it does not.
/// A registration could be forged, so only a warden's own peer status shows that its release does not sign.
fn expects_signatures(world: &World) -> bool {
    let all_sign = world.records_copy().is_some_and(|own| own.all_sign)
        || peer_statuses(world).any(|it| it.records.is_some_and(|theirs| theirs.all_sign));
    all_sign && peer_statuses(world).all(|it| it.records.is_some())
}

fn peer_statuses(world: &World) -> impl Iterator<Item = &PeerStatus> {
    let cluster = world.cluster_view.any().map(|view| view.cluster);
    world.peer_statuses.iter().filter(move |it| it.cluster == cluster)
}

/// Whether the node's copy of the records counts, as that of a member's node does.
/// While no member with a warden answers, as before the first assignment, every node's copy counts.
fn has_say(world: &World, node: &str) -> bool {
    let assignments = world.records_copy().into_iter().flat_map(|copy| &copy.state.assignments);
    let mut listed = assignments.filter_map(|(id, assignment)| Some((world.listed(*id)?, assignment)));
    listed.clone().any(|(_, assignment)| assignment.node == node)
        || listed.all(|(member, _)| member.probe.is_err())
}

/// What each peer whose copy counts says of that copy.
fn members_copies(world: &World) -> impl Iterator<Item = (&str, CopyStatus)> {
    let heard = peer_statuses(world).filter_map(|it| Some((it.node.as_str(), it.records?)));
    heard.filter(|(node, _)| has_say(world, node))
}

/// Whether judging `records`, as they were read, takes the peers' statuses. `all_sign` is from our copy.
pub fn needs_peer_statuses(records: &Records, knows_cluster: bool, all_sign: Option<bool>) -> bool {
    if records.desired.is_none() || records.state.is_none() {
        return knows_cluster;
    }
    records.authorship != Authorship::Signed || (!records.unsigned.is_empty() && all_sign != Some(false))
}

/// Whether every warden is known to sign. A member's node that is not registered may return as any release.
fn do_all_sign(cluster: Cluster) -> bool {
    cluster.records.unsigned.is_empty()
        && cluster.assigned().all(|member| cluster.warden(member.id).is_some())
}

/// Signs records that are believed and unsigned: 0.1.0 wrote them, or their signer's CA has been dropped.
pub fn sign(world: &World) -> Decision {
    let cluster =
        Cluster::current(world).filter(|cluster| cluster.records.authorship == Authorship::Unsigned)?;
    let is_due = !cluster.records.is_set_aside && (expects_signatures(world) || do_all_sign(cluster));
    (is_due && has_say(world, &world.node.name)).then(|| Ok(Step::Commit(Commit::default())))
}

/// This node's copy of the records after an observation, if that has changed it.
pub fn newer_copy(world: &World) -> Option<Arc<RecordsCopy>> {
    let cluster = Cluster::current(world).filter(|cluster| !cluster.records.is_set_aside)?;
    let is_signed = cluster.records.authorship == Authorship::Signed;
    let all_sign = expects_signatures(world) || (is_signed && do_all_sign(cluster));
    let (id, revision) = (cluster.view.cluster, cluster.records.revisions.latest());
    let is_same = |it: &RecordsCopy| (it.cluster, it.revision, it.all_sign) == (id, revision, all_sign);
    if world.copy.as_deref().is_some_and(is_same) {
        return None;
    }
    let (desired, state) = (cluster.desired.clone(), cluster.records.state.clone()?);
    Some(Arc::new(RecordsCopy { cluster: id, revision, time: world.now, desired, state, all_sign }))
}

pub fn copy_status(world: &World) -> CopyStatus {
    let (revision, all_sign) = world.records_copy().map(|it| (it.revision, it.all_sign)).unwrap_or_default();
    CopyStatus { revision, all_sign, is_live: Cluster::current(world).is_some() }
}
