//! The check, before a member's first start since its host was off, that its cluster has not been replaced.
//! Only an answer keeps the member down, and silence holds it up for seconds.

use std::path::Path;

use super::poll_peers::find_descendant;
use crate::agent::certificates::Copies;
use crate::agent::observe::Observer;
use crate::agent::warden::Warden;
use crate::model::{Node, NodeState, RunId, World};

impl Warden {
    /// Asks the peers whether this node's epoch is over, and fences it if so. It does that once in a run.
    pub async fn ask_before_first_start(&mut self) {
        if std::mem::replace(&mut self.recovery_driver.has_asked, true) {
            return;
        }
        self.observe_member().await;
        let World { node_state, local, .. } = &self.world;
        let is_due = node_state.member.is_some()
            && node_state.too_new.is_none()
            && !node_state.recovery.is_under_way();
        let join = self.inputs.borrow().join.clone();
        if is_due
            && !local.process.is_up()
            && let Some(fence) = find_descendant(&mut self.world, self.observer.pool.dialer(), &join).await
        {
            self.fence(&fence).await;
        }
        self.handle.has_asked.notify_one();
    }
}

/// Why a member that the kubelet is about to start must stay down, if it must.
/// It is the same check with no warden running, and it saves nothing.
pub async fn objection_to_start(
    node: Node,
    node_state: NodeState,
    join: &[String],
    state_dir: &Path,
) -> Option<String> {
    if let Some(fence) = node_state.recovery.fences.last() {
        return Some(format!("{} has fenced this node", fence.by));
    }
    let observer =
        Observer::new(Copies::in_state_dir(state_dir).load().as_ref(), "no certificates are installed");
    let mut world = World::unobserved(node, node_state, RunId(fastrand::u64(..)));
    Some(find_descendant(&mut world, observer.pool.dialer(), join).await?.to_string())
}
