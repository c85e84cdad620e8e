//! What a node keeps on its own disk: enough to run its member with nobody's help.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ClusterId, Desired, Entry, Epoch, MemberId, Probation, RecoveryState, Reload, Rotation, Site, TooNew,
};
use crate::spec::{Pod, Spec, Version};

/// The state that a warden saves in its state directory, and reads again after a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeState {
    pub cluster: Option<Arc<KnownCluster>>,
    pub member: Option<OwnMember>,
    pub baseline: Option<Baseline>,
    /// The operator has run `init`, and the cluster does not exist yet.
    pub founding: bool,
    /// The operator is about to reboot this node, so it takes no new member.
    #[serde(default)]
    pub drained: bool,
    /// The member name under which this node has agreed to join.
    pub invitation: Option<String>,
    /// What this node, as the only voter, has decided about a second one.
    #[serde(rename = "ruling")]
    pub pair_decision: Option<PairDecision>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reload>,
    #[serde(rename = "rebuild", default, skip_serializing_if = "RecoveryState::is_blank")]
    pub recovery: RecoveryState,
    #[serde(default)]
    pub probation: Option<Probation>,
    /// The settings that the member ran on until a few minutes ago, to go back to if it fails late.
    #[serde(default)]
    pub earlier_settings: Option<Arc<Settings>>,
    /// Which node and disk the member belongs to. It is kept in a file of its own.
    #[serde(skip)]
    pub provenance: Option<Arc<super::Provenance>>,
    /// A file of the state directory that only a newer release reads. If there is one, the other fields hold
    /// what this release could make out, and are never saved.
    #[serde(skip)]
    pub too_new: Option<Arc<TooNew>>,
}

/// What a node remembers of its cluster, for when no member answers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KnownCluster {
    pub id: ClusterId,
    pub desired: Desired,
    pub members: Vec<Arc<Entry>>,
    pub boot_members: BTreeSet<MemberId>,
    /// The addresses of the other nodes, any of which may hold a member by the next observation.
    pub sites: Vec<Site>,
    /// The names of those nodes, by client URL.
    #[serde(default)]
    pub nodes: BTreeMap<String, String>,
    #[serde(default)]
    pub epoch: Arc<Epoch>,
    /// The change of CA in progress. A new epoch continues it, since the nodes keep their certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// The oldest version of etcd that a member ran, for when none answers.
    #[serde(default)]
    pub version: Option<Version>,
    /// The members whose data differs from a majority's. `recover` needs them, and has no cluster state to
    /// read.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outvoted: BTreeSet<MemberId>,
}

/// The member that this node runs.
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
        Self { site: site.clone(), version, repository, image_tag, pod: pod.without_placement() }
    }
}

/// The spec file as it was when last processed. Only what changes from here is submitted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Baseline {
    pub spec: Arc<Spec>,
    pub conflicts: Vec<String>,
}

/// What the only voter has decided about a second voter that was added and has not started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PairDecision {
    /// The second voter may start. From then on it may hold acknowledged writes, so its add is never undone.
    Cleared(MemberId),
    /// The second voter will never be allowed to start, and is to be forced out.
    Undoing(MemberId),
}

impl KnownCluster {
    /// Whether the member is known to have run as a voter. The founder knows no list until it has had quorum.
    pub fn has_voter(&self, id: MemberId) -> bool {
        self.members.is_empty() || self.members.iter().any(|entry| entry.id == id && entry.has_voted())
    }
}

impl NodeState {
    pub fn with_member(&self, change: impl FnOnce(&mut OwnMember)) -> Self {
        let mut node_state = self.clone();
        node_state.member.as_mut().map(change);
        node_state
    }

    /// The state with the start attempt recorded. It is saved before the process is launched, because the
    /// member may vote before the next observation.
    pub fn about_to_launch(&self) -> Self {
        self.with_member(|own| {
            if own.lifecycle == Lifecycle::Unborn {
                own.lifecycle = Lifecycle::Attempted;
            }
        })
    }

    pub fn launched(&self) -> Self {
        Self { reload: None, ..self.with_member(|own| own.outdated = false) }
    }

    /// The state after [`super::Step::Seal`]: the member has data, and must never start empty again.
    pub fn sealed(&self) -> Self {
        self.with_member(|own| own.lifecycle = Lifecycle::Established)
    }

    pub fn retired(&self) -> Self {
        Self { member: None, pair_decision: None, probation: None, earlier_settings: None, ..self.clone() }
    }

    /// The state after [`super::Step::ForceAlone`] has undone the add of a second voter.
    pub fn forced_alone(&self) -> Self {
        Self { pair_decision: None, ..self.clone() }
    }
}
