//! What a new epoch begins with. Nothing of the wardens' records among the data is carried over.

use std::sync::Arc;

use super::inventory::Inventory;
use crate::model::{
    Blueprint, ClusterState, Commit, Drafted, Entry, Epoch, KnownCluster, NewEpoch, Order, Origin, OwnMember,
    Posture, RecoveryStatus, Settings, Site, World,
};
use crate::plan::max_learners;

/// How far a new epoch's revision jumps if the clock is no help. etcd's manual uses this number too.
/// It is more writes than a cluster takes between two observations of a warden, however far apart.
const MARGIN: i64 = 1_000_000_000;
/// The least lead of the clock over the highest revision, in microseconds. One just ahead may be wrong.
const CLEARLY_AHEAD: i64 = 1_000_000;

/// A revision above any that a client can have seen. `highest` is the highest that is known.
///
/// When every disk is lost, only the clock tells two restores of one snapshot apart. No cluster makes a write
/// each microsecond, so the time stays ahead of any epoch that began from it.
pub fn first_revision(highest: i64, now: jiff::Timestamp) -> i64 {
    let by_the_clock = now.as_microsecond();
    let is_ahead = by_the_clock > highest.saturating_add(CLEARLY_AHEAD);
    if is_ahead { by_the_clock } else { highest.saturating_add(MARGIN) }
}

impl Blueprint {
    /// The epoch that this blueprint begins, at `revision`.
    /// `found` is the cluster state among the data, which says only where that came from.
    pub fn epoch(&self, found: Option<&ClusterState>, revision: i64) -> Arc<Epoch> {
        let mut epoch = Epoch { revision, is_bumped: true, ..Epoch::clone(&self.order.fence.epoch) };
        if let Some(ClusterState { cluster, epoch: theirs, .. }) = found {
            epoch.number = epoch.number.max(theirs.number.saturating_add(1));
            epoch.sources.extend(cluster.iter().chain(&theirs.ancestors).chain(&theirs.sources));
        }
        Arc::new(epoch)
    }

    pub fn first_records(&self, drafted: &Drafted) -> Commit {
        let Drafted { cluster, epoch, .. } = drafted;
        let from = match &self.order.origin {
            Origin::Snapshot { source, .. } => format!("restored from {source}"),
            Origin::Survivors(_) => "recovered from this node's data".into(),
        };
        let note = match self.amends {
            None => format!("began epoch {} as cluster {cluster}, {from}", epoch.number),
            Some(_) => "carried over what was changed while the restore was prepared".into(),
        };
        Commit {
            state: Some(ClusterState {
                next_ordinal: 1,
                rotation: self.order.rotation.clone(),
                transport: self.order.transport,
                exclusions: self.order.exclusions.clone(),
                cluster: Some(*cluster),
                epoch: epoch.clone(),
                ..ClusterState::default()
            }),
            desired: Some(self.order.desired.clone()),
            note: Some(note),
            ..Commit::default()
        }
    }
}

impl Order {
    /// Where the first member listens, in the modes with which the others will join it.
    pub(super) fn first_site(&self, world: &World) -> Site {
        Posture::of(&self.desired.spec, self.transport).site(&world.node.site, None)
    }
}

/// The new epoch as the leading node enters it: a cluster of one member, its own.
pub fn first_new_epoch(world: &World, inventory: &Inventory, order: &Order, drafted: &Drafted) -> NewEpoch {
    let (site, name) = (&order.first_site(world), order.first_name());
    let mut cluster = KnownCluster {
        epoch: drafted.epoch.clone(),
        members: vec![Arc::new(Entry::voter(drafted.member, name.clone(), site))],
        version: Some(drafted.version),
        rotation: order.rotation.clone(),
        transport: order.transport,
        exclusions: order.exclusions.clone(),
        ..KnownCluster::new(drafted.cluster, order.desired.clone())
    };
    inventory.reached().for_each(|status| cluster.learn_places(status, site));
    let spec = &order.desired.spec;
    let settings =
        Settings::new(site, drafted.version, spec).with_max_learners(max_learners::of_founder(spec));
    let settings = Arc::new(settings);
    let member = OwnMember::established(drafted.member, name, settings);
    NewEpoch { cluster: Arc::new(cluster), member: Some(member), set_aside_as: Some(old_name(world)) }
}

/// The name under which this node's old data is set aside.
pub fn old_name(world: &World) -> String {
    world.node_state.member.as_ref().map_or("old-data".into(), |own| own.name.clone())
}

impl KnownCluster {
    /// Adds where that node is and all the places that it knows, apart from `own`.
    pub(super) fn learn_places(&mut self, from: &RecoveryStatus, own: &Site) {
        let theirs = from.known.iter().flat_map(|known| &known.sites);
        for site in theirs.chain([&from.node.site]) {
            if !self.sites.contains(site) {
                self.sites.push(site.clone());
            }
        }
        self.nodes.extend(from.known.iter().flat_map(|known| known.nodes.clone()));
        self.nodes.insert(from.node.site.client_url(), from.node.name.clone());
        self.sites.retain(|site| !site.is_same_place(own));
        self.nodes.remove(&own.client_url());
    }
}

#[cfg(test)]
mod tests {
    use jiff::{SignedDuration, Timestamp};

    use super::*;

    #[test]
    fn a_second_restore_of_one_snapshot_begins_above_the_first_with_or_without_a_clock() {
        let (snapshot, now) = (5000, "2026-01-01T00:00:00Z".parse::<Timestamp>().unwrap());
        let reached = first_revision(snapshot, now) + 500_000;
        assert!(first_revision(snapshot, now + SignedDuration::from_mins(1)) > reached);
        assert!(first_revision(first_revision(snapshot, now), Timestamp::UNIX_EPOCH) > reached);
        assert!(reached < 1 << 53, "JSON readers would round it");
    }
}
