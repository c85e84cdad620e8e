//! Retiring a host and moving a member, as events among the faults. There are only five hosts, so each comes back.

use anyhow::Result;

use crate::Rig;
use crate::commands::{ask_for_a_while, ask_in_passing};
use crate::fault::{Fault, Turn};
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
    ask_for_a_while(turn, &["node", "retire", &node], &["node", "uncordon", "--retired", &node], vec![])
}

pub fn move_member(turn: &mut Turn) -> Result<Option<Fault>> {
    let Some(to) = spare(turn) else { return Ok(None) };
    let [from, node] = [turn.host, to].map(|host| name(turn.rig, host));
    ask_in_passing(turn, &["member", "replace", &from, "--to", &node])
}
