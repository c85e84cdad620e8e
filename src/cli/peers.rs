//! Asking the other nodes' wardens from a command. It takes neither quorum nor a warden on this node.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde::de::DeserializeOwned;

use crate::agent::start::{Flags, LAST_RUN};
use crate::block_on::block_on;
use crate::model::{KnownCluster, Posture};
use crate::node::Connections;
use crate::node::certificates::Copies;
use crate::pki::TlsSet;
use crate::problem::Problem;
use crate::store::StateDir;

/// As long as the warden port keeps a connection.
const LIMIT: Duration = Duration::from_secs(5);

/// This node and the others, as its state directory has them.
pub struct Peers<'a> {
    state_dir: &'a Path,
    flags: Flags,
    pub known: Option<KnownCluster>,
}

impl<'a> Peers<'a> {
    pub fn of(state_dir: &'a Path) -> Self {
        let known = StateDir::peek_node_state(state_dir).ok().and_then(|it| it.cluster.as_deref().cloned());
        Self { state_dir, flags: StateDir::peek_any_format(state_dir, LAST_RUN).unwrap_or_default(), known }
    }

    pub fn own_name(&self) -> Result<String> {
        self.flags.node_name()
    }

    /// What each of the other nodes that `is_asked` serves at `route`, or why it does not.
    pub fn ask<T: DeserializeOwned>(
        &self,
        route: &str,
        is_asked: impl Fn(&str) -> bool,
    ) -> Result<BTreeMap<String, Result<T, String>>> {
        let Some(known) = &self.known else { return Ok(BTreeMap::new()) };
        let spec = &known.desired.spec;
        // A node that can have no member keeps no copy of the certificates.
        let from_secrets = || TlsSet::load(&self.flags.secrets_in_use(self.state_dir), &spec.secrets()?).ok();
        let set = Copies::in_state_dir(self.state_dir).load().or_else(from_secrets);
        let lack = Problem::without_fix("this node has no TLS certificates");
        // A node's last address comes last, and so counts.
        let urls =
            known.sites.iter().filter_map(|it| Some((known.nodes.get(&it.client_url())?, it.warden_url())));
        let own = self.own_name()?;
        let urls: BTreeMap<_, _> = urls.filter(|(name, _)| **name != own && is_asked(name)).collect();
        block_on(async {
            let dialer =
                Connections::new(set.as_ref(), Posture::of(spec, known.transport), &lack).pool.dialer;
            let answers = urls.into_iter().map(async |(name, url)| {
                let response = dialer.get(&url, route, LIMIT).await.map_err(|error| error.to_string());
                let answer =
                    response.and_then(|it| serde_json::from_slice(it.body()).map_err(|it| it.to_string()));
                (name.clone(), answer)
            });
            Ok(join_all(answers).await.into_iter().collect())
        })
    }
}
