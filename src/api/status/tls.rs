//! What `status` shows of this node's certificates, and of a change of CA.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Activity, Status};
use crate::model::{Cluster, Stage, TlsReason, Wait, World};
use crate::pki::Lifetime;
use crate::plan::Plan;
use crate::problem::Problem;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TlsStatus {
    /// The certificates installed on this node.
    pub certificates: Vec<Lifetime>,
    /// A fresh handshake on each of the member's ports has shown the installed serial.
    pub served: bool,
    /// The secrets pass every check.
    pub secrets_usable: bool,
    pub ca_rotation: Option<Stage>,
    /// The folder with the CA bundle and a client certificate, kept up to date.
    pub client_dir: String,
}

impl Status {
    pub fn add_tls(&mut self, world: &World, plan: &Plan, lifetimes: &[Lifetime]) {
        let tls = &world.local.tls;
        let Some(installed) = &tls.installed else { return self.add_tls_decision(plan) };
        let ca_rotation =
            Cluster::current(world).and_then(|cluster| Some(cluster.state.rotation.as_ref()?.stage));
        // A rotation begins only once every warden has registered the new CA, and until then nothing is planned.
        let has_other_ca = tls.offered.as_ref().is_some_and(|offered| offered.trust != installed.trust);
        self.ready &= !(has_other_ca && ca_rotation.is_none() && world.node_state.member.is_some());
        self.tls = Some(TlsStatus {
            certificates: lifetimes.to_vec(),
            served: tls.served,
            secrets_usable: tls.offered.is_some(),
            ca_rotation,
            client_dir: tls.client_dir.clone(),
        });
        self.warnings.extend(expiry_warning(lifetimes, world.now).map(String::from));
        self.add_tls_decision(plan);
    }

    /// Shows the TLS step or wait in the activity, the warnings and `ready`.
    /// A gate may stay shut for days, with the cluster whole, so it leaves `ready` alone.
    fn add_tls_decision(&mut self, plan: &Plan) {
        let may_replace_activity = self.activity.is(Activity::STEADY)
            || self.activity.is(TlsReason::RotatingCa)
            || self.activity.is(TlsReason::LeavesNotServed);
        match &plan.tls {
            None => {}
            Some(Ok(step)) => {
                self.ready = false;
                if may_replace_activity {
                    self.activity = Activity::new(Activity::WORKING, step);
                }
            }
            Some(Err(wait @ Wait::Tls(tls))) if tls.is_a_fault() => self.warnings.push(wait.explained()),
            Some(Err(wait)) => {
                self.gate = if let Wait::Tls(tls) = wait { tls.gate() } else { None };
                self.ready &= self.gate.is_some() || *wait == Wait::Paused;
                if may_replace_activity {
                    self.activity = Activity::waiting(wait);
                } else if matches!(wait, Wait::Tls(_)) && wait.fix().is_some() {
                    self.warnings.push(wait.explained());
                }
            }
        }
    }
}

/// A warning about the certificates that have expired, or soon will.
/// It names a date and no remaining time, so that it stays the same warning and is logged once.
pub fn expiry_warning(lifetimes: &[Lifetime], now: Timestamp) -> Option<Problem> {
    let near = || lifetimes.iter().filter(|lifetime| lifetime.warn_from <= now);
    let first = near().map(|lifetime| lifetime.not_after).min()?;
    let (state, names): (_, Vec<_>) = match first < now {
        true => ("expired at", near().filter(|it| it.not_after < now).map(|it| it.name.as_str()).collect()),
        false => ("expire from", near().map(|it| it.name.as_str()).collect()),
    };
    let command = if names.iter().any(|name| name.ends_with("-ca")) { "pki rotate-ca" } else { "pki rotate" };
    let message = format!("this node's certificates ({}) {state} {first}", names.join(", "));
    Some(Problem::new(message, format!("renew the secrets, for instance with `etcd-warden {command}`")))
}

impl fmt::Display for TlsStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cas, leaves): (Vec<_>, Vec<_>) =
            self.certificates.iter().partition(|it| it.name.ends_with("-ca"));
        let first = |group: &[&Lifetime]| {
            group.iter().map(|it| it.not_after).min().map_or("an unknown time".into(), |end| end.to_string())
        };
        let (leaves, cas) = (first(&leaves), first(&cas));
        write!(f, "This node's certificates last until {leaves}, and their CA until {cas}.")
    }
}
