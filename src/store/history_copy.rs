//! This node's copy of the history, from which lost records get theirs back.

use etcd_client::GetOptions;

use super::history::{Event, events};
use super::keys::HISTORY;
use super::{StateDir, envelope};
use crate::etcd::{Client, Consistency};
use crate::model::{ClusterId, TooNew};

const FILE: &str = "history.json";

/// This node's copy of the history, which is fetched only when it has changed.
#[derive(Default)]
pub struct HistoryCopy {
    /// The cluster and the revision of the history that was last copied.
    copied: Option<(ClusterId, i64)>,
    events: Vec<Event>,
    is_unsaved: bool,
    too_new: Option<TooNew>,
}

impl HistoryCopy {
    /// Loads the saved copy. A damaged file is as good as none: the next observation replaces it.
    pub fn load(state: &StateDir) -> Self {
        Self { events: state.load(FILE).ok().flatten().unwrap_or_default(), ..Self::default() }
    }

    /// Fetches the history if it has changed. With no answer, the copy stays as it is.
    /// The events are taken only if they are no newer than the `trusted` revision of the records,
    /// since a warden writes them with a commit.
    pub async fn refresh(&mut self, client: &Client, cluster: ClusterId, trusted: Option<i64>) {
        let seen = self.copied.filter(|(of, _)| *of == cluster).map_or(0, |(_, revision)| revision);
        let changed = GetOptions::new().with_min_mod_revision(seen.saturating_add(1));
        let Ok(response) = client.get(HISTORY, changed, Consistency::Local).await else { return };
        let pair = response.kvs().first();
        let format = pair.and_then(|pair| envelope::too_new(pair.value()));
        self.too_new = format.map(|format| TooNew { record: HISTORY.into(), format });
        if let Some(pair) = pair
            && format.is_none()
            && Some(pair.mod_revision()) <= trusted
        {
            self.copied = Some((cluster, pair.mod_revision()));
            self.events = events(pair.value()).unwrap_or_default();
            self.is_unsaved = true;
        }
    }

    pub fn is_unsaved(&self) -> bool {
        self.is_unsaved
    }

    /// Saves the events. After a failure the next try comes with the next event.
    pub fn save(&mut self, state: &StateDir) -> anyhow::Result<()> {
        self.is_unsaved = false;
        state.save(FILE, &self.events)
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    pub fn too_new(&self) -> Option<&TooNew> {
        self.too_new.as_ref()
    }
}
