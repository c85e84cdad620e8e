//! The one check of a spec against the cluster as it is, whoever wrote the spec and however it came.

use crate::model::{Cluster, Settings};
use crate::plan::tls;
use crate::problem::Problem;
use crate::spec::{Bytes, Spec};

/// Why `cluster`'s spec must not reach a member.
pub fn vet(cluster: Cluster) -> Result<(), Problem> {
    cluster.spec.check_on(cluster.view.newest_version())?;
    tls::suit_certificates(cluster)?;
    fits_quota(cluster)
}

/// Why a change from `cluster`'s spec must be refused. One that leaves the members as they are may keep a
/// fault of the live spec, so a cluster that an earlier release set up can still be scaled and paused.
pub fn vet_change(cluster: Cluster, new: &Spec) -> Result<(), Problem> {
    let for_members = |spec: &Spec| {
        (spec.version, spec.repository.clone(), spec.image_tag.clone(), spec.pod.without_placement())
    };
    match vet(Cluster { spec: new, ..cluster }) {
        Err(_) if for_members(new) == for_members(cluster.spec) && vet(cluster).is_err() => {
            Ok(new.check_form()?)
        }
        result => result,
    }
}

/// A new quota must exceed the largest database, and by a quarter if it is lowered.
/// One member that starts above its quota stops the whole cluster's writes.
fn fits_quota(cluster: Cluster) -> Result<(), Problem> {
    let quota = cluster.spec.quota();
    let running = cluster.assigned().filter_map(|member| cluster.report(member.id)?.settings.as_deref());
    let present: Vec<_> = running.map(Settings::as_spec).map(|spec| spec.quota()).collect();
    let is_pivoting = cluster.state.assignments.is_empty();
    if present.iter().all(|it| *it == quota) && !is_pivoting && quota == cluster.desired.spec.quota() {
        return Ok(());
    }
    let size = cluster.view.probes().map(|probe| probe.db_size).max().unwrap_or_default();
    // The database grows while members restart. Any quota that it fits in is better than a lower one, though.
    let is_lowered = present.iter().any(|it| *it > quota);
    let needed = if is_lowered { size.saturating_add(size / 4) } else { size };
    if quota > needed {
        return Ok(());
    }
    let (quota, size) = (Bytes(quota), Bytes(size));
    Err(Problem::new(
        format!("pod.etcdEnv: a quota of {quota} leaves no room for the database, which takes {size}"),
        format!(
            "set ETCD_QUOTA_BACKEND_BYTES above {needed}, or shrink the database first: compact it, and run `etcd-warden defrag`"
        ),
    ))
}
