//! Versions and configurations: what etcd makes of them, and what a rollout promises.

use std::sync::{Arc, LazyLock};

use super::host::Host;
use super::machine::Machine;
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;
use crate::plan::*;
use crate::spec::{EnvVar, Spec, Version, VersionReq};

/// The minor and patch of each etcd 3 that the hosts have.
const INSTALLED: [(u32, u32); 8] = [(1, 16), (2, 21), (3, 15), (4, 16), (5, 16), (5, 37), (6, 11), (7, 4)];
/// The oldest 3.5 that may be upgraded. Leaving 3.5 from below this brings removed members back.
const FLOOR: Version = Version::new(3, 5, 32);
/// An environment variable that stands for any setting that passes every check, and still keeps a member from
/// starting.
const FATAL: &str = "GODEBUG";

fn installed() -> impl DoubleEndedIterator<Item = Version> {
    INSTALLED.into_iter().map(|(minor, patch)| Version::new(3, minor, patch))
}

pub fn on_minor(spec: &Spec, minor: u32) -> Spec {
    Spec { version: Some(VersionReq::any_patch_of(Version::new(3, minor.min(7), 0))), ..spec.clone() }
}

/// The spec with a setting changed: a harmless one, or one that keeps a member from starting.
pub fn tuned(spec: &Spec, is_fatal: bool) -> Spec {
    let mut spec = spec.clone();
    spec.pod.etcd_env.retain(|var| ![FATAL, "GOGC"].contains(&var.name.as_str()));
    spec.pod
        .etcd_env
        .push(EnvVar { name: if is_fatal { FATAL } else { "GOGC" }.into(), value: String::new() });
    spec
}

impl Sim {
    pub fn version_on(&self, host: &Host) -> Version {
        host.process.as_ref().and_then(|it| Some(it.settings.as_ref()?.version)).unwrap_or(self.version)
    }

    pub fn cluster_minor(&self, machine: &Machine) -> u32 {
        machine.cluster_minor.max(self.version.minor)
    }

    pub fn rollout(&self, at: &Host) -> RolloutStatus {
        static AVAILABLE: LazyLock<Arc<AvailableVersions>> =
            LazyLock::new(|| Arc::new(AvailableVersions::Programs(installed().collect())));
        let own = at.node_state.member.as_ref().map(|own| &own.settings);
        let warden = at.warden.as_ref();
        let has_failed =
            warden.is_some_and(|it| it.failed_on.as_ref() == own) && own.is_some() && at.process.is_none();
        RolloutStatus {
            available_versions: Some(AVAILABLE.clone()),
            failing: has_failed.then(|| "etcd exited: a fatal setting, or an invalid downgrade".into()),
            relapsing: None,
            failed_dial: None,
            is_steady: at.process.as_ref().is_some_and(|process| process.serving),
            cluster_minor: at.replica().and_then(|it| Some(self.cluster_minor(it.applied.as_ref()?))),
            snapshot: warden
                .and_then(|it| it.snapshot)
                .map(|order| (order, SnapshotState::Saved(String::new()))),
        }
    }

    pub fn etcd_to_join(&self, world: &World) -> Version {
        self.etcd_for(version_to_join(world))
    }

    pub fn etcd_for(&self, wanted: Option<VersionReq>) -> Version {
        let wanted = wanted.filter(|wanted| !wanted.accepts(self.version));
        wanted
            .and_then(|wanted| installed().rfind(|version| wanted.accepts(*version)))
            .unwrap_or(self.version)
    }

    /// Whether a member would exit at once on these settings.
    /// A fatal setting spares a joiner, whose failure the joins' own scenarios cover.
    pub fn exits_at_once(&self, at: &Host, settings: &Settings) -> bool {
        let is_tried = at.node_state.probation.as_ref().is_some_and(|probation| probation.failure.is_none());
        let applied = at.replica().and_then(|replica| replica.applied.as_ref());
        (is_tried && settings.pod.etcd_env.iter().any(|variable| variable.name == FATAL))
            || applied.is_some_and(|applied| settings.version.minor < self.cluster_minor(applied))
    }

    /// Raises the cluster version once every member runs a later minor, as the leader does.
    /// A member below the cluster version exits.
    pub fn follow_versions(&mut self) {
        let Some(tip) = self.tip.clone().filter(|_| self.has_quorum()) else { return };
        let minor_of =
            |id| self.host_running(id).filter(|it| self.is_in_sync(it)).map(|it| self.version_on(it).minor);
        let lowest = tip.members.iter().map(|member| minor_of(member.id)).min().flatten();
        if let Some(minor) = lowest.filter(|minor| *minor > self.cluster_minor(&tip)) {
            let mut next = tip.next();
            next.cluster_minor = minor;
            self.commit(next);
        }
        for host in self.nodes() {
            let at = &self.hosts[host];
            if self.is_in_sync(at) && self.version_on(at).minor < self.cluster_minor(&tip) {
                self.end_process(host);
            }
        }
    }

    /// Checks the rules of an upgrade, as a warden chooses new settings for its member.
    pub fn check_switch(&self, world: &World, step: &Step) -> Checked {
        let (Some(tip), Some(old), Step::SaveState(NodeState { member: Some(new), probation: Some(_), .. })) = (
            &self.tip,
            world.node_state.member.as_ref().filter(|_| world.node_state.probation.is_none()),
            step,
        ) else {
            return Ok(());
        };
        let (from, to, cluster) = (old.settings.version, new.settings.version, self.cluster_minor(tip));
        require(to.minor >= cluster || to == from, || {
            format!("{to} cannot start in a cluster on 3.{cluster}")
        })?;
        if to.minor <= from.minor {
            return Ok(());
        }
        require(to.minor <= cluster + 1, || format!("{to} is started in a cluster on 3.{cluster}"))?;
        require(self.past.snapshots.contains(&from.minor), || {
            format!("3.{} is left with no snapshot", from.minor)
        })?;
        let mut others =
            tip.members.iter().filter_map(|it| self.host_running(it.id)).map(|it| self.version_on(it));
        require(from.minor != FLOOR.minor || others.all(|it| it >= FLOOR), || {
            "3.5 is left below its floor".into()
        })
    }

    /// Whether every member that a warden has started runs as the spec asks.
    pub fn is_rolled_out(&self) -> bool {
        let spec = self.spec();
        let mut running = self.hosts.iter().filter_map(|host| host.process.as_ref()?.settings.as_ref());
        running
            .all(|it| it.has_configuration_of(spec) && spec.version.is_none_or(|to| to.accepts(it.version)))
    }
}
