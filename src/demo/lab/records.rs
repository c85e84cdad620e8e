//! Writes a record as a warden of another release would.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Client, Dialer, Lab, block_on};
use crate::pki::{PeerKey, TlsSet};
use crate::store::shared;

impl Lab {
    /// Puts the spec or the cluster state through the member at `url`, signed with the peer key in `secrets`.
    pub fn put_as_warden(&self, secrets: &Path, url: &str, key: &str, frame: &str) -> Result<()> {
        let set = TlsSet::load(secrets, &self.cluster.spec.secrets().context("the lab has no TLS")?)?;
        block_on(async {
            let client = Client::new(&Dialer::new(Ok(set.operator.client_config()?)), url).await?;
            ensure!(
                shared::put_signed(&client, &PeerKey::new(&set, None), key, frame).await?,
                "a commit came between"
            );
            Ok(())
        })
    }
}
