//! Whether a member is in a state to be defragmented.

use crate::model::{Capability, Cluster, MaintenanceWait, Member, Probe, Wait};

/// The disk space needed beyond the copy of the database, since the log must still find room for a segment.
const SPARE_ROOM: u64 = 128 << 20;
/// The most entries that a member may be behind when it is defragmented.
/// A follower that is further behind may be sent a snapshot, which some versions mix up with the copy.
const MAX_LAG: u64 = 256;

/// A member may be defragmented only if it is caught up, its disk has room, and any pause is allowed.
pub fn may_defragment(cluster: Cluster, member: &Member, allow_pause: bool) -> Result<(), Wait> {
    require_in_order(cluster, member)?;
    require_room(cluster, member)?;
    may_pause(cluster, member, allow_pause)
}

/// Wardens do not defragment unasked on a version of etcd where that has been known to damage data.
pub fn require_safe_version(member: &Member) -> Result<(), Wait> {
    match member.probe {
        Ok(Probe { version, .. }) if version.has_risky_defrag() => {
            Err(MaintenanceWait::DefragRisky { name: member.label(), version }.into())
        }
        _ => Ok(()),
    }
}

/// The member must be a caught-up voter with its files in place.
pub fn require_in_order(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let behind =
        cluster.view.lag(member).filter(|lag| *lag > MAX_LAG).map(|lag| format!("{lag} entries behind"));
    let learning = (!member.is_voter()).then(|| "it is a learner".into());
    // etcd writes a new file beside the old one, and some versions panic if they cannot.
    let fileless = (!cluster.world.local.has_data()).then(|| "its files are not in place".into());
    if let Some(state) = cluster.trouble(member).or(behind).or(learning).or(fileless) {
        return Err(Wait::CatchingUp { name: member.label(), state });
    }
    Ok(())
}

pub fn require_room(cluster: Cluster, member: &Member) -> Result<(), Wait> {
    let copy = member.probe.as_ref().map_or(0, |probe| probe.db_in_use.unwrap_or(probe.db_size));
    let needed = copy.saturating_add(SPARE_ROOM);
    if cluster.world.jobs.free_bytes.is_some_and(|room| room >= needed) {
        return Ok(());
    }
    let node = cluster.world.node.name.clone();
    Err(MaintenanceWait::NoRoomToDefrag { name: member.label(), node, needed }.into())
}

/// A defragmentation that would pause the cluster needs the operator's permission.
pub fn may_pause(cluster: Cluster, member: &Member, allow_pause: bool) -> Result<(), Wait> {
    let why = match cluster.view.voters().count() {
        _ if allow_pause => return Ok(()),
        ..=2 => "the cluster has fewer than three voters",
        _ if cluster.leads(member) && !can_step_down(cluster) => {
            "it leads, and cannot hand over before etcd 3.3"
        }
        _ => return Ok(()),
    };
    Err(MaintenanceWait::DefragWouldPause { name: member.label(), why }.into())
}

pub fn can_step_down(cluster: Cluster) -> bool {
    cluster.view.all_have(Capability::MoveLeader) && cluster.view.voters().count() > 1
}
