//! New leaves and a new CA, as events among the faults. A person answers each gate a little later.

use anyhow::{Result, ensure};
use etcd_warden::lab::{Node, until};

use crate::Rig;
use crate::fault::{Fault, Turn, passing};
use crate::record::{Effect, HOSTS, Host};

fn pki(rig: &Rig, command: &str) -> Result<()> {
    let secrets = rig.lab.dir().join("secrets").display().to_string();
    rig.lab.node(1).command(&["pki", command, "--if-older-than=0s", "--secrets-dir", &secrets]).map(drop)
}

pub fn rotate_leaves(turn: &mut Turn) -> Result<Option<Fault>> {
    pki(turn.rig, "rotate")?;
    passing("rotate the leaves".into(), vec![])
}

pub fn rotate_ca(turn: &mut Turn) -> Result<Option<Fault>> {
    let (rig, serving) = (turn.rig, turn.rig.watcher.serving());
    // A host that has been wiped already would be left with nothing that the members accept.
    if is_under_way(rig) || !turn.view.members().all(|member| serving.contains(&member.host)) {
        return Ok(None);
    }
    rig.lab.restart_clients(rig.lab.node(turn.view.leader))?;
    pki(rig, "rotate-ca")?;
    passing("rotate the CA".into(), vec![])
}

/// Until every node trusts just the CA that the secrets hold.
pub fn is_under_way(rig: &Rig) -> bool {
    !HOSTS.into_iter().all(|host| trusts_only_the_newest(rig, rig.lab.node(host)))
}

fn trusts_only_the_newest(rig: &Rig, node: &Node) -> bool {
    let offered = std::fs::read(rig.lab.dir().join("secrets/etcd-peer-tls/peer-ca.crt")).ok();
    std::fs::read(node.state_dir().join("tls/current/peer-ca.crt")).ok() == offered
}

/// Does what a voter's `status` asks for, if that is to open a gate.
pub fn answer_gate(rig: &Rig, in_effect: &[Effect]) -> Result<()> {
    let is_attended = |host: &Host| !in_effect.contains(&Effect::Unattended(*host));
    let asked = rig.watcher.serving().into_iter().find(is_attended).map(|host| rig.lab.node(host));
    asked.iter().for_each(|node| crate::transport::answer_gate(rig, node));
    let Some(node) = asked.filter(|node| !trusts_only_the_newest(rig, node)) else { return Ok(()) };
    let stage = node.status().ok().and_then(|status| status.tls?.ca_rotation);
    if let Some(gate) = stage.filter(|stage| stage.is_gate()).map(|stage| stage.to_string()) {
        rig.lab.restart_clients(node)?;
        let said = node.command(&["pki", "rotate-ca", "--confirm", &gate]);
        if said.is_ok_and(|said| said.starts_with("confirmed")) {
            rig.watcher.tell(&format!("confirm {gate}"));
        }
    }
    Ok(())
}

/// With every fault healed, a rotation runs to its end.
pub fn finish(rig: &Rig) -> Result<()> {
    until("the end of the CA rotation", || {
        answer_gate(rig, &[])?;
        ensure!(!is_under_way(rig), "{}", rig.lab.node(1).status()?.activity.message);
        Ok(true)
    })
}
