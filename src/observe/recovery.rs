//! Observing this node for a restore or a recovery.

use std::time::Duration;

use crate::etcd::{self, DataDir, LogReader};
use crate::model::{Data, DataStatus, LogEnd, MemberId, World};
use crate::node::Systems;

/// How long quorum must be lacking before the write-ahead log is read. Anything shorter is an election.
const READ_LOG_AFTER: Duration = Duration::from_secs(2);

/// What has been read of the member's write-ahead log.
#[derive(Default)]
pub struct RecoveryObserver {
    log: LogReader,
    /// The member whose log was found to hold its own add.
    joined: Option<MemberId>,
}

impl RecoveryObserver {
    /// Finds where the member's write-ahead log ends, once the member is halted or quorum has been lacking.
    pub fn observe(&mut self, world: &mut World, systems: &mut Systems, without_quorum_for: Duration) {
        // A process that was seen after the halt was started by somebody else, and may be started again.
        systems.is_halted &= !world.node_state.recovery.fences.is_empty() && !world.local.process.is_up();
        world.recovery_view.halted = systems.is_halted;
        let is_due = systems.is_halted || without_quorum_for >= READ_LOG_AFTER;
        world.recovery_view.log = match world.local.data {
            Data::Holds { member, .. } if is_due => self
                .log_of(member, world, &systems.host.data)
                .unwrap_or_else(|error| DataStatus::Unusable(format!("its log cannot be read: {error}"))),
            _ => {
                self.log = LogReader::default();
                DataStatus::Unread
            }
        };
    }

    fn log_of(&mut self, member: MemberId, world: &World, data: &DataDir) -> std::io::Result<DataStatus> {
        let (end, written) = self.log.end(data)?;
        let has_voted = world.node_state.cluster.as_ref().is_some_and(|known| known.has_voter(member));
        let is_known = (has_voted && end.index > 0) || self.joined == Some(member);
        if !is_known && !etcd::has_joined(data, member.0)? {
            return Ok(DataStatus::Unusable("its member never caught up with the cluster".into()));
        }
        self.joined = Some(member);
        let written = written.try_into().unwrap_or_default();
        Ok(DataStatus::Log(LogEnd { term: end.term, index: end.index, written }))
    }
}
