//! How this node's copy of the spec reaches the live one, without undoing what was changed elsewhere.

use crate::plan::*;
use crate::spec::{self, Spec};

pub fn submit_spec(world: &World) -> Verdict {
    let source = world.source.as_ref()?;
    if let Some(live) = world.desired().filter(|live| live.name != source.name) {
        return Some(Err(Wait::SpecRefused(format!(
            "it is for cluster {}, and this is {}",
            source.name, live.name
        ))));
    }
    match source.authority {
        Authority::File => submit_edit(world, source),
        Authority::Resource(edition) => submit_edition(Scene::current(world)?, &source.spec, edition),
    }
}

fn submit_edition(scene: Scene, spec: &Spec, edition: Edition) -> Verdict {
    if scene.desired.edition >= Some(edition) {
        return None;
    }
    Some(may_change_spec(scene, spec).map_err(Wait::SpecRefused).map(|()| {
        let mut commit = scene.edit_spec(spec.clone());
        commit.desired.iter_mut().for_each(|desired| desired.edition = Some(edition));
        Step::Commit(commit)
    }))
}

fn submit_edit(world: &World, file: &Source) -> Verdict {
    let settle = |conflicts| {
        let baseline = Some(Baseline { spec: file.spec.clone(), conflicts });
        Some(Ok(Step::Remember(Memory { baseline, ..world.memory.clone() })))
    };
    let baseline = match &world.memory.baseline {
        Some(baseline) if baseline.spec == file.spec => return None,
        Some(baseline) if world.desired().is_some() => baseline,
        _ => return settle(vec![]),
    };
    let scene = Scene::current(world)?;
    let merged = spec::merge(&baseline.spec, &file.spec, scene.spec).map_err(|error| error.to_string());
    match merged.and_then(|merged| may_change_spec(scene, &merged.spec).map(|()| merged)) {
        Err(why) => Some(Err(Wait::SpecRefused(why))),
        Ok(merged) if merged.spec == *scene.spec => settle(merged.conflicts),
        Ok(merged) => Some(Ok(Step::Commit(scene.edit_spec(merged.spec)))),
    }
}

pub fn may_change_spec(scene: Scene, new: &Spec) -> Result<(), String> {
    if new.tls.is_some() != scene.spec.tls.is_some() {
        return Err(
            "TLS cannot be switched on or off in a running cluster; put the TLS field back as it was".into(),
        );
    }
    if (new.version, &new.upgrade) != (scene.spec.version, &scene.spec.upgrade) {
        rollout::may_begin(Scene { spec: new, ..scene }).map_err(|wait| wait.explained())?;
    }
    Ok(())
}
