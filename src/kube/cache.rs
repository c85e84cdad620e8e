//! The cache, on the host's disk, of what was last read from the API.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Options;
use super::node::NodeFacts;
use super::resource::{Accepted, Resource, Target};
use crate::etcd::canonical_url;
use crate::fs::write_atomically;
use crate::model::{ClusterId, Format};
use crate::plan::format;
use crate::store::envelope::{self, Unreadable};
use crate::store::keep_unknown;

/// The last valid spec, this node's Node, and how to find the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cache {
    pub resource: Option<Accepted>,
    pub node: Option<NodeFacts>,
    pub cluster: Option<ClusterId>,
    pub client_urls: Vec<String>,
    /// The random token that this disk put in the founding marker. A wiped node of the same name lacks it.
    pub claim: Option<String>,
}

/// The contents of `kube.json`. It has no checksum, since the API can always replace it.
#[derive(Serialize, Deserialize)]
pub struct CacheFile {
    format: Format,
    target: Target,
    cache: Cache,
}

fn path(options: &Options) -> PathBuf {
    options.state_dir.join("kube.json")
}

impl Cache {
    /// Loads the cache. One that cannot be used counts as empty: the member does not depend on it.
    pub fn load(options: &Options) -> Self {
        let path = path(options);
        let stored = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Self::default(),
            bytes => bytes.ok().and_then(|bytes| serde_json::from_slice::<CacheFile>(&bytes).ok()),
        };
        let usable =
            stored.filter(|stored| stored.format <= Format::NEWEST && stored.target == options.target);
        usable.map(|stored| stored.cache).unwrap_or_else(|| {
            tracing::warn!("{} is not a cache of {}, and is ignored", path.display(), options.target);
            Self::default()
        })
    }

    pub(super) fn save(&self, options: &Options) -> Result<()> {
        let path = path(options);
        let write = || {
            let bytes = self.in_place_of(&std::fs::read(&path).unwrap_or_default(), &options.target)?;
            anyhow::Ok(write_atomically(&path, &bytes, 0o600)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The file's next contents, with the unknown fields of `stored` if that is a cache of the same resource.
    fn in_place_of(&self, stored: &[u8], target: &Target) -> Result<Vec<u8>> {
        if let Some(format) = envelope::too_new(stored) {
            bail!(Unreadable::Newer(format));
        }
        let file = CacheFile { format: format::needed_by(self), target: target.clone(), cache: self.clone() };
        let last = serde_json::from_slice::<CacheFile>(stored).ok().filter(|last| last.target == *target);
        let kept = last.and_then(|last| {
            let mut kept = keep_unknown(&serde_json::from_slice::<Value>(stored).ok()?, &file)?;
            kept["format"] = last.format.max(file.format).0.into();
            Some(kept)
        });
        Ok(kept.map_or_else(|| serde_json::to_vec(&file), |kept| serde_json::to_vec(&kept))?)
    }

    /// Updates the cache from the resource. An invalid spec or an empty status takes nothing away.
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
    fn a_rewrite_keeps_unknown_fields_of_the_same_resource_and_leaves_a_newer_format_alone() {
        let rewrite = |format: u32, target: &str| {
            let cache = json!({"clientUrls": [], "later": 1});
            let stored = json!({"format": format, "target": {"namespace": "a", "name": "b"}, "cache": cache});
            let new = Cache { claim: Some("new".into()), ..Cache::default() };
            let bytes = new.in_place_of(stored.to_string().as_bytes(), &target.parse().unwrap()).ok()?;
            let file: Value = serde_json::from_slice(&bytes).unwrap();
            Some(json!([file["format"], file["cache"]["later"], file["cache"]["claim"]]))
        };
        assert_eq!(rewrite(2, "a/b"), Some(json!([2, 1, "new"])));
        assert_eq!(rewrite(2, "a/other"), Some(json!([1, null, "new"])));
        assert_eq!(rewrite(Format::NEWEST.0 + 1, "a/b"), None);
    }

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
