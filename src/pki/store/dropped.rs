//! The hosts that earlier runs have dropped, by which a repeated `--drop-host` is told from a misspelt one.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Order;
use super::batch::Batch;
use super::secret::Secret;
use crate::pki::terms::parse_hosts;
use crate::pki::{Result, disk};

const FILE: &str = ".dropped.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Dropped(BTreeMap<String, Drop>);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Drop {
    time: Timestamp,
    with_new_ca: bool,
}

impl Dropped {
    /// A file that cannot be read only makes a repeat fail, as a misspelt host does.
    pub fn read(root: &Path) -> Self {
        disk::read(&root.join(FILE))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default()
    }

    pub fn has(&self, host: &str) -> bool {
        self.0.contains_key(host)
    }

    /// When the last of the order's hosts was dropped. `None` if it drops none, or one has yet to be.
    pub fn done_at(&self, order: &Order, secrets: &[Secret], with_new_ca: bool) -> Option<Timestamp> {
        let time_of = |host: &String| {
            let is_named = secrets.iter().any(|secret| secret.hosts().contains(host));
            self.0.get(host).filter(|it| !is_named && it.with_new_ca >= with_new_ca).map(|it| it.time)
        };
        parse_hosts(&order.drop_hosts)
            .ok()?
            .iter()
            .map(time_of)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max()
    }

    pub fn record(
        mut self,
        batch: &mut Batch,
        order: &Order,
        with_new_ca: bool,
        time: Timestamp,
    ) -> Result<()> {
        let hosts = parse_hosts(&order.drop_hosts)?;
        if !hosts.is_empty() {
            self.0.extend(hosts.into_iter().map(|host| (host, Drop { time, with_new_ca })));
            let text =
                serde_json::to_vec(&self).map_err(|cause| disk::unwritable(FILE.as_ref())(cause.into()))?;
            batch.write(FILE.into(), text);
        }
        Ok(())
    }
}
