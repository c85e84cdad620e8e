//! When a boot member may leave.

use super::{Proposal, removal};
use crate::model::{Cause, Cluster, Guard, Task, Wait};
use crate::plan::quorum;

/// A boot member may leave only for a dependable successor, one for each, as far as the size calls for them.
/// Unhealthy ones go first, and the leader last.
pub fn dismiss_boot(cluster: Cluster) -> Proposal {
    if cluster.spec.keeps_boot_members() {
        return None;
    }
    let present = cluster.view.members.iter().filter(|member| cluster.is_boot(member.id));
    let next = present.clone().min_by_key(|boot| (boot.is_healthy(), cluster.leads(boot)))?;

    let gone = cluster.state.boot_members.len() - present.count();
    let successors = cluster.assigned().filter(|it| it.is_voter() && quorum::is_dependable(cluster, it));
    if successors.count() < (gone + 1).min(cluster.spec.size) && Guard::BootNeedsSuccessor.is_on() {
        return Some(Err(Wait::NoSuccessor { name: next.label() }));
    }
    Some(removal::propose(cluster, next, Cause::Pivot).map(Task::from))
}
