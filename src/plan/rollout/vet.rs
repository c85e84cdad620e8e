//! The one check of a spec against the cluster as it is, whoever wrote the spec and however it came.

use crate::plan::{Scene, Settings, trust};
use crate::spec::{Bytes, Spec};

/// Why `scene`'s spec must not reach a member.
pub fn vet(scene: Scene) -> Result<(), String> {
    scene.spec.check_on(scene.view.newest_version()).map_err(|error| error.to_string())?;
    trust::suit_certificates(scene)?;
    fits_quota(scene)
}

/// The same for a change from `scene`'s spec. One that leaves the members as they are may keep a fault that the
/// live spec has already, so a cluster that an earlier release set up can still be scaled and paused.
pub fn vet_change(scene: Scene, new: &Spec) -> Result<(), String> {
    let for_members =
        |spec: &Spec| (spec.version, spec.repository.clone(), spec.image_tag.clone(), spec.pod.of_process());
    match vet(Scene { spec: new, ..scene }) {
        Err(_) if for_members(new) == for_members(scene.spec) && vet(scene).is_err() => {
            new.check_form().map_err(|error| error.to_string())
        }
        verdict => verdict,
    }
}

/// One member that starts above its quota stops the whole cluster's writes.
fn fits_quota(scene: Scene) -> Result<(), String> {
    let quota = scene.spec.quota();
    let running = scene.seated().filter_map(|member| scene.report(member.id)?.settings.as_deref());
    let present: Vec<_> = running.map(Settings::as_spec).map(|spec| spec.quota()).collect();
    let is_pivoting = scene.ledger.seats.is_empty();
    if present.iter().all(|it| *it == quota) && !is_pivoting && quota == scene.desired.spec.quota() {
        return Ok(());
    }
    let size = scene.view.probes().map(|probe| probe.db_size).max().unwrap_or_default();
    // The database grows while members restart. Any quota that it fits in is better than a lower one, though.
    let is_lowered = present.iter().any(|it| *it > quota);
    let needed = if is_lowered { size.saturating_add(size / 4) } else { size };
    if quota > needed {
        return Ok(());
    }
    Err(format!(
        "pod.etcdEnv: a quota of {} leaves no room for the database, which takes {}\n  \
         fix: set ETCD_QUOTA_BACKEND_BYTES above {needed}, or shrink the database first: compact it, and run `etcd-warden defrag`",
        Bytes(quota),
        Bytes(size)
    ))
}
