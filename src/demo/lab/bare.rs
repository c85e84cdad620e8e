//! What the benchmark needs of the lab: more nodes, and etcd with no warden.

use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result};

use super::common::{BOOT_HOSTS, NODES};
use super::node::CLIENT_PORT;
use super::{Lab, Node, Version};
use crate::etcd::{Bootstrap, MemberConfig};

impl Lab {
    /// Adds more master nodes. Call it before the secrets are made, which have to name them.
    pub fn add_masters(&mut self, count: u8) {
        let numbers = (NODES + BOOT_HOSTS + 1..).take(count.into());
        self.nodes.extend(numbers.map(|number| Node::new(self.common.clone(), number)));
    }

    pub fn masters(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| node.name != self.worker().name)
    }

    pub fn peer_url(&self, node: &Node) -> String {
        format!("{}://{}:{}", self.scheme(), node.address(), CLIENT_PORT + 1)
    }

    /// Runs `program` on `node` with the flags that its warden would choose.
    pub fn start_bare(
        &self,
        node: &Node,
        (program, version): &(PathBuf, Version),
        bootstrap: Bootstrap,
    ) -> Result<Child> {
        let listen = |offset| format!("{}:{}", node.address(), CLIENT_PORT + offset).parse();
        let config = MemberConfig {
            name: node.name.clone(),
            version: *version,
            spec: self.cluster.spec.clone(),
            data_dir: node.state_dir().join("bare"),
            tls_dir: Some(self.plain_tls_dir()?.context("the lab has no TLS")?),
            peer_url: self.peer_url(node),
            client_url: self.client_url(node),
            listen_peer: listen(1)?,
            listen_clients: vec![listen(0)?],
            listen_metrics: Some(listen(2)?),
            bootstrap,
        };
        let mut etcd = Command::new(program);
        etcd.env_clear().args(config.args()).envs(config.env());
        self.common.spawn(&mut etcd, &format!("{}-bare.log", node.name))
    }
}
