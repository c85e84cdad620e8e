//! A node's own copy of the history.

use std::path::Path;
use std::time::{Duration, Instant};

use etcd_client::GetOptions;

use super::envelope;
use super::history::{Event, append, events};
use super::keys::HISTORY;
use super::state_dir::StateDir;
use crate::etcd::{Client, Consistency};
use crate::model::{ClusterId, TooNew};

const FILE: &str = "history.json";
/// How soon the history is asked for again while the records stay the same.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// This node's copy of the history, from which lost records get theirs back.
#[derive(Default)]
pub struct HistoryCopy {
    /// The cluster and the revision of the history that was last copied.
    copied: Option<(ClusterId, i64)>,
    /// The cluster and the records' revision at the last answer, and when that came.
    answered: Option<((ClusterId, Option<i64>), Instant)>,
    pub events: Vec<Event>,
    pub is_unsaved: bool,
    pub too_new: Option<TooNew>,
}

impl HistoryCopy {
    /// Loads the saved copy. A damaged file is as good as none: the next observation replaces it.
    pub fn load(state: &StateDir) -> Self {
        Self { events: Self::peek(state.path()), ..Self::default() }
    }

    pub fn peek(state_dir: &Path) -> Vec<Event> {
        StateDir::peek(state_dir, FILE).ok().flatten().unwrap_or_default()
    }

    /// Fetches the history if it has changed. With no answer, the copy stays as it is.
    /// A warden writes events with a commit, so none newer than the records' `trusted` revision is taken.
    pub async fn refresh(&mut self, client: &Client, cluster: ClusterId, trusted: Option<i64>) {
        if self.answered.is_some_and(|(of, at)| of == (cluster, trusted) && at.elapsed() < ASK_AGAIN_AFTER) {
            return;
        }
        let seen = self.copied.filter(|(of, _)| *of == cluster).map_or(0, |(_, revision)| revision);
        let changed = GetOptions::new().with_min_mod_revision(seen.saturating_add(1));
        let Ok(response) = client.get(HISTORY, changed, Consistency::Local).await else { return };
        self.answered = Some(((cluster, trusted), Instant::now()));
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

    /// Adds an event that this warden has recorded, since the records may be lost before it reads them back.
    pub fn add(&mut self, node: &str, note: &str) {
        append(&mut self.events, node, note);
        self.is_unsaved = true;
    }

    /// Saves the events. After a failure the next try comes with the next event.
    pub fn save(&mut self, state: &StateDir) -> anyhow::Result<()> {
        self.is_unsaved = false;
        state.save(FILE, &self.events)
    }
}
