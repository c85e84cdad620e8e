//! When an `EtcdBackup` is taken, and what its status says.

use std::time::Duration;

use jiff::Timestamp;
use url::{Host, Url};

use super::{Due, Place, has_result};
use crate::model::resources::{BackupPolicy, BackupStatus, EtcdBackup, EtcdRestore, Phase, Surroundings};
use crate::problem::Problem;
use crate::spec::Version;

/// What etcd-operator put on a periodic backup. Nobody else is left to take it off.
pub const FINALIZER: &str = "backup-operator-periodic";
const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);
const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 365);
const RETRY_WITHIN_SECONDS: u64 = 60;

/// One backup that is to be taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub place: Place,
    pub timeout: Duration,
    pub is_periodic: bool,
    /// How many of a periodic backup's files to keep. `None` keeps them all.
    pub keep: Option<usize>,
}

/// A backup that was saved.
pub struct Taken {
    pub path: String,
    pub version: Version,
    pub revision: i64,
}

/// A backup with no interval is taken once, and only of the cluster in which it was first seen: its own
/// snapshot holds it unfinished, and after a restore that copy would replace the file with later data.
pub fn decide(backup: &EtcdBackup, restores: &[EtcdRestore], at: &Surroundings) -> Due<BackupStatus, Work> {
    let EtcdBackup { spec, status, .. } = backup;
    if backup.is_deleted || !is_ours(backup, at) {
        return Due::Nothing;
    }
    let stamped = |phase, status: BackupStatus| BackupStatus {
        phase: Some(phase),
        etcd_cluster: Some(at.name.clone()),
        cluster_id: Some(at.cluster),
        observed_generation: Some(backup.generation),
        ..status
    };
    let refused = |phase, problem: Problem| {
        let refusal = BackupStatus { succeeded: false, reason: Some(problem.one_line()), ..status.clone() };
        Due::change(status, stamped(phase, refusal))
    };
    if spec.backup_policy.backup_interval_in_second == 0 {
        let is_over = match status.phase {
            None => has_result(status.succeeded, status.reason.as_deref()),
            Some(phase) => matches!(phase, Phase::Succeeded | Phase::Failed),
        };
        if is_over {
            return Due::Nothing;
        }
        if status.phase == Some(Phase::Outdated) || status.cluster_id.is_some_and(|id| id != at.cluster) {
            return match restored_path(backup, restores, at) {
                Some(path) => Due::Write(stamped(Phase::Succeeded, saved_at(path, status))),
                None => refused(Phase::Outdated, outdated()),
            };
        }
    }
    let work = match work(backup, at) {
        Ok(work) => work,
        Err(problem) => return refused(Phase::Invalid, problem),
    };
    if matches!(status.phase, None | Some(Phase::Invalid)) && !work.is_periodic {
        return Due::Write(stamped(Phase::Pending, BackupStatus { reason: None, ..status.clone() }));
    }
    if work.is_periodic && !is_time(backup, at.now) {
        return Due::Nothing;
    }
    let reason = status.reason.clone().filter(|_| status.phase == Some(Phase::Failed));
    let begun = BackupStatus { reason, last_attempt_date: Some(at.now), ..status.clone() };
    Due::Begin(stamped(Phase::Running, begun), work)
}

/// Whether the resource is deleted, and waits for etcd-operator to let it go.
pub fn is_held_by_finalizer(backup: &EtcdBackup, at: &Surroundings) -> bool {
    backup.is_deleted && backup.finalizers.iter().any(|it| it == FINALIZER) && is_ours(backup, at)
}

/// The status after an attempt. A failure leaves the record of the last success.
pub fn ended(status: &BackupStatus, outcome: &Result<Taken, String>, now: Timestamp) -> BackupStatus {
    let status = BackupStatus { last_attempt_date: Some(now), ..status.clone() };
    match outcome {
        Ok(Taken { path, version, revision }) => BackupStatus {
            etcd_version: Some(version.to_string()),
            etcd_revision: Some(*revision),
            ..saved_at(path.clone(), &status)
        },
        Err(why) => {
            BackupStatus { succeeded: false, reason: Some(why.clone()), phase: Some(Phase::Failed), ..status }
        }
    }
}

fn saved_at(path: String, status: &BackupStatus) -> BackupStatus {
    BackupStatus {
        succeeded: true,
        reason: None,
        phase: Some(Phase::Succeeded),
        path: Some(path),
        last_success_date: status.last_attempt_date,
        ..status.clone()
    }
}

fn outdated() -> Problem {
    Problem::new(
        "it was unfinished in a cluster that has been replaced, so its result is not known",
        "its file is left as it is; for another backup, create another EtcdBackup",
    )
}

