//! What a warden is told from outside.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::{Authority, ClusterId, MemberId, Mode, Posture, Site, Source, World};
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
    /// How this node listens, dials and signs. With no spec, it goes by the URLs that it is to join.
    pub fn posture(&self, world: &World) -> Posture {
        world.posture().unwrap_or(Posture::implied(self.joins_over_tls()))
    }

    pub fn joins_over_tls(&self) -> bool {
        self.join.iter().any(|url| url.starts_with("https://"))
    }

    /// These inputs with the scheme that the cluster has moved to since they were written.
    pub fn brought_up_to_date(mut self, world: &World) -> Self {
        let known = world.posture().filter(|_| world.node_state.cluster.is_some());
        if known.is_some_and(|it| !matches!(it.members.clients, Mode::Http | Mode::HttpOrTls)) {
            self.join.iter_mut().for_each(|url| *url = url.replacen("http://", "https://", 1));
        }
        self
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
