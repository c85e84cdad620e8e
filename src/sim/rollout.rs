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

impl Host {
    pub fn has_etcd(&self, version: Version) -> bool {
        !self.has(LocalFault::EtcdToFetch) || self.programs.contains(&version)
    }

    /// Every version is pinned. The last attempt has ended by each observation, unless the disk is slow.
    fn fetching(&self) -> Fetching {
        let last = self.warden.as_ref().and_then(|warden| warden.fetch.clone()).map(|order| Fetch {
            order,
            failure: self.write_file().err(),
            may_retry: !self.has(LocalFault::SlowDisk),
        });
        let pins = installed().map(|version| (version, String::new())).collect();
        Fetching { source: "/releases".parse().ok(), pins: Ok(pins), last }
    }

    pub fn fetch(&mut self, order: Option<&FetchOrder>) {
        let succeeds = self.write_file().is_ok() && !self.has(LocalFault::SlowDisk);
        self.programs.extend(order.filter(|_| succeeds).map(|order| order.version));
        self.warden.iter_mut().for_each(|warden| warden.fetch = order.cloned());
    }
}

impl Sim {
    pub fn version_on(&self, host: &Host) -> Version {
        host.process.as_ref().and_then(|it| Some(it.settings.as_ref()?.version)).unwrap_or(self.version)
    }

    pub fn cluster_minor(&self, machine: &Machine) -> u32 {
        if machine.cluster_minor == 0 { self.version.minor } else { machine.cluster_minor }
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
            available_versions: Some(match at.has(LocalFault::EtcdToFetch) {
                true => Arc::new(AvailableVersions::Programs(at.programs.clone())),
                false => AVAILABLE.clone(),
            }),
            fetching: at.has(LocalFault::EtcdToFetch).then(|| Arc::new(at.fetching())),
            is_downgrade_left_enabled: self.quorate_tip().is_some_and(|tip| {
                let is_on_3_5 = |host: &Host| self.version_on(host).minor == 5;
                tip.downgrade.is_some() && self.hosts.iter().filter(|it| self.is_in_sync(it)).all(is_on_3_5)
            }),
            failing: has_failed.then(|| "etcd exited: a fatal setting, or an invalid downgrade".into()),
            has_clean_log: at.applied().is_some_and(|applied| !applied.second_learners.refused),
            replay: None,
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
        let is_fatal = |it: &Settings| it.pod.etcd_env.iter().any(|variable| variable.name == FATAL);
        let is_tried = at.node_state.open_probation().is_some_and(|probation| !is_fatal(&probation.other));
        (is_tried && is_fatal(settings))
            || at.applied().is_some_and(|applied| settings.version.minor < self.cluster_minor(applied))
    }

    /// Raises the cluster version once every member runs a later minor. A member below that version exits.
    /// An enabled downgrade lowers it instead, and ends once every member runs its target.
    pub fn follow_versions(&mut self) {
        let Some(tip) = self.quorate_tip().cloned() else { return };
        let minor_of = |id| self.host_in_sync(id).map(|host| self.version_on(host).minor);
        let lowest = tip.members.iter().map(|member| minor_of(member.id)).min().flatten();
        match (lowest, tip.downgrade) {
            (Some(minor), None) if minor > self.cluster_minor(&tip) => {
                self.append(|next| next.cluster_minor = minor)
            }
            (Some(_), Some(target)) if target < self.cluster_minor(&tip) => self.append(|next| {
                next.cluster_minor = target;
                next.second_learners.take_snapshot();
            }),
            (_, Some(target)) if tip.members.iter().all(|member| minor_of(member.id) == Some(target)) => {
                self.append(|next| next.downgrade = None)
            }
            _ => {}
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
        let is_lacking = |report: &Report| {
            let Some(AvailableVersions::Programs(there)) = report.available_versions.as_deref() else {
                return false;
            };
            let has_yet_to_move = report.settings.as_ref().is_some_and(|it| it.version.minor == from.minor);
            has_yet_to_move && there.iter().all(|it| it.minor != to.minor)
        };
        let lacks_it =
            |cluster: Cluster| cluster.assigned().filter_map(|it| cluster.report(it.id)).any(is_lacking);
        let is_everywhere = to.minor == from.minor || !Cluster::current(world).is_some_and(lacks_it);
        require(is_everywhere, || format!("a member stops before every node has fetched {to}"))?;
        if to.minor <= from.minor {
            return Ok(());
        }
        require(to.minor <= cluster + 1, || format!("{to} is started in a cluster on 3.{cluster}"))?;
        // Taking a downgrade back leads to the version of its snapshot.
        let has_snapshot = self.past.snapshots.range(from.minor..).next().is_some();
        require(has_snapshot, || format!("3.{} is left with no snapshot", from.minor))?;
        let mut hosts = tip.members.iter().filter_map(|member| self.host_running(member.id));
        let is_patched = from.minor != FLOOR.minor || hosts.all(|host| self.version_on(host) >= FLOOR);
        require(is_patched, || "3.5 is left below its floor".into())
    }

    /// Checks that a downgrade begins with a snapshot, and that no member is added which it would turn away.
    pub fn check_downgrade(&self, world: &World, step: &Step) -> Checked {
        match step {
            Step::Call(Call::EnableDowngrade { minor, .. }) => {
                let has_snapshot = self.past.snapshots.contains(&(minor + 1));
                require(has_snapshot, || format!("3.{} is left with no snapshot", minor + 1))
            }
            Step::Call(Call::Add { .. }) => {
                let mut voters = world.cluster_view.current().into_iter().flat_map(View::healthy_voters);
                let is_enabled =
                    voters.any(|voter| voter.probe.as_ref().is_ok_and(|it| it.downgrade_minor.is_some()));
                require(!is_enabled, || "a member is added that cannot join during a downgrade".into())
            }
            _ => Ok(()),
        }
    }

    /// Whether every member that a warden has started runs as the spec asks, and no downgrade is left enabled.
    pub fn is_rolled_out(&self) -> bool {
        let spec = self.spec();
        let mut running = self.hosts.iter().filter_map(|host| host.process.as_ref()?.settings.as_ref());
        self.tip.as_ref().is_none_or(|tip| tip.downgrade.is_none())
            && running.all(|it| {
                it.has_configuration_of(spec) && spec.version.is_none_or(|to| to.accepts(it.version))
            })
    }
}
