//! Retiring a host and moving a member, as events among the faults. There are only five hosts, so each comes back.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use etcd_warden::lab::until;

use crate::Rig;
use crate::fault::{Fault, Turn, lasting, passing};
use crate::record::{HOSTS, Host};

fn name(rig: &Rig, host: Host) -> String {
    rig.lab.node(host).name.clone()
}

/// Only where a successor has room, so that the sizes which other faults reckon with stay true.
fn spare(turn: &Turn) -> Option<Host> {
    let has_room = turn.can_ask() && turn.sizes.iter().all(|size| (3..HOSTS.len()).contains(size));
    HOSTS.into_iter().find(|host| has_room && turn.view.members().all(|member| member.host != *host))
}

pub fn retire(turn: &mut Turn) -> Result<Option<Fault>> {
    let node = name(turn.rig, turn.host);
    if spare(turn).is_none() {
        return Ok(None);
    }
    let answer = turn.rig.lab.node(turn.host).try_command(&["node", "retire", &node])?;
    retired().push(node);
    lasting(format!("retire {}: {}", turn.host, answer.status), vec![], |rig| {
        // Other faults may keep quorum away for now.
        retired().retain(|node| !take_back(rig, node));
        Ok(())
    })
}

/// The hosts that have yet to be taken back.
fn retired() -> MutexGuard<'static, Vec<String>> {
    static RETIRED: Mutex<Vec<String>> = Mutex::new(vec![]);
    RETIRED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_back(rig: &Rig, node: &str) -> bool {
    let ask = |host: Host| rig.lab.node(host).command(&["node", "uncordon", "--retired", node]).is_ok();
    rig.watcher.serving().into_iter().take(1).any(ask)
}

/// Takes back every retired host, once no fault is in effect.
pub fn finish(rig: &Rig) -> Result<()> {
    let nodes = std::mem::take(&mut *retired());
    nodes.iter().try_for_each(|node| until("a retired host's return", || Ok(take_back(rig, node))))
}

pub fn move_member(turn: &mut Turn) -> Result<Option<Fault>> {
    let Some(to) = spare(turn) else { return Ok(None) };
    let [from, node] = [turn.host, to].map(|host| name(turn.rig, host));
    let answer = turn.rig.lab.node(turn.host).try_command(&["member", "replace", &from, "--to", &node])?;
    passing(format!("move the member on {} to {to}: {}", turn.host, answer.status), vec![])
}
