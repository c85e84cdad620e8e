//! What has truly happened in a run, which no warden can see.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::*;

#[derive(Clone, Default, Hash)]
pub struct Past {
    pub has_stored: BTreeSet<MemberId>,
    pub lost_data: BTreeSet<MemberId>,
    /// The members that are wedged or damaged. A successor on the same node is not affected.
    pub ailing: BTreeSet<MemberId>,
    /// The members that were started empty while the cluster had no quorum without them.
    pub started_without_quorum: BTreeSet<MemberId>,
    /// The member whose data has differed from the others'.
    pub diverged: Option<MemberId>,
    /// How often a person has deleted keys to make room.
    pub deletions: i64,
    pub epochs: Epochs,
    /// The minor versions of which a snapshot was taken.
    pub snapshots: BTreeSet<u32>,
}

/// The true history of the restores and recoveries in a run.
#[derive(Clone, Default, Hash)]
pub struct Epochs {
    pub commands: u64,
    pub superseded: BTreeSet<ClusterId>,
    /// The hosts that `--assume-down` has named.
    pub assumed_down_hosts: BTreeSet<usize>,
    /// A host that `--assume-down` named has run an old member, or is in an epoch that the command knew
    /// nothing of. The wardens can then only catch up with it.
    pub assume_down_was_wrong: bool,
    /// The nodes that were to carry each order out.
    pub leaders: BTreeSet<(EpochId, usize)>,
    /// For each `recover`, what each node with sound data of a member held as it was asked for.
    pub survivors: BTreeMap<EpochId, Vec<(usize, Writes)>>,
    /// What the warden that took each order holds in memory and not on disk, by that node.
    pub bases: BTreeMap<(EpochId, usize), Option<Arc<Basis>>>,
}

/// The acknowledged writes in one member's data. Entries that were never committed do not count.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Writes {
    pub cluster: ClusterId,
    pub epoch: u32,
    pub entries: u32,
}
