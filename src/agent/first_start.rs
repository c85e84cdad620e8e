//! The check, before a member's first start since its host was off, that its cluster has not been replaced.
//! Only an answer keeps the member down, and silence holds it up for seconds.

use std::path::Path;

use anyhow::Result;

use super::act;
use super::executor::Executor;
use super::start::Stored;
use crate::model::{Node, Posture, RunId, World};
use crate::node::Connections;
use crate::node::certificates::Copies;
use crate::observe::{find_descendant, observe_member};
use crate::problem::Problem;

/// Asks the peers whether this node's epoch is over, and fences it if so.
pub async fn ask_peers(executor: &mut Executor<'_>, join: &[String]) {
    let Executor { world, systems, .. } = executor;
    observe_member(world, &mut systems.host).await;
    let World { node_state, local, .. } = &**world;
    let is_due =
        node_state.member.is_some() && node_state.too_new.is_none() && !node_state.recovery.is_under_way();
    if is_due
        && !local.process.is_up()
        && let Some(fence) = find_descendant(world, &systems.connections.pool.dialer, join).await
    {
        act::on_fence(executor, &fence).await;
    }
}

/// The same check with no warden running: why the member must not start. It saves nothing.
pub async fn objection_to_start(state_dir: &Path) -> Result<Option<String>> {
    let Stored { node_state, last_run, .. } = Stored::read(state_dir)?;
    // A member that is being adopted is not in the state yet.
    let Some((own, flags)) = node_state.member.as_ref().zip(last_run) else { return Ok(None) };
    if let Some(fence) = node_state.recovery.fences.last() {
        return Ok(Some(format!("{} has fenced this node", fence.by)));
    }
    let (name, site) = (flags.node_name()?, own.settings.site.clone());
    let node = Node { name, site, labels: Default::default(), taints: vec![], cordoned: false };
    let lack = Problem::without_fix("no certificates are installed");
    let connections =
        Connections::new(Copies::in_state_dir(state_dir).load().as_ref(), Posture::like(&node.site), &lack);
    let mut world = World::unobserved(node, node_state, RunId(fastrand::u64(..)));
    let fence = find_descendant(&mut world, &connections.pool.dialer, &flags.inputs().join).await;
    Ok(fence.map(|fence| fence.to_string()))
}
