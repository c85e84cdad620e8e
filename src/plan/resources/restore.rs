//! When an `EtcdRestore` acts, and what its status says.

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Due, Place, has_result};
use crate::model::resources::{EtcdRestore, Phase, RestoreSpec, RestoreStatus, Surroundings};
use crate::model::{ClusterId, EpochId};
use crate::problem::Problem;

/// The annotation on the `EtcdCluster` that confirms a restore.
pub const CONFIRMATION: &str = "etcd.database.coreos.com/confirm-restore";

/// A resource that a warden is carrying out. The restore takes it out of etcd, so the warden keeps this.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub spec: RestoreSpec,
}

/// What it takes to show an attempt's result in the resource of its name.
#[derive(Debug, PartialEq)]
pub enum Settlement {
    Done,
    /// Create the resource, or put its spec back.
    PutBack,
    Write(RestoreStatus),
}

/// A restore acts only with a confirmation of this very spec in this very cluster, and only once.
/// `epoch` is the ID of the cluster's epoch. The warden that decides is carrying out no restore.
pub fn decide(restore: &EtcdRestore, epoch: EpochId, at: &Surroundings) -> Due<RestoreStatus, Place> {
    let EtcdRestore { spec, status, .. } = restore;
    if restore.is_deleted || spec.etcd_cluster.name != at.name || status.succeeded {
        return Due::Nothing;
    }
    if epoch_id(&restore.uid) == epoch {
        return Due::Write(succeeded(at.cluster, status.node.clone()));
    }
    let in_phase = |phase, reason: Option<Problem>, node| RestoreStatus {
        succeeded: false,
        reason: reason.map(|problem| problem.one_line()),
        phase: Some(phase),
        cluster_id: Some(at.cluster),
        node,
    };
    let write = |phase, problem| Due::change(status, in_phase(phase, Some(problem), None));
    match (status.phase, status.cluster_id) {
        (None, _) if has_result(false, status.reason.as_deref()) => Due::Nothing,
        (Some(Phase::Succeeded | Phase::Failed | Phase::Outdated), _) => Due::Nothing,
        (_, Some(old)) if old != at.cluster => write(
            Phase::Outdated,
            Problem::new(
                format!("this copy is from cluster {old}, which has been replaced, so it will not act"),
                "to restore again, delete it and create it anew",
            ),
        ),
        (Some(Phase::Running), _) => match &status.node {
            Some(node) if *node != at.node && at.nodes.contains(node) => Due::Nothing,
            _ => Due::Write(failed(status, "the warden that was carrying it out has stopped")),
        },
        _ => match Place::of(&spec.backup_storage_type, &spec.storage, at.backup.as_ref()) {
            Err(problem) => write(Phase::Invalid, problem),
            Ok(place) if at.confirmation == Some(confirmation(restore, at.cluster)) => {
                Due::Begin(in_phase(Phase::Running, None, Some(at.node.clone())), place)
            }
            Ok(place) => write(Phase::Pending, unconfirmed(restore, &place, at)),
        },
    }
}

/// The annotation's value. An edit of the resource voids it, and so does any restore or recovery.
pub fn confirmation(restore: &EtcdRestore, cluster: ClusterId) -> String {
    format!("{}/{}/{cluster}", restore.uid, restore.generation)
}

/// The ID of the epoch that a resource begins, by which any warden can tell that it has acted.
pub fn epoch_id(uid: &str) -> EpochId {
    let hash = digest(&SHA256, uid.as_bytes());
    EpochId(hash.as_ref().iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte)).max(1))
}

fn unconfirmed(restore: &EtcdRestore, place: &Place, at: &Surroundings) -> Problem {
    let (Surroundings { namespace, name, .. }, value) = (at, confirmation(restore, at.cluster));
    Problem::new(
        format!("waiting for a confirmation, since {name} loses every write made after {}", place.path()),
        format!("run: kubectl -n {namespace} annotate --overwrite etcdcluster {name} {CONFIRMATION}={value}"),
    )
}

fn succeeded(cluster: ClusterId, node: Option<String>) -> RestoreStatus {
    let (phase, cluster_id) = (Some(Phase::Succeeded), Some(cluster));
    RestoreStatus { succeeded: true, reason: None, phase, cluster_id, node }
}

fn failed(status: &RestoreStatus, why: &str) -> RestoreStatus {
    let reason = format!("nothing was restored: {why}; to try again, delete it and create it anew");
    RestoreStatus { succeeded: false, reason: Some(reason), phase: Some(Phase::Failed), ..status.clone() }
}

impl Attempt {
    pub fn of(EtcdRestore { name, uid, created, spec, .. }: &EtcdRestore) -> Self {
        Self { name: name.clone(), uid: uid.clone(), created: *created, spec: spec.clone() }
    }

    /// Whether `found` is the resource as the warden on `node` marked it when it began.
    pub fn is_running(&self, found: &EtcdRestore, node: &str) -> bool {
        let is_marked =
            found.status.phase == Some(Phase::Running) && found.status.node.as_deref() == Some(node);
        found.uid == self.uid && is_marked && !found.is_deleted
    }

