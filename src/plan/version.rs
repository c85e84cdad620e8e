//! What the planner needs to know of etcd's versions.

use super::{View, Wait};
use crate::spec::{Spec, Version, VersionReq};

const MOVE_LEADER: Version = Version::new(3, 3, 0);
const LEARNERS: Version = Version::new(3, 4, 0);

/// An older member takes the add of a learner for the add of a voter, without a word.
pub fn has_learners(view: &View) -> bool {
    view.oldest_version().is_some_and(|oldest| oldest >= LEARNERS)
}

pub fn can_move_leader(view: &View) -> bool {
    view.oldest_version().is_some_and(|oldest| oldest >= MOVE_LEADER)
}

/// The version that a new member must run. `None` leaves it open: there is no cluster to match.
pub fn version_to_join(spec: &Spec, view: Option<&View>) -> Result<Option<VersionReq>, Wait> {
    match (spec.version, view.and_then(View::oldest_version)) {
        (Some(wanted), Some(running)) if wanted.minor() != running.minor => {
            Err(Wait::VersionMismatch { wanted, running })
        }
        (None, Some(running)) => Ok(Some(VersionReq::any_patch_of(running))),
        (wanted, _) => Ok(wanted),
    }
}
