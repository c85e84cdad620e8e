//! Fetching etcd: what a node's flags allow, and how the last download went.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::spec::{ArchiveSource, Version, this_architecture};

/// What a node has to fetch etcd with. One that has neither of the two flags has none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fetching {
    /// From `--etcd-source`.
    pub source: Option<ArchiveSource>,
    /// The SHA-256 of each version's archive, from `--etcd-sha256sums`, or why that cannot be read.
    pub pins: Result<BTreeMap<Version, String>, String>,
    pub last: Option<Fetch>,
}

/// An archive to fetch, check and unpack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FetchOrder {
    pub version: Version,
    pub source: ArchiveSource,
    pub sha256: String,
}

/// The attempts at one order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fetch {
    pub order: FetchOrder,
    /// Why the last attempt that has ended failed.
    pub failure: Option<String>,
    /// No attempt is running, and the back-off is over.
    pub may_retry: bool,
}

/// What a node tells the others, so that any of them can judge a spec before it is in force.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FetchReport {
    pub architecture: String,
    pub has_source: bool,
    pub takes_spec_pins: bool,
    /// The versions that the node pins itself.
    pub pinned: BTreeSet<Version>,
    pub trouble: Option<String>,
}

impl Fetching {
    /// A pin in the spec only chooses among what the node's own source has, so that source must be authentic.
    /// A node's own pins that cannot be read might have said otherwise.
    pub fn takes_spec_pins(&self) -> bool {
        self.source.as_ref().is_some_and(ArchiveSource::is_authenticated) && self.pins.is_ok()
    }

    pub fn report(&self) -> FetchReport {
        let failed = self.last.as_ref().filter(|last| last.failure.is_some());
        FetchReport {
            architecture: this_architecture().into(),
            has_source: self.source.is_some(),
            takes_spec_pins: self.takes_spec_pins(),
            pinned: self.pins.iter().flat_map(BTreeMap::keys).copied().collect(),
            trouble: self.pins.clone().err().or(failed.map(Fetch::to_string)),
        }
    }
}

impl Fetch {
    /// The words for a first attempt that is still running, which `init` waits for.
    pub const UNDER_WAY: &str = "is being fetched";
}

impl fmt::Display for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FetchOrder { version, source, .. } = &self.order;
        match &self.failure {
            None => write!(f, "etcd {version} {} from {source}", Self::UNDER_WAY),
            Some(why) => {
                write!(f, "fetching etcd {version} from {source} failed, and will be tried again: {why}")
            }
        }
    }
}
