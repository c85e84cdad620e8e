//! What a person asks for on an ordinary day, as events among the faults.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use etcd_warden::lab::{until, until_ok};

use crate::Rig;
use crate::fault::{Fault, Turn, lasting, passing};
use crate::record::Effect;
use crate::support::{path_in, power_off};

/// Gives a command on the victim's host. Other faults may make it fail.
fn ask(turn: &Turn, command: &[&str]) -> Result<String> {
    let answer = turn.rig.lab.node(turn.host).try_command(command)?;
    Ok(format!("{} on {}: {}", command.join(" "), turn.host, answer.status))
}

pub fn ask_in_passing(turn: &Turn, command: &[&str]) -> Result<Option<Fault>> {
    if turn.can_ask() { passing(ask(turn, command)?, vec![]) } else { Ok(None) }
}

/// Gives a command that holds until `undo` has worked, for which other faults may keep quorum away at first.
pub fn ask_for_a_while(
    turn: &Turn,
    command: &[&str],
    undo: &[&str],
    effects: Vec<Effect>,
) -> Result<Option<Fault>> {
    let what = ask(turn, command)?;
    // Owed at once, since a calm may be needed before the heal.
    owed().push(undo.iter().map(ToString::to_string).collect());
    lasting(what, effects, move |rig| {
        owed().retain(|command| !works(rig, command));
        Ok(())
    })
}

/// The commands that have yet to undo another.
fn owed() -> MutexGuard<'static, Vec<Vec<String>>> {
    static OWED: Mutex<Vec<Vec<String>>> = Mutex::new(vec![]);
    OWED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn works(rig: &Rig, command: &[String]) -> bool {
    let words: Vec<_> = command.iter().map(String::as_str).collect();
    rig.watcher.serving().into_iter().take(1).any(|host| rig.lab.node(host).command(&words).is_ok())
}

/// Gives every command that is owed, once no fault is in effect.
pub fn finish(rig: &Rig) -> Result<()> {
    let commands = std::mem::take(&mut *owed());
    commands.iter().try_for_each(|command| until(&command.join(" "), || Ok(works(rig, command))))
}

/// The request stands, also once the cluster has shrunk to a size that has to pause for it.
pub fn defragment(turn: &mut Turn) -> Result<Option<Fault>> {
    ask_in_passing(turn, &["defrag", "--allow-pause", "--timeout=1s"])
}

pub fn move_leader(turn: &mut Turn) -> Result<Option<Fault>> {
    ask_in_passing(turn, &["member", "move-leader", &turn.rig.lab.node(turn.host).name])
}

pub fn save_backup(turn: &mut Turn) -> Result<Option<Fault>> {
    let file = path_in(&turn.rig.lab, "saved.db");
    std::fs::remove_file(&file).ok();
    ask_in_passing(turn, &["backup", "save", &file])
}

/// Only among so many that the removal may come first, and the sizes which other faults reckon with stay true.
pub fn replace_member(turn: &mut Turn) -> Result<Option<Fault>> {
    if turn.sizes.iter().any(|size| *size < 4) {
        return Ok(None);
    }
    ask_in_passing(turn, &["member", "replace", &turn.rig.lab.node(turn.host).name])
}

pub fn pause_cluster(turn: &mut Turn) -> Result<Option<Fault>> {
    if !turn.can_ask() || turn.sizes.iter().any(|size| *size < 3) {
        return Ok(None);
    }
    ask_for_a_while(turn, &["pause"], &["resume"], vec![Effect::Paused])
}

pub fn drain_and_reboot(turn: &mut Turn) -> Result<Option<Fault>> {
    if turn.sizes.iter().any(|size| *size < 3) || !turn.calm_down()? {
        return Ok(None);
    }
    let (host, node) = (turn.host, turn.rig.lab.node(turn.host));
    node.command(&["drain"])?;
    power_off(&[node])?;
    node.start()?;
    until_ok("the end of the drain", || node.command(&["undrain"]))?;
    node.await_status("its member", |status| status.ready)?;
    // No effect: a planned reboot is no excuse for a stall.
    passing(format!("drain and reboot {host}"), vec![])
}
