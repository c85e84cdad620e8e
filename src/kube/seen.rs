//! What this warden has seen of the API, and the stream that it comes from.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::Api;
use kube::runtime::watcher::watch_object;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::client::explain;
use super::resource::Resource;
use super::{Cache, Options};
use crate::spec::Tls;

const RETRY_AFTER: Duration = Duration::from_secs(2);

/// An object, `None` if there is none, or why it cannot be read.
pub(super) type State<K> = Result<Option<K>, String>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    pub cache: Cache,
    /// The live resource, or `None` while it does not exist or the API does not answer.
    pub resource: Option<Resource>,
    /// The API has answered that there is no such resource.
    pub is_missing: bool,
    /// Why the secrets in the API are not the cached ones.
    pub secret_problem: Option<String>,
    /// The fingerprint of the secrets that were last cached.
    pub secrets: Option<String>,
    /// What is wrong between this node and the API, by subject.
    pub troubles: BTreeMap<&'static str, String>,
}

impl Seen {
    pub(super) fn note(&mut self, subject: &'static str, trouble: Option<String>) {
        match trouble {
            Some(trouble) => self.troubles.insert(subject, trouble),
            None => self.troubles.remove(subject),
        };
    }

    /// The spec's TLS, if its secrets come from the API.
    pub(super) fn tls(&self, options: &Options) -> Option<Tls> {
        let tls = self.cache.resource.as_ref()?.spec.tls.clone();
        tls.filter(|tls| !super::secrets::are_on_host(&options.state_dir, tls))
    }
}

/// An endless stream of one object's states. A failed watch is begun anew, so its recovery is an item too.
pub(super) fn states<K>(api: Api<K>, name: String) -> BoxStream<'static, State<K>>
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let begin = move || watch_object(api.clone(), &name).boxed();
    let states = stream::unfold((begin(), begin), async |(mut watch, begin)| {
        // Watches expire and API servers restart, so one failure is not news.
        let mut has_failed = false;
        loop {
            let error = match watch.next().await? {
                Ok(state) => return Some((Ok(state), (watch, begin))),
                Err(error) => explain(error),
            };
            tokio::time::sleep(RETRY_AFTER).await;
            watch = begin();
            if std::mem::replace(&mut has_failed, true) {
                return Some((Err(error), (watch, begin)));
            }
        }
    });
    states.boxed()
}

/// Changes `seen` and notifies its subscribers. The cache is saved first, before anybody acts on it.
pub(super) fn update(seen: &watch::Sender<Seen>, options: &Options, change: impl FnOnce(&mut Seen)) {
    seen.send_if_modified(|seen| {
        let before = seen.clone();
        change(seen);
        if seen.cache != before.cache || seen.troubles.contains_key("cache") {
            seen.note("cache", seen.cache.save(options).err().map(|error| format!("{error:#}")));
        }
        *seen != before
    });
}