    /// After a success, the resource may be gone, or be an older copy or an older namesake. One that was made
    /// since, for something else, is left alone.
    pub fn settle(
        &self,
        outcome: &Result<ClusterId, String>,
        found: Option<&EtcdRestore>,
        node: &str,
    ) -> Settlement {
        match (outcome, found) {
            (Err(why), Some(found)) if self.is_running(found, node) => {
                Settlement::Write(failed(&found.status, why))
            }
            (Err(_), _) => Settlement::Done,
            (Ok(cluster), Some(found)) if found.spec == self.spec => {
                Settlement::Write(succeeded(*cluster, Some(node.into())))
            }
            (Ok(_), Some(found)) if found.created > self.created => Settlement::Done,
            (Ok(_), _) => Settlement::PutBack,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::surroundings;
    use super::*;

    fn restore() -> EtcdRestore {
        let s3 = json!({ "path": "bucket/etcd.backup" });
        let spec = json!({ "etcdCluster": { "name": "kube-etcd" }, "backupStorageType": "S3", "s3": s3 });
        EtcdRestore {
            uid: "u1".into(),
            spec: serde_json::from_value(spec).unwrap(),
            ..EtcdRestore::default()
        }
    }

    fn confirmed() -> Surroundings {
        Surroundings { confirmation: Some("u1/0/c1".into()), ..surroundings() }
    }

    /// The resource with the status that is due. It checks that nothing more is then.
    fn after(restore: &EtcdRestore, epoch: EpochId, at: &Surroundings) -> EtcdRestore {
        let with = |status| EtcdRestore { status, ..restore.clone() };
        match decide(restore, epoch, at) {
            Due::Nothing => restore.clone(),
            Due::Begin(status, _) => with(status),
            Due::Write(status) => {
                assert_eq!(decide(&with(status.clone()), epoch, at), Due::Nothing);
                with(status)
            }
        }
    }

    fn phase(restore: &EtcdRestore, at: &Surroundings) -> Option<Phase> {
        after(restore, EpochId(0), at).status.phase
    }

    #[test]
    fn a_confirmation_is_of_one_resource_one_spec_and_one_cluster() {
        let reason = after(&restore(), EpochId(0), &surroundings()).status.reason.unwrap();
        assert!(reason.ends_with(&format!("etcdcluster kube-etcd {CONFIRMATION}=u1/0/c1")), "{reason}");
        assert_eq!(phase(&restore(), &confirmed()), Some(Phase::Running));
        for other in
            [EtcdRestore { uid: "u2".into(), ..restore() }, EtcdRestore { generation: 1, ..restore() }]
        {
            assert_eq!(phase(&other, &confirmed()), Some(Phase::Pending));
        }
        assert_eq!(
            phase(&restore(), &Surroundings { cluster: ClusterId(2), ..confirmed() }),
            Some(Phase::Pending)
        );
        assert_eq!(phase(&restore(), &Surroundings { name: "events".into(), ..confirmed() }), None);
    }

    #[test]
    fn no_copy_that_a_restore_brings_back_acts_even_if_it_is_confirmed_anew() {
        let [pending, running] = [surroundings(), confirmed()].map(|at| after(&restore(), EpochId(0), &at));
        for value in ["u1/0/c1", "u1/0/c2"] {
            let at =
                Surroundings { cluster: ClusterId(0xc2), confirmation: Some(value.into()), ..confirmed() };
            for copy in [&restore(), &pending, &running] {
                assert!(after(copy, epoch_id("u1"), &at).status.succeeded);
            }
            for copy in [&pending, &running] {
                assert_eq!(after(copy, epoch_id("u2"), &at).status.phase, Some(Phase::Outdated));
            }
        }
    }

    #[test]
    fn an_attempt_that_lost_its_warden_fails_for_good() {
        let running = after(&restore(), EpochId(0), &confirmed());
        let successor = Surroundings { node: "master-2".into(), ..confirmed() };
        assert_eq!(phase(&running, &successor), Some(Phase::Running));
        assert_eq!(phase(&running, &confirmed()), Some(Phase::Failed));
        assert_eq!(phase(&running, &Surroundings { nodes: vec![], ..successor }), Some(Phase::Failed));
    }

    #[test]
    fn one_that_etcd_operator_has_tried_is_left_alone() {
        let mut restore = restore();
        restore.status.reason = Some("failed".into());
        assert_eq!(decide(&restore, EpochId(0), &confirmed()), Due::Nothing);
    }

    #[test]
    fn a_success_is_put_back_and_a_failure_marks_only_the_attempt() {
        let running = after(&restore(), EpochId(0), &confirmed());
        let settle = |outcome, found| Attempt::of(&running).settle(outcome, found, "master-1");
        let (success, failure) = (Ok(ClusterId(0xc2)), Err("no such key".into()));
        let older = EtcdRestore { uid: "u0".into(), ..EtcdRestore::default() };
        let newer = EtcdRestore { created: surroundings().now, ..older.clone() };
        assert_eq!(settle(&success, None), Settlement::PutBack);
        assert_eq!(settle(&success, Some(&older)), Settlement::PutBack);
        assert_eq!(settle(&success, Some(&newer)), Settlement::Done);
        assert!(matches!(settle(&success, Some(&running)), Settlement::Write(it) if it.succeeded));
        assert!(matches!(settle(&failure, Some(&running)), Settlement::Write(it) if !it.succeeded));
        assert_eq!(settle(&failure, Some(&older)), Settlement::Done);
    }
}
