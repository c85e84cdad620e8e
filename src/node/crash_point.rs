//! Lets a test kill a warden just before or just after a chosen mutation. It exists only in test builds.
//!
//! `ETCD_WARDEN_CRASH_POINTS` names a folder that the wardens of one test share. Each point that is passed
//! is appended to `trace`. If `armed` names it, or says `*`, the first warden to pass it creates
//! `fired/POINT`, holding its node's name, and dies as if by SIGKILL.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use nix::sys::signal::{Signal, raise};

use crate::model::{
    Call, Cluster, JoinStage, Launch, Lifecycle, MaintenanceStep, NodeState, PairDecision, RecoveryPhase,
    RecoveryStep, Stage, Step, Task, World,
};

pub fn pass(when: &str, step: &Step, world: &World) {
    if let Some(mutation) = mutation(step, world) {
        pass_point(&format!("{when}-{mutation}"), &world.node.name);
    }
}

/// Passes a crash point by its name, which may also be that of a point within a step.
pub fn pass_point(point: &str, node: &str) {
    let Some(dir) = std::env::var_os("ETCD_WARDEN_CRASH_POINTS").map(PathBuf::from) else { return };
    if let Ok(mut trace) = OpenOptions::new().append(true).create(true).open(dir.join("trace")) {
        trace.write_all(format!("{point}\n").as_bytes()).ok();
    }
    let is_armed = fs::read_to_string(dir.join("armed"))
        .is_ok_and(|armed| armed.lines().any(|line| line == "*" || line == point));
    if is_armed && let Ok(mut fired) = fs::File::create_new(dir.join("fired").join(point)) {
        fired.write_all(node.as_bytes()).ok();
        raise(Signal::SIGKILL).ok();
    }
}

/// The name of a step's mutation, or `None` if the step has no crash point.
/// It is named by the state that it leads to, so that the name is the same before and after.
fn mutation(step: &Step, world: &World) -> Option<&'static str> {
    let was_removing = Cluster::current(world).is_some_and(|cluster| !cluster.state.removals().is_empty());
    Some(match step {
        Step::SaveState(NodeState { pair_decision: Some(PairDecision::Undoing(_)), .. }) => "save-undoing",
        Step::SaveState(NodeState { founding: true, .. }) => "save-founding",
        Step::SaveState(NodeState { member: Some(own), pair_decision, .. }) => match own.lifecycle {
            Lifecycle::Unborn => "save-new-member",
            Lifecycle::Removed => "save-removed",
            _ if own.outdated => "save-settings",
            _ if pair_decision.is_some() => "save-cleared",
            _ => return None,
        },
        Step::SaveState(NodeState { invitation: Some(_), .. }) => "save-invitation",
        Step::SaveState(_) | Step::Register(_) | Step::Campaign | Step::SnapshotForUpgrade { .. } => {
            return None;
        }
        Step::Launch(Launch::Empty(_)) => "first-start",
        Step::Launch(Launch::Resume) => "start",
        Step::Launch(Launch::Restart) => "restart",
        Step::Maintenance(MaintenanceStep::Defragment(_)) => "defragment",
        Step::Maintenance(_) => return None,
        Step::Install(install) => install.reload.map(|_| "install")?,
        Step::Recovery(RecoveryStep::Advance { state, .. }) => match state.part {
            Some(RecoveryPhase::Entering(_)) => "save-entering",
            _ if !state.fences.is_empty() => "save-fenced",
            _ => return None,
        },
        Step::Recovery(RecoveryStep::Draft(_)) => "draft",
        Step::Recovery(RecoveryStep::Call { .. }) => "call-to-stop",
        Step::Recovery(RecoveryStep::Halt) => "halt",
        Step::Recovery(RecoveryStep::Enter(_)) => "enter",
        Step::Seal => "seal",
        Step::Retire { .. } => "retire",
        Step::Found { .. } => "found",
        Step::ForceAlone => "force-alone",
        Step::Open(_) => "open-records",
        Step::Commit(commit) => match commit.state.as_ref()?.task() {
            Some(Task::Join(join)) => match join.stage {
                JoinStage::Checking => "record-checking",
                JoinStage::Adding => "record-adding",
                JoinStage::CatchingUp(_) => "record-catching-up",
                JoinStage::Promoting(_) => "record-promoting",
            },
            Some(Task::Remove(_)) if commit.note.is_some() => "record-removal",
            Some(Task::Remove(_)) => "update-removal",
            Some(Task::Readdress(_)) => "record-readdress",
            None if was_removing => "record-removed",
            None => match commit.state.as_ref()?.rotation.as_ref().map(|rotation| rotation.stage) {
                Some(Stage::TrustBoth) => "record-trust-both",
                Some(Stage::NewLeaves) => "record-new-leaves",
                Some(Stage::DropOld) => "record-drop-old",
                Some(Stage::ClientsTrust | Stage::ClientsReissued) => "record-gate",
                None => "record-done",
            },
        },
        Step::Call(Call::Add { .. }) => "add",
        Step::Call(Call::Promote { .. }) => "promote",
        Step::Call(Call::Remove { .. }) => "remove",
        Step::Call(Call::Readdress { .. }) => "readdress",
        Step::Call(Call::MoveLeader { .. }) => "move-leader",
        Step::Call(Call::EnableDowngrade { .. }) => "enable-downgrade",
        Step::Call(Call::CancelDowngrade { .. }) => "cancel-downgrade",
        Step::Call(Call::AdvanceLog { .. }) => "advance-log",
    })
}
