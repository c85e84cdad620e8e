//! The steps of a restore or a recovery.

use std::fmt;
use std::sync::Arc;

use crate::model::{Drafted, Fence, NewEpoch, Node, NodeState, Order, RecoveryState, Site};
use crate::spec::VersionReq;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(test, derive(strum::IntoStaticStr, strum::VariantNames))]
pub enum RecoveryStep {
    /// Save this node's recovery state.
    Advance { state: RecoveryState, note: String },
    /// Begin to make the first member's data, beside the loop.
    Draft(Arc<Blueprint>),
    /// Ask these nodes' wardens to fence their members. Their recovery status shows whether they have.
    Call { fence: Arc<Fence>, nodes: Vec<Arc<Node>> },
    /// Stop this node's member at once, and keep it down.
    Halt,
    /// Stop the member, move its data aside, move the draft in, and forget the old cluster. Safe to repeat.
    Enter(Arc<NewEpoch>),
}

/// The instructions for preparing the data of a new epoch's first member.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Blueprint {
    pub order: Arc<Order>,
    pub site: Site,
    /// The version of etcd to use. `None` is the newest that is installed.
    pub version: Option<VersionReq>,
    /// An existing draft, of which only the records are to be written again.
    pub amends: Option<Arc<Drafted>>,
}

impl NodeState {
    /// The state after entering `new_epoch`. It keeps only what is about the node, and not about the cluster.
    pub fn entered(&self, new_epoch: &NewEpoch) -> Self {
        Self {
            cluster: Some(new_epoch.cluster.clone()),
            member: new_epoch.member.clone(),
            founding: false,
            drained: false,
            invitation: None,
            reload: None,
            recovery: RecoveryState { fences: vec![], part: None, ..self.recovery.clone() },
            ..self.retired()
        }
    }
}

impl fmt::Display for RecoveryStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Advance { note, .. } => f.write_str(note),
            Self::Draft(blueprint) => write!(f, "preparing the data for the {}", blueprint.order.verb()),
            Self::Call { nodes, .. } => {
                let names: Vec<_> = nodes.iter().map(|node| &*node.name).collect();
                write!(f, "asking {} to stop for the new epoch", names.join(", "))
            }
            Self::Halt => f.write_str("stopping this node's member for the new epoch"),
            Self::Enter(new_epoch) => {
                let cluster = &new_epoch.cluster;
                write!(f, "entering epoch {}, cluster {}", cluster.epoch.number, cluster.id)?;
                new_epoch.set_aside_as.iter().try_for_each(|name| write!(f, ", and moving {name} aside"))
            }
        }
    }
}
