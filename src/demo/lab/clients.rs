//! What tests do as the members' clients: call one, write a record, and take new certificates.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::common::locked;
use super::{Lab, Node};
use crate::block_on::block_on;
use crate::etcd::{Client, Dialer, Error};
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
}
