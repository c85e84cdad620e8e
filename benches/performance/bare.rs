//! The floor: each operation as a tight loop of etcd's own calls, with no check and no record.

use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Bootstrap, Node, Version};
use nix::sys::signal::Signal;

use crate::bystander::{Bystander, insist, seconds};
use crate::operations::Operator;
use crate::support::output;

pub struct Bare<'a> {
    etcd: &'a Bystander<'a>,
    pub program: (PathBuf, Version),
    /// The seconds from each start until etcd listened.
    pub starts: Vec<f64>,
}

impl<'a> Bare<'a> {
    pub fn new(etcd: &'a Bystander<'a>) -> Self {
        Self { etcd, program: (etcd.lab.etcd.clone(), etcd.lab.version), starts: vec![] }
    }

    pub fn start(&mut self, node: &Node, bootstrap: Bootstrap) -> Result<()> {
        let Bystander { lab, runtime, .. } = self.etcd;
        let (etcd, port) =
            (lab.bare_etcd(node, &self.program, bootstrap)?, lab.peer_url(node).replace("https://", ""));
        self.starts.push(seconds(|| {
            runtime.start_bare(node, etcd)?;
            insist("etcd to listen", || Ok(TcpStream::connect(&port).map(drop)?))
        })?);
        Ok(())
    }

    pub fn stop(&mut self, node: &Node, how: Signal) -> Result<()> {
        self.etcd.runtime.stop_bare(node, how)
    }

    pub fn discard(&mut self, node: &Node) -> Result<()> {
        self.stop(node, Signal::SIGKILL)?;
        Ok(std::fs::remove_dir_all(node.state_dir().join("bare"))?)
    }

    pub fn join(&mut self, node: &Node, via: &str) -> Result<()> {
        let (etcd, url) = (self.etcd, self.etcd.lab.peer_url(node));
        insist("the add", || etcd.call_url(via, async |client| client.add_member(&url, true).await))?;
        let members =
            insist("the list", || etcd.call_url(via, async |client| client.members().await))?.members;
        let (own, others): (Vec<_>, Vec<_>) = members.into_iter().partition(|it| it.peer_urls.contains(&url));
        let id = own.first().context("the add left no member")?.id;
        let peers = others.into_iter().map(|it| (it.name, it.peer_urls.concat())).collect();
        self.start(node, Bootstrap::Join(peers))?;
        // etcd would promote one that has yet to apply what it was sent, and writes would stall.
        insist("the learner", || etcd.call(node, async |client| client.status().await))?;
        insist("the promotion", || etcd.call_url(via, async |client| client.promote_member(id).await))
    }

    pub fn remove(&self, id: u64, via: &Node) -> Result<()> {
        insist("the removal", || {
            let removal = self.etcd.call(via, async |client| client.remove_member(id).await);
            let listed = self.etcd.call(via, async |client| client.members().await)?.members;
            ensure!(listed.iter().all(|member| member.id != id), "{removal:?}");
            Ok(())
        })
    }

    pub fn hand_over(&self, from: &str, to: &Node) -> Result<()> {
        let heir = self.etcd.id_on(to)?;
        insist("the handover", || self.etcd.call_url(from, async |client| client.move_leader(heir).await))
    }
}

impl Operator for Bare<'_> {
    fn endpoints(&self, nodes: &[&Node]) -> Vec<String> {
        let lab = self.etcd.lab;
        nodes.iter().map(|node| lab.client_url(node)).chain(lab.boot_url()).collect()
    }

    fn pivot(&mut self, nodes: &[&Node]) -> Result<()> {
        let boot = self.etcd.lab.boot_url().context("there is no boot member")?;
        let id = self.etcd.call_url(&boot, async |client| client.status().await)?.member;
        self.join(nodes[0], &boot)?;
        self.hand_over(&boot, nodes[0])?;
        self.remove(id, nodes[0])?;
        self.grow(nodes)
    }

    fn found(&mut self, nodes: &[&Node]) -> Result<()> {
        self.start(nodes[0], Bootstrap::Found { token: "floor".into() })?;
        self.etcd.await_members(&nodes[..1])
    }

    fn grow(&mut self, nodes: &[&Node]) -> Result<()> {
        nodes[1..].iter().try_for_each(|node| self.join(node, &self.etcd.lab.client_url(nodes[0])))
    }

    fn remove_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        let id = self.etcd.id_on(ranked[0])?;
        self.hand_over(&self.etcd.lab.client_url(ranked[0]), ranked[1])?;
        self.remove(id, ranked[1])
    }

    fn wipe(&mut self, victim: &Node, id: u64, leader: &Node) -> Result<()> {
        self.discard(victim)?;
        self.remove(id, leader)?;
        self.join(victim, &self.etcd.lab.client_url(leader))
    }

    fn kill(&mut self, victim: &Node) -> Result<()> {
        self.etcd
            .runtime
            .crash_bare(victim, self.etcd.lab.bare_etcd(victim, &self.program, Bootstrap::Sealed)?)
    }

    fn drain_leader(&mut self, ranked: &[&Node]) -> Result<()> {
        self.hand_over(&self.etcd.lab.client_url(ranked[0]), ranked[1])?;
        self.stop(ranked[0], Signal::SIGTERM)?;
        self.start(ranked[0], Bootstrap::Sealed)
    }

    fn restart_all(&mut self, ranked: &[&Node]) -> Result<()> {
        for follower in &ranked[1..] {
            self.stop(follower, Signal::SIGTERM)?;
            self.start(follower, Bootstrap::Sealed)?;
            self.etcd.await_members(ranked)?;
        }
        self.drain_leader(ranked)
    }

    fn defragment(&mut self, ranked: &[&Node]) -> Result<()> {
        ranked
            .iter()
            .rev()
            .try_for_each(|node| self.etcd.call(node, async |client| client.defragment().await))
    }

    fn restore(&mut self, ranked: &[&Node], snapshot: &Path) -> Result<()> {
        let (first, url) = (ranked[0], self.etcd.lab.peer_url(ranked[0]));
        let restored = first.state_dir().join("restored");
        let mut tool = Command::new(self.program.0.with_file_name("etcdutl"));
        tool.args(["snapshot", "restore"]).arg(snapshot).arg("--data-dir").arg(&restored);
        tool.args([
            "--name",
            &first.name,
            "--initial-advertise-peer-urls",
            &url,
            "--initial-cluster-token=restored",
        ]);
        output(tool.arg(format!("--initial-cluster={}={url}", first.name)))?;
        ranked.iter().try_for_each(|node| self.discard(node))?;
        std::fs::rename(restored, first.state_dir().join("bare"))?;
        self.start(first, Bootstrap::Sealed)?;
        self.etcd.await_members(&ranked[..1])?;
        self.grow(ranked)
    }
}
