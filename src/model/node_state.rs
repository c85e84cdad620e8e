//! What a node keeps on its own disk: enough to run its member with nobody's help.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    KnownCluster, Lifecycle, MemberId, OwnMember, Probation, Provenance, RecoveryState, Reload, Settings,
    TooNew,
};
use crate::spec::Spec;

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
    pub provenance: Option<Arc<Provenance>>,
    /// A file of the state directory that only a newer release reads. If there is one, the other fields hold
    /// what this release could make out, and are never saved.
    #[serde(skip)]
    pub too_new: Option<Arc<TooNew>>,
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

impl NodeState {
    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut node_state = self.clone();
        change(&mut node_state);
        node_state
    }

    pub fn with_member(&self, change: impl FnOnce(&mut OwnMember)) -> Self {
        self.with(|it| _ = it.member.as_mut().map(change))
    }

    /// The probation of new settings that have not failed so far.
    pub fn open_probation(&self) -> Option<&Probation> {
        self.probation.as_ref().filter(|probation| probation.failure.is_none())
    }

    /// The state to save before a launch, since the member may vote before the next observation.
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
}
