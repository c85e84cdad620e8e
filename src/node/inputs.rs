//! What a warden is told from outside.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::{Authority, ClusterId, MemberId, Site, Source};
use crate::problem::Problem;
use crate::spec::{self, Reading, SpecError, Taint};

/// What stays the same for as long as a warden runs.
#[derive(Clone)]
pub struct Options {
    pub node_name: String,
    /// This node's address and ports. Whether they use TLS follows from the spec.
    pub site: Site,
    pub secrets_dir: PathBuf,
    pub data_dir: PathBuf,
    pub wal_dir: Option<PathBuf>,
    pub etcd_source: Option<spec::ArchiveSource>,
    pub etcd_sha256sums: Option<PathBuf>,
}

/// What a warden gets from its flags, its spec file or Kubernetes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    pub source: Option<Source>,
    /// The spec file, if it can be read again.
    pub file: Option<PathBuf>,
    /// Why the newest spec is not in force.
    pub problem: Option<Problem>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Client URLs at which the cluster may be found.
    pub join: Vec<String>,
    /// The cluster that is meant, for a node that remembers none. Any other is taken for a foreign one.
    pub cluster: Option<ClusterId>,
    /// A member to which this host's clients have yet to connect.
    pub unconnected: Option<MemberId>,
    /// Shown in `status`.
    pub warnings: Vec<String>,
}

impl Inputs {
    /// Whether this node uses TLS. With no spec, it goes by the URLs that it is to join.
    pub fn wants_tls(&self, spec: Option<&spec::Spec>) -> bool {
        let joins_over_tls = || self.join.iter().any(|url| url.starts_with("https://"));
        spec.map_or_else(joins_over_tls, |spec| spec.tls.is_some())
    }

    /// The warning that the newest spec is not in force.
    pub fn not_in_force(&self) -> Option<Problem> {
        Some(self.problem.clone()?.within("the last good spec stays in force"))
    }

    /// Takes in a reading of the spec file, and returns whether anything changed.
    /// A bad file leaves the last good spec in place.
    pub fn take_file(&mut self, reading: &Result<Reading, SpecError>) -> bool {
        let before = self.clone();
        self.problem = reading.as_ref().err().map(|error| error.clone().into());
        if let Ok(Reading { cluster, warnings, switched_off }) = reading {
            self.source = Some(Source {
                name: cluster.name.clone(),
                spec: cluster.spec.clone().into(),
                authority: Authority::File,
                switched_off: switched_off.clone(),
            });
            if self.source != before.source {
                // Those about the spec in force are in the status, and are logged from there.
                let in_status = cluster.spec.warnings();
                let about_the_file = warnings.iter().filter(|warning| !in_status.contains(warning));
                about_the_file.for_each(|warning| tracing::warn!("{warning}"));
            }
        }
        *self != before
    }
}