/// The path of a backup that had begun, if this cluster was restored from it. That shows that it was saved.
fn restored_path(backup: &EtcdBackup, restores: &[EtcdRestore], at: &Surroundings) -> Option<String> {
    backup.status.last_attempt_date?;
    let own = Place::of(&backup.spec.storage_type, &backup.spec.storage, at.backup.as_ref()).ok()?;
    let mut sources = restores
        .iter()
        .filter(|restore| restore.status.succeeded && restore.status.cluster_id == Some(at.cluster))
        .filter_map(|it| Place::of(&it.spec.backup_storage_type, &it.spec.storage, at.backup.as_ref()).ok());
    sources.any(|source| source.location == own.location).then(|| own.path())
}

fn work(EtcdBackup { spec, .. }: &EtcdBackup, at: &Surroundings) -> Result<Work, Problem> {
    let BackupPolicy { timeout_in_second, backup_interval_in_second, max_backups } = spec.backup_policy;
    for (field, value) in [("backupIntervalInSecond", backup_interval_in_second), ("maxBackups", max_backups)]
    {
        if value < 0 {
            return Err(Problem::new(format!("backupPolicy.{field} is negative"), "write 0 or more"));
        }
    }
    let place = Place::of(&spec.storage_type, &spec.storage, at.backup.as_ref())?;
    place.require_fit_for_backup(at.backup.as_ref())?;
    let timeout = u64::try_from(timeout_in_second).ok().filter(|seconds| *seconds > 0);
    Ok(Work {
        place,
        timeout: timeout.map_or(DEFAULT_TIMEOUT, Duration::from_secs).min(LONGEST_TIMEOUT),
        is_periodic: backup_interval_in_second > 0,
        keep: usize::try_from(max_backups).ok().filter(|keep| *keep > 0),
    })
}

/// A periodic backup is due at once when it is new or edited, and then an interval after the last one.
fn is_time(backup: &EtcdBackup, now: Timestamp) -> bool {
    let EtcdBackup { spec, status, generation, .. } = backup;
    let interval = spec.backup_policy.backup_interval_in_second.unsigned_abs();
    let rest = match status.phase {
        _ if status.observed_generation != Some(*generation) => return true,
        Some(Phase::Succeeded) => interval,
        Some(Phase::Running | Phase::Failed) => interval.min(RETRY_WITHIN_SECONDS),
        _ => return true,
    };
    // A date far ahead is from a wrong clock, and must not stop the backups.
    status.last_attempt_date.is_none_or(|last| now.as_second().abs_diff(last.as_second()) >= rest)
}

/// A backup is this cluster's if one of its endpoints is. Until it is edited it stays with the cluster
/// that took it first, even when the member at that endpoint leaves.
fn is_ours(EtcdBackup { spec, status, generation, .. }: &EtcdBackup, at: &Surroundings) -> bool {
    match &status.etcd_cluster {
        Some(name) if status.observed_generation == Some(*generation) => *name == at.name,
        _ => spec.etcd_endpoints.iter().any(|endpoint| is_our_endpoint(endpoint, at)),
    }
}

fn is_our_endpoint(endpoint: &str, at: &Surroundings) -> bool {
    let Some((host, port)) = host_and_port(endpoint) else { return false };
    let is_loopback = match &host {
        Host::Domain(name) if is_our_service(name, at) => return true,
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(ip) => ip.is_loopback(),
        Host::Ipv6(ip) => ip.is_loopback(),
    };
    // A gateway tells nobody its port. The usual one, 2378, is the one below the members'.
    at.client_urls.iter().filter_map(|url| host_and_port(url)).any(|(member, members_port)| {
        (is_loopback || host == member) && [members_port, members_port.saturating_sub(1)].contains(&port)
    })
}

fn is_our_service(host: &str, at: &Surroundings) -> bool {
    let service = [&format!("{}-client", at.name), &at.namespace, "svc"];
    host.split_terminator('.').zip(service).all(|(label, wanted)| label == wanted)
}

