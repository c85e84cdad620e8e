//! A cluster's line of descent. Each `restore` or `recover` begins an epoch, under a new cluster ID.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{ClusterId, EpochId};

/// The life of a cluster under one cluster ID, with the earlier clusters that it replaces.
/// The default is the epoch that founding or a pivot began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Epoch {
    pub number: u32,
    pub id: EpochId,
    /// The clusters that `restore` or `recover` found on the nodes, and all that those had replaced.
    pub ancestors: BTreeSet<ClusterId>,
    /// The restores and recoveries that were cut short. A node that was off may yet complete one.
    pub overrides: BTreeSet<EpochId>,
    /// The clusters that the data came from. One may be alive and well, as during a drill,
    /// so it is replaced only on the `absent` nodes.
    pub sources: BTreeSet<ClusterId>,
    /// The nodes that the command was told of and did not reach, by name or address.
    pub absent: BTreeSet<String>,
    /// The highest etcd revision that was known when the epoch began.
    pub revision: i64,
    /// The epoch began above `revision`, which ended earlier watches. 0.1.0 did that only on newer etcd.
    pub is_bumped: bool,
}

impl Epoch {
    /// Takes over all that `earlier` had replaced, and comes after it.
    pub fn succeed(&mut self, earlier: &Self) {
        self.number = self.number.max(earlier.number.saturating_add(1));
        self.revision = self.revision.max(earlier.revision);
        self.ancestors.extend(&earlier.ancestors);
        self.overrides.extend(&earlier.overrides);
        self.sources.extend(&earlier.sources);
        self.absent.extend(earlier.absent.iter().cloned());
    }
}
