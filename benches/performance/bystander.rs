//! Asks etcd itself how things stand, so that wardens and the floor are timed by the same eye.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use etcd_warden::lab::{Client, EtcdError, Lab, Node, poll};

use crate::runtime::{Process, Runtime};

const POLL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_mins(5);
/// etcd counts a link as connected after five seconds.
pub const CONNECTED: Duration = Duration::from_secs(6);

pub struct Bystander<'a> {
    pub lab: &'a Lab,
    pub runtime: Box<dyn Runtime + 'a>,
    tokio: tokio::runtime::Runtime,
    clients: RefCell<HashMap<String, Client>>,
}

/// The tight loop: tries again until it works.
pub fn insist<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    poll(what, PATIENCE, |_| POLL, || attempt().map(Some))
}

pub fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    work().map(|()| began.elapsed().as_secs_f64())
}

impl<'a> Bystander<'a> {
    pub fn new(lab: &'a Lab) -> Result<Self> {
        Self::in_runtime(lab, Box::new(Process::new(lab)))
    }

    pub fn in_runtime(lab: &'a Lab, runtime: Box<dyn Runtime + 'a>) -> Result<Self> {
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { lab, runtime, tokio, clients: RefCell::default() })
    }

    pub fn call_url<T>(
        &self,
        url: &str,
        call: impl AsyncFnOnce(&Client) -> Result<T, EtcdError>,
    ) -> Result<T> {
        let known = self.clients.borrow().get(url).cloned();
        let client = known.map_or_else(|| self.tokio.block_on(self.lab.client(url)), Ok)?;
        self.clients.borrow_mut().insert(url.into(), client.clone());
        Ok(self.tokio.block_on(call(&client))?)
    }

    pub fn call<T>(&self, node: &Node, call: impl AsyncFnOnce(&Client) -> Result<T, EtcdError>) -> Result<T> {
        self.call_url(&self.lab.client_url(node), call)
    }

    pub fn id_on(&self, node: &Node) -> Result<u64> {
        insist("a member's ID", || Ok(self.call(node, async |client| client.status().await)?.member))
    }

    pub fn cluster_on(&self, node: &Node) -> Result<u64> {
        insist("a cluster's ID", || Ok(self.call(node, async |client| client.status().await)?.cluster))
    }

    /// The leader's node, and then the others.
    pub fn by_rank(&self, nodes: &[&'a Node]) -> Result<Vec<&'a Node>> {
        insist("a leader", || {
            let statuses = nodes.iter().map(|node| self.call(node, async |client| client.status().await));
            let statuses = statuses.collect::<Result<Vec<_>>>()?;
            let leader = statuses.iter().position(|status| status.leader == Some(status.member));
            let mut ranked = nodes.to_vec();
            ranked[..=leader.context("nobody leads")?].rotate_right(1);
            Ok(ranked)
        })
    }

    /// Until the members are these and no others, and each serves a read through the quorum.
    pub fn await_members(&self, nodes: &[&Node]) -> Result<()> {
        insist("the members", || {
            let listed = self.call(nodes[0], async |client| client.members().await)?.members;
            ensure!(listed.len() == nodes.len(), "there are {}", listed.len());
            ensure!(listed.iter().all(|member| !member.is_learner), "one is a learner");
            nodes.iter().try_for_each(|node| self.call(node, async |client| client.quorum_read().await))
        })
    }
}
