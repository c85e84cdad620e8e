//! Each operation as a person asks wardens for it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Node, Spec, Status, until_ok};
use nix::sys::signal::Signal;

use crate::bystander::{Bystander, insist, seconds};
use crate::operations::Operator;
use crate::support::{await_new_process, signal, variable};

pub struct Wardens<'a>(pub &'a Bystander<'a>);

/// Founds a cluster on the first of `nodes`, and waits for all to register.
pub fn found(lab: &Lab, nodes: &[&Node], size: usize, edit: impl FnOnce(&mut Spec)) -> Result<()> {
    lab.write_spec(|spec| {
        spec.size = size;
        edit(spec);
    })?;
    let (join, etcd_dir) = (lab.client_url(nodes[0]), crate::support::etcd_dir());
    let flags = ["--join", &join, "--etcd-dir", &etcd_dir.to_string_lossy()];
    nodes.iter().for_each(|node| node.set_flags(&flags));
    nodes[0].start()?;
    until_ok("a founding", || nodes[0].command(&["init"]))?;
    nodes[1..].iter().try_for_each(|node| node.start())?;
    settle(nodes, size)
}

pub fn settle(nodes: &[&Node], size: usize) -> Result<()> {
    let is_settled = |it: &Status| it.is_ready_with(size) && it.nodes.len() >= nodes.len();
    nodes[0].await_status("every node", is_settled).map(drop)
}

fn await_coordinator(witness: &Node, is_awaited: impl Fn(&str) -> bool) -> Result<()> {
    insist("a coordinator", || {
        let status = witness.status()?;
        ensure!(status.ready && status.coordinator.as_deref().is_some_and(&is_awaited));
        Ok(())
    })
}

impl Wardens<'_> {
    fn coordinator(&self, witness: &Node) -> Result<&Node> {
        await_coordinator(witness, |_| true)?;
        self.0.lab.node_named(&witness.status()?.coordinator.unwrap_or_default())
    }

    /// From the start of the coordinator's new process until that one coordinates.
    pub fn time_resumption(&self, witness: &Node) -> Result<f64> {
        let node = self.coordinator(witness)?;
        let said = || node.log().matches("becoming the coordinator").count();
        let before = said();
        node.kill()?;
        seconds(|| {
            node.start()?;
            insist("the campaign", || (said() > before).then_some(()).context("it has not campaigned"))?;
            await_coordinator(node, |name| name == node.name)
        })
    }

    pub fn time_takeover(&self, nodes: &[&Node], how: Signal) -> Result<f64> {
        let victim = self.coordinator(nodes[0])?;
        let witness = nodes.iter().find(|node| node.name != victim.name).context("no other node")?;
        let took = seconds(|| {
            signal(victim.warden_pid(), how)?;
            await_coordinator(witness, |name| name != victim.name)
        })?;
        victim.kill()?;
        victim.start()?;
        settle(nodes, nodes.len()).map(|()| took)
    }
}

impl Operator for Wardens<'_> {
    fn pivot(&mut self, nodes: &[&Node]) -> Result<()> {
        self.0.lab.write_spec(|spec| spec.size = nodes.len())?;
        nodes.iter().try_for_each(|node| node.start())
    }

    fn found(&mut self, nodes: &[&Node]) -> Result<()> {
        found(self.0.lab, nodes, 1, |_| {})
    }

    fn grow(&mut self, nodes: &[&Node]) -> Result<()> {
        nodes[0].command(&["scale", &nodes.len().to_string()]).map(drop)
    }

    fn remove_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        ranked[1].command(&["member", "remove", &format!("{:x}", self.0.id_on(ranked[0])?)]).map(drop)
    }

    fn forget(&mut self, node: &Node) -> Result<()> {
        signal(node.warden_pid(), Signal::SIGTERM)
    }

    fn wipe(&mut self, victim: &Node, _: u64, _: &Node) -> Result<()> {
        victim.wipe_data()
    }

    fn kill(&mut self, victim: &Node) -> Result<()> {
        victim.kill_member()
    }

    fn drain_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        ranked[0].command(&["drain"])?;
        let old = ranked[0].member_pid()?.context("no member")?;
        signal(old, Signal::SIGTERM)?;
        await_new_process(ranked[0], Some(old))?;
        ranked[0].command(&["undrain"]).map(drop)
    }

    fn restart_all(&mut self, ranked: &[&Node]) -> Result<()> {
        let old = ranked[0].member_pid()?;
        self.0.lab.write_spec(|spec| (spec.size, spec.pod.etcd_env) = (1, vec![variable("GOGC", 100)]))?;
        await_new_process(ranked[0], old)?;
        settle(ranked, ranked.len())
    }

    fn restore(&mut self, ranked: &[&Node], snapshot: &Path) -> Result<()> {
        let cluster = &self.0.lab.cluster.name;
        ranked[0].command(&["restore", &snapshot.to_string_lossy(), "--confirm", cluster])?;
        settle(ranked, ranked.len())
    }
}
