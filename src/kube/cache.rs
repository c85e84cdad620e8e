//! The last good word of the API, on the host's disk.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Options;
use super::node::NodeFacts;
use super::resource::{Accepted, Resource, Target};
use crate::etcd::canonical_url;
use crate::plan::ClusterId;
use crate::store::write_atomically;

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    pub resource: Option<Accepted>,
    pub node: Option<NodeFacts>,
    pub cluster: Option<ClusterId>,
    pub client_urls: Vec<String>,
    /// What this disk put in the founding marker. A wiped node of the same name lacks it.
    pub claim: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    target: Target,
    cache: Cache,
}

fn path(options: &Options) -> PathBuf {
    options.state_dir.join("kube.json")
}

impl Cache {
    /// A cache that cannot be used is as good as none: the member does not depend on it.
    pub fn load(options: &Options) -> Self {
        let path = path(options);
        let stored = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::default(),
            bytes => bytes.ok().and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok()),
        };
        let usable = stored.filter(|stored| stored.format == FORMAT && stored.target == options.target);
        usable.map(|stored| stored.cache).unwrap_or_else(|| {
            tracing::warn!("{} is not a cache of {}, and is ignored", path.display(), options.target);
            Self::default()
        })
    }

    pub(super) fn save(&self, options: &Options) -> Result<()> {
        let stored = Stored { format: FORMAT, target: options.target.clone(), cache: self.clone() };
        write_atomically(&path(options), &serde_json::to_vec(&stored)?, 0o600)
            .with_context(|| format!("cannot write {}", path(options).display()))
    }

    /// An invalid spec or an empty status takes nothing away.
    pub(super) fn take(&mut self, resource: &Resource) {
        self.resource = resource.accepted().or(self.resource.take());
        self.cluster = resource.status.cluster_id().or(self.cluster);
        let urls: Vec<_> =
            resource.status.client_urls.iter().filter_map(|url| canonical_url(url).ok()).collect();
        if !urls.is_empty() {
            self.client_urls = urls;
        }
        self.claim.take_if(|_| self.cluster.is_some());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_resource_that_is_made_again_and_invalid_takes_nothing_away() {
        let mut good = Resource::example(json!({"size": 3}));
        good.status.cluster_id = Some("c1".into());
        good.status.client_urls = vec!["https://192.0.2.1:2379".into()];
        let mut cache = Cache { claim: Some("spent".into()), ..Cache::default() };
        cache.take(&good);
        assert_eq!((cache.cluster, &cache.claim), (Some(ClusterId(0xc1)), &None));
        let before = cache.clone();
        cache.take(&Resource::example(json!({"size": 0})));
        assert_eq!(cache, before);
    }
}