/// etcd's client takes an endpoint with or without a scheme.
fn host_and_port(endpoint: &str) -> Option<(Host, u16)> {
    let endpoint = endpoint.trim();
    let scheme = if endpoint.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{endpoint}")).ok()?;
    Some((url.host()?.to_owned(), url.port_or_known_default()?))
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::super::surroundings;
    use super::*;
    use crate::model::ClusterId;

    fn backup(interval: i64) -> EtcdBackup {
        let spec = json!({
            "etcdEndpoints": ["https://192.0.2.1:2379"],
            "storageType": "S3",
            "backupPolicy": { "backupIntervalInSecond": interval },
            "s3": { "path": "bucket/etcd.backup" },
        });
        EtcdBackup { spec: serde_json::from_value(spec).unwrap(), generation: 1, ..EtcdBackup::default() }
    }

    /// Writes what is due, and returns whether a backup begins.
    fn begins(backup: &mut EtcdBackup, restores: &[EtcdRestore], at: &Surroundings) -> bool {
        for _ in 0..3 {
            match decide(backup, restores, at) {
                Due::Nothing => return false,
                Due::Write(status) => backup.status = status,
                Due::Begin(status, _) => {
                    backup.status = status;
                    return true;
                }
            }
        }
        panic!("its status never settles")
    }

    fn end(backup: &mut EtcdBackup, is_saved: bool) {
        let taken = Taken { path: "bucket/x".into(), version: Version::new(3, 6, 1), revision: 7 };
        let outcome = if is_saved { Ok(taken) } else { Err("no bucket".into()) };
        backup.status = ended(&backup.status, &outcome, surroundings().now);
    }

    fn later(seconds: i64) -> Surroundings {
        Surroundings { now: surroundings().now + SignedDuration::from_secs(seconds), ..surroundings() }
    }

    #[test]
    fn an_endpoint_is_the_service_a_member_or_the_gateway() {
        let is_ours = |endpoint: &str| is_our_endpoint(endpoint, &surroundings());
        let ours = "http://kube-etcd-client:2379 https://kube-etcd-client.kube-system.svc.cluster.local.:2379 \
                    Kube-etcd-client.kube-system:2379 192.0.2.1:2379 https://127.0.0.1:2378 https://[::1]:2379";
        let others = "http://events-client:2379 https://kube-etcd-client.prod.svc:2379 https://192.0.2.9:2379 \
                      kube-etcd-client.kube-system.example:2379 192.0.2.1:2479 localhost:12379 unix://x : http://";
        ours.split(' ').for_each(|endpoint| assert!(is_ours(endpoint), "{endpoint}"));
        others.split(' ').for_each(|endpoint| assert!(!is_ours(endpoint), "{endpoint}"));
    }

    #[test]
    fn another_clusters_backup_is_left_alone_and_ours_outlives_its_member() {
        let (mut backup, moved) = (backup(10), Surroundings { client_urls: vec![], ..later(10) });
        assert_eq!(decide(&backup, &[], &moved), Due::Nothing);
        assert!(begins(&mut backup, &[], &surroundings()));
        end(&mut backup, true);
        assert_eq!(decide(&backup, &[], &Surroundings { name: "events".into(), ..later(10) }), Due::Nothing);
        assert!(begins(&mut backup, &[], &moved));
        backup.generation += 1;
        assert_eq!(decide(&backup, &[], &moved), Due::Nothing);
    }

    #[test]
    fn a_single_backup_is_taken_until_it_has_a_result() {
        for is_saved in [true, false] {
            let mut backup = backup(0);
            assert!(begins(&mut backup, &[], &surroundings()));
            assert!(begins(&mut backup, &[], &surroundings()), "its warden died");
            end(&mut backup, is_saved);
            assert!(!begins(&mut backup, &[], &later(9999)));
            // As etcd-operator leaves it.
            backup.status.phase = None;
            assert!(!begins(&mut backup, &[], &later(9999)));
        }
    }

    #[test]
    fn a_single_backup_that_a_restore_brings_back_does_not_replace_its_file() {
        let (mut backup, restored) = (backup(0), Surroundings { cluster: ClusterId(0xc2), ..surroundings() });
        assert!(begins(&mut backup, &[], &surroundings()));
        assert!(!begins(&mut backup, &[], &restored));
        assert_eq!(backup.status.phase, Some(Phase::Outdated));

        let mut restore = EtcdRestore::default();
        (restore.spec.backup_storage_type, restore.spec.storage) = ("S3".into(), backup.spec.storage.clone());
        (restore.status.succeeded, restore.status.cluster_id) = (true, Some(restored.cluster));
        assert!(!begins(&mut backup, &[restore], &restored));
        assert!(backup.status.succeeded && backup.status.reason.is_none());
    }

    #[test]
    fn a_periodic_backup_rests_for_its_interval_or_a_minute_after_a_failure() {
        let mut backup = backup(600);
        assert!(begins(&mut backup, &[], &surroundings()));
        let due =
            |backup: &EtcdBackup| [59, 60, 600, -9999].map(|s| begins(&mut backup.clone(), &[], &later(s)));
        end(&mut backup, true);
        assert_eq!(due(&backup), [false, false, true, true]);
        end(&mut backup, false);
        assert_eq!(due(&backup), [false, true, true, true]);
        assert_eq!((backup.status.succeeded, backup.status.etcd_revision), (false, Some(7)));
    }

    #[test]
    fn an_invalid_backup_is_refused_once_and_an_edit_mends_it() {
        let mut backup = backup(-1);
        assert!(!begins(&mut backup, &[], &surroundings()));
        assert!(backup.status.reason.as_ref().unwrap().contains("backupIntervalInSecond"));
        backup.spec.backup_policy.backup_interval_in_second = 0;
        assert!(begins(&mut backup, &[], &surroundings()) && backup.status.reason.is_none());
    }
}
