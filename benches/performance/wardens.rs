//! Each operation as a person asks wardens for it.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Lab, Node, Spec, Status, until, until_ok};
use nix::sys::signal::Signal;

use crate::bystander::{Bystander, insist, seconds};
use crate::operations::Operator;
use crate::runtime::{Process, Runtime};
use crate::support::{signal, variable};

pub struct Wardens<'a> {
    etcd: &'a Bystander<'a>,
    runtime: &'a dyn Runtime,
}

/// Founds a cluster on the first of `nodes`, and waits for all to register.
pub fn found(lab: &Lab, nodes: &[&Node], size: usize, edit: impl Fn(&mut Spec)) -> Result<()> {
    found_in(&Process::new(lab), lab, nodes, size, edit)
}

fn found_in(
    runtime: &dyn Runtime,
    lab: &Lab,
    nodes: &[&Node],
    size: usize,
    edit: impl Fn(&mut Spec),
) -> Result<()> {
    runtime.write_spec(&|spec| {
        spec.size = size;
        edit(spec);
    })?;
    let settings =
        [("JOIN", lab.client_url(nodes[0])), ("ETCD_DIR", crate::support::etcd_dir().display().to_string())];
    let settings = settings.map(|(name, value)| (format!("ETCD_WARDEN_{name}"), value));
    nodes.iter().for_each(|node| node.setup().env.extend(settings.clone()));
    runtime.start_warden(nodes[0])?;
    until_ok("a founding", || runtime.command(nodes[0], &["init"]))?;
    nodes[1..].iter().try_for_each(|node| runtime.start_warden(node))?;
    settle(nodes, size)?;
    // A node is ready for a member once it has tried the image.
    let are_ready =
        |status: &Status| status.nodes.iter().all(|node| node.member.is_some() || node.unfit.is_none());
    nodes[0].await_status("nodes that are ready", are_ready).map(drop)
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

impl<'a> Wardens<'a> {
    /// With a gateway on each of the first nodes.
    pub fn with_gateways(etcd: &'a Bystander<'a>, nodes: usize) -> Result<Self> {
        let first = etcd.lab.boot_url().unwrap_or_else(|| etcd.lab.client_url(etcd.lab.node(1)));
        etcd.lab.masters().take(nodes).try_for_each(|node| etcd.runtime.start_gateway(node, &first))?;
        Ok(Self { etcd, runtime: &*etcd.runtime })
    }

    /// Runs `act`, and waits until the node's member is another process.
    fn replace_process(&self, node: &Node, act: impl FnOnce(u32) -> Result<()>) -> Result<()> {
        let old = self.runtime.member_pid(node)?.context("no member")?;
        act(old)?;
        until("a new process", || Ok(self.runtime.member_pid(node)?.is_some_and(|pid| pid != old)))
    }

    fn coordinator(&self, witness: &Node) -> Result<&Node> {
        await_coordinator(witness, |_| true)?;
        self.etcd.lab.node_named(&witness.status()?.coordinator.unwrap_or_default())
    }

    /// From the start of the coordinator's new process until that one coordinates.
    pub fn time_resumption(&self, witness: &Node) -> Result<f64> {
        let node = self.coordinator(witness)?;
        let said = || node.log().matches("becoming the coordinator").count();
        let before = said();
        self.runtime.kill_warden(node)?;
        seconds(|| {
            self.runtime.start_warden(node)?;
            insist("the campaign", || (said() > before).then_some(()).context("it has not campaigned"))?;
            await_coordinator(node, |name| name == node.name)
        })
    }

    pub fn time_takeover(&self, nodes: &[&Node], how: Signal) -> Result<f64> {
        let victim = self.coordinator(nodes[0])?;
        let witness = nodes.iter().find(|node| node.name != victim.name).context("no other node")?;
        let took = seconds(|| {
            self.runtime.signal_warden(victim, how)?;
            await_coordinator(witness, |name| name != victim.name)
        })?;
        self.runtime.kill_warden(victim)?;
        self.runtime.start_warden(victim)?;
        settle(nodes, nodes.len()).map(|()| took)
    }
}

impl Operator for Wardens<'_> {
    fn endpoints(&self, nodes: &[&Node]) -> Vec<String> {
        vec![self.etcd.lab.gateway_url(nodes[0])]
    }

    fn pivot(&mut self, nodes: &[&Node]) -> Result<()> {
        self.runtime.write_spec(&|spec| spec.size = nodes.len())?;
        nodes.iter().try_for_each(|node| self.runtime.start_warden(node))
    }

    fn found(&mut self, nodes: &[&Node]) -> Result<()> {
        found_in(self.runtime, self.etcd.lab, nodes, 1, |_| {})
    }

    fn grow(&mut self, nodes: &[&Node]) -> Result<()> {
        self.runtime.command(nodes[0], &["scale", &nodes.len().to_string()])
    }

    fn settle(&mut self, nodes: &[&Node]) -> Result<()> {
        settle(nodes, nodes.len())
    }

    fn remove_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        self.runtime.command(ranked[1], &["member", "remove", &format!("{:x}", self.etcd.id_on(ranked[0])?)])
    }

    fn forget(&mut self, node: &Node) -> Result<()> {
        self.runtime.signal_warden(node, Signal::SIGTERM)
    }

    fn wipe(&mut self, victim: &Node, _: u64, _: &Node) -> Result<()> {
        let (pid, doomed) = (self.runtime.member_pid(victim)?, victim.state_dir().join("wiped"));
        std::fs::rename(victim.state_dir().join("data/member"), &doomed)?;
        signal(pid, Signal::SIGKILL)?;
        Ok(std::fs::remove_dir_all(doomed)?)
    }

    fn kill(&mut self, victim: &Node) -> Result<()> {
        signal(self.runtime.member_pid(victim)?, Signal::SIGKILL)
    }

    fn drain_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        self.runtime.command(ranked[0], &["drain"])?;
        self.replace_process(ranked[0], |old| signal(old, Signal::SIGTERM))?;
        self.runtime.command(ranked[0], &["undrain"])
    }

    fn restart_all(&mut self, ranked: &[&Node]) -> Result<()> {
        let edit = |spec: &mut Spec| (spec.size, spec.pod.etcd_env) = (1, vec![variable("GOGC", 100)]);
        self.replace_process(ranked[0], |_| self.runtime.write_spec(&edit))?;
        self.settle(ranked)
    }

    fn defragment(&mut self, ranked: &[&Node]) -> Result<()> {
        self.runtime.command(ranked[0], &["defrag"])
    }

    fn restore(&mut self, ranked: &[&Node], snapshot: &Path) -> Result<()> {
        let cluster = &self.etcd.lab.cluster.name;
        self.runtime.command(ranked[0], &["restore", &snapshot.to_string_lossy(), "--confirm", cluster])
    }
}
