//! The restart that a set of certificates makes due, once it is installed.

use crate::model::{Credentials, Install, InstallFor, Reload, Trust, World};

/// The install of `leaves` and `trust` for keeping, with the restart that the member needs to read them.
pub fn order(world: &World, leaves: &Credentials, trust: &Trust, is_shut_out: bool) -> Install {
    let tls = &world.local.tls;
    // A member that keeps exiting is judged on these files only once it has been started on them.
    let reads_leaves = tls.reads_leaves_once || world.local.rollout.failing.is_some();
    // The operator's bundle is the warden's alone.
    let is_unread = tls.installed.as_ref().is_none_or(|old| {
        (&old.trust.peer, &old.trust.server) != (&trust.peer, &trust.server)
            || (old.leaves != leaves.leaves && reads_leaves)
    });
    let urgency = if is_shut_out { Reload::ShutOut } else { Reload::InTurn };
    let needs_restart = world.node_state.member.is_some() && (is_unread || world.node_state.reload.is_some());
    let reload = world.node_state.reload.max(needs_restart.then_some(urgency));
    Install { leaves: leaves.leaves, trust: trust.clone(), reload, purpose: InstallFor::Keeping }
}
