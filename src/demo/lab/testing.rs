//! What only the tests and the benchmark need: to be a member's client, and to run etcd with no warden.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Context, Result, ensure};

use super::common::{BOOT_HOSTS, NODES, locked};
use super::node::CLIENT_PORT;
use super::{Lab, Node, Version, Writer};
use crate::block_on::block_on;
use crate::etcd::{Bootstrap, Client, Dialer, Error, MemberConfig};
use crate::model::{Posture, Site};
use crate::pki::{Identity, PeerKey, TlsSet};
use crate::store::shared;

impl Lab {
    /// Speaks to one member directly, as a person with etcdctl would.
    pub fn call<T>(&self, url: &str, call: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> Result<T> {
        block_on(async { Ok(call(&self.client(url).await?).await?) })
    }

    /// Puts the spec or the cluster state through the member at `url`, as a warden of another release would.
    /// It is signed with the peer key in `secrets`.
    pub fn put_as_warden(&self, secrets: &Path, url: &str, key: &str, frame: &str) -> Result<()> {
        let set = TlsSet::load(secrets, &self.cluster.spec.secrets().context("the lab has no TLS")?)?;
        block_on(async {
            let client = Client::new(&Dialer::new(Ok(set.operator.client_config()?)), url).await?;
            let is_put = shared::put_signed(&client, &PeerKey::new(&set, None), key, frame).await?;
            ensure!(is_put, "a commit came between");
            Ok(())
        })
    }

    /// Switches the lab's clients to the certificates that this node exports, from their next connection on.
    pub fn restart_clients(&self, node: &Node) -> Result<()> {
        self.restart_clients_on(&node.state_dir().join("client"))
    }

    pub fn restart_clients_on(&self, dir: &Path) -> Result<()> {
        *locked(&self.client_files.0) = Some(Identity::load_exported(dir)?);
        Ok(())
    }

    /// A writer that verifies no member, as the clients of auto-TLS do.
    pub fn start_unverifying_writer(&self) -> Result<Writer> {
        let dialer = Identity::unverifying_dialer(self.secrets()?.as_ref().map(|set| &set.operator));
        Ok(Writer::start(dialer, self.client_files.clone(), self.client_urls()))
    }

    /// Whether the member at `url` serves a client that has no certificate.
    pub fn admits_anyone(&self, url: &str) -> bool {
        let dialer = Identity::unverifying_dialer(None);
        block_on(async { Ok(Client::new(&dialer, url).await?.status().await?) }).is_ok()
    }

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

    pub fn gateway_url(&self, node: &Node) -> String {
        format!("{}://{}", self.scheme(), node.gateway_address())
    }

    /// Runs `command` on loopback, until the lab is dropped at the latest.
    pub fn spawn(&self, command: &mut Command, log: &str) -> Result<Child> {
        self.common.spawn(command, log)
    }

    /// The command that runs `program` on `node`, with the flags that its warden would choose.
    pub fn bare_etcd(
        &self,
        node: &Node,
        (program, version): &(PathBuf, Version),
        bootstrap: Bootstrap,
    ) -> Result<Command> {
        let site =
            Site::new(node.address(), node.address().parse()?, [0, 1, 2, 11].map(|it| CLIENT_PORT + it));
        let site = Posture::of(&self.cluster.spec, None).site(&site, None);
        let config = MemberConfig {
            name: node.name.clone(),
            version: *version,
            spec: self.cluster.spec.clone(),
            data_dir: node.state_dir().join("bare"),
            wal: None,
            tls_dir: Some(self.plain_tls_dir()?.context("the lab has no TLS")?),
            modes: site.modes(),
            peer_urls: site.peer_urls(),
            client_urls: site.client_urls(),
            listeners: site.listeners(),
            max_learners: None,
            bootstrap,
        };
        let mut etcd = Command::new(program);
        etcd.env_clear().args(config.args()).envs(config.env());
        Ok(etcd)
    }
}
