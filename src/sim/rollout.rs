//! Versions and configurations: what etcd makes of them, and what a rollout promises.

use std::sync::{Arc, LazyLock};

use super::event::LocalFault;
use super::host::Host;
use super::machine::Machine;
use super::state::Sim;
use super::{Checked, require};
use crate::model::*;
use crate::spec::{EnvVar, Spec, Version, VersionReq};

/// The minor and patch of each etcd 3 that the hosts have.
const INSTALLED: [(u32, u32); 8] = [(1, 16), (2, 21), (3, 15), (4, 16), (5, 16), (5, 37), (6, 11), (7, 4)];
/// The oldest 3.5 that may be upgraded. Leaving 3.5 from below this brings removed members back.
const FLOOR: Version = Version::new(3, 5, 32);
/// A variable that stands for any setting that passes every check, and still keeps a member from starting.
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
    let name = if is_fatal { FATAL } else { "GOGC" };
    spec.pod.etcd_env.retain(|var| ![FATAL, "GOGC"].contains(&var.name.as_str()));
    spec.pod.etcd_env.push(EnvVar { name: name.into(), value: String::new() });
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
        let (own, warden) = (at.own().map(|own| &own.settings), at.warden.as_ref());
        let has_failed =
            warden.is_some_and(|it| it.failed_on.as_ref() == own) && own.is_some() && at.process.is_none();
        let state = match at.write_file() {
            Err(why) => SnapshotState::Failed(why),
            Ok(()) if at.has(LocalFault::SlowDisk) => SnapshotState::Streaming,
            Ok(()) => SnapshotState::Saved(String::new()),
        };
        RolloutStatus {
            available_versions: Some(AVAILABLE.clone()),
            failing: has_failed.then(|| "etcd exited: a fatal setting, or an invalid downgrade".into()),
            relapsing: None,
            failed_dial: None,
            is_steady: at.is_serving(),
            cluster_minor: at.applied().map(|applied| self.cluster_minor(applied)),
            snapshot: warden.and_then(|it| Some((it.snapshot?, state))),
        }
    }

    pub fn etcd_for(&self, wanted: Option<VersionReq>) -> Version {
        let wanted = wanted.filter(|wanted| !wanted.accepts(self.version));
        let found = wanted.and_then(|wanted| installed().rfind(|version| wanted.accepts(*version)));
        found.unwrap_or(self.version)
    }

    /// Whether a member would exit at once on these settings.
    /// A fatal setting spares a joiner, whose failure the joins' own scenarios cover.
    pub fn exits_at_once(&self, at: &Host, settings: &Settings) -> bool {
        let is_tried = at.node_state.open_probation().is_some();
        (is_tried && settings.pod.etcd_env.iter().any(|variable| variable.name == FATAL))
            || at.applied().is_some_and(|applied| settings.version.minor < self.cluster_minor(applied))
    }

    /// Raises the cluster version once every member runs a later minor. A member below that version exits.
    pub fn follow_versions(&mut self) {
        let Some(tip) = self.quorate_tip().cloned() else { return };
        let minor_of = |id| self.host_in_sync(id).map(|host| self.version_on(host).minor);
        let lowest = tip.members.iter().map(|member| minor_of(member.id)).min().flatten();
        if let Some(minor) = lowest.filter(|minor| *minor > self.cluster_minor(&tip)) {
            self.append(|next| next.cluster_minor = minor);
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
        let NodeState { member: Some(old), probation: None, .. } = &world.node_state else { return Ok(()) };
        let (Some(tip), Step::SaveState(NodeState { member: Some(new), probation: Some(_), .. })) =
            (&self.tip, step)
        else {
            return Ok(());
        };
        let (from, to, cluster) = (old.settings.version, new.settings.version, self.cluster_minor(tip));
        let can_start = to.minor >= cluster || to == from;
        require(can_start, || format!("{to} cannot start in a cluster on 3.{cluster}"))?;
        if to.minor <= from.minor {
            return Ok(());
        }
        require(to.minor <= cluster + 1, || format!("{to} is started in a cluster on 3.{cluster}"))?;
        let has_snapshot = self.past.snapshots.contains(&from.minor);
        require(has_snapshot, || format!("3.{} is left with no snapshot", from.minor))?;
        let mut hosts = tip.members.iter().filter_map(|member| self.host_running(member.id));
        let is_patched = from.minor != FLOOR.minor || hosts.all(|host| self.version_on(host) >= FLOOR);
        require(is_patched, || "3.5 is left below its floor".into())
    }

    /// Whether every member that a warden has started runs as the spec asks.
    pub fn is_rolled_out(&self) -> bool {
        let spec = self.spec();
        let mut running = self.hosts.iter().filter_map(|host| host.process.as_ref()?.settings.as_ref());
        running
            .all(|it| it.has_configuration_of(spec) && spec.version.is_none_or(|to| to.accepts(it.version)))
    }
}
