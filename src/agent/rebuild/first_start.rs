//! Before a member's first start since its host was off: its cluster may have been replaced meanwhile.
//! Only an answer keeps the member down, and silence holds it up for seconds.

use std::path::Path;

use super::canvass::hear_of_descendant;
use crate::agent::certificates::Copies;
use crate::agent::observe::Surveyor;
use crate::agent::warden::Warden;
use crate::plan::*;

impl Warden {
    /// Once in a run.
    pub async fn ask_before_first_start(&mut self) {
        if std::mem::replace(&mut self.rebuilder.has_asked, true) {
            return;
        }
        self.observe_member().await;
        let World { memory, local, .. } = &self.world;
        let is_due = memory.member.is_some() && memory.too_new.is_none() && !memory.rebuild.is_under_way();
        let join = self.inputs.borrow().join.clone();
        if is_due
            && !local.process.is_up()
            && let Some(fence) = hear_of_descendant(&mut self.world, self.surveyor.pool.dialer(), &join).await
        {
            self.fence(&fence).await;
        }
        self.handle.has_asked.notify_one();
    }
}

/// The same question with no warden, for a member that the kubelet is about to start. It saves nothing.
pub async fn objection_to_start(
    node: Node,
    memory: Memory,
    join: &[String],
    state_dir: &Path,
) -> Option<String> {
    if let Some(fence) = memory.rebuild.fences.last() {
        return Some(format!("{} has fenced this node", fence.by));
    }
    let surveyor =
        Surveyor::new(Copies::in_state_dir(state_dir).load().as_ref(), "no certificates are installed");
    let mut world = World::unobserved(node, memory, RunId(fastrand::u64(..)));
    Some(hear_of_descendant(&mut world, surveyor.pool.dialer(), join).await?.to_string())
}
