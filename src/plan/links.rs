//! Waiting out the links between members that a partition may have left blocked.
//!
//! A process that has exited has closed its links. One that is cut off or frozen has not, and after its return TCP
//! takes seconds to try them again. A member's health shows only its link to the leader.

use std::time::Duration;

use crate::model::{Cluster, Condition, LINKS_TIME_OUT, Member, Wait};

/// Applying a removal waits for each voter's links to the member to close, and stalls writes meanwhile.
pub fn await_for_removal(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    match blocked_for(cluster, member) {
        Some(so_far) if so_far < LINKS_TIME_OUT => Err(Wait::LinksClosing { name: member.label() }),
        _ => Ok(()),
    }
}

/// Once a leader has stopped, the quorum rests on the links between its followers, of which nothing is known.
pub fn await_for_stop(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let leaves_followers = cluster.leads(member) && member.is_healthy() && cluster.view.voters().count() > 2;
    if leaves_followers { await_for_removal(cluster, member) } else { Ok(()) }
}

/// How long the links have had to time out, if one that matters to `member` may be blocked.
pub fn blocked_for(cluster: Cluster, member: &Member) -> Option<Duration> {
    let clocks = &cluster.world.clocks;
    if member.is_healthy() {
        return clocks.back_in_touch_for();
    }
    let has_exited =
        matches!(cluster.condition(member.id), Some(Condition::Down(_) | Condition::DataLost(_)));
    (member.has_voted() && !has_exited).then(|| clocks.out_of_touch_for(member.id))
}
