//! How this node's copy of the spec reaches the live one, without undoing what was changed elsewhere.

use std::sync::Arc;

use crate::model::{Authority, Baseline, Cluster, Commit, Edition, Source, Step, Wait, World};
use crate::plan::{Decision, rollout, save, transport};
use crate::problem::Problem;
use crate::spec::{self, Spec};

/// Submits a change of this node's spec file or Kubernetes resource, if it is for this cluster.
pub fn submit_spec(world: &World) -> Decision {
    let source = world.source.as_ref()?;
    if let Some(live) = world.desired().filter(|live| live.name != source.name) {
        let why = format!("it is for cluster {}, and this is {}", source.name, live.name);
        return Some(Err(Wait::SpecRefused(Problem::without_fix(why))));
    }
    match source.authority {
        Authority::File => submit_edit(world, source),
        Authority::Resource(edition) => submit_edition(Cluster::current(world)?, &source.spec, edition),
    }
}

fn submit_edition(cluster: Cluster, spec: &Spec, edition: Edition) -> Decision {
    if cluster.desired.edition >= Some(edition) {
        return None;
    }
    let checked = agrees_with_adoption(cluster, spec).and_then(|()| may_change_spec(cluster, spec));
    Some(checked.map_err(Wait::SpecRefused).map(|()| {
        let mut commit = Commit { replaces_spec: true, ..cluster.edit_spec(spec.clone()) };
        commit.desired.iter_mut().for_each(|desired| desired.edition = Some(edition));
        Step::Commit(commit)
    }))
}

/// The first resource of an adopted cluster may add only tolerations to the spec that `adopt` found.
/// It may be left from an earlier adoption, and would shrink the cluster to its size of then.
fn agrees_with_adoption(cluster: Cluster, resource: &Spec) -> Result<(), Problem> {
    if cluster.desired.edition.is_some() || !cluster.spec.is_kubeadms() {
        return Ok(());
    }
    let mut resource = resource.clone();
    resource.pod.tolerations.clone_from(&cluster.spec.pod.tolerations);
    let Some(change) = spec::diff(cluster.spec, &resource).into_iter().next() else { return Ok(()) };
    let message = format!("the resource differs from the spec of the adopted members ({change})");
    Err(Problem::new(message, "make it agree, or delete it, and change it once it is in force"))
}

/// Merges into the live spec only what has changed in the file since its baseline.
fn submit_edit(world: &World, file: &Source) -> Decision {
    let baseline = world.node_state.baseline.as_ref();
    let is_paused = baseline.is_some_and(|it| it.spec.paused) && world.spec().is_some_and(|live| live.paused);
    let edited = match is_paused && !file.switched_off.contains("paused") {
        true => Arc::new(Spec { paused: true, ..Spec::clone(&file.spec) }),
        false => file.spec.clone(),
    };
    let settle = |conflicts| {
        let baseline = Some(Baseline { spec: edited.clone(), conflicts });
        Some(Ok(save(world, |it| it.baseline = baseline)))
    };
    let baseline = match baseline {
        Some(baseline) if baseline.spec == edited => return None,
        Some(baseline) if world.desired().is_some() => baseline,
        _ => return settle(vec![]),
    };
    let cluster = Cluster::current(world)?;
    let merged = spec::merge(&baseline.spec, &edited, cluster.spec).map_err(Problem::from);
    let checked = merged.and_then(|merged| {
        takes_nothing_away(cluster.spec, &merged.spec, file)?;
        if merged.spec != *cluster.spec {
            may_change_spec(cluster, &merged.spec)?;
        }
        Ok(merged)
    });
    match checked {
        Err(why) => Some(Err(Wait::SpecRefused(why))),
        Ok(merged) if merged.spec == *cluster.spec => settle(merged.conflicts),
        Ok(merged) => Some(Ok(Step::Commit(cluster.edit_spec(merged.spec)))),
    }
}

/// An edit of the file may drop no field of the live spec, unless it sets that field to false.
/// The start of a spec is often a valid spec, with its last value cut short, so all of such an edit waits.
fn takes_nothing_away(live: &Spec, merged: &Spec, file: &Source) -> Result<(), Problem> {
    const MAX_NAMED: usize = 8;
    let mut lost = spec::losses(live, merged);
    lost.retain(|field| !file.switched_off.contains(field));
    if lost.is_empty() {
        return Ok(());
    }
    let more = if lost.len() > MAX_NAMED { " and more" } else { "" };
    lost.truncate(MAX_NAMED);
    let message = format!("the file has lost {}{more}, as one that is cut short would", lost.join(", "));
    Err(Problem::new(message, "put that back, or if it is meant to go: etcd-warden apply -f FILE"))
}

/// A new spec must suit the cluster, and name a version and a security that members can reach.
/// For `plan`, `apply`, the commands that change one field, a file's edit and the Kubernetes resource alike.
pub fn may_change_spec(cluster: Cluster, new: &Spec) -> Result<(), Problem> {
    transport::may_change(cluster, new)?;
    rollout::vet_change(cluster, new)?;
    if (new.version, &new.upgrade) != (cluster.spec.version, &cluster.spec.upgrade) {
        rollout::may_begin(Cluster { spec: new, ..cluster }).map_err(|wait| wait.problem())?;
    }
    Ok(())
}
