//! What `status` says of a spec that is not in force, or that should not be.

use super::Status;
use crate::model::{Step, Wait, World};
use crate::plan::Plan;

impl Status {
    /// Adds the spec's problems and warnings.
    /// `unreadable` is why this node's file or resource was not taken in.
    pub fn add_spec(&mut self, world: &World, plan: &Plan, unreadable: Option<&str>) {
        let unreadable = unreadable.map(|why| format!("the last good spec stays in force: {why}"));
        self.warnings.extend(unreadable.clone().into_iter().chain(refused_setting(world)));
        self.from_inputs.extend(unreadable.clone());
        self.spec_problem = match &plan.spec {
            Some(Err(wait @ Wait::SpecRefused(_))) => unreadable.or(Some(wait.to_string())),
            _ => unreadable,
        };
        self.ready &= !matches!(plan.spec, Some(Ok(Step::Commit(_))));
    }
}

/// A warning about a setting of the spec in force that `apply` would refuse.
pub fn refused_setting(world: &World) -> Option<String> {
    let running = world.cluster_view.any().and_then(|view| view.newest_version());
    let error = world.spec()?.check_on(running).err()?;
    Some(format!("the spec has a setting that is refused, and no member is restarted to take it: {error}"))
}
