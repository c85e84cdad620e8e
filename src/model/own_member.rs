//! The member that a node runs, and the settings that it runs with.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Capability, MemberId, Site};
use crate::spec::{Pod, Spec, Version};

/// The `--max-learners` that wardens give: enough to grow from one member to the largest size.
pub const MAX_LEARNERS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnMember {
    pub id: MemberId,
    pub name: String,
    pub settings: Arc<Settings>,
    #[serde(rename = "life")]
    pub lifecycle: Lifecycle,
    /// The process may still run with earlier settings.
    pub outdated: bool,
}

/// How far this node's member has come, which decides what an empty data directory means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Lifecycle {
    /// Never started.
    Unborn,
    /// Started, though no data has been seen yet.
    Attempted,
    /// It has had data, so an empty directory is a loss.
    Established,
    /// A quorum has answered with a member list that lacks it.
    Removed,
}

/// Everything that a member's process is started from. A change takes a restart.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub site: Site,
    pub version: Version,
    pub repository: Option<String>,
    pub image_tag: Option<String>,
    /// Without the placement rules, which do not reach the process.
    pub pod: Pod,
    /// `--max-learners`, which no spec sets and for which no member restarts. 0.1.0 drops it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_learners: Option<usize>,
}

impl OwnMember {
    pub fn established(id: MemberId, name: String, settings: Arc<Settings>) -> Self {
        Self { id, name, settings, lifecycle: Lifecycle::Established, outdated: false }
    }
}

impl Settings {
    /// The image and the pod, as a spec gives them.
    pub fn as_spec(&self) -> Spec {
        let Self { repository, image_tag, pod, .. } = self.clone();
        Spec { repository, image_tag, pod, ..Spec::of_size(1) }
    }

    /// Whether these settings match `spec` in all but the version and the site.
    /// An earlier release may have started the member with what is now refused, so either form matches.
    pub fn has_configuration_of(&self, spec: &Spec) -> bool {
        let is_that_of = |spec: &Spec| {
            (&self.repository, &self.image_tag) == (&spec.repository, &spec.image_tag)
                && self.pod == spec.pod.without_placement()
        };
        is_that_of(spec) || is_that_of(&spec.without_refused(self.version))
    }

    /// The settings for `spec`, without anything that validation refuses, whoever wrote the spec.
    pub fn new(site: &Site, version: Version, spec: &Spec) -> Self {
        let Spec { repository, image_tag, pod, .. } = spec.without_refused(version);
        let pod = pod.without_placement();
        Self { site: site.clone(), version, repository, image_tag, pod, max_learners: None }
    }

    /// These settings with that `--max-learners`, if their version has the flag.
    pub fn with_max_learners(self, limit: Option<usize>) -> Self {
        Self { max_learners: limit.filter(|_| self.version.has(Capability::MaxLearners)), ..self }
    }
}
