//! Keeping up this node's own files and programs. A warden that cannot read its own state leaves them alone.

use super::{gateway, records, rollout};
use crate::model::{Draft, LocalStep, View, World};
use crate::spec::VersionReq;

/// The step that comes before the member is started, since the member reads its certificates from the disk.
pub fn before_start(world: &World) -> Option<LocalStep> {
    let is_due = world.local.tls.is_copy_damaged && world.node_state.too_new.is_none();
    is_due.then_some(LocalStep::MendCertificates)
}

/// The steps that come after an observation, before anything is planned from it.
pub fn after_observation(world: &World) -> Vec<LocalStep> {
    if world.node_state.too_new.is_some() {
        return vec![];
    }
    let steps = [
        gateway::pause_or_resume(world),
        discard_draft(world),
        world.local.has_unsaved_history.then_some(LocalStep::SaveHistory),
        records::newer_copy(world).map(LocalStep::SaveRecords),
        rollout::fetch_etcd(world),
        find_etcd(world),
        try_images(world),
    ];
    steps.into_iter().flatten().collect()
}

/// A draft is kept only while this node leads or enters a new epoch.
fn discard_draft(world: &World) -> Option<LocalStep> {
    let view = &world.recovery_view;
    let has_draft = view.draft != Draft::None || view.has_draft_files || view.basis.is_some();
    (has_draft && !world.node_state.recovery.is_busy()).then_some(LocalStep::DiscardDraft)
}

fn find_etcd(world: &World) -> Option<LocalStep> {
    if world.node_state.member.is_some() {
        return None;
    }
    let spec = world.desired().map(|desired| &desired.spec).or(world.source.as_ref().map(|it| &it.spec))?;
    Some(LocalStep::FindEtcd { version: version_to_join(world), spec: spec.clone() })
}

fn try_images(world: &World) -> Option<LocalStep> {
    if !world.local.rollout.runs_pods() {
        return None;
    }
    let (desired, versions) = (world.desired()?, rollout::images_to_try(world));
    let (generation, spec) = (desired.generation, desired.spec.clone());
    (!versions.is_empty()).then_some(LocalStep::TryImages { generation, versions, spec })
}

/// The version that a new member must run: of the minors that members run, the nearest to the spec's.
/// `None` leaves it open, for a cluster that is yet to be founded from a spec that names none.
pub fn version_to_join(world: &World) -> Option<VersionReq> {
    if let Some(proven) = rollout::proven_settings(world) {
        return Some(VersionReq::exactly(proven.version));
    }
    let (view, wanted) = (world.cluster_view.any(), world.spec()?.version);
    let remembered = || world.node_state.cluster.as_ref()?.version;
    let Some(oldest) = view.and_then(View::oldest_version).or_else(remembered) else { return wanted };
    let newest = view.and_then(View::newest_version);
    let running =
        newest.filter(|newest| wanted.is_some_and(|wanted| wanted.minor() >= newest.minor)).unwrap_or(oldest);
    let takes_image = world.local.rollout.runs_pods();
    Some(match wanted {
        Some(wanted) if wanted.minor() == running.minor => wanted,
        Some(_) if takes_image => VersionReq::exactly(running),
        _ => VersionReq::any_patch_of(running),
    })
}
