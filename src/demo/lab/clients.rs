//! The certificates of the lab's own clients, which a change of CA has to reach too.

#[cfg(feature = "test-support")]
use std::sync::PoisonError;

use anyhow::Result;
use rustls::ClientConfig;

use super::Lab;
#[cfg(feature = "test-support")]
use crate::pki::Identity;

impl Lab {
    pub fn client_config(&self) -> Result<Option<ClientConfig>> {
        match self.client_files.config() {
            Some(config) => Ok(Some(config)),
            None => Ok(self.secrets()?.map(|set| set.operator.client_config()).transpose()?),
        }
    }

    /// Switches the lab's clients to the certificates that this node exports, from their next connection on.
    #[cfg(feature = "test-support")]
    pub fn restart_clients(&self, node: &super::Node) -> Result<()> {
        self.restart_clients_on(&node.state_dir().join("client"))
    }

    #[cfg(feature = "test-support")]
    pub fn restart_clients_on(&self, dir: &std::path::Path) -> Result<()> {
        let identity = Identity::load_exported(dir)?;
        *self.client_files.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(identity);
        Ok(())
    }
}
