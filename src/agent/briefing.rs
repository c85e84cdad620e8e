//! What `backup` or `doctor` learns from the warden. The command does the work itself, so that it writes where
//! the person can, with the person's variables, and outside the warden's sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::control::Reply;
use super::warden::Warden;
use crate::backup::Errand;
use crate::plan::{request, upkeep};
use crate::spec::{Backup, SecretNames, Spec};

#[derive(Debug, Serialize, Deserialize)]
pub struct Briefing {
    pub backup: Option<Backup>,
    pub secrets_dir: PathBuf,
    pub secrets: Option<SecretNames>,
    /// This node's copy of the last good certificates.
    pub tls_dir: PathBuf,
    pub errand: Option<Errand>,
    #[serde(default)]
    pub spec: Option<Spec>,
    /// The warden's `PATH`, which under systemd is not the person's.
    #[serde(default)]
    pub path: Option<String>,
}

impl Warden {
    /// Only an errand takes quorum.
    pub fn brief(&self, with_errand: bool) -> Reply {
        let order = with_errand.then(|| request::scene(&self.world).and_then(upkeep::order_backup));
        match order.transpose() {
            Err(wait) => Reply::Blocked(wait.explained()),
            Ok(order) => Reply::Briefing(Box::new(Briefing {
                backup: self.world.spec().and_then(|spec| spec.backup.clone()),
                secrets_dir: self.options.secrets_dir.clone(),
                secrets: self.world.spec().and_then(|spec| spec.secrets()),
                tls_dir: self.host.tls_dir.clone(),
                spec: self.world.spec().cloned(),
                path: std::env::var("PATH").ok(),
                errand: order.map(|order| self.errand(order, false)),
            })),
        }
    }
}
