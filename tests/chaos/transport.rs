//! The move to mutual TLS, as an event among the faults. The cluster begins with less, on both ports.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use etcd_warden::lab::{Node, Security, Transport};

use crate::Rig;
use crate::fault::{Fault, Turn, passing};
use crate::record::Effect;

static FIRST_FOR_PEERS: OnceLock<Security> = OnceLock::new();
static IS_ASKED: AtomicBool = AtomicBool::new(false);

pub fn choose_beginning(seed: u64) {
    FIRST_FOR_PEERS.get_or_init(|| if seed.is_multiple_of(2) { Security::AutoTls } else { Security::Http });
}

pub fn is_asked() -> bool {
    IS_ASKED.load(Ordering::Relaxed)
}

/// What every spec is to say now. The rig's own clients need TLS from the start.
pub fn in_spec() -> Transport {
    match is_asked() {
        true => Transport { peers: Some(Security::MutualTls), clients: Some(Security::MutualTls) },
        false => Transport { peers: FIRST_FOR_PEERS.get().copied(), clients: Some(Security::ServerTls) },
    }
}

pub fn begin(turn: &mut Turn) -> Result<Option<Fault>> {
    if turn.in_effect.contains(&Effect::CutFile) || IS_ASKED.swap(true, Ordering::Relaxed) {
        return Ok(None);
    }
    crate::write_spec(&turn.rig.lab)?;
    passing("move to mutual TLS".into(), vec![])
}

/// Opens the gate if the node's `status` asks for that.
pub fn answer_gate(rig: &Rig, node: &Node) {
    let is_due = is_asked() && node.status().is_ok_and(|it| it.activity.reason == "ClientsMoved");
    if is_due && node.command(&["pki", "confirm", "clients-moved"]).is_ok() {
        rig.watcher.tell("confirm clients-moved");
    }
}
