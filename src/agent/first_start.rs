//! The check, before a member's first start since its host was off, that its cluster has not been replaced.
//! Only an answer keeps the member down, and silence holds it up for seconds.

use std::path::Path;

use super::act;
use super::executor::Executor;
use crate::model::{Node, NodeState, RunId, World};
use crate::node::Connections;
use crate::node::certificates::Copies;
use crate::observe::{find_descendant, observe_member};

/// Asks the peers whether this node's epoch is over, and fences it if so.
pub async fn ask_peers(executor: &mut Executor<'_>, join: &[String]) {
    let Executor { world, systems, .. } = executor;
    observe_member(world, &mut systems.host).await;
    let World { node_state, local, .. } = &**world;
    let is_due =
        node_state.member.is_some() && node_state.too_new.is_none() && !node_state.recovery.is_under_way();
    if is_due
        && !local.process.is_up()
        && let Some(fence) = find_descendant(world, systems.connections.pool.dialer(), join).await
    {
        act::on_fence(executor, &fence).await;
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
    let connections =
        Connections::new(Copies::in_state_dir(state_dir).load().as_ref(), "no certificates are installed");
    let mut world = World::unobserved(node, node_state, RunId(fastrand::u64(..)));
    Some(find_descendant(&mut world, connections.pool.dialer(), join).await?.to_string())
}
