//! What any client of etcd can do to the wardens' records, and each node's copy of them.

use std::sync::Arc;

use super::event::{LocalFault, Tampering};
use super::host::Host;
use super::state::Sim;
use super::{Checked, require};
use crate::etcd::kv::{self, Op};
use crate::model::*;
use crate::problem::Problem;
use crate::store::envelope;
use crate::store::keys::{ALL, CLUSTER_STATE, DESIRED};

const INTRUDER: &str = "an-intruders/image";

impl Sim {
    pub fn tamper(&mut self, tampering: Tampering) -> bool {
        let Some(tip) = self.writable_tip() else { return false };
        if tampering == Tampering::EnableAuth {
            return !std::mem::replace(&mut self.has_auth, true);
        }
        // With the last commit on no member's node, this would be a fault that destroys the only copy.
        let last = (tip.cluster, tip.records().revisions.latest());
        let has_copy = |host: &&Host| {
            let is_current =
                host.copy.0.as_ref().is_some_and(|it| (it.cluster, it.revision) == last && it.all_sign);
            is_current && host.node_state.cluster.is_some() && host.has_own_warden()
        };
        let members: Vec<_> =
            self.hosts.iter().filter(|host| self.is_member(host) && !host.is_boot).collect();
        let is_copied = !members.is_empty() && members.iter().all(has_copy);
        let Some(mut forged) = tip.records().desired.clone().filter(|_| is_copied) else { return false };
        Arc::make_mut(&mut forged.spec).repository = Some(INTRUDER.into());
        let foreign = ClusterState { cluster: Some(ClusterId(0xf0f0)), ..ClusterState::default() };
        let spec = Op::put(DESIRED, envelope::seal(&forged).unwrap());
        let ops = match tampering {
            Tampering::Delete => vec![Op::Delete(kv::below(ALL))],
            Tampering::Mirror => vec![spec, Op::put(CLUSTER_STATE, envelope::seal(&foreign).unwrap())],
            Tampering::Forge | Tampering::EnableAuth => vec![spec],
        };
        self.append(|next| next.edit_keys(|keys| keys.apply(ops)));
        true
    }

    /// Takes the cluster view out of an observation if etcd's authentication refuses every request.
    pub fn deny(&self, host: usize, world: &mut World) {
        let is_denied = self.has_auth || self.hosts[host].has(LocalFault::WrongPassword);
        if is_denied && world.cluster_view.any().is_some() {
            (world.cluster_view, world.rejections) = (
                ClusterView::Unreachable,
                vec![Rejection::Permission(Problem::new("permission denied", "grant it"))],
            );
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
