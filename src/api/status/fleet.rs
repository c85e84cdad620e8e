//! The wardens' releases and the records' format in `status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Cluster, Format};
use crate::plan::format;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FleetStatus {
    /// The nodes, by the version of their wardens.
    pub versions: BTreeMap<String, Vec<String>>,
    /// The nodes that have a member and no registered warden.
    pub unregistered: Vec<String>,
    /// The format that a warden must read to take part, which limits a rollback.
    pub format_in_use: Format,
    /// The newest format that may be written now.
    pub format_usable: Format,
}

impl FleetStatus {
    pub fn new(Cluster { world, .. }: Cluster) -> Self {
        let usable = world.release.formats.iter().rfind(|it| format::may_write(world, **it).is_ok());
        let (mut versions, mut unregistered) = (BTreeMap::<_, Vec<_>>::new(), vec![]);
        for (node, release) in format::fleet(world) {
            match release {
                Some(release) => versions.entry(release.version.clone()).or_default().push(node.into()),
                None => unregistered.push(node.into()),
            }
        }
        let (format_in_use, format_usable) = (format::in_use(world), usable.copied().unwrap_or_default());
        Self { versions, unregistered, format_in_use, format_usable }
    }

    /// A line for the status table. `None` for one release on format 1, which is the usual state.
    pub fn summary(&self) -> Option<String> {
        let known = self.versions.iter().map(|(version, nodes)| format!("{version} on {}", nodes.join(", ")));
        let unknown =
            (!self.unregistered.is_empty()).then(|| format!("unknown on {}", self.unregistered.join(", ")));
        let wardens = known.chain(unknown).collect::<Vec<_>>().join("; ");
        let is_notable = self.versions.len() > 1 || self.format_in_use > Format::FIRST;
        is_notable.then(|| format!("Wardens: {wardens}. The records are in format {}.", self.format_in_use))
    }
}
