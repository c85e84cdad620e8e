//! A warden that has met a format too new for it keeps its member running, and leaves the rest to newer
//! wardens.

use crate::model::{Data, Launch, Step, Wait, World};
use crate::plan::{Decision, Plan, member, tls};

/// A warden may act on the records only if it has met no format that is too new for it.
pub fn require_readable(world: &World) -> Result<(), Wait> {
    world.too_new().map_or(Ok(()), |found| Err(Wait::FormatTooNew(found.clone())))
}

/// The whole plan of a warden that has met a format too new for it. `None` for any other.
pub fn stand_aside(world: &World) -> Option<Plan> {
    let cluster = Some(Err(require_readable(world).err()?));
    let member = if world.node_state.too_new.is_some() { only_resume(world) } else { keep_member(world) };
    Some(Plan { tls: tls::renew(world).map(Ok), member, cluster, resigns: true, ..Plan::default() })
}

/// Keeps the member running while the records in etcd are too new.
/// It suggests no fix: advice that is given without them may be to destroy what they describe.
fn keep_member(world: &World) -> Decision {
    world.node_state.member.as_ref()?;
    member::look_after_member(world)
        .filter(|decision| !decision.as_ref().is_err_and(|wait| wait.fix().is_some()))
}

/// Only resumes the member, while the state directory is too new.
/// Nothing can be saved then, and only a start from the member's data needs no record.
fn only_resume(world: &World) -> Decision {
    let is_down = !world.local.process.is_up() && matches!(world.local.data, Data::Holds { .. });
    let may_run = world.node_state.member.is_some() && !world.node_state.recovery.is_under_way();
    match may_run.then(|| member::look_after_member(world)).flatten() {
        resume @ Some(Ok(Step::Launch(Launch::Resume)) | Err(Wait::BackingOff { .. })) => resume,
        _ if is_down => {
            let why = "it is down, and only a newer warden can tell whether it may start";
            Some(Err(Wait::LocalUnknown(why.into())))
        }
        _ => None,
    }
}
