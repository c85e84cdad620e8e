//! What any client of etcd can do to the wardens' records, and each node's copy of them.

use std::sync::Arc;

use super::event::Tampering;
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;

const INTRUDER: &str = "an image that no warden asked for";

impl Sim {
    pub fn tamper(&mut self, tampering: Tampering) -> bool {
        let Some(tip) = self.tip.as_ref().filter(|_| self.has_quorum() && !self.is_alarmed()) else {
            return false;
        };
        if tampering == Tampering::EnableAuth {
            return !std::mem::replace(&mut self.has_auth, true);
        }
        // With the last commit on no member's node, this would be a fault that destroys the only copy.
        let revision = tip.records.revisions.latest();
        let mut member_hosts =
            self.hosts.iter().filter(|host| self.is_member(host) && !host.is_boot).peekable();
        let is_copied = member_hosts.peek().is_some()
            && member_hosts.all(|host| {
                let copy = host
                    .copy
                    .0
                    .as_ref()
                    .filter(|_| host.node_state.cluster.is_some() && host.has_own_warden());
                copy.is_some_and(|copy| {
                    (copy.cluster, copy.revision) == (tip.cluster, revision) && copy.all_sign
                })
            });
        let mut next = tip.next();
        let records = &mut next.records;
        let Some(desired) = records.desired.as_mut().filter(|_| is_copied) else { return false };
        Arc::make_mut(&mut desired.spec).repository = Some(INTRUDER.into());
        (records.revisions.desired, records.authorship) = (revision + 1, Authorship::Unsigned);
        match tampering {
            Tampering::Delete => {
                *records = Records {
                    revisions: records.revisions,
                    authorship: Authorship::Unsigned,
                    ..Records::default()
                }
            }
            Tampering::Mirror => {
                (records.state, records.authorship) =
                    (Some(Arc::default()), Authorship::Foreign(ClusterId(0xf0f0)))
            }
            Tampering::Forge | Tampering::EnableAuth => {}
        }
        self.commit(next);
        true
    }

    /// Takes the cluster view out of an observation if etcd's authentication refuses every request.
    pub fn deny(&self, world: &mut World) {
        if self.has_auth && world.cluster_view.any().is_some() {
            (world.cluster_view, world.rejections) =
                (ClusterView::Unreachable, vec![Rejection::Permission("permission denied".into())]);
        }
    }

    /// Checks promise 7: no member gets settings that a client put there.
    pub fn check_not_forged(step: &Step) -> Checked {
        let own = if let Step::SaveState(node_state) = step { node_state.member.as_ref() } else { None };
        require(own.is_none_or(|own| own.settings.repository.as_deref() != Some(INTRUDER)), || {
            format!("promise 7: a member is to run {INTRUDER}")
        })
    }
}
